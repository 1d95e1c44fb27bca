//! Keeps the queue of an overloaded server short, until nothing is refused any more.
//!
//! The server's [`Capacity`] and its [`Base`] say how many calls it serves at once. [`Steering`] keeps a
//! few more than that in flight. The base can be seen only while there is no queue, and so:
//!
//! | step | in flight | learns | when |
//! |---|---|---|---|
//! | `Test` | far less than the backlog | whether there was a queue at all | first |
//! | `Probe` | less than the server can serve | the base | ever less often, or if the capacity has fallen |
//! | `Fill` | a short queue | the capacity, and whether the overload is over | most of the time |

use super::base::Base;
use super::capacity::{Busy, Capacity};
use super::steering::Steering;
use super::window::{Call, Summary, Window};

/// The queue to keep: this share of the calls being served, and so many calls. A mild overload leaves gaps
/// between arrivals, and needs up to this many times the root of the calls being served as well.
const QUEUE: f64 = 0.2;
const QUEUE_CALLS: f64 = 1.2;
const QUEUE_FOR_GAPS: f64 = 0.32;
/// The share of the capacity that a probe leaves, less this share divided by the probes that have agreed so far.
const PROBE: f64 = 0.88;
const FIRST_PROBE: f64 = 0.39;
/// The timed calls of a probe, and of one that follows two that agreed. Fewer do if calls are alike.
const PROBE_CALLS: f64 = 30.0;
const LATER_PROBE_CALLS: f64 = 64.0;
/// With more calls in flight than this, a probe has more in proportion.
const LARGE_POOL: f64 = 100.0;
/// A fill is this many times as long as the probe before it, times the square of the probes that agreed.
const FILL: f64 = 5.0;
const LONGEST_FILL: f64 = 70.0;
/// A probe has left workers idle if it ends under this share of the capacity, and none if over this.
const IDLE: f64 = 0.62;
const SATURATED: f64 = 0.97;
/// A queue of under this share of the one to keep is none.
const SHORT: f64 = 0.35;
/// After a slowdown, the server is taken to serve no more than this many times as many calls at once.
const MORE_WORKERS: f64 = 2.0;
/// The overload is over once the limit has had room for this long, and for this many calls' time.
pub(super) const QUIET_SECONDS: f64 = 10.0;
const QUIET_CALLS: f64 = 250.0;
/// A time with refusals outweighs this much time with room, and a time with a long queue this much.
const REFUSING: f64 = 1.5;
const QUEUEING: f64 = 0.25;
/// After room for this many calls' time, the throughput no longer shows the capacity.
const SLACK_CALLS: f64 = 40.0;

#[derive(Clone, Copy)]
enum Step {
    /// Has the latency before the cut, if the evidence was a queue.
    Test(Option<f64>),
    Probe,
    /// Has the calls that are left.
    Fill(f64),
}

pub(super) struct Hold {
    step: Step,
    base: Base,
    /// How many probes in a row have agreed on it.
    probes: f64,
    steering: Steering,
    capacity: Capacity,
    /// The most calls that were served at once in the last fill.
    served: f64,
    /// The calls for which the limit had room as the last one ended, and the median of the last window.
    room: f64,
    median: f64,
    /// The recent means of [`Summary::weight`] and [`Summary::refusals`].
    weight: f64,
    refusals: f64,
    /// For how much longer the limit has had room than not.
    quiet: f64,
}

impl Hold {
    /// Starts on a server that ends `capacity` calls of `weight` a second.
    pub(super) fn new(capacity: f64, weight: f64, latency: Option<f64>) -> Self {
        let (step, capacity) = (Step::Test(latency), Capacity::new(capacity));
        let (base, probes, steering, room, median, quiet) = Default::default();
        let (served, refusals) = (f64::INFINITY, 0.5);
        Self {
            step,
            base,
            probes,
            steering,
            capacity,
            served,
            room,
            median,
            weight,
            refusals,
            quiet,
        }
    }

    pub(super) fn is_testing(&self) -> bool {
        matches!(self.step, Step::Test(_))
    }

