//! Passes between watching and holding, and answers what cannot wait for a window: failures and stalls.

use super::histogram::Sample;
use super::hold::{Hold, QUIET_SECONDS};
use super::onset::Onset;
use super::window::{Call, Latencies, Summary, Window};
use crate::concurrency::counter::Ending;

/// A call that failed from overload outweighs this many others, so one in ten is the most that is borne.
const OVERLOAD: u32 = 9;
/// The limit is cut once eight such calls are left over.
const OVERLOADS: u32 = 8 * OVERLOAD;
/// A ceiling that refuses calls in this many more windows than not is taken for an overload.
const FULL_WINDOWS: u32 = 32;
/// The share of the backlog that the first cut leaves, and the calls that it leaves at least.
const FIRST_CUT: f64 = 0.05;
const CUT_CALLS: f64 = 4.0;

pub(crate) struct Controller {
    least: u64,
    pub(crate) ceiling: u64,
    /// A refusal after this time means that calls have stopped ending.
    pub(crate) deadline: f64,
    onset: Onset,
    /// `None` while the limit is the ceiling.
    hold: Option<Hold>,
    window: Window,
    latencies: Latencies,
    last: Summary,
    /// The limit, and the one that it is falling to.
    limit: f64,
    target: f64,
    recent: Recent,
}

/// What the last calls came to.
#[derive(Default)]
struct Recent {
    /// When the last call ended, and how many had entered by then.
    ended: f64,
    turns: f64,
    /// When the last call succeeded, and the share of calls that do not.
    succeeded: f64,
    failures: f64,
    /// When the target last leapt, and when the call entered that made it do so.
    changed: f64,
    backlog_since: f64,
    /// The calls that must pass under the new limit before a window starts: those of a round trip.
    unsettled: f64,
    full_windows: u32,
    overloads: u32,
    /// Whether all calls failed even at the least limit, so that the cause was no overload.
    is_down: bool,
    /// Whether a call has succeeded since the last cut for failures.
    has_succeeded: bool,
    /// How many deadlines in a row have passed.
    stalls: i32,
    /// When the first one did since a call last ended, and the target until then.
    stall: Option<(f64, f64)>,
    /// For how much longer a limited server has been idle than busy.
    idle: f64,
}

impl Controller {
    pub(crate) fn new(least: u64, ceiling: u64, now: f64) -> Self {
        let (least, onset, hold, window) = (least.max(1), Onset::new(0.0), None, Window::new(now));
        let ([deadline, limit, target], latencies) = ([f64::INFINITY; 3], Latencies::NEW);
        let recent = Recent { ended: now, succeeded: now, changed: now, ..Recent::default() };
        let last = Summary::default();
        Self {
            least,
            ceiling,
            deadline,
            onset,
            hold,
            window,
            latencies,
            last,
            limit,
            target,
            recent,
        }
    }

    /// At least 1, unless the ceiling is zero.
    pub(crate) fn limit(&self) -> u64 {
        self.ceiling.min(self.limit.round() as u64)
    }

    /// With no more than this in flight, a few timed calls will do.
    pub(crate) fn calm(&self) -> u64 {
        let Recent { overloads, full_windows, .. } = self.recent;
        let is_troubled = self.hold.is_some() || overloads > 0 || full_windows > 0;
        if is_troubled { 0 } else { self.onset.calm as u64 }
    }

