//! The adaptive limit during and after trouble that the grid of scenarios does not have.

use std::cell::Cell;
use std::time::Duration;

use tidegate::clock::ManualClock;
use tidegate::*;

use crate::generated::Generated;
use crate::scenarios::CEILING;
use crate::server::{Admit, Conditions, Lingering, SHAPES, Server, Shape};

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

    fn enter(&mut self, _: u64) -> Option<Self::Guard> {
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
    for seed in 0..12 {
        let ((limiter, clock), timeout_seconds) = (adaptive(), &Cell::new(0.6));
        let caller = Caller { limiter: &limiter, priority: Priority::High, timeout_seconds };
        let mut server = Server::new(caller, clock, Shape::TwoPeaked, seed);
        // The later runs start in overload, with no latency from before it.
        if seed < 8 {
            server.run(at(0.6, 64, 0.08), 10.0);
        }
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

/// To the limiter, a hang is calls that enter and do not leave. So are streams that fill the limit, and they
/// must not shut a server for good. The limit therefore cannot stop rising, but it must not run away.
#[test]
fn a_server_that_hangs_in_an_overload_is_sent_few_more_calls() {
    for seed in 0..6 {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, Shape::Exponential, seed);
        server.run(at(3.0, 20, 0.1), 30.0);
        let (before, hung) = (limiter.limit(), Conditions { workers: 0, ..at(3.0, 20, 0.1) });
        server.run(hung, 15.0);
        let after = limiter.limit();
        assert!(before < after && after <= 4 * before, "{before}, {after}");
        let served = server.run(hung, 30.0).served;
        assert!(served < 0.01, "{served}, {limiter:?}");
    }
}

/// A burst on a server that has been idle for an hour is no evidence of a queue.
#[test]
fn an_overload_is_forgotten_after_a_long_pause() {
    for seed in 0..6 {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock.clone(), Shape::Exponential, seed);
        server.run(at(3.0, 20, 0.1), 30.0);
        drop(server);
        assert!(limiter.limit() < 50, "{limiter:?}");
        clock.advance(Duration::from_secs(3_600));
        let guards: Vec<_> = (0..1_000).filter_map(|_| limiter.try_enter(1).ok()).collect();
        assert_eq!(guards.len(), 1_000);
    }
}

/// What was learned is in other units than the calls that follow: a later time, or a greater weight.
#[test]
fn an_overload_is_forgotten_after_the_clock_steps_back_or_calls_become_lighter() {
    for (weight, steps_back) in [(1, true), (10_000, false)] {
        for tenths in 1..20 {
            let (limiter, clock) = adaptive();
            let mut server = Server::new(&limiter, clock.clone(), Shape::Even, tenths);
            server.mix.routes[0].weight = weight;
            let load = Conditions { workers: 4 * weight, ..at(3.0, 4, 0.01) };
            server.run(Conditions { arrivals_per_second: 1.0, ..load }, 3_600.0);
            server.run(load, tenths as f64 / 10.0);
            if steps_back {
                drop(server);
                server = Server::new(&limiter, clock, Shape::Even, tenths);
            }
            server.mix.routes[0].weight = 1;
            server.run(Conditions { workers: 20 * weight, ..at(0.6, 20, 0.1) }, 40.0);
            assert_eq!(limiter.limit(), CEILING, "{weight}, {tenths}");
        }
    }
}

#[test]
fn an_overload_is_forgotten_soon_although_health_checks_go_on() {
    for (seed, shape) in (0..6).zip(SHAPES.into_iter().cycle()) {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, seed);
        server.run(at(3.0, 4, 0.05), 20.0);
        assert!(limiter.limit() < 30, "{seed}: {limiter:?}");
        server.run(Conditions { arrivals_per_second: 1.0, ..at(3.0, 4, 0.05) }, 25.0);
        assert_eq!(limiter.limit(), CEILING, "{seed}");
    }
}

/// In the first, a few stalled downloads end together. In the second, a burst's queue is draining.
#[test]
fn a_spell_of_slow_calls_does_not_hide_the_overload_that_follows() {
    for seed in [2_000_168, 2_000_437] {
        let score = Generated::new(seed).overload();
        assert!(score.passes(), "{score:?}");
    }
}

#[test]
fn small_bursts_are_all_served_again_after_an_overload() {
    for (seed, shape) in (0..12).zip(SHAPES.into_iter().cycle()) {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, seed);
        server.run(at(3.0, 4, 0.05), 20.0);
        assert!(limiter.limit() < 30, "{seed}: {limiter:?}");
        server.mix.bursts = Some((8, 1.0));
        server.run(at(0.1, 4, 0.05), 60.0);
        assert_eq!(server.run(at(0.1, 4, 0.05), 120.0).served, 1.0, "{seed}");
        assert_eq!(limiter.limit(), CEILING, "{seed}");
    }
}