    pub(super) fn is_filling(&self) -> bool {
        matches!(self.step, Step::Fill(_))
    }

    pub(super) fn is_complete(&self, window: &Window, now: f64) -> bool {
        let mean = window.latency / window.timed as f64;
        let round_trip = self.base.typical().min(mean);
        let (timed, seconds) = match self.step {
            // Where calls are only slower, few end under the cut, and they are enough to tell.
            Step::Test(Some(latency)) if now - window.start > latency / 2.0 => (4.0, 0.0),
            Step::Test(_) => (20.0, 0.4 * mean),
            Step::Probe => {
                (self.probe_calls() * (0.4 + self.base.variety()).min(1.0), 1.2 * round_trip)
            }
            Step::Fill(_) => (32.0, 2.0 * round_trip),
        };
        window.timed as f64 >= timed && now - window.start >= seconds
    }

    /// Takes in a call that ended `gap` after the one before, and gives the weight by which it moves `limit`.
    /// Until the last change has settled, it is only measured.
    pub(super) fn steer(&mut self, call: Call, gap: f64, limit: f64, has_settled: bool) -> f64 {
        let usual = self.base.typical().max(self.median);
        let running =
            if self.is_testing() { gap } else { self.capacity.without_pause(call, gap, usual) };
        let company = self.steering.measure(call, running);
        let Steering { wanted, most, .. } = self.steering;
        let room = std::mem::replace(&mut self.room, (limit - call.in_flight) / self.weight);
        // Where the limit had room, there may have been nothing to do until this call entered.
        let has_room = self.is_filling() && room >= wanted / 2.0 + 2.0;
        let idle = if has_room { (gap - call.latency()).max(0.0) } else { 0.0 };
        if !has_settled {
            self.capacity.busy = Busy::default();
        } else if call.has_refused || !has_room {
            self.capacity.busy.calls += call.stride;
            self.capacity.busy.seconds += running.min(gap - idle);
        }
        if self.is_testing() {
            return 0.0;
        }
        // Time at the limit counts for a little, or a ceiling that leaves no room would never end the hold.
        let credit = if call.has_refused {
            -REFUSING
        } else if company >= most {
            -QUEUEING
        } else if room > wanted {
            1.0
        } else {
            0.1
        };
        self.quiet = (self.quiet + idle + credit * (gap - idle)).max(0.0);
        if has_settled {
            self.steering.steer(call, company, self.is_binding()) * self.weight
        } else {
            0.0
        }
    }

    /// Takes in a window at `limit` with its sorted latencies, and gives the next limit, or `None` if none
    /// is needed.
    pub(super) fn add(&mut self, here: Summary, sorted: &[f32], limit: f64) -> Option<f64> {
        let busy = std::mem::take(&mut self.capacity.busy);
        let rate = busy.rate();
        let best = self.capacity.best.max(here.calls / here.seconds);
        self.median = here.median;
        // A cut shuts heavy calls out at once, and the next must not be sized by them.
        self.weight = here.weight.min(self.weight + 0.3 * (here.weight - self.weight));
        let is_slow = |latency: f64| {
            here.median > 0.7 * latency && f64::from(sorted[sorted.len() / 10]) > 0.4 * latency
        };
        match self.step {
            _ if self.quiet > QUIET_SECONDS.max(QUIET_CALLS / best) => None,
            // The cut cost throughput and did nothing for latency, so calls are only slower.
            Step::Test(Some(latency)) if is_slow(latency) && rate < IDLE * self.capacity.rate => {
                None
            }
            Step::Test(None) if here.refusals == 0.0 => None,
            Step::Test(_) | Step::Probe => Some(self.after_probe(here, sorted, rate, limit)),
            Step::Fill(left) => Some(self.after_fill(here, busy, left - here.calls, limit)),
        }
    }

    /// A large pool keeps a smaller share of its calls queued, and so must know its base better.
    fn probe_calls(&self) -> f64 {
        let calls = if self.probes < 2.0 { PROBE_CALLS } else { LATER_PROBE_CALLS };
        calls * (self.steering.most / LARGE_POOL).clamp(1.0, 3.0)
    }

