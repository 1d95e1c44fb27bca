//! Blocking waits.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidegate::clock::{Clock, ManualClock};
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

type Action = Box<dyn FnOnce() + Send>;

/// Runs an action while the front waiter sleeps. Each reading takes a nanosecond, so that a waiter
/// behind the front times out.
#[derive(Clone, Default)]
struct Meanwhile {
    time: ManualClock,
    action: Arc<Mutex<Option<Action>>>,
}

impl Clock for Meanwhile {
    fn now_nanos(&self) -> u64 {
        self.time.advance(NANO);
        self.time.now_nanos()
    }

    fn park_until(&self, deadline_nanos: u64) {
        let action = self.action.lock().unwrap().take();
        action.into_iter().for_each(|action| action());
        self.time.park_until(deadline_nanos);
    }
}

/// When a waiter for all of ten a second is served, if another asks for one half way through its wait.
fn millis_until_served(
    clock: &Meanwhile,
    front: impl Limiter,
    behind: impl Limiter + 'static,
) -> u128 {
    assert!(front.try_acquire(10).is_ok());
    let time = clock.time.clone();
    *clock.action.lock().unwrap() = Some(Box::new(move || {
        time.advance(ms(500));
        _ = behind.acquire_timeout(1, 100 * NANO);
    }));
    assert!(front.acquire(10).is_ok());
    clock.time.now().as_millis()
}

#[test]
fn a_thread_leaves_the_front_its_permits_in_every_combined_limit() {
    let clock = Meanwhile::default();
    let bucket =
        |n| TokenBucket::builder(Quota::per_second(n)).clock(clock.clone()).build().unwrap();
    let limits = Arc::new(Combined::new((bucket(1_000), bucket(10))));
    assert_eq!(millis_until_served(&clock, limits.clone(), limits), 1_000);
}

#[test]
fn a_thread_does_not_pass_a_waiter_on_another_plan() {
    let clock = Meanwhile::default();
    let builder = SlidingLog::builder(Quota::per_second(10)).clock(clock.clone()).keyed::<str>();
    let keyed = Arc::new(builder.max_keys(1).plan("pro", Quota::per_second(100)).build().unwrap());
    let behind = keyed.key_owned("ada").plan("pro").unwrap();
    assert_eq!(millis_until_served(&clock, keyed.key("ada"), behind), 1_000);
}

/// Its timers fire 25 ms late.
struct Oversleeping(ManualClock);

impl Clock for Oversleeping {
    fn now_nanos(&self) -> u64 {
        self.0.now_nanos()
    }

    fn park_until(&self, deadline_nanos: u64) {
        self.0.park_until(deadline_nanos + 25_000_000);
    }
}

#[test]
fn an_evicted_key_does_not_make_up_for_one_late_timer_twice() {
    let time = ManualClock::new();
    let builder = LeakyBucket::builder(Quota::per_second(1_000)).clock(Oversleeping(time.clone()));
    let keyed = builder.keyed::<u64>().max_keys(1).build().unwrap();
    let take_due = || (0..).take_while(|_| keyed.key(&0).acquire_timeout(1, NANO).is_ok()).count();
    assert!((0..2).all(|_| keyed.key(&0).acquire(1).is_ok()));
    let (start, mut granted) = (time.now(), 1 + take_due());
    assert_eq!(granted, 26);
    for round in 1..=5 {
        time.advance(ms(1));
        assert!((0..2).all(|other| keyed.key(&(2 * round + other)).try_acquire(1).is_ok()));
        time.advance(ms(1));
        granted += take_due();
    }
    let most = 1 + (time.now() - start + ms(25)).as_millis();
    assert!(granted as u128 <= most, "{granted} grants, of at most {most}");
}
