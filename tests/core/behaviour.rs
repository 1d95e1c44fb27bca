//! What every algorithm does, in every form.

use std::time::Duration;

use tidegate::*;

use crate::support::*;

#[test]
fn the_whole_limit_passes_and_no_more() {
    each(BURSTING, Quota::per_second(5), |s| assert_eq!(drain(&**s), 5));
}

#[test]
fn idling_earns_no_more_than_the_limit() {
    each(BURSTING, Quota::per_second(5), |s| {
        for idle in [secs(2), 10 * YEAR] {
            drain(&**s);
            s.clock.advance(idle);
            assert_eq!(drain(&**s), 5);
        }
    });
}

#[test]
fn asking_for_nothing_passes_and_changes_nothing() {
    each(ALL, Quota::per_second(5), |s| {
        drain(&**s);
        let before = s.status();
        assert_eq!(s.try_acquire(0).unwrap().count(), 0);
        assert_eq!(s.status(), before);
    });
}

#[test]
fn a_refusal_spends_nothing() {
    each(ALL, Quota::per_second(5), |s| {
        s.try_acquire(3).unwrap();
        let (status, wait) = (s.status(), wait_for(&**s, 3));
        for _ in 0..100 {
            assert_eq!(wait_for(&**s, 3), wait);
        }
        assert_eq!(s.status(), status);
    });
}

#[test]
fn a_zero_quota_never_passes() {
    each(ALL, Quota::per_second(0).burst(5), |s| {
        s.clock.advance(YEAR);
        assert_eq!(s.try_acquire(1).unwrap_err().retry_after(), None);
        assert!(s.try_acquire(0).is_ok());
        assert_eq!(s.status().remaining(), 0);
    });
}

#[test]
fn an_unlimited_quota_always_passes() {
    each(ALL, Quota::UNLIMITED, |s| {
        for _ in 0..3 {
            let permit = s.try_acquire(u64::MAX).unwrap();
            s.settle(permit, 1);
        }
        assert_eq!(s.status().remaining(), u64::MAX);
    });
}

#[test]
fn a_request_above_the_limit_is_impossible_and_free() {
    each(BURSTING, Quota::per_minute(10), |s| {
        s.try_acquire(5).unwrap();
        for n in [11, 100, u64::MAX] {
            assert_eq!(s.try_acquire(n).unwrap_err().retry_after(), None);
        }
        assert_eq!(s.status().remaining(), 5);
    });
}

#[test]
fn waits_are_honest() {
    for quota in [Quota::per_second(3), Quota::new(7, ms(1_234)), Quota::new(11, YEAR / 100)] {
        each(ALL, quota, |s| {
            let mut rng = fastrand::Rng::with_seed(1);
            for _ in 0..150 {
                s.clock.advance(random_gap(&mut rng, quota.period()));
                let n = rng.u64(1..=3);
                let Err(denied) = s.try_acquire(n) else { continue };
                let due = s.clock.now() + denied.retry_after().unwrap();
                if due > s.clock.now() + MICRO {
                    s.clock.set(due - MICRO);
                    assert!(s.try_acquire(n).is_err());
                }
                s.clock.set(due);
                assert!(s.try_acquire(n).is_ok());
            }
        });
    }
}

#[test]
fn a_decision_reports_the_status_that_it_left() {
    each(ALL, Quota::per_second(9), |s| {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            s.clock.advance(random_gap(&mut rng, secs(1)));
            let (_, status) = s.try_acquire_with_status(rng.u64(0..12));
            assert_eq!(status, s.status());
            assert!(status.remaining() <= status.limit());
        }
    });
}

#[test]
fn the_limiter_is_full_after_reset_after_and_not_before() {
    each(BURSTING, Quota::per_second(7), |s| {
        s.clock.advance(ms(130));
        s.try_acquire(4).unwrap();
        s.clock.advance(s.status().reset_after() - MICRO);
        assert!(s.status().remaining() < 7);
        s.clock.advance(MICRO);
        assert_eq!((s.status().remaining(), s.status().reset_after()), (7, Duration::ZERO));
    });
}

#[test]
fn a_prompt_refund_undoes_the_grant() {
    each(ALL, Quota::per_second(100), |s| {
        s.clock.advance(ms(310));
        let before = s.status();
        for _ in 0..500 {
            s.refund(s.try_acquire(2).unwrap());
        }
        assert_eq!(s.status(), before);
    });
}

