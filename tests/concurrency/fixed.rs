//! One fixed limit.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{panic, thread};

use tidegate::*;

#[test]
fn any_sequence_of_calls_agrees_with_a_plain_count() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut limit = random.u64(0..20);
        let limiter = ConcurrencyLimiter::new(limit);
        let mut guards: Vec<Guard<&ConcurrencyLimiter>> = Vec::new();
        for _ in 0..300 {
            let in_flight: u64 = guards.iter().map(Guard::weight).sum();
            assert_eq!((limiter.in_flight(), limiter.limit()), (in_flight, limit));
            match random.u8(0..10) {
                0 => {
                    limit = random.u64(0..20);
                    limiter.set_limit(limit).unwrap();
                }
                1..4 if !guards.is_empty() => {
                    drop(guards.swap_remove(random.usize(..guards.len())))
                }
                _ => {
                    let n = random.u64(0..6);
                    let expected = match n {
                        0 => None,
                        _ if n > limit => Some(Busy::TooLarge),
                        _ => (in_flight + n > limit).then_some(Busy::Full),
                    };
                    assert_eq!(
                        limiter.try_enter(n).map(|guard| guards.push(guard)).err(),
                        expected
                    );
                }
            }
        }
    }
}

#[test]
fn a_limit_past_the_largest_is_an_error_that_changes_nothing() {
    let largest = (1 << 31) - 1;
    let error = ConcurrencyLimiter::builder(largest + 1).build().unwrap_err();
    assert!(error.to_string().contains("at most 2147483647"), "{error}");
    let limiter = ConcurrencyLimiter::new(largest);
    assert!(limiter.set_limit(u64::MAX).is_err());
    assert_eq!(limiter.try_enter(u64::MAX).unwrap_err(), Busy::TooLarge);
    let _all = limiter.try_enter(largest).unwrap();
    assert_eq!(limiter.try_enter(1).unwrap_err(), Busy::Full);
    assert_eq!((limiter.in_flight(), limiter.limit()), (largest, largest));
}

#[test]
fn a_panic_leaks_nothing() {
    let limiter = ConcurrencyLimiter::new(1);
    let result = panic::catch_unwind(|| {
        let _guard = limiter.try_enter(1).unwrap();
        panic::resume_unwind(Box::new("the work failed"));
    });
    assert!(result.is_err());
    assert_eq!(limiter.in_flight(), 0);
}

#[test]
fn an_owned_guard_leaves_from_another_thread() {
    let limiter = Arc::new(ConcurrencyLimiter::new(2));
    let guard = limiter.try_enter_owned(2).unwrap();
    assert_eq!(limiter.in_flight(), 2);
    thread::spawn(move || drop(guard)).join().unwrap();
    assert_eq!(limiter.in_flight(), 0);
}

#[test]
fn threads_never_exceed_the_limit_and_are_never_refused_below_it() {
    for (limit, may_refuse) in [(3, true), (8, false)] {
        let (limiter, inside) = (ConcurrencyLimiter::new(limit), AtomicU64::new(0));
        let work = || {
            for _ in 0..20_000 {
                let Ok(_guard) = limiter.try_enter(2) else {
                    assert!(may_refuse);
                    continue;
                };
                assert!(inside.fetch_add(2, SeqCst) + 2 <= limit);
                inside.fetch_sub(2, SeqCst);
            }
        };
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        assert_eq!(limiter.in_flight(), 0);
    }
}

#[test]
fn lower_priorities_are_refused_first() {
    for (limit, expected) in [(100, [75, 87, 100]), (8, [6, 7, 8]), (3, [1, 2, 3]), (1, [1, 1, 1])]
    {
        let limiter = ConcurrencyLimiter::new(limit);
        let mut guards = Vec::new();
        let filled = [Priority::Low, Priority::Medium, Priority::High].map(|priority| {
            guards.extend(std::iter::from_fn(|| limiter.priority(priority).try_enter(1).ok()));
            limiter.in_flight()
        });
        assert_eq!(filled, expected);
    }
}

#[test]
fn an_idle_limiter_gives_any_priority_the_whole_limit() {
    assert!(ConcurrencyLimiter::new(100).priority(Priority::Low).try_enter(100).is_ok());
}

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's guarantees are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's guarantees are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn entering_and_leaving_allocate_nothing() {
    let fixed = Arc::new(ConcurrencyLimiter::new(2));
    let adaptive = ConcurrencyLimiter::builder(2).adaptive().build().unwrap();
    let keyed = ConcurrencyLimiter::builder(2).keyed::<u32>().max_keys(10).build().unwrap();
    let before = ALLOCATIONS.get();
    for key in 0..1_000 {
        drop([(); 3].map(|()| fixed.try_enter_owned(1)));
        drop([(); 3].map(|()| adaptive.try_enter(1)));
        drop([(); 3].map(|()| keyed.try_enter(&key, 1)));
    }
    assert_eq!(ALLOCATIONS.get(), before);
}
