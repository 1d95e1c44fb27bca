//! Blocking waits.

use std::time::Duration;

use tidegate::*;

use crate::support::*;

#[test]
fn a_wait_on_a_manual_clock_moves_it_to_when_the_permit_is_due() {
    each(ALL, Quota::per_hour(4), |s| {
        drain(&**s);
        let wait = wait_for(&**s, 2);
        assert_eq!(s.acquire(2).unwrap().count(), 2);
        assert_eq!(s.clock.now(), wait);
    });
}

#[test]
fn a_wait_that_cannot_end_in_time_fails_at_once_and_spends_nothing() {
    each(BURSTING, Quota::per_second(4), |s| {
        drain(&**s);
        let wait = wait_for(&**s, 1);
        assert_eq!(s.acquire(5).unwrap_err().retry_after(), None);
        assert_eq!(s.acquire_timeout(1, wait - NANO).unwrap_err().retry_after(), Some(wait));
        assert_eq!(s.clock.now(), Duration::ZERO);
        assert!(s.acquire_timeout(1, wait).is_ok());
    });
}

#[test]
fn waiting_threads_all_get_through_at_the_rate() {
    each(&[Kind::Token, Kind::Leaky], Quota::per_second(10).burst(1), |s| {
        assert_eq!(
            in_parallel(4, |_| (0..50).filter(|_| s.acquire(1).is_ok()).count() as u64),
            200
        );
        assert_eq!(s.clock.now(), ms(19_900));
    });
}

#[test]
fn a_thread_sleeps_on_the_real_clock() {
    let pacer = LeakyBucket::new(Quota::per_second(200));
    let start = std::time::Instant::now();
    assert!((0..4).all(|_| pacer.acquire(1).is_ok()));
    assert!(start.elapsed() >= ms(14));
}
