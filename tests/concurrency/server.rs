//! A seeded simulation of a server with a pool of workers and a queue, behind a concurrency limiter.
//!
//! Calls arrive as a Poisson process, and those that the limiter admits are served in order of arrival.
//! The program in `benches/overload` runs this file too.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use tidegate::clock::ManualClock;
use tidegate::{ConcurrencyLimiter, Guard};

/// How service times are spread around their mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Uniform, from half the mean to one and a half times it.
    Even,
    Exponential,
    /// One call in ten takes ten times as long as the others.
    TwoPeaked,
}

pub const SHAPES: [Shape; 3] = [Shape::Even, Shape::Exponential, Shape::TwoPeaked];

impl Shape {
    /// A service time with a mean of one.
    fn draw(self, random: &mut fastrand::Rng) -> f64 {
        match self {
            Self::Even => 0.5 + random.f64(),
            Self::Exponential => -(1.0 - random.f64()).ln(),
            Self::TwoPeaked if random.f64() < 0.1 => 10.0 / 1.9,
            Self::TwoPeaked => 1.0 / 1.9,
        }
    }
}

/// The server and its load, for some stretch of time.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub workers: usize,
    pub service_seconds: f64,
    pub arrivals_per_second: f64,
    /// How much longer a call takes when it starts with as many calls queued as there are workers.
    pub slowdown: f64,
}

impl Conditions {
    /// The most calls a second that the server can do.
    pub fn capacity(&self) -> f64 {
        self.workers as f64 / self.service_seconds
    }
}

/// A limiter under test.
pub trait Admit {
    type Guard;

    fn enter(&mut self) -> Option<Self::Guard>;
    fn leave(&mut self, guard: Self::Guard, latency_seconds: f64);
}

impl<'a> Admit for &'a ConcurrencyLimiter {
    type Guard = Guard<&'a ConcurrencyLimiter>;

    fn enter(&mut self) -> Option<Self::Guard> {
        self.try_enter(1).ok()
    }

    fn leave(&mut self, _: Self::Guard, _: f64) {}
}

/// What a stretch of time came to.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    /// The share of arrivals that were admitted.
    pub served: f64,
    /// The service time of the calls that ended, before any slowdown, as a share of the workers' time.
    pub work: f64,
    /// The mean latency, in mean service times.
    pub latency: f64,
}

struct Call<G> {
    guard: G,
    arrived: f64,
    service_seconds: f64,
}

pub struct Server<L: Admit> {
    limiter: L,
    clock: ManualClock,
    shape: Shape,
    random: fastrand::Rng,
    now: f64,
    queue: VecDeque<Call<L::Guard>>,
    /// The calls being served, and the places among them that are free.
    running: Vec<Option<Call<L::Guard>>>,
    free: Vec<usize>,
    /// When each running call ends, as the bits of a positive float, which sort as it does.
    ends: BinaryHeap<Reverse<(u64, usize)>>,
}

impl<L: Admit> Server<L> {
    pub fn new(limiter: L, clock: ManualClock, shape: Shape, seed: u64) -> Self {
        let (queue, running, free, ends) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self { limiter, clock, shape, random, now: 0.0, queue, running, free, ends }
    }

    pub fn run(&mut self, conditions: Conditions, seconds: f64) -> Measured {
        let stop = self.now + seconds;
        let (mut arrived, mut admitted, mut ended, mut work, mut latency) =
            (0.0, 0.0, 0.0, 0.0, 0.0);
        let mut arrival = self.next_arrival(conditions);
        loop {
            self.start_calls(conditions);
            let end = self.ends.peek().map_or(f64::INFINITY, |end| f64::from_bits(end.0.0));
            self.now = end.min(arrival).min(stop);
            self.clock.set(Duration::from_nanos((self.now * 1e9) as u64));
            if self.now == stop {
                break;
            } else if self.now == end {
                let Reverse((_, place)) = self.ends.pop().unwrap();
                let call = self.running[place].take().unwrap();
                self.free.push(place);
                ended += 1.0;
                work += call.service_seconds;
                latency += self.now - call.arrived;
                self.limiter.leave(call.guard, self.now - call.arrived);
            } else {
                arrived += 1.0;
                arrival = self.next_arrival(conditions);
                if let Some(guard) = self.limiter.enter() {
                    admitted += 1.0;
                    let service_seconds =
                        conditions.service_seconds * self.shape.draw(&mut self.random);
                    self.queue.push_back(Call { guard, arrived: self.now, service_seconds });
                }
            }
        }
        Measured {
            served: admitted / arrived,
            work: work / (seconds * conditions.workers as f64),
            latency: latency / ended / conditions.service_seconds,
        }
    }

    fn next_arrival(&mut self, conditions: Conditions) -> f64 {
        self.now + Shape::Exponential.draw(&mut self.random) / conditions.arrivals_per_second
    }

    fn start_calls(&mut self, conditions: Conditions) {
        while self.ends.len() < conditions.workers
            && let Some(call) = self.queue.pop_front()
        {
            let queued = self.queue.len() as f64 / conditions.workers as f64;
            let end = self.now + call.service_seconds * (1.0 + conditions.slowdown * queued);
            let place = self.free.pop().unwrap_or_else(|| {
                self.running.push(None);
                self.running.len() - 1
            });
            self.running[place] = Some(call);
            self.ends.push(Reverse((end.to_bits(), place)));
        }
    }
}
