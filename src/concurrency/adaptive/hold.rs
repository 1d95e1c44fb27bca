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
use super::capacity::Capacity;
use super::steering::Steering;
use super::window::{Call, Summary, Window};

/// The queue to keep: this share of the calls being served, and so many calls. A mild overload leaves gaps
/// between arrivals, and needs up to this many times the root of the calls being served as well.
const QUEUE: f64 = 0.2;
const QUEUE_CALLS: f64 = 1.22;
const QUEUE_FOR_GAPS: f64 = 0.32;
/// The share of the capacity that a probe leaves, less this much over the probes that have agreed so far.
const PROBE: f64 = 0.88;
const FIRST_PROBE: f64 = 0.39;
/// The timed calls of a probe, and of one that follows two that agreed. Fewer do if calls are alike.
const PROBE_CALLS: f64 = 30.0;
const LATER_PROBE_CALLS: f64 = 64.0;
/// A fill is this many times as long as the probe before it, times the square of the probes that agreed.
const FILL: f64 = 5.0;
const LONGEST_FILL: f64 = 70.0;
/// A probe has left workers idle if it ends under this share of the capacity, and none if over this.
const IDLE: f64 = 0.62;
const SATURATED: f64 = 0.97;
/// A queue of under this share of the one to keep is none.
const SHORT: f64 = 0.35;
/// A gap counts for no more than two round trips and this many calls' time. The rest is a pause.
const PAUSE_CALLS: f64 = 4.0;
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
    /// The time of this window without its pauses.
    running: f64,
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
        let (base, probes, steering, running, quiet) = Default::default();
        Self { step, base, probes, steering, capacity, running, weight, refusals: 0.5, quiet }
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
        let longest = 2.0 * self.base.typical() + PAUSE_CALLS * call.stride / self.capacity.rate;
        let running = if self.is_testing() { gap } else { gap.min(longest) };
        let company = self.steering.measure(call, running);
        self.running = if has_settled { self.running + running } else { 0.0 };
        if self.is_testing() {
            return 0.0;
        }
        // Time at the limit counts for a little, or a ceiling that leaves no room would never end the hold.
        let credit = if call.has_refused {
            -REFUSING
        } else if company >= self.steering.most {
            -QUEUEING
        } else if limit - call.in_flight > self.steering.wanted * self.weight {
            1.0
        } else {
            0.1
        };
        self.quiet = (self.quiet + credit * gap).max(0.0);
        if has_settled {
            self.steering.steer(call, company, self.is_binding()) * self.weight
        } else {
            0.0
        }
    }

    /// Takes in a window at `limit` with its sorted latencies, and gives the next limit, or `None` if none
    /// is needed.
    pub(super) fn add(&mut self, here: Summary, sorted: &[f32], limit: f64) -> Option<f64> {
        let rate = here.calls / std::mem::take(&mut self.running).max(1e-6);
        self.weight += 0.3 * (here.weight - self.weight);
        let is_slow = |latency: f64| {
            here.median > 0.7 * latency && f64::from(sorted[sorted.len() / 10]) > 0.4 * latency
        };
        match self.step {
            _ if self.quiet > QUIET_SECONDS.max(QUIET_CALLS / self.capacity.best) => None,
            // The cut cost throughput and did nothing for latency, so calls are only slower.
            Step::Test(Some(latency)) if is_slow(latency) && rate < IDLE * self.capacity.rate => {
                None
            }
            Step::Test(None) if here.refusals == 0.0 => None,
            Step::Test(_) | Step::Probe => Some(self.after_probe(here, sorted, rate, limit)),
            Step::Fill(left) => Some(self.after_fill(here, rate, left - here.calls, limit)),
        }
    }

    fn probe_calls(&self) -> f64 {
        if self.probes < 2.0 { PROBE_CALLS } else { LATER_PROBE_CALLS }
    }

    fn is_binding(&self) -> bool {
        self.quiet * self.capacity.best < SLACK_CALLS
    }

    fn after_probe(&mut self, here: Summary, sorted: &[f32], rate: f64, limit: f64) -> f64 {
        let (sample, calls) = (Base::new(sorted), self.probe_calls());
        let longest = self.steering.most / self.capacity.rate + here.median / 2.0;
        // A base is not worth keeping if it is a test's, which sees too few slow calls, or is from before the
        // capacity fell, or if a probe did not go under it.
        let news = if self.probes == 0.0 || rate > SATURATED * self.capacity.rate {
            (self.base, self.capacity.rate) = (sample, self.capacity.rate.max(rate));
            Some(0.0)
        } else {
            self.base.add(sample, sorted.len(), longest)
        };
        self.probes =
            if news.is_some() { f64::from(!self.is_testing()) } else { self.probes + 1.0 };
        // A probe that was slower, or kept the server busy, may not have emptied the queue.
        let is_unsure = news.is_some_and(|rise| rise > 0.0 || rate > IDLE * self.capacity.rate);
        if news.is_some() {
            self.steering.set_bound(&self.base, rate, self.queue(rate));
            self.steering.company = self.steering.expected(&self.base, rate, 0.0);
        }
        // Hardly more than one call at a time is as deep as a probe can go.
        if is_unsure && rate * here.typical > 1.5 && limit > 2.5 * self.weight {
            return limit.min(here.peak) + self.aim(Step::Probe, rate);
        }
        self.capacity.best = self.capacity.rate;
        let fill = (FILL * self.probes.max(0.7).powi(2)).min(LONGEST_FILL);
        limit + self.aim(Step::Fill(fill * here.calls.max(calls)), self.capacity.rate)
    }

    fn after_fill(&mut self, here: Summary, rate: f64, left: f64, limit: f64) -> f64 {
        self.refusals += 0.2 * (here.refusals - self.refusals);
        // Work of low priority stops a quarter short of the limit.
        let limit = limit.min(1.35 * here.peak + 2.0 * self.steering.most * self.weight);
        if !self.is_binding() {
            return limit;
        }
        let wait = (here.median - self.base.median()) * self.capacity.rate;
        self.capacity.add(here.calls, rate, wait > SHORT * self.queue(self.capacity.rate));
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
