//! The adaptive limit during and after trouble that the grid of scenarios does not have.

use std::cell::Cell;
use std::time::Duration;

use tidegate::clock::ManualClock;
use tidegate::*;

use crate::scenarios::CEILING;
use crate::server::{Admit, Conditions, SHAPES, Server, Shape};

fn adaptive() -> (ConcurrencyLimiter, ManualClock) {
    let clock = ManualClock::new();
    (ConcurrencyLimiter::builder(CEILING).adaptive().clock(clock.clone()).build().unwrap(), clock)
}

fn at(load: f64, workers: usize, service_seconds: f64) -> Conditions {
    let arrivals_per_second = load * workers as f64 / service_seconds;
    Conditions { workers, service_seconds, arrivals_per_second, slowdown: 0.0 }
}

/// Enters at one priority, and reports overload for a call that takes longer than the timeout.
struct Caller<'a> {
    limiter: &'a ConcurrencyLimiter,
    priority: Priority,
    timeout_seconds: &'a Cell<f64>,
}

impl<'a> Admit for Caller<'a> {
    type Guard = Guard<&'a ConcurrencyLimiter>;

    fn enter(&mut self) -> Option<Self::Guard> {
        self.limiter.priority(self.priority).try_enter(1).ok()
    }

    fn leave(&mut self, guard: Self::Guard, latency_seconds: f64) {
        if latency_seconds > self.timeout_seconds.get() {
            guard.overloaded();
        }
    }
}

#[test]
fn healthy_traffic_is_served_soon_after_each_outage() {
    for priority in [Priority::High, Priority::Low] {
        let ((limiter, clock), timeout_seconds) = (adaptive(), &Cell::new(f64::INFINITY));
        let caller = Caller { limiter: &limiter, priority, timeout_seconds };
        let mut server = Server::new(caller, clock, Shape::Exponential, 1);
        let healthy = at(0.6, 100, 0.25);
        server.run(healthy, 30.0);
        for _ in 0..2 {
            timeout_seconds.set(0.0);
            server.run(healthy, 120.0);
            assert!(limiter.limit() <= 2, "{limiter:?}");
            timeout_seconds.set(f64::INFINITY);
            server.run(healthy, 15.0);
            let served = server.run(healthy, 30.0).served;
            assert!(served >= 0.995, "{priority:?}: {served}");
        }
    }
}

#[test]
fn the_limit_does_not_stay_where_calls_just_avoid_their_timeout() {
    for seed in 0..4 {
        let ((limiter, clock), timeout_seconds) = (adaptive(), &Cell::new(0.6));
        let caller = Caller { limiter: &limiter, priority: Priority::High, timeout_seconds };
        let mut server = Server::new(caller, clock, Shape::TwoPeaked, seed);
        server.run(at(0.6, 64, 0.08), 10.0);
        server.run(at(2.4, 16, 0.08), 30.0);
        let measured = server.run(at(2.4, 16, 0.08), 60.0);
        assert!(measured.work > 0.9 && measured.latency < 2.0, "{seed}: {measured:?}");
    }
}

#[test]
fn a_cut_below_what_streams_hold_does_not_shut_everything_out() {
    let (limiter, clock) = adaptive();
    let mut server = Server::new(&limiter, clock, Shape::Exponential, 2);
    let healthy = at(0.6, 20, 0.05);
    server.run(healthy, 10.0);
    let _streams: Vec<_> = (0..22).map(|_| limiter.try_enter(1)).collect();
    server.run(healthy, 30.0);
    let served = server.run(healthy, 30.0).served;
    assert!(served >= 0.995, "{served}, {limiter:?}");
}

#[test]
fn a_server_that_hangs_gets_at_most_one_rise() {
    let mut rises = 0;
    for seed in 0..6 {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, Shape::Exponential, seed);
        server.run(at(3.0, 20, 0.1), 30.0);
        let (before, hung) = (limiter.limit(), Conditions { workers: 0, ..at(3.0, 20, 0.1) });
        server.run(hung, 15.0);
        let after = limiter.limit();
        rises += u64::from(after > before);
        server.run(hung, 30.0);
        assert!(after <= 4 * before && limiter.limit() == after, "{before}, {after}, {limiter:?}");
    }
    assert!(rises > 0);
}

#[test]
fn a_refusal_after_a_long_pause_is_no_stall() {
    for seed in 0..6 {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock.clone(), Shape::Exponential, seed);
        server.run(at(3.0, 20, 0.1), 30.0);
        drop(server);
        clock.advance(Duration::from_secs(3_600));
        let limit = limiter.limit();
        let guards: Vec<_> = (0..1_000).filter_map(|_| limiter.try_enter(1).ok()).collect();
        assert_eq!(guards.len() as u64, limit);
    }
}

#[test]
fn work_of_low_priority_alone_keeps_a_small_pool_busy() {
    for shape in SHAPES {
        let ((limiter, clock), timeout_seconds) = (adaptive(), &Cell::new(f64::INFINITY));
        let caller = Caller { limiter: &limiter, priority: Priority::Low, timeout_seconds };
        let mut server = Server::new(caller, clock, shape, 3);
        server.run(at(3.0, 7, 0.03), 30.0);
        let measured = server.run(at(3.0, 7, 0.03), 60.0);
        assert!(measured.work > 0.9 && measured.latency < 2.0, "{shape:?}: {measured:?}");
    }
}

#[test]
fn a_higher_limit_never_admits_less_of_a_priority() {
    for priority in [Priority::Low, Priority::Medium] {
        let filled = (1..100).map(|limit| {
            let limiter = ConcurrencyLimiter::new(limit);
            let guards = std::iter::from_fn(|| limiter.priority(priority).try_enter(1).ok());
            guards.collect::<Vec<_>>().len()
        });
        assert!(filled.is_sorted(), "{priority:?}");
    }
}