/// Each clump is more than the lowered limit, and the server is idle between two of them.
#[test]
fn calls_that_come_in_clumps_are_all_served_again_after_an_overload() {
    for (seed, shape) in (0..6).zip(SHAPES.into_iter().cycle()) {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, seed);
        server.run(at(3.0, 16, 0.05), 20.0);
        server.mix.bursts = Some((32, 0.3));
        server.run(at(0.001, 16, 0.05), 40.0);
        assert_eq!(server.run(at(0.001, 16, 0.05), 60.0).served, 1.0, "{seed}: {limiter:?}");
    }
}

/// The former throughput times the new latency would be a limit far too high.
#[test]
fn an_overload_is_still_held_when_calls_become_twenty_times_slower() {
    for (seed, shape) in (0..6).zip([Shape::Steady, Shape::Exponential].into_iter().cycle()) {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, seed);
        server.run(at(2.0, 16, 0.01), 10.0);
        assert_holds(&mut server, at(20.0, 16, 0.2));
    }
}

#[test]
fn a_large_pool_is_kept_busy_between_pauses_that_are_longer_than_its_calls() {
    for shape in [Shape::Steady, Shape::Exponential] {
        let (limiter, clock) = adaptive();
        let (mut server, load) = (Server::new(&limiter, clock, shape, 12), at(2.0, 100, 0.2));
        server.run(load, 30.0);
        let round = |_| {
            server.pause(load, 0.3);
            server.run(load, 1.7).work
        };
        let work = (0..30).map(round).sum::<f64>() / 30.0;
        assert!(work > 0.9, "{shape:?}: {work}");
    }
}

#[test]
fn streams_that_fill_a_lowered_limit_do_not_shut_everything_out() {
    let (limiter, clock) = adaptive();
    let mut server = Server::new(&limiter, clock, Shape::Exponential, 2);
    server.run(at(3.0, 20, 0.05), 20.0);
    let mut streams = Vec::new();
    while streams.len() < 100 {
        streams.extend(std::iter::from_fn(|| limiter.try_enter(1).ok()).take(100));
        server.run(at(0.6, 20, 0.05), 0.1);
    }
    server.run(at(0.6, 20, 0.05), 30.0);
    assert_eq!(server.run(at(0.6, 20, 0.05), 30.0).served, 1.0, "{limiter:?}");
}

#[test]
fn an_overload_is_held_beside_thousands_of_open_streams() {
    for shape in SHAPES {
        let (limiter, clock) = adaptive();
        let _streams: Vec<_> = (0..3_000).map(|_| limiter.try_enter(1).unwrap()).collect();
        assert_holds(&mut Server::new(&limiter, clock, shape, 9), at(3.0, 20, 0.05));
    }
}

/// Every second, new streams take up more of the limit than the whole pool does.
#[test]
fn an_overload_is_held_while_streams_keep_opening() {
    for shape in SHAPES {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, 11);
        server.mix.streams = Lingering { share: 0.04, seconds: 200.0 };
        assert_holds(&mut server, at(2.0, 20, 0.03));
    }
}

#[test]
fn an_overload_by_many_clients_that_wait_for_their_answers_is_held() {
    for seed in 0..6 {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, Shape::Steady, seed);
        server.mix.clients = Some(400.0);
        assert_holds(&mut server, at(3.0, 8, 0.02));
    }
}

#[test]
fn an_overload_is_seen_although_some_calls_skip_the_queue() {
    for cached in [0.05, 0.15] {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, Shape::Even, 10);
        server.mix.cached = cached;
        assert_holds(&mut server, at(3.0, 20, 0.05));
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

/// Settles for 30 s, and must then keep the server busy with a short queue.
#[track_caller]
fn assert_holds(server: &mut Server<impl Admit>, conditions: Conditions) {
    server.run(conditions, 30.0);
    let measured = server.run(conditions, 60.0);
    assert!(measured.work > 0.9 && measured.latency < 2.0, "{conditions:?}: {measured:?}");
}

#[test]
fn thirty_times_capacity_is_held_and_leaves_no_trace() {
    for shape in SHAPES {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, 4);
        assert_holds(&mut server, at(30.0, 16, 0.1));
        server.run(at(0.6, 16, 0.1), 30.0);
        let served = server.run(at(0.6, 16, 0.1), 60.0).served;
        assert!(served >= 0.995, "{shape:?}: {served}");
    }
}

