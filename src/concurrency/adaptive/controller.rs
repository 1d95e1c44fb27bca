//! Gathers samples into measurements, and passes from one phase to the next.

use super::calm::{FIRST_LIMIT, admit_bursts, keep_headroom};
use super::search::{Found, Search};
use super::track::{CENTRE_OVER_KNEE, Track, span};
use super::undo::{Cut, Failures};
use super::window::{Point, Sample, Window};

/// Outside tracking, a measurement takes at least this many round trips, and the phase's number of calls.
const ROUND_TRIPS: f64 = 3.0;
const CALM_CALLS: f64 = 112.0;
const SEARCH_CALLS: f64 = 88.0;
/// A measurement can be long, so a check over this many calls and two round trips looks for sudden changes.
const CHECK_CALLS: f64 = 80.0;
/// Experiments end after this many round trips without a refusal.
const QUIET_ROUND_TRIPS: f64 = 10.0;

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Calm,
    /// Measures a search's first point. The latency is that from before the trouble, if it is known.
    Start {
        usual_latency: Option<f64>,
    },
    Search(Search),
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
    /// The lowest latency since the last measurement with refusals.
    usual_latency: Option<f64>,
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
        let Some(next) = self.check(limit).or_else(|| self.measure(limit, sample.ceiling as f64))
        else {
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
        if let Some(lower) = self.cut_for_failures(limit, recent) {
            self.failures.note_cut(limit as u64);
            return Some(lower);
        }
        if !self.measurement.has_refused {
            // After a rise, a mild overload takes some time to fill the queue and be refused again.
            if !matches!(self.phase, Phase::Calm)
                && self.measurement.round_trips < QUIET_ROUND_TRIPS
            {
                return None;
            }
            if recent.work > 0.0 {
                self.failures = Failures::None;
            }
            let usual_latency = recent.latency().min(self.usual_latency.unwrap_or(f64::INFINITY));
            (self.phase, self.usual_latency) = (Phase::Calm, Some(usual_latency));
            return Some(keep_headroom(limit, recent, usual_latency));
        }
        if let Phase::Track(track) = self.phase
            && let Some(latency) = track.latency_before_jump(recent)
        {
            self.phase = Phase::Start { usual_latency: Some(latency) };
            return Some(limit);
        }
        None
    }

    /// A lower limit, if a full server does no work at all, or more than one call in ten fails from overload.
    fn cut_for_failures(&mut self, limit: f64, recent: Window) -> Option<f64> {
        if recent.work == 0.0 && recent.has_refused {
            return Some(self.track(Track::new(limit / 2.0, span(recent))));
        }
        if recent.overloads <= 0.1 * recent.calls {
            return None;
        }
        // Calls time out at a pair's higher limit, so the queue is long at the lower one too. A small
        // cut would only start another pair, and the limit would stay where calls just avoid failing.
        if let Phase::Track(Track { lower: Some(lower), .. }) = self.phase
            && recent.throughput() <= lower.throughput
            && recent.has_refused
        {
            return Some(self.search(Search::step_from(lower, 0.0)));
        }
        // A server that fails fast never fills the limit, so the cut starts from what it did hold.
        let held = recent.peak_in_flight.max(limit / 2.0).min(limit);
        Some(self.track(Track::new(0.9 * held, span(recent))).min(limit - 1.0))
    }

    /// Gives the next limit once the measurement is complete.
    fn measure(&mut self, limit: f64, ceiling: f64) -> Option<f64> {
        let window = self.measurement;
        let (calls, round_trips) = match self.phase {
            Phase::Calm => (CALM_CALLS, ROUND_TRIPS),
            Phase::Start { .. } | Phase::Search(_) => (SEARCH_CALLS, ROUND_TRIPS),
            // Just after a rise, the short calls end first and overstate a small gain.
            Phase::Track(track) => (track.calls(), 2.0 * ROUND_TRIPS),
        };
        if !window.has_refused || window.round_trips < round_trips || window.calls < calls {
            return None;
        }
        let here = Point::new(limit, window);
        let usual_latency = self.usual_latency.replace(here.latency());
        if let Some(higher) = admit_bursts(here) {
            self.phase = Phase::Calm;
            return Some(higher);
        }
        let span = span(window);
        Some(match self.phase {
            // The trouble began during this measurement, so the search starts from a fresh one.
            Phase::Calm => {
                self.phase = Phase::Start { usual_latency };
                limit
            }
            Phase::Start { usual_latency } => self.search(Search::start(here, usual_latency)),
            // The ceiling or a large request has kept the limit from moving.
            Phase::Search(Search { from, .. }) | Phase::Track(Track { lower: Some(from), .. })
                if from.limit == limit =>
            {
                self.track(Track::new(CENTRE_OVER_KNEE * limit, span)).min(limit - 1.0)
            }
            Phase::Search(search) => match search.add(here) {
                Found::NotYet(search) => self.search(search),
                Found::Knee(knee) => self.track(Track::new(CENTRE_OVER_KNEE * knee + 1.0, span)),
                Found::OneWorker => self.track(Track::new(CENTRE_OVER_KNEE, span)),
            },
            Phase::Track(mut track) => {
                if track.lower.is_some() {
                    self.failures = Failures::None;
                }
                match track.add(here, span, ceiling) {
                    Some(search) => self.search(search),
                    None => self.track(track),
                }
            }
        })
    }

    /// Enters the phase, and gives its next limit.
    fn search(&mut self, search: Search) -> f64 {
        self.phase = Phase::Search(search);
        search.limit
    }

    /// The same for tracking.
    fn track(&mut self, track: Track) -> f64 {
        self.phase = Phase::Track(track);
        track.limit()
    }
}
