//! Looks for a queue that keeps growing, or for a lasting one in front of the processor.

use super::histogram::{BACKLOG_CALLS, Histogram, Sample};
use super::window::{Call, Summary, Window};

/// A calm server may have this many more calls in flight than it had.
const CALM_CALLS: f64 = 3.0;
/// The median must be this many times what it was, or the queue would only be a quick route's.
const SLOWER: f64 = 4.0;
/// Latency is level once the median has not grown by this factor for so many round trips and calls.
const RISE: f64 = 1.3;
const LEVEL_ROUND_TRIPS: f64 = 100.0;
const LEVEL_CALLS: f64 = 1_000.0;
/// By how many the calls that are given up on must outnumber the successes.
const GIVEN_UP: u32 = 16;
/// A queue for the processor counts once it has been this long for this time, with over so many calls.
const LONG_WAIT: f64 = 0.02;
const STANDING: f64 = 1.0;
const FEW_CALLS: f64 = 8.0;

pub(super) struct Onset {
    histogram: Histogram,
    /// A little more than was in flight at a level latency. Up to this there is no queue to look for.
    pub(super) calm: f64,
    /// The median at its last rise, when that was, and how many calls have ended since.
    level: f64,
    level_since: f64,
    level_calls: f64,
    given_up: u32,
    /// The work and the time of about the last round trip, since one window has too few calls.
    work: f64,
    seconds: f64,
    /// For how much longer there has been a queue for the processor than not.
    standing: f64,
}

impl Onset {
    pub(super) fn new(turn: f64) -> Self {
        let [calm, level, level_since, level_calls, work, seconds, standing] = [0.0; 7];
        let (histogram, given_up) = (Histogram::new(turn), 0);
        Self { histogram, calm, level, level_since, level_calls, given_up, work, seconds, standing }
    }

    /// Windows are short, so that the median keeps up even where few calls end.
    pub(super) fn is_complete(window: &Window, last: &Summary, now: f64) -> bool {
        window.timed >= 128 || window.timed >= 4 && now - window.start >= last.median / 4.0
    }

    pub(super) fn throughput(&self) -> f64 {
        self.work / self.seconds.max(1e-9)
    }

    /// Takes in the window that `call` has completed.
    pub(super) fn add(&mut self, here: Summary, call: Call) {
        let kept = (-(here.seconds / here.median).min(here.calls / BACKLOG_CALLS)).exp();
        self.work = kept * self.work + here.calls * here.weight;
        self.seconds = kept * self.seconds + here.seconds;
        self.level_calls += here.calls;
        let has_risen = here.median > RISE * self.level;
        let is_level = self.level_calls > LEVEL_CALLS
            && call.ended - self.level_since > LEVEL_ROUND_TRIPS * self.level;
        if !has_risen && (is_level || self.calm == 0.0 && self.level_calls > LEVEL_CALLS / 8.0) {
            let served = (self.throughput() * here.typical).min(here.peak);
            self.calm = here.peak + served / 4.0 + CALM_CALLS * here.weight;
        }
        if !has_risen && is_level {
            self.histogram.fade(call.turn + call.followers);
        }
        if has_risen || is_level {
            (self.level, self.level_since, self.level_calls) = (here.median, call.ended, 0.0);
        }
    }

    /// Takes in a call that failed. If a queue is now evident, gives a sample from before it.
    pub(super) fn add_failure(&mut self, call: Call, last: &Summary) -> Option<Sample> {
        self.given_up = self.given_up.saturating_add((call.latency() >= last.median).into());
        if self.given_up < GIVEN_UP {
            return None;
        }
        self.before_queue(Call { entered: call.ended - last.median, ..call }, last)
    }

    /// The same for a call that succeeded, `gap` after the one before. A wait for the processor is measured,
    /// so it need not grow: it is enough that it lasts, and is most of the calls' latency.
    pub(super) fn add_success(&mut self, call: Call, last: &Summary, gap: f64) -> Option<Sample> {
        self.histogram.add(call, last.median);
        self.given_up = self.given_up.saturating_sub(1);
        // A call that waited longer than the gap shows that the queue stood through all of it.
        let has_waited = call.waited > LONG_WAIT.max(call.latency() / 2.0).max(gap);
        self.standing = (self.standing + if has_waited { gap } else { -gap }).max(0.0);
        let is_standing = self.standing > STANDING && call.in_flight > FEW_CALLS * call.weight;
        if is_standing && last.calls > 0.0 {
            return Some(Sample::default());
        }
        self.before_queue(call, last)
    }

    fn before_queue(&self, call: Call, last: &Summary) -> Option<Sample> {
        let backlog = BACKLOG_CALLS * last.weight;
        let is_typical = (0.7 * last.median..3.0 * last.median).contains(&call.latency());
        if call.in_flight <= self.calm.max(backlog) || !is_typical {
            return None;
        }
        let served = self.throughput() * call.latency();
        let before = self.histogram.before_queue(call, served, self.given_up >= GIVEN_UP)?;
        let grown = call.in_flight - f64::from(before.in_flight);
        // A few stalled calls that end together can leave a median far too high.
        let median = before.median.min(100.0 * before.latency);
        let is_slow = call.latency() > SLOWER * f64::from(median);
        let is_long = grown.max(served) > backlog && served > 3.0 * last.weight;
        (is_slow && is_long && grown > -served / 20.0).then_some(before)
    }
}
