//! A decision allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tidegate::*;

use crate::support::*;

thread_local! {
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.set(BYTES.get() + layout.size());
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

fn bytes_allocated_by(work: impl FnOnce()) -> usize {
    let before = BYTES.get();
    work();
    BYTES.get() - before
}

#[test]
fn decisions_allocate_nothing() {
    each(ALL, Quota::per_second(2_000), |s| {
        let decide = || {
            for _ in 0..3 {
                s.refund(s.charge(1));
                assert!(drain(&**s) > 0);
                s.status();
                s.clock.advance(secs(2));
            }
        };
        assert_eq!(bytes_allocated_by(decide), 0);
    });
}

#[test]
fn new_keys_and_a_full_table_allocate_nothing() {
    let keyed =
        TokenBucket::builder(Quota::per_hour(5)).keyed::<u32>().max_keys(100).build().unwrap();
    let global = TokenBucket::new(Quota::per_second(1_000_000));
    let flood =
        || (0..10_000).for_each(|key| _ = Combined::new((keyed.key(&key), &global)).try_acquire(1));
    assert_eq!(bytes_allocated_by(flood), 0);
    assert!(keyed.overflows() > 0);
}

#[test]
fn a_token_bucket_key_takes_at_most_32_bytes() {
    for keys in [10_000, 1_000_000] {
        let builder = TokenBucket::builder(Quota::per_second(1)).keyed::<str>().max_keys(keys);
        assert!((16 * keys..=32 * keys).contains(&bytes_allocated_by(|| drop(builder.build()))));
    }
}

#[test]
fn a_bucket_or_fixed_window_is_small_and_building_one_allocates_nothing() {
    assert!(size_of::<TokenBucket>() <= 128 && size_of::<FixedWindow>() <= 128);
    // The first limiter of a process sets up the clock.
    drop(TokenBucket::new(Quota::per_second(1)));
    let build =
        || drop((TokenBucket::new(Quota::per_hour(3)), FixedWindow::new(Quota::per_hour(3))));
    assert_eq!(bytes_allocated_by(build), 0);
}

#[test]
fn a_bucket_with_its_own_quota_takes_at_most_128_bytes() {
    let builder = TokenBucket::builder(Quota::per_second(1)).keyed::<str>().per_key_quotas();
    assert!((64..128).contains(&(bytes_allocated_by(|| drop(builder.build())) / 100_000)));
}

#[test]
fn eviction_own_quotas_and_batches_allocate_nothing() {
    let builder = SlidingWindow::builder(Quota::per_hour(5)).keyed::<u64>().per_key_quotas();
    let keyed = builder.max_keys(100).when_full(WhenFull::Evict).build().unwrap();
    let mut verdicts = Vec::with_capacity(1_000);
    let flood = || {
        (1..1_000)
            .for_each(|key| _ = keyed.key(&key).quota(Quota::per_hour(key)).unwrap().charge(1));
        keyed.try_acquire_batch((0..1_000).map(|key| (key / 2, 1)), &mut verdicts);
    };
    assert_eq!(bytes_allocated_by(flood), 0);
    assert!(keyed.pressure().forgiven() > 1_000);
}
