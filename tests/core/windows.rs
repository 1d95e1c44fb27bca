//! The fixed window, the sliding window and the sliding log.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use tidegate::clock::{Clock, ManualClock};
use tidegate::*;

use crate::support::*;

/// When a permit granted at `at` stops counting.
fn expiry(kind: Kind, period: Duration, at: Duration) -> Duration {
    let (period, at) = (period.as_nanos() as u64, at.as_nanos() as u64);
    let slot = period.div_ceil(20);
    Duration::from_nanos(match kind {
        Kind::Fixed => (at / period + 1) * period,
        Kind::Sliding => (at / slot + 1) * slot + period,
        _ => at + period,
    })
}

#[test]
fn the_windows_agree_with_a_list_of_grants() {
    for seed in 0..22 {
        let mut rng = fastrand::Rng::with_seed(seed);
        // Slots that do not divide the period credit nothing in a permit's last one.
        let period = Duration::from_nanos(20 * rng.u64(50..10_u64.pow(3 + seed as u32 % 11)));
        let limit = rng.u64(1..40);
        each(WINDOWS, Quota::new(limit, period), |s| {
            let mut grants: Vec<(Duration, Permit)> = Vec::new();
            for _ in 0..300 {
                s.clock.advance(random_gap(&mut rng, period));
                grants.retain(|grant| grant.0 + period > s.clock.now());
                if !grants.is_empty() && rng.u8(..4) == 0 {
                    let recent = grants.len().saturating_sub(8)..grants.len();
                    s.refund(grants.remove(rng.usize(recent)).1);
                }
                let used_at = |time| -> u64 {
                    grants
                        .iter()
                        .filter(|(end, _)| *end > time)
                        .map(|(_, permit)| permit.count())
                        .sum()
                };
                let (now, n) = (s.clock.now(), rng.u64(1..=limit.div_ceil(3)));
                assert_eq!(s.status().remaining(), limit - used_at(now));
                let times = [now].into_iter().chain(grants.iter().map(|grant| grant.0.max(now)));
                let due = times.filter(|&time| used_at(time) + n <= limit).min().unwrap();
                match s.try_acquire(n) {
                    Ok(permit) => {
                        assert_eq!(due, now);
                        grants.push((expiry(s.kind, period, now), permit));
                    }
                    Err(denied) => assert_eq!(denied.retry_after(), Some(due - now)),
                }
            }
        });
    }
}

#[test]
fn no_span_exceeds_the_limit_when_the_clock_steps_back() {
    for seed in 0..20 {
        each(&[Kind::Sliding, Kind::Log], Quota::per_second(10), |s| {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut latest, mut grants) = (Duration::ZERO, Vec::new());
            for _ in 0..300 {
                let forward = s.clock.now() + random_gap(&mut rng, secs(1));
                s.clock.set(forward.saturating_sub(ms(if rng.u8(..20) == 0 {
                    rng.u64(..1_500)
                } else {
                    0
                })));
                let n = rng.usize(1..4);
                // A step back is only known to the limiter against the latest grant.
                if s.try_acquire(n as u64).is_ok() {
                    latest = latest.max(s.clock.now());
                    grants.extend([latest].repeat(n));
                }
            }
            assert!(grants.len() > 50);
            assert!(grants.windows(11).all(|span| span[10] - span[0] >= secs(1)));
        });
    }
}

#[test]
fn a_log_waits_for_its_oldest_grant() {
    each(&[Kind::Log], Quota::per_minute(2), |s| {
        for _ in 0..2 {
            s.try_acquire(1).unwrap();
            s.clock.advance(secs(10));
        }
        assert_eq!(wait_for(&**s, 1), secs(40));
    });
}

#[test]
fn a_refund_after_the_turn_does_not_credit_the_new_window() {
    each(&[Kind::Fixed], Quota::new(5, secs(10)), |s| {
        s.clock.set(secs(9));
        let permit = s.try_acquire(1).unwrap();
        s.clock.set(secs(11));
        s.try_acquire(2).unwrap();
        s.refund(permit);
        assert_eq!(drain(&**s), 3);
    });
}

#[test]
fn a_charge_above_the_limit_expires_with_its_window() {
    each(WINDOWS, Quota::per_second(10), |s| {
        s.charge(25);
        assert_eq!(wait_for(&**s, 1), expiry(s.kind, secs(1), Duration::ZERO));
    });
}

#[test]
fn ten_billion_a_second_lasts_ten_years() {
    each(&[Kind::Fixed, Kind::Sliding], Quota::per_second(10_000_000_000), |s| {
        s.clock.advance(10 * YEAR);
        // Enough to wrap the sliding window's running total.
        for _ in 0..8_000 {
            s.try_acquire(10_000_000_000).unwrap();
            s.clock.advance(wait_for(&**s, 1));
        }
    });
}

#[test]
fn any_number_of_slots_holds_the_ceiling() {
    for slots in [1, 2, 7, 1_000, 4_000] {
        let clock = ManualClock::new();
        let builder = SlidingWindow::builder(Quota::per_second(3)).slots(slots);
        let limiter = builder.clock(clock.clone()).build().unwrap();
        for _ in 0..50 {
            assert_eq!(drain(&limiter), 3);
            let wait = wait_for(&limiter, 1);
            assert!(wait > secs(1) && wait <= secs(1) + secs(1) / slots as u32 + NANO);
            clock.advance(wait);
        }
    }
}

#[test]
fn windows_start_at_the_clocks_zero_plus_the_offset() {
    let clock = ManualClock::new();
    clock.set(60 * YEAR + secs(25));
    for (offset, wait) in [(0, 35), (10, 45), (40, 15), (100, 15)] {
        let builder = FixedWindow::builder(Quota::per_minute(1)).offset(secs(offset));
        let limiter = builder.clock(clock.clone()).build().unwrap();
        drain(&limiter);
        assert_eq!(wait_for(&limiter, 1), secs(wait));
    }
}

#[test]
fn a_utc_day_turns_at_midnight() {
    let limiter = FixedWindow::builder(Quota::per_day(1)).utc().build().unwrap();
    let before = UNIX_EPOCH.elapsed().unwrap();
    let reset = limiter.try_acquire_with_status(1).1.reset_after();
    let midnight = (UNIX_EPOCH.elapsed().unwrap() + reset).as_secs() / 86_400 * 86_400;
    assert!(before + reset <= secs(midnight));
}

#[test]
fn a_grant_ends_though_every_reading_of_the_clock_is_in_a_new_slot() {
    struct Leaping(AtomicU64);

    impl Clock for Leaping {
        fn now_nanos(&self) -> u64 {
            let readings = self.0.fetch_add(1, Ordering::Relaxed);
            assert!(readings < 1_000, "a decision is spinning");
            readings * 1_000_000_000
        }
    }
    let builder = || {
        SlidingWindow::builder(Quota::per_hour(5)).slots(4_000).clock(Leaping(AtomicU64::new(0)))
    };
    let (plain, keyed) =
        (builder().build().unwrap(), builder().keyed().max_keys(1).build().unwrap());
    assert_eq!((0..9).filter(|_| plain.try_acquire(1).is_ok()).count(), 5);
    assert_eq!((0..9).filter(|_| keyed.try_acquire("ada", 1).is_ok()).count(), 5);
}