    fn is_binding(&self) -> bool {
        self.quiet * self.capacity.best < SLACK_CALLS
    }

    fn after_probe(&mut self, here: Summary, sorted: &[f32], rate: f64, limit: f64) -> f64 {
        let (sample, calls) = (Base::new(sorted), self.probe_calls());
        let longest = self.steering.most / self.capacity.rate + here.median / 2.0;
        // A base is not worth keeping if it is a test's, which sees too few slow calls, or is from before the
        // capacity fell, or if a probe did not go under it.
        let is_stale = self.probes == 0.0 || rate > SATURATED * self.capacity.rate;
        let is_news = self.base.add(sample, sorted.len(), longest) || is_stale;
        self.probes = if is_news { f64::from(!self.is_testing()) } else { self.probes + 1.0 };
        if is_news {
            let most = MORE_WORKERS * self.served / sample.typical();
            (self.base, self.capacity.rate) = (sample, self.capacity.rate.min(most).max(rate));
            self.steering.set_bound(&self.base, rate, self.queue(rate));
            self.steering.company = self.steering.expected(&self.base, rate, 0.0);
        }
        // A probe that kept the server busy may not have emptied the queue.
        let is_unsure = is_news && rate > IDLE * self.capacity.rate;
        // Hardly more than one call at a time is as deep as a probe can go.
        if is_unsure && rate * here.typical > 1.5 && limit > 2.5 * self.weight {
            return limit.min(here.peak) + self.aim(Step::Probe, rate);
        }
        self.capacity.best = self.capacity.rate;
        let fill = (FILL * self.probes.max(0.7).powi(2)).min(LONGEST_FILL);
        limit + self.aim(Step::Fill(fill * here.calls.max(calls)), self.capacity.rate)
    }

    fn after_fill(&mut self, here: Summary, busy: Busy, left: f64, limit: f64) -> f64 {
        self.served = self.capacity.best * self.base.typical();
        self.refusals += 0.2 * (here.refusals - self.refusals);
        // Work of low priority stops a quarter short of the limit.
        let limit = limit.min(1.35 * here.peak + 2.0 * self.steering.most * self.weight);
        if !self.is_binding() && here.refusals < 0.25 {
            return limit;
        }
        let wait = (here.median - self.base.median()) * self.capacity.rate;
        self.capacity.add(busy, wait > SHORT * self.queue(self.capacity.rate));
        if self.capacity.has_fallen() {
            self.probes = 0.0;
        }
        let is_due = self.capacity.has_fallen() || left < 0.0 && !self.capacity.is_rising();
        let step = if is_due && here.refusals > 0.0 { Step::Probe } else { Step::Fill(left) };
        limit + self.aim(step, self.capacity.rate)
    }

    /// The calls that should wait at a server that ends `rate` of them a second.
    fn queue(&self, rate: f64) -> f64 {
        let served = rate * self.base.typical();
        QUEUE * served
            + QUEUE_CALLS
            + QUEUE_FOR_GAPS * (1.0 - self.refusals).max(0.0) * served.sqrt()
    }

    /// Goes on with `step` at such a server, and gives the weight by which the limit changes.
    fn aim(&mut self, step: Step, rate: f64) -> f64 {
        let (was_filling, queue, steering) = (self.is_filling(), self.queue(rate), self.steering);
        self.step = step;
        self.steering.set_bound(&self.base, rate, queue);
        let depth = PROBE - FIRST_PROBE / self.probes.max(1.0);
        let (rate, queue) = if self.is_filling() { (rate, queue) } else { (depth * rate, 0.0) };
        self.steering.wanted = self.steering.expected(&self.base, rate, queue);
        // Any other error is the steering's to correct.
        let from = match (was_filling, self.is_filling()) {
            (true, true) => steering.wanted,
            (true, false) => steering.wanted.min(steering.company),
            (false, _) => steering.company.min(steering.most),
        };
        self.steering.leap(from) * self.weight
    }
}
