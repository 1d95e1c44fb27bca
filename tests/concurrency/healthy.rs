//! The adaptive limit sheds nothing on a server that never queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tidegate::ConcurrencyLimiter;
use tidegate::clock::{Clock, ManualClock};

use crate::generated::{Generated, PLENTY};
use crate::server::{Conditions, Route, Server, Shape};

const CEILING: u64 = 10_000;

/// Runs `script` on a cold server for each shape of service times.
fn on_every_shape(script: impl Fn(&mut Server<&ConcurrencyLimiter>, &ConcurrencyLimiter)) {
    for shape in [Shape::Even, Shape::Exponential, Shape::TwoPeaked, Shape::Steady] {
        let clock = ManualClock::new();
        let builder = ConcurrencyLimiter::builder(CEILING).adaptive().clock(clock.clone());
        let limiter = builder.build().unwrap();
        script(&mut Server::new(&limiter, clock, shape, 1), &limiter);
    }
}

fn at(arrivals_per_second: f64, service_seconds: f64) -> Conditions {
    Conditions { workers: PLENTY, service_seconds, arrivals_per_second, slowdown: 0.0 }
}

#[test]
fn no_generated_server_sheds_over_one_call_in_a_hundred() {
    let servers = (0..).map(Generated::new).filter(|server| server.healthy_calls() < 30_000.0);
    for server in servers.take(60) {
        let shed = server.shed_when_healthy();
        assert!(shed <= 0.01, "{shed}: {server:#?}");
    }
}

/// Slow and heavy calls pile up while the throughput of the quick ones falls by chance, or by a slowdown.
#[test]
fn calls_that_pile_up_are_not_taken_for_a_collapse() {
    for seed in [234, 11_502, 20_061, 21_905, 211_831, 214_315, 216_021, 1_000_668] {
        assert_eq!(Generated::new(seed).shed_when_healthy(), 0.0, "{seed}");
    }
}

/// The first calls to end are far quicker than those that follow, and must not set what is usual.
#[test]
fn a_cold_start_leaves_no_false_idea_of_the_usual_latency() {
    for seed in [2_065, 204_450, 227_764, 229_726, 233_485, 236_970, 303_674, 362_286, 4_003_472] {
        assert_eq!(Generated::new(seed).shed_when_healthy(), 0.0, "{seed}");
    }
}

/// Each route ends its first calls later than the last, so the median climbs as it does in a queue.
#[test]
fn a_cold_start_of_routes_that_differ_widely_sheds_nothing() {
    let route = |share, time, weight| Route { share, time, weight };
    for routes in [
        vec![route(0.04, 0.07, 1), route(0.96, 4.0, 1)],
        vec![route(0.85, 0.013, 1), route(0.15, 0.8, 49)],
        vec![route(0.2, 0.013, 1), route(0.37, 0.1, 1), route(0.26, 0.6, 1), route(0.17, 7.0, 1)],
    ] {
        on_every_shape(|server, _| {
            (server.mix.routes, server.mix.cached) = (routes.clone(), 0.005);
            assert_eq!(server.run(at(1_000.0, 1.0), 6.0).served, 1.0, "{routes:?}");
        });
    }
}

/// Health checks come first, and then the real traffic, whose calls all take far longer.
#[test]
fn traffic_that_follows_a_few_quick_calls_sheds_nothing() {
    for (checks, seconds) in [(4.0, 0.05), (10.0, 1.0), (40.0, 3.0), (400.0, 1.0)] {
        on_every_shape(|server, _| {
            server.run(at(1.0, 0.001), checks);
            assert_eq!(server.run(at(200.0, seconds), 20.0).served, 1.0, "{checks}");
        });
    }
}

#[test]
fn calls_that_become_nine_times_slower_from_the_very_start_shed_nothing() {
    for (per_second, seconds) in [(30.0, 0.5), (100.0, 0.2)] {
        on_every_shape(|server, _| {
            for step in 0..600 {
                let factor = 1.0 + 8.0 * (f64::from(step) / 60.0).min(1.0);
                let measured = server.run(at(per_second, factor * seconds), seconds / 10.0);
                assert_eq!(measured.served, 1.0, "{per_second}: {step}");
            }
        });
    }
}

/// As after a deployment. Latency leaps, where a queue would make it climb.
#[test]
fn traffic_that_is_replaced_at_once_sheds_nothing() {
    let servers = (0..).map(Generated::new).filter(|server| server.healthy_calls() < 20_000.0);
    let servers: Vec<_> = servers.filter(|server| !server.slows_down()).take(41).collect();
    for (pair, seconds) in servers.windows(2).zip([1, 3, 10, 100].into_iter().cycle()) {
        assert_eq!(pair[1].shed_when_following(&pair[0], seconds), 0.0, "{pair:#?}");
    }
}

