//! Servers and their traffic, drawn from a seed, and what the adaptive limit must achieve on them.

use fastrand::Rng;
use tidegate::ConcurrencyLimiter;
use tidegate::clock::ManualClock;

use crate::scenarios::{CEILING, Score};
use crate::server::{Conditions, Lingering, Mix, Route, Server, Shape};

/// More workers than any traffic here can use.
pub const PLENTY: usize = 1 << 40;
/// How long a server that never queues runs.
const HEALTHY_SECONDS: u32 = 300;
/// The load before and after an overload.
const LIGHT_LOAD: f64 = 0.5;

/// Calls take up to `factor` times as long for a while, on a server that still never queues.
#[derive(Clone, Copy, Debug)]
struct Slowdown {
    factor: f64,
    from_seconds: f64,
    /// How long it takes to set in.
    ramp_seconds: f64,
    until_seconds: f64,
}

#[derive(Clone, Debug)]
pub struct Generated {
    seed: u64,
    pub mix: Mix,
    shape: Shape,
    calls_per_second: f64,
    /// The mean over all routes.
    service_seconds: f64,
    slowdown: Option<Slowdown>,
    /// The overload, as a multiple of the capacity.
    load: f64,
    starts_in_overload: bool,
    /// If clients wait for their answers: for how many service times each thinks between two calls.
    pub thinking: Option<f64>,
}

/// Evenly spread on a logarithmic scale.
fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

fn maybe<T>(random: &mut Rng, chance: f64, draw: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.f64() < chance).then(|| draw(random))
}

