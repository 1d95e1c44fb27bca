//! Settings that cannot be honoured.

use std::fmt::Debug;
use std::time::Duration;

use tidegate::clock::CoarseClock;
use tidegate::*;

use crate::support::*;

#[track_caller]
fn assert_names<T: Debug>(result: Result<T, ConfigError>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn errors_name_their_cause() {
    let five = Quota::per_second(5);
    assert_names(TokenBucket::builder(five).initial(10).build(), "initial fill of 10");
    assert_names(
        TokenBucket::builder(Quota::new(5, Duration::ZERO)).build(),
        "period cannot be zero",
    );
    assert_names(TokenBucket::builder(Quota::new(5, Duration::MAX)).build(), "100 years");
    assert_names(TokenBucket::builder(Quota::per_second(u64::MAX)).build(), "highest rate");
    assert_names(LeakyBucket::builder(five.burst(u64::MAX)).build(), "burst");
    assert_names(SlidingLog::builder(Quota::per_day(65_537)).build(), "SlidingWindow");
    assert_names(SlidingWindow::builder(five).slots(0).build(), "slots");
    assert_names(SlidingWindow::builder(five).slots(usize::MAX).build(), "slots");
    assert_names(SmoothLimiter::builder(five).warm_up(Duration::MAX).build(), "warm-up");
    assert_names(TokenBucket::builder(five).sharded().shards(0).build(), "shards");
    assert_names(TokenBucket::builder(five).sharded().shards(usize::MAX).build(), "shards");
    assert_names(CoarseClock::start(Duration::ZERO), "step");

    let keyed = || TokenBucket::builder(five).keyed::<str>().max_keys(8);
    assert_names(keyed().max_keys(0).build(), "max_keys");
    assert_names(keyed().max_keys(usize::MAX).build(), "8 GiB");
    assert_names(keyed().plan("pro", five).plan("pro", five).build(), "already a plan");
    assert_names(keyed().plan("pro", Quota::new(1, Duration::ZERO)).build(), "plan \"pro\"");
    assert_names(
        (0..32).fold(keyed(), |keyed, i| keyed.plan(&i.to_string(), five)).build(),
        "32 plans",
    );
    assert_names(keyed().build().unwrap().key("ada").plan("gold"), "no plan is named \"gold\"");
}

#[test]
#[should_panic(expected = "period cannot be zero")]
fn new_panics_where_build_fails() {
    TokenBucket::new(Quota::new(1, Duration::ZERO));
}

#[test]
fn any_quota_is_rejected_or_works_for_ten_years() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut any = move || rng.u64(..) >> rng.u32(..64);
    let mut built = 0;
    for _ in 0..3_000 {
        let quota = Quota::new(any(), Duration::from_nanos(any())).burst(any());
        for &kind in ALL.iter().filter(|&&kind| kind != Kind::Log || quota.permits() < 1_000) {
            let Ok(s) = try_build(kind, Form::Plain, quota) else { continue };
            built += 1;
            println!("{kind:?} {quota:?}");
            s.clock.advance(10 * YEAR);
            let limit = s.status().limit();
            if BURSTING.contains(&kind) && limit > 0 {
                s.try_acquire(limit).unwrap();
                assert!(s.try_acquire(1).is_err());
            }
            s.settle(s.charge(any()), any());
            assert!(s.status().remaining() <= limit);
        }
    }
    assert!(built > 5_000);
}
