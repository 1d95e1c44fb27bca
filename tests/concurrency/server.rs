//! A seeded simulation of a server with a pool of workers and a queue, behind a concurrency limiter.
//!
//! Calls arrive as a Poisson process, and those that the limiter admits are served in order of arrival.
//! A [`Mix`] says what kinds of call there are, and how their clients behave.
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
    /// Within 5% of the mean, as with a timer.
    Steady,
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
            Self::Steady => 0.95 + 0.1 * random.f64(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// Its share of the calls.
    pub share: f64,
    /// Its mean service time, as a multiple of that of all calls.
    pub time: f64,
    /// What a call counts for in the limiter, and how many workers it takes.
    pub weight: usize,
}

/// Calls that stay in flight after their worker is done, as a stream or a stalled download does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lingering {
    pub share: f64,
    pub seconds: f64,
}

/// The kinds of call, and how their clients behave. The default is one route, and nothing else.
#[derive(Clone, Debug)]
pub struct Mix {
    pub routes: Vec<Route>,
    pub streams: Lingering,
    pub stalls: Lingering,
    /// The share of clients that hang up, within the call's service time.
    pub hang_ups: f64,
    /// The share of calls that need no worker and take a millisecond, as with a cache.
    pub cached: f64,
    /// This many more calls come at once, every so many seconds.
    pub bursts: Option<(usize, f64)>,
    /// The number of clients, if each waits for its answer before it thinks of the next call.
    pub clients: Option<f64>,
}

impl Default for Mix {
    fn default() -> Self {
        let (streams, stalls, hang_ups, cached, bursts, clients) = Default::default();
        let routes = vec![Route { share: 1.0, time: 1.0, weight: 1 }];
        Self { routes, streams, stalls, hang_ups, cached, bursts, clients }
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

    fn enter(&mut self, weight: u64) -> Option<Self::Guard>;
    fn leave(&mut self, guard: Self::Guard, latency_seconds: f64);

    /// The client has hung up.
    fn cancel(&mut self, guard: Self::Guard) {
        self.leave(guard, 0.0);
    }
}

impl<'a> Admit for &'a ConcurrencyLimiter {
    type Guard = Guard<&'a ConcurrencyLimiter>;

    fn enter(&mut self, weight: u64) -> Option<Self::Guard> {
        self.try_enter(weight).ok()
    }

    fn leave(&mut self, _: Self::Guard, _: f64) {}

    fn cancel(&mut self, guard: Self::Guard) {
        guard.ignore();
    }
}

/// What a stretch of time came to.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub arrivals: f64,
    /// The share of arrivals that were admitted.
    pub served: f64,
    /// The service time of the calls that ended, before any slowdown, as a share of the workers' time.
    pub work: f64,
    /// The mean time from a call's arrival until its worker is done, in mean service times.
    pub latency: f64,
}

struct Call<G> {
    /// `None` once the client has hung up.
    guard: Option<G>,
    arrived: f64,
    service_seconds: f64,
    weight: usize,
    /// How many events and places in the queue still name it.
    uses: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    WorkerDone,
    /// A call that holds no worker ends.
    End,
    HangUp,
}

#[derive(Default)]
struct Sums {
    arrived: f64,
    admitted: f64,
    ended: f64,
    work: f64,
    latency: f64,
}

pub struct Server<L: Admit> {
    pub mix: Mix,
    limiter: L,
    clock: ManualClock,
    shape: Shape,
    random: fastrand::Rng,
    now: f64,
    last_burst: f64,
    /// Every call that was admitted and is still named, and the places among them that are free.
    calls: Vec<Call<L::Guard>>,
    free: Vec<u32>,
    queue: VecDeque<u32>,
    busy_workers: usize,
    /// The calls that are queued or being served.
    unanswered: f64,
    /// Each has its time as the bits of a positive float, which sort as it does.
    events: BinaryHeap<Reverse<(u64, u32, Event)>>,
    sums: Sums,
}

impl<L: Admit> Server<L> {
    pub fn new(limiter: L, clock: ManualClock, shape: Shape, seed: u64) -> Self {
        let (mix, now, last_burst, calls, free, queue) = Default::default();
        let (busy_workers, unanswered, events, sums) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        Self {
            mix,
            limiter,
            clock,
            shape,
            random,
            now,
            last_burst,
            calls,
            free,
            queue,
            busy_workers,
            unanswered,
            events,
            sums,
        }
    }

