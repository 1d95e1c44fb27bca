//! Limits large enough for leases.

use std::time::Duration;

use tidegate::clock::{Clock, ManualClock};
use tidegate::*;

use crate::support::*;

/// A manual clock that passes for a costly one, so that leases are spent as on the default clock.
struct Costly(ManualClock);

impl Clock for Costly {
    fn now_nanos(&self) -> u64 {
        self.0.now_nanos()
    }
}

const LIMIT: u64 = 8_000;
const QUOTA: Quota = Quota::per_second(LIMIT);

fn each_sharded(mut check: impl FnMut(&Subject)) {
    for kind in [Kind::Token, Kind::Fixed, Kind::Sliding] {
        println!("{kind:?}");
        check(&try_build(kind, Form::Sharded, QUOTA).unwrap());
    }
    println!("Token, on a costly clock");
    let clock = ManualClock::new();
    let limiter =
        TokenBucket::builder(QUOTA).clock(Costly(clock.clone())).sharded().shards(4).build();
    let limiter = std::sync::Arc::new(limiter.unwrap());
    check(&Subject { kind: Kind::Token, form: Form::Sharded, clock, limiter, set_quota: None });
}

fn take_singly(s: &Subject, calls: u64) -> u64 {
    (0..calls).filter(|_| s.try_acquire(1).is_ok()).count() as u64
}

#[test]
fn a_small_burst_is_exact_over_many_shards() {
    let limiter = TokenBucket::builder(Quota::per_hour(4)).sharded().shards(8).build().unwrap();
    assert_eq!(drain(&limiter), 4);
}

#[test]
fn one_thread_gets_the_whole_limit() {
    each_sharded(|s| assert_eq!(drain(&**s), LIMIT));
}

#[test]
fn permits_leased_by_threads_that_are_gone_are_not_lost() {
    each_sharded(|s| {
        let granted = in_parallel(16, |_| take_singly(s, 103));
        assert!((LIMIT * 99 / 100..=LIMIT).contains(&(granted + drain(&**s))));
    });
}

#[test]
fn the_status_counts_unspent_leases() {
    each_sharded(|s| {
        for taken in 1..100 {
            s.try_acquire(1).unwrap();
            assert_eq!(s.status().remaining(), LIMIT - taken);
        }
    });
}

#[test]
fn the_whole_limit_passes_at_once_after_idling() {
    each_sharded(|s| {
        assert!(s.try_acquire(LIMIT).is_ok());
        s.clock.advance(secs(5));
        drain(&**s);
        s.clock.advance(secs(5));
        assert!(s.try_acquire(LIMIT).is_ok());
    });
}

#[test]
fn a_half_spent_lease_delays_the_whole_limit_only_on_a_costly_clock() {
    let mut waits = Vec::new();
    each_sharded(|s| {
        take_singly(s, 7);
        s.clock.advance(secs(5));
        let wait = s.try_acquire(LIMIT).err().map(|denied| denied.retry_after().unwrap());
        s.clock.advance(wait.unwrap_or_default());
        assert_eq!(s.try_acquire(LIMIT).is_ok(), wait.is_some());
        waits.push(wait);
    });
    // Five permits came from the lease, at a time that nobody noted.
    assert_eq!(waits, [None, None, None, Some(secs(5) / LIMIT as u32)]);
}

#[test]
fn an_old_lease_is_not_spent_on_top_of_a_full_limit() {
    each_sharded(|s| {
        take_singly(s, 3);
        s.clock.advance(secs(5));
        let first = take_singly(s, 5);
        assert!(s.try_acquire(LIMIT).is_err());
        assert!((LIMIT * 99 / 100..=LIMIT).contains(&(first + drain(&**s))));
    });
}

#[test]
fn leases_keep_the_bound_and_refuse_within_one_percent_of_it() {
    for seed in 0..12 {
        each_sharded(|s| {
            // The plain limiter is charged every grant, and so knows what was really left.
            let truth = try_build(s.kind, Form::Plain, QUOTA).unwrap();
            let mut rng = fastrand::Rng::with_seed(seed);
            for _ in 0..150 {
                let gap = if rng.bool() { Duration::ZERO } else { random_gap(&mut rng, secs(1)) };
                [s, &truth].iter().for_each(|subject| subject.clock.advance(gap));
                let sizes = [1, 1, 3, 9, rng.u64(1..LIMIT), LIMIT - rng.u64(..50)];
                let (n, calls) = (rng.choice(sizes).unwrap(), rng.u32(1..30));
                let run = |_| {
                    for _ in 0..calls {
                        match s.try_acquire(n) {
                            Ok(_) => assert!(truth.try_acquire(n).is_ok(), "too many"),
                            Err(_) => assert!(truth.status().remaining() < n + LIMIT / 100),
                        }
                    }
                    0
                };
                // Another thread may run on another core, and so use another shard.
                if rng.bool() {
                    run(0)
                } else {
                    in_parallel(1, run)
                };
            }
        });
    }
}
