//! Gathers samples into measurements, and passes from one phase to the next.

use super::calm::{Calm, FIRST_LIMIT, Usual};
use super::track::Track;
use super::undo::{Cut, Failures};
use super::window::{Point, Sample, Window};

/// Outside tracking, a measurement takes at least this many round trips, and the phase's number of calls.
const ROUND_TRIPS: f64 = 3.0;
const CALM_CALLS: f64 = 112.0;
const START_CALLS: f64 = 88.0;
/// A measurement can be long, so a check over this many calls and two round trips looks for sudden changes.
const CHECK_CALLS: f64 = 80.0;
/// Experiments end after this many calls and round trips without a refusal.
const QUIET_CALLS: f64 = 200.0;
const QUIET_ROUND_TRIPS: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Calm,
    /// Measures the first point of an overload.
    Start,
    Track(Track),
}

#[derive(Debug, Default)]
pub(crate) struct Controller {
    has_begun: bool,
    phase: Phase,
    /// The limit that is being lowered to, step by step.
    target: Option<u64>,
    /// Whether a round trip has passed since the limit changed. Until then, the calls that end entered
    /// under the old limit, and are left out of the measurement.
    has_settled: bool,
    measurement: Window,
    check: Window,
    calm: Calm,
    failures: Failures,
    cut: Option<Cut>,
}

impl Controller {
    /// The limit from now on. It is at least 1, unless the ceiling is zero.
    pub(crate) fn update(&mut self, sample: Sample) -> u64 {
        if !std::mem::replace(&mut self.has_begun, true) && sample.work > sample.calls {
            let scaled = FIRST_LIMIT * sample.work / sample.calls.max(1);
            return scaled.max(sample.limit).min(sample.ceiling);
        }
        if let Some(limit) = self.failures.undo(sample) {
            return self.restart_at(limit.min(sample.ceiling));
        }
        if let Some(target) = self.target {
            return self.move_to(target, sample);
        }
        self.measurement.add(sample);
        if !self.has_settled {
            if self.measurement.round_trips >= 1.0 && sample.in_flight <= sample.limit {
                (self.has_settled, self.measurement) = (true, Window::default());
            }
            return sample.limit;
        }
        self.check.add(sample);
        let limit = sample.limit.max(1) as f64;
        let Some(next) = self.check(limit).or_else(|| self.measure(limit)) else {
            return sample.limit;
        };
        let next = (next.round() as u64).max(1).min(sample.ceiling);
        if next > sample.limit || matches!(self.phase, Phase::Calm) {
            self.cut = None;
        } else if next < sample.limit {
            self.cut = Some(Cut::new(sample.limit, self.measurement));
        }
        (self.measurement, self.check) = Default::default();
        self.has_settled = next == sample.limit;
        self.move_to(next, sample)
    }

    /// How long the next sample may take before the last cut counts as stalled.
    pub(crate) fn stall_nanos(&self) -> Option<u64> {
        self.cut.map(|cut| cut.stall_nanos)
    }

    /// The limit after a stall. Calls that last very long, such as streams, hold all of the lower limit,
    /// so the way to more throughput is up. A server that hangs gets this one rise and no more.
    pub(crate) fn undo_cut(&mut self, ceiling: u64) -> Option<u64> {
        let from = self.cut?.from;
        Some(self.restart_at(ceiling.min(2 * from)))
    }

    /// Drops the experiment that is under way.
    fn restart_at(&mut self, limit: u64) -> u64 {
        *self = Self { has_begun: true, failures: self.failures, ..Self::default() };
        limit
    }

    /// A limit that fell below what is in flight would refuse every priority for a while. So where there
    /// are priorities, it falls by no more than half of their reserve, or of the work that has just left.
    fn move_to(&mut self, target: u64, sample: Sample) -> u64 {
        let step = (sample.limit / 16).min(sample.work.max(sample.calls) / 2).max(1);
        let next = if sample.has_priorities {
            target.max(sample.limit.saturating_sub(step))
        } else {
            target
        };
        self.target = (next != target).then_some(target);
        next.min(sample.ceiling)
    }

    /// Gives the next limit if something has happened that ends the measurement early.
    fn check(&mut self, limit: f64) -> Option<f64> {
        if self.check.calls < CHECK_CALLS || self.check.round_trips < 2.0 {
            return None;
        }
        let recent = std::mem::take(&mut self.check);
        if let Some(lower) = cut_for_failures(limit, recent) {
            self.failures.note_cut(limit as u64);
            self.phase = Phase::Track(Track::below(lower, recent.throughput(), self.calm.usual));
            return Some(lower);
        }
        if !self.measurement.has_refused {
            // After a rise, a mild overload takes some time to fill the queue and be refused again.
            let Window { calls, round_trips, .. } = self.measurement;
            let is_quiet = calls >= QUIET_CALLS && round_trips >= QUIET_ROUND_TRIPS;
            if !is_quiet && !matches!(self.phase, Phase::Calm) {
                return None;
            }
            if recent.work > 0.0 {
                self.failures = Failures::None;
            }
            self.phase = Phase::Calm;
            return Some(self.calm.keep_headroom(limit, recent));
        }
        if let Phase::Track(track) = self.phase
            && track.has_latency_jumped(Point::new(limit, recent))
        {
            self.phase = Phase::Start;
            return Some(limit);
        }
        None
    }

    /// Gives the next limit once the measurement is complete.
    fn measure(&mut self, limit: f64) -> Option<f64> {
        let window = self.measurement;
        let (calls, round_trips) = match self.phase {
            Phase::Calm => (CALM_CALLS, ROUND_TRIPS),
            Phase::Start => (START_CALLS, ROUND_TRIPS),
            Phase::Track(track) => track.needs(),
        };
        if !window.has_refused || window.round_trips < round_trips || window.calls < calls {
            return None;
        }
        let here = Point::new(limit, window);
        if let Some(higher) = self.calm.admit_bursts(here) {
            self.phase = Phase::Calm;
            return Some(higher);
        }
        let track = match self.phase {
            // The trouble began during this measurement, so tracking starts from a fresh one.
            Phase::Calm => {
                self.phase = Phase::Start;
                return Some(limit);
            }
            Phase::Start => Track::start(here, self.calm.usual),
            Phase::Track(track) if track.is_in_doubt(here) => return None,
            Phase::Track(mut track) => {
                track.add(here);
                self.failures = Failures::None;
                track
            }
        };
        self.phase = Phase::Track(track);
        self.calm.usual = Some(Usual { mean: track.service, least: track.service.value });
        Some(track.limit())
    }
}

/// A lower limit, if a full server does no work at all, or more than one call in ten fails from overload.
fn cut_for_failures(limit: f64, recent: Window) -> Option<f64> {
    if recent.work == 0.0 && recent.has_refused {
        return Some(limit / 2.0);
    }
    // A server that fails fast never fills the limit, so the cut starts from what it did hold.
    let held = recent.peak_in_flight.clamp(limit / 2.0, limit);
    (recent.overloads > 0.1 * recent.calls).then(|| (0.9 * held).min(limit - 1.0).max(1.0))
}