    /// Takes in a call, and whether priorities are in use.
    pub(crate) fn add(&mut self, call: Call, has_priorities: bool) {
        self.window.refusals += f64::from(call.has_refused);
        // Only a call that entered under the present limit says anything about it.
        let is_fresh = call.entered >= self.recent.changed;
        if is_fresh && self.hold.is_some() {
            self.recent.stalls = 0;
            self.deadline = call.ended + self.patience();
        }
        // If an older call ends first, the workers were busy, and the rise only added to the queue.
        if let Some((_, target)) = self.recent.stall.take().filter(|(at, _)| call.entered < *at) {
            self.target = target;
        }
        self.recent.add(call, self.hold.is_some());
        match call.ending {
            // The clock has stepped back, and no window would end until it caught up.
            _ if call.ended < self.window.start.max(self.recent.changed) - 1.0 => {
                self.open(call.ended)
            }
            _ if self.recent.idle > QUIET_SECONDS && self.recent.idle > self.patience() => {
                self.open(call.ended)
            }
            _ if self.recent.overloads >= OVERLOADS && is_fresh => self.cut_for_overloads(call),
            Ending::Success if self.recent.is_down => self.open(call.ended),
            Ending::Success => self.add_success(call, is_fresh, has_priorities),
            Ending::Failed if self.hold.is_none() => {
                if let Some(before) = self.onset.add_failure(call, &self.last) {
                    self.cut_for_queue(before, call);
                }
            }
            Ending::Failed | Ending::Overloaded | Ending::Ignored => {}
        }
        // A limit that fell below what is in flight would refuse every priority for a while. So where
        // there are priorities, it falls by no more than half of the work that leaves.
        let gradual = self.limit.min(1.5 * call.in_flight) - call.weight * call.stride / 2.0;
        self.limit = if has_priorities { self.target.max(gradual) } else { self.target };
    }

    /// Takes in a refusal of `weight` that came after the deadline, or with nothing in flight.
    pub(crate) fn refuse(&mut self, now: f64, in_flight: f64, weight: f64) {
        if now > self.deadline + self.patience().max(QUIET_SECONDS) {
            // Nobody has been refused for long, so the evidence is stale.
            return self.open(now);
        } else if now > self.deadline {
            // Streams may hold all of the limit. So may a server that hangs, and so each rise takes twice
            // as long as the last.
            let room = (self.throughput() * self.last.typical / 4.0).max(weight);
            self.limit = self.limit.max(in_flight) + room * 2f64.powi(self.recent.stalls);
            self.recent.stalls += 1;
            self.recent.stall.get_or_insert((now, self.target));
            self.deadline = now + self.patience();
        }
        self.limit = self.limit.max(weight);
        self.target = self.limit;
    }

    fn add_success(&mut self, call: Call, is_fresh: bool, has_priorities: bool) {
        let (now, recent) = (call.ended, &mut self.recent);
        let gap = (now - std::mem::replace(&mut recent.succeeded, now)).max(0.0);
        recent.has_succeeded = true;
        let Some(hold) = &mut self.hold else { return self.watch(call, gap) };
        if hold.is_testing() && !is_fresh {
            // The backlog is still being served.
            if call.entered > recent.backlog_since {
                self.deadline = self.deadline.max(now + (call.latency() / 2.0).max(1.0));
            }
            return;
        }
        // The capacity counts only the calls that succeed, and so must a call's company.
        let call = Call { followers: (1.0 - recent.failures) * call.followers, ..call };
        // Work of low priority stops a quarter short of the limit.
        let usable = self.target * if has_priorities { 0.75 } else { 1.0 };
        let change = hold.steer(call, gap, usable, recent.unsettled <= 0.0);
        if recent.unsettled > 0.0 {
            if is_fresh && self.limit == self.target {
                recent.unsettled -= call.stride;
            }
            self.window = Window::new(now);
            return;
        }
        self.window.add(call, &mut self.latencies);
        let (mut limit, was_filling) =
            (self.target.min(self.ceiling as f64) + change, hold.is_filling());
        let mut has_leapt = false;
        if hold.is_complete(&self.window, now) {
            self.last = self.window.close(now, &mut self.latencies);
            let sorted = self.latencies.sorted(&self.last);
            let Some(next) = hold.add(self.last, sorted, limit) else { return self.open(now) };
            (limit, has_leapt) = (next, !(was_filling && hold.is_filling()));
        }
        // With one call at a time, even a single worker would be idle for much of the time.
        self.target = limit.max(2.0 * self.last.weight).max(self.lowest());
        if has_leapt {
            self.move_to(self.target, call);
        }
    }

    fn watch(&mut self, call: Call, gap: f64) {
        self.window.add(call, &mut self.latencies);
        if let Some(before) = self.onset.add_success(call, &self.last, gap) {
            self.cut_for_queue(before, call);
        } else if Onset::is_complete(&self.window, &self.last, call.ended) {
            self.last = self.window.close(call.ended, &mut self.latencies);
            self.onset.add(self.last, call);
            let change = if self.last.refusals > 0.0 { 1 } else { -1 };
            self.recent.full_windows = self.recent.full_windows.saturating_add_signed(change);
            if self.recent.full_windows >= FULL_WINDOWS {
                self.start_hold(None);
                self.move_to(self.ceiling as f64, call);
            }
        }
    }