#[test]
fn a_refund_never_lifts_the_limit() {
    each(BURSTING, Quota::per_second(5), |s| {
        let permit = s.try_acquire(5).unwrap();
        s.clock.advance(secs(3));
        s.refund(permit);
        assert_eq!(drain(&**s), 5);
    });
}

#[test]
fn a_permit_from_another_limiter_does_no_harm() {
    each(ALL, Quota::per_second(5), |s| {
        each(ALL, Quota::per_second(50), |other| {
            other.clock.advance(90 * YEAR);
            s.refund(other.charge(u64::MAX));
            s.try_acquire(1).ok();
            other.refund(s.charge(1));
            assert!(s.status().remaining() <= s.status().limit());
        });
    });
}

#[test]
fn a_clock_that_steps_back_grants_nothing_extra() {
    each(BURSTING, Quota::per_second(2), |s| {
        let granted = [1_000, 500, 1_000, 0, 1_000].map(|at| {
            s.clock.set(ms(at));
            drain(&**s)
        });
        assert_eq!(granted, [2, 0, 0, 0, 0]);
    });
}

#[test]
fn racing_threads_get_exactly_the_limit_at_each_turn() {
    each(BURSTING, Quota::per_second(2), |s| {
        for _ in 0..10 {
            assert_eq!(in_parallel(3, |_| s.try_acquire(1).is_ok().into()), 2);
            s.clock.advance(secs(2));
        }
    });
}

#[test]
fn contention_causes_no_refusal() {
    each(BURSTING, Quota::per_second(20_000), |s| {
        let refused =
            in_parallel(4, |_| (0..4_900).filter(|_| s.try_acquire(1).is_err()).count() as u64);
        assert_eq!(refused, 0);
        let in_transit = if s.form == Form::Sharded { 20_000 / 100 } else { 0 };
        let left = drain(&**s);
        assert!((400 - in_transit..=400).contains(&left), "{left} were left");
    });
}

#[test]
fn taking_up_to_takes_what_there_is() {
    each(BURSTING, Quota::per_second(10), |s| {
        assert_eq!(s.try_acquire_up_to(4).unwrap().count(), 4);
        assert_eq!(s.try_acquire_up_to(u64::MAX).unwrap().count(), 6);
        assert_eq!(s.try_acquire_up_to(5).unwrap_err(), s.try_acquire(1).unwrap_err());
    });
    each(PACERS, Quota::per_second(10), |s| {
        assert_eq!(s.try_acquire_up_to(4).unwrap().count(), 4);
        assert!(s.try_acquire_up_to(u64::MAX).is_err());
    });
}

#[test]
fn settling_corrects_an_estimate_either_way() {
    each(BURSTING, Quota::per_minute(10_000), |s| {
        s.settle(s.try_acquire(4_000).unwrap(), 500);
        assert_eq!(s.status().remaining(), 9_500);
        s.settle(s.try_acquire(4_000).unwrap(), 6_000);
        assert_eq!(s.status().remaining(), 3_500);
    });
}

#[test]
fn any_charge_is_taken_without_overflow() {
    each(ALL, Quota::per_second(10), |s| {
        for _ in 0..30 {
            s.charge(u64::MAX);
            s.clock.advance(ms(60));
            assert!(s.try_acquire(1).is_err() || s.kind == Kind::Fixed);
        }
    });
}

#[test]
fn a_clock_at_its_very_end_causes_no_panic() {
    each(ALL, Quota::per_second(10), |s| {
        s.clock.set(Duration::MAX);
        let granted = (0..100).filter_map(|_| s.try_acquire(1).ok()).collect::<Vec<_>>();

        granted.into_iter().for_each(|permit| s.refund(permit));
        s.charge(5);
        assert!(s.status().remaining() <= s.status().limit());
    });
}

#[test]
fn one_call_on_the_real_clock_leaves_one_of_two() {
    let limiter = TokenBucket::new(Quota::per_hour(2));
    assert_eq!(limiter.try_acquire_with_status(1).1.remaining(), 1);
    assert_eq!(format!("{limiter:?}").split(' ').next(), Some("TokenBucket"));
}
