//! Threads that wait to enter.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use tidegate::clock::ManualClock;
use tidegate::*;

#[test]
fn a_wait_ends_at_its_timeout_and_holds_nothing() {
    let clock = ManualClock::new();
    let limiter = ConcurrencyLimiter::builder(1).clock(clock.clone()).build().unwrap();
    let guard = limiter.enter(1, Duration::ZERO).unwrap();
    assert_eq!(limiter.enter(1, Duration::ZERO).unwrap_err(), Busy::Full);
    assert_eq!(limiter.enter(2, Duration::MAX).unwrap_err(), Busy::TooLarge);
    assert_eq!(limiter.enter(1, Duration::from_secs(90)).unwrap_err(), Busy::TimedOut);
    assert_eq!(clock.now(), Duration::from_secs(90));
    drop(guard);
    assert!(limiter.enter(1, Duration::ZERO).is_ok());
}

#[test]
fn every_blocked_thread_gets_in_and_the_limit_holds() {
    let (one, inside) = (ConcurrencyLimiter::new(2), [const { AtomicU64::new(0) }; 2]);
    let caps = ConcurrencyLimiter::builder(1).keyed::<str>().max_keys(100).build().unwrap();
    let hold = |inside: &AtomicU64, n, limit| {
        assert!(inside.fetch_add(n, SeqCst) + n <= limit);
        inside.fetch_sub(n, SeqCst);
    };
    let work = |n| {
        for _ in 0..300 {
            let guard = one.enter(n, Duration::MAX).unwrap();
            hold(&inside[0], n, 2);
            drop(guard);
            let _guard = caps.key("ada").enter(1, Duration::MAX).unwrap();
            hold(&inside[1], 1, 1);
        }
    };
    thread::scope(|scope| [1, 2, 1, 2].map(|n| _ = scope.spawn(move || work(n))));
    assert_eq!((one.in_flight(), caps.in_flight("ada")), (0, 0));
}