    fn cut_for_queue(&mut self, before: Sample, call: Call) {
        let (latency, in_flight) = (f64::from(before.latency), f64::from(before.in_flight));
        let served = self.onset.throughput() * call.latency();
        // What would be in flight at a latency of zero is streams.
        let slope = (call.in_flight - in_flight) / (call.latency() - latency).max(1e-9);
        let streams = if latency > 0.0 { in_flight - slope * latency } else { f64::INFINITY };
        let streams = streams.min(call.in_flight - served).max(0.0);
        let left = (FIRST_CUT * served).max(CUT_CALLS * self.last.weight);
        self.start_hold(Some(call.latency()));
        self.move_to(streams + left, call);
    }

    /// A server that fails fast never fills the limit, so the cut starts from what it did hold.
    fn cut_for_overloads(&mut self, call: Call) {
        let held = self.target.min(call.in_flight.max(self.last.peak));
        let has_succeeded = std::mem::take(&mut self.recent.has_succeeded);
        self.recent.is_down |= !has_succeeded && self.target <= self.lowest();
        self.recent.overloads = 0;
        self.start_hold(None);
        self.move_to((held * if has_succeeded { 0.95 } else { 0.5 }).floor(), call);
    }

    fn start_hold(&mut self, latency: Option<f64>) {
        let weight = self.last.weight.max(1.0);
        self.hold
            .get_or_insert_with(|| Hold::new(self.onset.throughput() / weight, weight, latency));
    }

    fn open(&mut self, now: f64) {
        let onset = Onset::new(self.recent.turns);
        *self = Self { onset, ..Self::new(self.least, self.ceiling, now) };
    }

    fn move_to(&mut self, target: f64, call: Call) {
        self.target = target.max(self.lowest());
        (self.recent.changed, self.recent.backlog_since) = (call.ended, call.entered);
        let (throughput, backlog) = (self.throughput(), (call.in_flight - self.target).max(0.0));
        let served = throughput * self.last.typical;
        self.recent.unsettled = (served.min(self.target) / self.last.weight.max(1.0)).max(1.0);
        let draining = if throughput > 0.0 { backlog / throughput } else { 0.0 };
        self.deadline = call.ended + 2.0 * draining + self.patience();
    }

    fn lowest(&self) -> f64 {
        self.last.weight.max(self.least as f64)
    }

    /// In weight a second, over the last window, or over several if they are the short ones before a hold.
    fn throughput(&self) -> f64 {
        let Summary { calls, weight, seconds, .. } = self.last;
        let is_steering = self.hold.as_ref().is_some_and(|hold| !hold.is_testing());
        if is_steering { calls * weight / seconds } else { self.onset.throughput() }
    }

    /// How long the next call may take to end: three round trips and eight calls' time, or a second.
    fn patience(&self) -> f64 {
        let Summary { typical, weight, .. } = self.last;
        let usual = 3.0 * typical + 8.0 * weight / self.throughput().max(1e-9);
        usual.max(1.0) * 2f64.powi(self.recent.stalls)
    }
}

impl Recent {
    fn add(&mut self, call: Call, is_holding: bool) {
        self.turns = call.turn + call.followers;
        self.failures += (f64::from(call.ending != Ending::Success) - self.failures) / 64.0;
        self.overloads = match call.ending {
            Ending::Overloaded => self.overloads.saturating_add(OVERLOAD),
            Ending::Success | Ending::Failed => self.overloads.saturating_sub(1),
            Ending::Ignored => self.overloads,
        };
        // Thin traffic would take minutes to fill the windows that end a hold.
        let ended = std::mem::replace(&mut self.ended, call.ended);
        let pause = if call.has_refused || !is_holding { 0.0 } else { call.entered - ended };
        self.idle = (self.idle + 2.0 * pause.max(0.0) - (call.ended - ended).abs()).max(0.0);
    }
}