    pub fn run(&mut self, conditions: Conditions, seconds: f64) -> Measured {
        let stop = self.now + seconds;
        let (burst_calls, burst_seconds) = self.mix.bursts.unwrap_or((0, f64::INFINITY));
        let mut arrival = self.next_arrival(conditions);
        loop {
            self.start_calls(conditions);
            let event = self.events.peek().map_or(f64::INFINITY, |next| f64::from_bits(next.0.0));
            let burst = self.now.max(self.last_burst + burst_seconds);
            self.now = event.min(arrival).min(burst).min(stop);
            self.clock.set(Duration::from_nanos((self.now * 1e9) as u64));
            if self.now == stop {
                break;
            } else if self.now == event {
                let Reverse((_, place, event)) = self.events.pop().unwrap();
                self.handle(place, event);
            } else if self.now == burst {
                self.last_burst = burst;
                (0..burst_calls).for_each(|_| self.arrive(conditions));
            } else {
                arrival = self.next_arrival(conditions);
                // The turn may be that of a client who is still waiting.
                if self.mix.clients.is_none_or(|all| self.random.f64() * all >= self.unanswered) {
                    self.arrive(conditions);
                }
            }
        }
        let Sums { arrived, admitted, ended, work, latency } = std::mem::take(&mut self.sums);
        Measured {
            arrivals: arrived,
            served: if arrived > 0.0 { admitted / arrived } else { 1.0 },
            work: work / (seconds * conditions.workers as f64),
            latency: latency / ended / conditions.service_seconds,
        }
    }

    /// The whole server stands still, as for a garbage collection, while calls go on arriving.
    pub fn pause(&mut self, conditions: Conditions, seconds: f64) {
        let later = |Reverse((time, place, event))| {
            Reverse(((f64::from_bits(time) + seconds).to_bits(), place, event))
        };
        self.events = self.events.drain().map(later).collect();
        self.run(Conditions { workers: 0, ..conditions }, seconds);
    }

    fn next_arrival(&mut self, conditions: Conditions) -> f64 {
        self.now + Shape::Exponential.draw(&mut self.random) / conditions.arrivals_per_second
    }

    fn happens(&mut self, share: f64) -> bool {
        share > 0.0 && self.random.f64() < share
    }

    fn arrive(&mut self, conditions: Conditions) {
        let mut left = self.random.f64();
        let is_chosen = |route: &&Route| {
            left -= route.share;
            left < 0.0
        };
        let Route { time, weight, .. } =
            *self.mix.routes.iter().find(is_chosen).unwrap_or(&self.mix.routes[0]);
        self.sums.arrived += 1.0;
        let guard @ Some(_) = self.limiter.enter(weight as u64) else { return };
        self.sums.admitted += 1.0;
        let service_seconds = conditions.service_seconds * time * self.shape.draw(&mut self.random);
        let call = Call { guard, arrived: self.now, service_seconds, weight, uses: 0 };
        let place = self.free.pop().unwrap_or(self.calls.len() as u32);
        match self.calls.get_mut(place as usize) {
            Some(free) => *free = call,
            None => self.calls.push(call),
        }
        if self.happens(self.mix.cached) {
            return self.schedule(place, Event::End, 0.001);
        }
        self.unanswered += 1.0;
        self.calls[place as usize].uses += 1;
        self.queue.push_back(place);
        if self.happens(self.mix.hang_ups) {
            let seconds = service_seconds * self.random.f64();
            self.schedule(place, Event::HangUp, seconds);
        }
    }

    fn start_calls(&mut self, conditions: Conditions) {
        while let Some(&place) = self.queue.front() {
            let Call { ref guard, service_seconds, weight, .. } = self.calls[place as usize];
            if guard.is_none() {
                self.unanswered -= 1.0;
            } else if self.busy_workers + weight <= conditions.workers {
                self.busy_workers += weight;
                let queued = (self.queue.len() - 1) as f64 / conditions.workers as f64;
                let seconds = service_seconds * (1.0 + conditions.slowdown * queued);
                self.schedule(place, Event::WorkerDone, seconds);
            } else {
                return;
            }
            self.queue.pop_front();
            self.release(place);
        }
    }

    fn handle(&mut self, place: u32, event: Event) {
        let Call { arrived, service_seconds, weight, .. } = self.calls[place as usize];
        let mut lingering = None;
        if event == Event::WorkerDone {
            self.busy_workers -= weight;
            self.unanswered -= 1.0;
            self.sums.ended += 1.0;
            self.sums.work += service_seconds * weight as f64;
            self.sums.latency += self.now - arrived;
            lingering = [self.mix.streams, self.mix.stalls]
                .into_iter()
                .find(|kind| self.happens(kind.share));
        }
        if let Some(Lingering { seconds, .. }) = lingering {
            let seconds = seconds * Shape::Even.draw(&mut self.random);
            self.schedule(place, Event::End, seconds);
        } else if let Some(guard) = self.calls[place as usize].guard.take() {
            match event {
                Event::HangUp => self.limiter.cancel(guard),
                _ => self.limiter.leave(guard, self.now - arrived),
            }
        }
        self.release(place);
    }

    fn schedule(&mut self, place: u32, event: Event, seconds: f64) {
        self.calls[place as usize].uses += 1;
        self.events.push(Reverse(((self.now + seconds).to_bits(), place, event)));
    }

    fn release(&mut self, place: u32) {
        self.calls[place as usize].uses -= 1;
        if self.calls[place as usize].uses == 0 {
            self.free.push(place);
        }
    }
}
