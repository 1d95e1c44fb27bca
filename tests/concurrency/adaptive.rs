//! The limit that finds itself. `benches/overload` runs the same scenarios on the whole grid,
//! and many more generated ones.

use std::time::Duration;

use tidegate::clock::ManualClock;
use tidegate::*;

use crate::generated::Generated;
use crate::scenarios::{CEILING, Cell, SCENARIOS, Scenario};
use crate::server::{Admit, Conditions, SHAPES, Server, Shape};

const CALL: Duration = Duration::from_millis(100);

fn adaptive(ceiling: u64) -> (ConcurrencyLimiter, ManualClock) {
    let clock = ManualClock::new();
    (ConcurrencyLimiter::builder(ceiling).adaptive().clock(clock.clone()).build().unwrap(), clock)
}

fn assert_passes(cell: Cell, most_calls: f64) {
    let score = cell.run(most_calls);
    assert!(score.passes(), "{cell:?}: {score:?}");
}

#[test]
fn every_scenario_holds_for_a_middling_pool() {
    for (scenario, shape) in SCENARIOS.into_iter().zip(SHAPES.into_iter().cycle()) {
        assert_passes(
            Cell { scenario, workers: 48, service_seconds: 0.1, shape, seed: 1 },
            15_000.0,
        );
    }
}

#[test]
fn the_smallest_and_largest_pools_find_their_limits() {
    for scenario in [Scenario::Healthy, Scenario::StartInOverload] {
        for shape in SHAPES {
            assert_passes(
                Cell { scenario, workers: 6, service_seconds: 5.0, shape, seed: 2 },
                9_000.0,
            );
        }
        let shape = Shape::Exponential;
        assert_passes(
            Cell { scenario, workers: 1_500, service_seconds: 0.004, shape, seed: 3 },
            70_000.0,
        );
    }
}

/// The limit is so low here that the part of a call that it allows can hide a base that is too low.
#[test]
fn a_small_pool_finds_the_new_base_when_its_calls_become_slower() {
    let (scenario, shape) = (Scenario::SlowerCallsInOverload, Shape::Exponential);
    for seed in 12_002_008..12_002_014 {
        assert_passes(Cell { scenario, workers: 6, service_seconds: 0.1, shape, seed }, 9_000.0);
    }
}

#[test]
fn a_server_that_slows_with_its_queue_is_caught_while_few_calls_end() {
    for shape in SHAPES {
        let (scenario, seed) = (Scenario::SlowsWithQueue, 12_100_016);
        assert_passes(Cell { scenario, workers: 6, service_seconds: 5.0, shape, seed }, 9_000.0);
    }
}

fn overloaded(workers: usize) -> Conditions {
    Conditions {
        workers,
        service_seconds: 0.1,
        arrivals_per_second: 30.0 * workers as f64,
        slowdown: 0.0,
    }
}

#[test]
fn a_limit_at_its_ceiling_stays_near_it_and_still_follows_a_loss_of_capacity() {
    let (limiter, clock) = adaptive(50);
    let mut server = Server::new(&limiter, clock, Shape::Exponential, 4);
    server.run(overloaded(100), 10.0);
    let work = server.run(overloaded(100), 20.0).work;
    assert!((0.42..=0.51).contains(&work), "{work}");
    server.run(overloaded(10), 30.0);
    let measured = server.run(overloaded(10), 60.0);
    assert!(measured.work > 0.9 && measured.latency < 2.0, "{measured:?}");
}

/// Enters with one weight and priority, and one call in 50 as a health check.
struct Mixed<'a> {
    limiter: &'a ConcurrencyLimiter,
    weight: u64,
    calls: u64,
    refused_checks: &'a std::cell::Cell<u64>,
}

impl<'a> Admit for Mixed<'a> {
    type Guard = Guard<&'a ConcurrencyLimiter>;

    fn enter(&mut self, _: u64) -> Option<Self::Guard> {
        self.calls += 1;
        let is_check = self.calls.is_multiple_of(50);
        let priority = if is_check { Priority::High } else { Priority::Low };
        let guard = self.limiter.priority(priority).try_enter(self.weight).ok();
        self.refused_checks.update(|refused| refused + u64::from(is_check && guard.is_none()));
        guard
    }

    fn leave(&mut self, _: Self::Guard, _: f64) {}
}

#[test]
fn a_flood_of_low_priority_fills_the_server_and_lets_health_checks_through() {
    for weight in [1, 1_000] {
        let ((limiter, clock), refused_checks) = (adaptive(CEILING), &Default::default());
        let mixed = Mixed { limiter: &limiter, weight, calls: 0, refused_checks };
        let mut server = Server::new(mixed, clock, Shape::Exponential, 5);
        server.run(overloaded(40), 30.0);
        refused_checks.set(0);
        let measured = server.run(overloaded(40), 30.0);
        assert!(measured.work > 0.9 && measured.latency < 2.0, "{weight}: {measured:?}");
        assert_eq!(refused_checks.get(), 0, "{weight}");
    }
}