impl Generated {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let calls_per_second = between(random, 10.0, 5_000.0);
        let route = |random: &mut Rng| Route {
            share: between(random, 0.02, 1.0),
            time: between(random, 0.001, 10.0),
            weight: maybe(random, 0.2, |random| between(random, 2.0, 51.0) as usize).unwrap_or(1),
        };
        let mut routes: Vec<_> = (0..random.u8(1..=4)).map(|_| route(random)).collect();
        let shares: f64 = routes.iter().map(|route| route.share).sum();
        let service_seconds =
            routes.iter().map(|route| route.share * route.time).sum::<f64>() / shares;
        for route in &mut routes {
            (route.share, route.time) = (route.share / shares, route.time / service_seconds);
        }
        let mut lingering = |chance, most_share, shortest, longest| {
            let draw = |random: &mut Rng| Lingering {
                share: between(random, 0.0005, most_share),
                seconds: between(random, shortest, longest),
            };
            maybe(random, chance, draw).unwrap_or_default()
        };
        let mix = Mix {
            routes,
            streams: lingering(0.4, 0.05, 60.0, 300.0),
            stalls: lingering(0.3, 0.02, 5.0, 60.0),
            hang_ups: maybe(random, 0.3, |random| between(random, 0.005, 0.1)).unwrap_or(0.0),
            cached: maybe(random, 0.25, |random| between(random, 0.005, 0.1)).unwrap_or(0.0),
            bursts: maybe(random, 0.3, |random| {
                let calls = 8.0 + calls_per_second * between(random, 0.05, 1.0);
                (calls as usize, between(random, 5.0, 30.0))
            }),
            clients: None,
        };
        let slowdown = maybe(random, 0.5, |random| Slowdown {
            factor: between(random, 1.5, 10.0),
            from_seconds: between(random, 10.0, 120.0),
            ramp_seconds: maybe(random, 0.5, |random| between(random, 2.0, 60.0)).unwrap_or(1.0),
            until_seconds: between(random, 180.0, 400.0),
        });
        let shapes = [Shape::Even, Shape::Exponential, Shape::TwoPeaked, Shape::Steady];
        Self {
            seed,
            mix,
            shape: shapes[random.usize(..shapes.len())],
            calls_per_second,
            service_seconds,
            slowdown,
            load: between(random, 1.2, 5.0),
            starts_in_overload: random.f64() < 0.3,
            thinking: maybe(random, 0.25, |random| between(random, 1.0, 100.0)),
        }
    }

    /// Runs `script` on a cold server with this traffic.
    fn serve<T>(&self, mix: Mix, script: impl FnOnce(&mut Server<&ConcurrencyLimiter>) -> T) -> T {
        let clock = ManualClock::new();
        let builder = ConcurrencyLimiter::builder(1_000 * CEILING).adaptive().clock(clock.clone());
        let limiter = builder.build().unwrap();
        let mut server = Server::new(&limiter, clock, self.shape, self.seed);
        server.mix = mix;
        script(&mut server)
    }

    fn clients(&self, conditions: Conditions) -> Option<f64> {
        let in_service = conditions.arrivals_per_second * conditions.service_seconds;
        self.thinking.map(|thinking| (thinking * in_service).ceil())
    }

    pub fn slows_down(&self) -> bool {
        self.slowdown.is_some()
    }

    /// The calls of [`shed_when_healthy`](Self::shed_when_healthy), roughly.
    pub fn healthy_calls(&self) -> f64 {
        self.calls_per_second * f64::from(HEALTHY_SECONDS)
    }

    /// On a server that never queues: the most that had been shed at the end of any second, as a share of
    /// the calls until then.
    pub fn shed_when_healthy(&self) -> f64 {
        self.serve(Mix::default(), |server| self.run_healthy(server, HEALTHY_SECONDS))
    }

    /// The same if this traffic takes the place of `former` at once, after so many seconds of that.
    pub fn shed_when_following(&self, former: &Self, seconds: u32) -> f64 {
        self.serve(Mix::default(), |server| {
            former.run_healthy(server, seconds).max(self.run_healthy(server, HEALTHY_SECONDS))
        })
    }

    fn run_healthy(&self, server: &mut Server<&ConcurrencyLimiter>, seconds: u32) -> f64 {
        let Self { service_seconds, calls_per_second: arrivals_per_second, .. } = *self;
        let usual =
            Conditions { workers: PLENTY, service_seconds, arrivals_per_second, slowdown: 0.0 };
        server.mix = Mix { clients: self.clients(usual), ..self.mix.clone() };
        let (mut calls, mut shed, mut most) = (0.0, 0.0, 0.0);
        for second in (0..seconds).map(f64::from) {
            let slowdown = self.slowdown.filter(|slowdown| second < slowdown.until_seconds);
            let factor =
                slowdown.map_or(1.0, |Slowdown { factor, from_seconds, ramp_seconds, .. }| {
                    1.0 + (factor - 1.0)
                        * ((second - from_seconds.floor()) / ramp_seconds).clamp(0.0, 1.0)
                });
            let measured =
                server.run(Conditions { service_seconds: factor * service_seconds, ..usual }, 1.0);
            calls += measured.arrivals;
            shed += measured.arrivals * (1.0 - measured.served);
            most = f64::max(most, shed / calls);
        }
        most
    }

    /// A pool of at least four workers that this traffic overloads, the mix that it gets, and how long each
    /// phase has to settle. No call takes over an eighth of the pool, or it could not be kept busy.
    pub fn pool(&self) -> (Conditions, Mix, f64) {
        let mut mix = self.mix.clone();
        let offered = self.calls_per_second * (1.0 - mix.cached);
        let heaviest = (offered * self.service_seconds / self.load / 8.0).max(1.0) as usize;
        mix.routes.iter_mut().for_each(|route| route.weight = route.weight.min(heaviest));
        let work = |route: &Route| route.share * route.time * route.weight as f64;
        let per_second = offered * mix.routes.iter().map(work).sum::<f64>() / self.load;
        let workers = (per_second * self.service_seconds).round().max(4.0);
        let conditions = Conditions {
            workers: workers as usize,
            service_seconds: workers / per_second,
            arrivals_per_second: self.calls_per_second,
            slowdown: 0.0,
        };
        mix.clients = self.clients(conditions);
        let slowest = mix.routes.iter().map(|route| route.time).fold(0.0, f64::max);
        // As on the grid: 30 s, or 300 service times, or 2,000 calls. A rare slow route needs its own time.
        let seconds = conditions.service_seconds * f64::max(300.0, 60.0 * slowest);
        let seconds = seconds.max(2_000.0 * self.load / offered);
        (conditions, mix, seconds.max(30.0))
    }

    /// The calls that arrive while the overload settles, which is about a third of all in that run.
    pub fn settling_calls(&self) -> f64 {
        let (conditions, _, seconds) = self.pool();
        seconds * conditions.arrivals_per_second
    }

    /// Light load, an overload, and light load again. Each settles, and is then judged for as long.
    /// `served` is that of the last phase, over what is served there in a run without the overload.
    pub fn overload(&self) -> Score {
        let (heavy, mix, seconds) = self.pool();
        let arrivals_per_second = heavy.arrivals_per_second * LIGHT_LOAD / self.load;
        let light = Conditions { arrivals_per_second, ..heavy };
        let judge = |server: &mut Server<&ConcurrencyLimiter>, conditions| {
            server.run(conditions, seconds);
            server.run(conditions, seconds)
        };
        let (during, after) = self.serve(mix.clone(), |server| {
            if !self.starts_in_overload {
                server.run(light, seconds / 2.0);
            }
            (judge(server, heavy), judge(server, light).served)
        });
        let usual =
            if after < 1.0 { self.serve(mix, |server| judge(server, light).served) } else { 1.0 };
        Score { served: after / usual, work: during.work, latency: during.latency }
    }
}