#[test]
fn calls_that_become_a_hundred_times_slower_at_once_shed_nothing() {
    on_every_shape(|server, _| {
        server.run(at(200.0, 0.02), 30.0);
        assert_eq!(server.run(at(200.0, 2.0), 30.0).served, 1.0);
    });
}

/// Each burst queues, but the queue is already draining by the time that it shows.
#[test]
fn bursts_that_a_pool_works_off_shed_nothing() {
    on_every_shape(|server, _| {
        server.mix.bursts = Some((400, 10.0));
        let pool = Conditions { workers: 8, ..at(100.0, 0.02) };
        assert_eq!(server.run(pool, 100.0).served, 1.0);
    });
}

/// A timed call costs several times what another does.
#[test]
fn few_calls_are_timed() {
    struct Counting(ManualClock, Arc<AtomicU32>);

    impl Clock for Counting {
        fn now_nanos(&self) -> u64 {
            self.1.fetch_add(1, Relaxed);
            self.0.now_nanos()
        }
    }

    for per_second in [10.0, 1_000.0] {
        let (clock, readings) = (ManualClock::new(), Arc::default());
        let counting = Counting(clock.clone(), Arc::clone(&readings));
        let limiter =
            ConcurrencyLimiter::builder(CEILING).adaptive().clock(counting).build().unwrap();
        let mut server = Server::new(&limiter, clock.clone(), Shape::Exponential, 1);
        let calls = server.run(at(per_second, 0.02), 10_000.0 / per_second).arrivals;
        let timed = f64::from(readings.load(Relaxed)) / 2.0;
        assert!(timed < calls / 8.0, "{per_second}: {timed} of {calls}");

        // Calls that all take just as long, as on a coarse clock.
        let before = readings.load(Relaxed);
        for _ in 0..10_000 {
            let _guard = limiter.try_enter(1).unwrap();
            clock.advance(Duration::from_millis(20));
        }
        assert!(readings.load(Relaxed) - before < 2 * 10_000 / 8, "{per_second}");
    }
}

#[test]
fn slow_routes_among_quick_ones_shed_nothing() {
    on_every_shape(|server, _| {
        let route = |share, time| Route { share, time, weight: 1 };
        server.mix.routes = vec![route(0.95, 0.002), route(0.05, 5.0)];
        assert_eq!(server.run(at(2_000.0, 1.0), 30.0).served, 1.0);
    });
}

#[test]
fn open_streams_shut_nothing_out() {
    on_every_shape(|server, limiter| {
        let _streams: Vec<_> = (0..5_000).map(|_| limiter.try_enter(1).unwrap()).collect();
        assert_eq!(server.run(at(100.0, 0.05), 60.0).served, 1.0);
    });
}

#[test]
fn a_cold_start_of_slow_calls_sheds_nothing() {
    on_every_shape(|server, _| assert_eq!(server.run(at(100.0, 5.0), 160.0).served, 1.0));
}

#[test]
fn calls_that_become_ten_times_slower_shed_nothing() {
    for steps in [1, 5, 30] {
        on_every_shape(|server, _| {
            server.run(at(50.0, 0.2), 30.0);
            for step in 1..=60 {
                let seconds = 0.2 + 1.8 * f64::from(step.min(steps)) / f64::from(steps);
                assert_eq!(server.run(at(50.0, seconds), 1.0).served, 1.0, "{step} of {steps}");
            }
        });
    }
}

/// Calls that are all alike, and keep getting slower, cannot be told from a queue without a test.
#[test]
fn a_slowdown_that_looks_like_a_queue_is_tested_once_and_then_served() {
    on_every_shape(|server, limiter| {
        server.run(at(500.0, 0.02), 10.0);
        let mut shed = 0.0;
        for step in 1..=400 {
            let measured = server.run(at(500.0, 0.02 + 0.003 * f64::from(step.min(200))), 0.05);
            shed += measured.arrivals * (1.0 - measured.served);
        }
        assert!(shed < 3.0 * 500.0 && limiter.limit() == CEILING, "{shed}, {limiter:?}");
    });
}

#[test]
fn recurring_bursts_and_heavy_calls_are_all_served() {
    on_every_shape(|server, limiter| {
        server.mix.bursts = Some((500, 10.0));
        for _ in 0..20 {
            assert_eq!(server.run(at(20.0, 0.1), 30.0).served, 1.0);
            assert!(limiter.try_enter(50).is_ok());
        }
    });
}