/// Fills the limit again and again, and ends every call after 100 ms as `end` says.
fn saturate(
    limiter: &ConcurrencyLimiter,
    clock: &ManualClock,
    end: impl Fn(Guard<&ConcurrencyLimiter>),
) {
    for _ in 0..300 {
        let guards: Vec<_> = (0..200).map_while(|_| limiter.try_enter(1).ok()).collect();
        clock.advance(CALL);
        guards.into_iter().for_each(&end);
    }
}

#[test]
fn overloads_lower_the_limit_and_successes_restore_it() {
    let (limiter, clock) = adaptive(CEILING);
    saturate(&limiter, &clock, |guard| guard.overloaded());
    assert_eq!(limiter.limit(), 1);
    (0..4).for_each(|_| saturate(&limiter, &clock, |guard| drop(guard)));
    assert!(limiter.limit() >= 200, "{limiter:?}");
}

#[test]
fn ignored_calls_and_fixed_limits_change_nothing() {
    let (limiter, clock) = adaptive(CEILING);
    saturate(&limiter, &clock, |guard| guard.ignore());
    assert_eq!((limiter.limit(), limiter.in_flight()), (CEILING, 0));
    let fixed = ConcurrencyLimiter::new(10);
    saturate(&fixed, &clock, |guard| guard.overloaded());
    assert_eq!((fixed.limit(), fixed.in_flight()), (10, 0));
}

#[test]
fn pauses_between_bursts_are_not_taken_for_a_slow_server() {
    let (limiter, clock) = adaptive(CEILING);
    let mut round_trips = 0;
    for _ in 0..200 {
        let mut left = 200;
        round_trips = 0;
        while left > 0 {
            let guards: Vec<_> = (0..left).map_while(|_| limiter.try_enter(1).ok()).collect();
            left -= guards.len();
            round_trips += 1;
            clock.advance(CALL);
        }
        clock.advance(Duration::from_secs(60));
    }
    assert_eq!(round_trips, 1, "{limiter:?}");
}

#[test]
fn a_request_between_the_limit_and_the_ceiling_enters_alone() {
    let (limiter, clock) = adaptive(100);
    saturate(&limiter, &clock, |guard| guard.overloaded());
    assert_eq!(limiter.try_enter(101).unwrap_err(), Busy::TooLarge);
    let small = limiter.try_enter(1).unwrap();
    assert_eq!(limiter.try_enter(80).unwrap_err(), Busy::Full);
    small.ignore();
    let _large = limiter.try_enter(80).unwrap();
    assert_eq!((limiter.in_flight(), limiter.limit()), (80, 80));
}

#[test]
fn the_limit_never_falls_below_its_least_unless_the_ceiling_does() {
    let clock = ManualClock::new();
    let builder = ConcurrencyLimiter::builder(1_000).adaptive().min_limit(40);
    let limiter = builder.clock(clock.clone()).build().unwrap();
    let mut server = Server::new(&limiter, clock.clone(), Shape::Exponential, 7);
    for _ in 0..600 {
        server.run(overloaded(10), 0.1);
        assert!(limiter.limit() >= 40, "{limiter:?}");
    }
    assert!(limiter.limit() < 80, "{limiter:?}");
    drop(server);
    saturate(&limiter, &clock, |guard| guard.overloaded());
    assert_eq!(limiter.limit(), 40);
    limiter.set_limit(5).unwrap();
    assert_eq!(limiter.limit(), 5);
}

#[test]
fn a_least_limit_that_could_not_hold_is_an_error() {
    let builder = || ConcurrencyLimiter::builder(10);
    for (error, cause) in [
        (builder().adaptive().min_limit(11).build().unwrap_err(), "over the ceiling of 10"),
        (builder().min_limit(5).build().unwrap_err(), "needs `adaptive`"),
        (builder().min_limit(5).keyed::<str>().build().unwrap_err(), "needs `adaptive`"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// The goals are not met on every server: `benches/overload/results.md` has the misses of a larger survey.
#[test]
fn generated_overloads_meet_the_goals() {
    let is_quick = |server: &Generated| server.thinking.is_none() && server.settling_calls() < 12e3;
    for server in (0..).map(Generated::new).filter(is_quick).take(30) {
        let score = server.overload();
        assert!(score.passes(), "{score:?}: {server:#?}");
    }
}

#[test]
fn the_ceiling_can_be_anything_and_can_change() {
    let (limiter, clock) = adaptive(u64::MAX);
    limiter.set_limit(0).unwrap();
    assert_eq!(limiter.try_enter(1).unwrap_err(), Busy::TooLarge);
    limiter.set_limit(5).unwrap();
    saturate(&limiter, &clock, |_guard| assert!((1..=5).contains(&limiter.limit())));
}

#[test]
fn a_clock_that_stands_still_or_steps_back_keeps_the_limit_in_range() {
    let ((limiter, clock), mut random) = (adaptive(300), fastrand::Rng::with_seed(6));
    for round in 0..600 {
        let guards: Vec<_> = std::iter::from_fn(|| limiter.try_enter(1).ok()).collect();
        assert!((1..=300).contains(&guards.len()));
        if round > 300 {
            clock.set(Duration::from_secs(random.u64(..1_000)));
        }
    }
}