/// Throughput and latency stay just as they were, so only an experiment can show the new queue.
#[test]
fn the_limit_follows_calls_that_become_faster_at_the_same_capacity() {
    for shape in SHAPES {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(&limiter, clock, shape, 5);
        server.run(at(3.0, 120, 0.15), 30.0);
        server.run(at(3.0, 40, 0.05), 30.0);
        assert_holds(&mut server, at(3.0, 40, 0.05));
    }
}

#[test]
fn a_queue_that_grows_very_slowly_does_not_drag_the_limit_up() {
    let (limiter, clock) = adaptive();
    let mut server = Server::new(&limiter, clock, Shape::Exponential, 6);
    server.run(at(0.6, 100, 0.1), 10.0);
    assert_holds(&mut server, at(1.02, 100, 0.1));
}

#[test]
fn a_server_that_keeps_pausing_does_most_of_the_work_of_a_fixed_limit() {
    for (pause_seconds, between_seconds) in [(0.03, 0.06), (0.1, 0.4), (0.5, 1.5)] {
        let work = |(limiter, clock): (ConcurrencyLimiter, ManualClock)| {
            let (running, mut random) = (at(3.0, 8, 0.02), fastrand::Rng::with_seed(7));
            let (mut server, mut work) = (Server::new(&limiter, clock, Shape::Even, 7), 0.0);
            for _ in 0..(60.0 / (pause_seconds + between_seconds)) as u32 {
                let seconds = 2.0 * between_seconds * random.f64();
                work += seconds * server.run(running, seconds).work;
                server
                    .run(Conditions { workers: 0, ..running }, 2.0 * pause_seconds * random.f64());
            }
            work
        };
        let share = work(adaptive()) / work((ConcurrencyLimiter::new(12), ManualClock::new()));
        assert!(share > 0.9, "{pause_seconds}: {share}");
    }
}

/// A server with no queue, which fails a call at once if it has 50 others.
struct FailsFast<'a>(&'a ConcurrencyLimiter);

impl<'a> Admit for FailsFast<'a> {
    type Guard = Guard<&'a ConcurrencyLimiter>;

    fn enter(&mut self, _: u64) -> Option<Self::Guard> {
        let guard = self.0.try_enter(1).ok()?;
        if self.0.in_flight() > 50 {
            guard.overloaded();
            return None;
        }
        Some(guard)
    }

    fn leave(&mut self, _: Self::Guard, _: f64) {}
}

#[test]
fn a_server_that_fails_fast_is_kept_busy() {
    for shape in SHAPES {
        let (limiter, clock) = adaptive();
        let mut server = Server::new(FailsFast(&limiter), clock, shape, 8);
        server.run(at(3.0, 50, 0.1), 30.0);
        let work = server.run(at(3.0, 50, 0.1), 60.0).work;
        assert!(work > 0.9, "{shape:?}: {work}");
    }
}

/// Each change of speed starts the experiments again, and they cost work.
#[test]
fn a_server_whose_speed_keeps_changing_does_most_of_its_work() {
    for period_seconds in [0.1, 0.5, 2.0, 8.0] {
        let (mut work, mut total_seconds) = (0.0, 0.0);
        for seed in 0..6 {
            let ((limiter, clock), mut random) = (adaptive(), fastrand::Rng::with_seed(seed + 99));
            let mut server = Server::new(&limiter, clock, Shape::Even, seed);
            for _ in 0..(60.0 / period_seconds) as u32 {
                let seconds = period_seconds * (0.5 + random.f64());
                let service_seconds = 0.02 * 3f64.powf(random.f64());
                let conditions = Conditions { service_seconds, ..at(3.0, 8, 0.02) };
                work += seconds * server.run(conditions, seconds).work;
                total_seconds += seconds;
            }
        }
        let share = work / total_seconds;
        println!("a change every {period_seconds} s: {:.0}% of the work", 100.0 * share);
        assert!(share > 0.8, "{period_seconds}: {share}");
    }
}

#[test]
fn waiters_of_every_priority_get_through_while_the_limit_and_its_ceiling_move() {
    let limiter = &ConcurrencyLimiter::builder(8).adaptive().build().unwrap();
    std::thread::scope(|scope| {
        for (seed, priority) in
            (0..6).zip([Priority::Low, Priority::Medium, Priority::High].repeat(2))
        {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for _ in 0..400 {
                    let entrance = limiter.priority(priority);
                    let guard =
                        entrance.enter(random.u64(1..=4), Duration::from_secs(120)).unwrap();
                    assert!(limiter.in_flight() <= 8);
                    match random.u8(..8) {
                        0 | 1 => guard.overloaded(),
                        2 => guard.ignore(),
                        3 => limiter.set_limit(random.u64(4..=8)).unwrap(),
                        4 => std::thread::yield_now(),
                        _ => {}
                    }
                }
            });
        }
    });
    assert_eq!(limiter.in_flight(), 0);
}
