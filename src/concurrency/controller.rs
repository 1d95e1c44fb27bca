//! The adaptive limit, as a pure function of its samples.
//!
//! **Model.** Throughput grows in proportion to the limit until every worker is busy. Past that *knee*
//! it is flat or falls, and more in flight only adds latency. The controller finds the knee by
//! experiment: it measures at two limits, and computes the *gain*, which is 1 if throughput followed the
//! limit and 0 if it stayed the same. Going from 100 to 200 and getting 41% more done is a gain of 0.5.
//!
//! Latency only suggests when to experiment and where. The gain alone decides, so there is no baseline
//! to drift under a long overload, and calls that become slower for a harmless reason shed nothing for long.
//!
//! ```text
//!         crowded                                knee passed
//!  Calm --------------> Start ----------> Search ---------------> Track
//!                         ^                  ^                     | |
//!                         |                  +-- the knee moved ---+ |
//!                         +------------------- latency jumped -------+
//! ```
//!
//! *Calm* keeps headroom and runs no experiment. Any phase returns to it once nothing is refused.
//! *Search* doubles or halves the limit. *Track* alternates between two limits around a centre, and moves
//! the centre a little after each pair, which averages out the noise of single measurements.
//!
//! A low limit yields few samples, and so is slow to correct. Two kinds of cut are therefore undone in one
//! step: those made for failures that have since stopped, and one after which calls no longer end.
//!
//! The constants were chosen in the simulation in `benches/overload`. Run it after changing one.

use super::window::{CALLS_PER_SAMPLE, Sample, Window};

/// In calls. It is scaled by their weight once the first sample has shown that.
pub(super) const FIRST_LIMIT: u64 = 32;

/// A measurement takes at least this many round trips, and the phase's number of calls.
const ROUND_TRIPS: f64 = 3.0;
const CALM_CALLS: f64 = 112.0;
const SEARCH_CALLS: f64 = 88.0;
/// Tracking measures this many calls divided by the square of its span, so that the noise in the gain is
/// the same for any span.
const TRACK_CALLS: f64 = 19.0;
/// A tracking measurement may take this many round trips, or a second if that is longer.
const TRACK_ROUND_TRIPS: f64 = 25.0;
/// The logarithm of the ratio between the two tracked limits: from 17% to 57% apart.
const NARROWEST_SPAN: f64 = 0.16;
const WIDEST_SPAN: f64 = 0.45;
/// Tracking aims just past the knee, since a short queue costs less than an idle worker.
const TARGET_GAIN: f64 = 0.17;
const CENTRE_OVER_KNEE: f64 = 1.15;
/// Tracking gives way to a search once its gains add up to this much above or below the usual ones.
const HIGH_GAIN: f64 = 0.55;
const EVIDENCE_TO_RISE: f64 = 0.9;
const LOW_GAIN: f64 = 0.12;
const EVIDENCE_TO_FALL: f64 = 1.6;
/// A measurement can be long, so a check over this many calls and two round trips looks for sudden changes.
const CHECK_CALLS: f64 = 80.0;
/// Experiments end after this many round trips without a refusal.
const QUIET_ROUND_TRIPS: f64 = 10.0;
/// How far latency must rise over what tracking explains, to start a search at once.
const LATENCY_JUMP: f64 = 1.8;
/// Refusals with less than this share of the limit in use, on average, come from bursts and not overload.
const CROWDED: f64 = 0.62;
/// Once failures have divided the limit by this, a search would take too long to bring it back.
const DEEP_CUT: u64 = 4;
/// A cut has stalled if a sample is this many round trips late, and this many times slower than before,
/// and a second late. The last keeps a pause of the whole process from counting.
const STALL_ROUND_TRIPS: f64 = 4.0;
const STALL_SAMPLES: f64 = 10.0;

/// What was measured at one limit.
#[derive(Clone, Copy, Debug)]
struct Point {
    limit: f64,
    in_flight: f64,
    throughput: f64,
}

impl Point {
    /// The gain between two different limits. Whatever part of the higher limit went unused counts as
    /// gain too: it added no latency, and it spares healthy traffic from refusals.
    fn gain(self, other: Self) -> f64 {
        let followed =
            |own: f64, others: f64| (own / others).ln() / (self.limit / other.limit).ln();
        let unused = 1.0 - followed(self.in_flight, other.in_flight);
        followed(self.throughput, other.throughput) + unused.max(0.0)
    }

    fn latency(self) -> f64 {
        self.in_flight / self.throughput
    }
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Calm,
    /// Measures a search's first point. The latency is that from before the trouble, if it is known.
    Start {
        usual_latency: Option<f64>,
    },
    /// Measures a step away from `from`. The gain is that of the step before.
    Search {
        from: Point,
        last_gain: Option<f64>,
    },
    Track(Track),
}

#[derive(Clone, Copy, Debug)]
struct Track {
    centre: f64,
    span: f64,
    /// The pair's lower point, once it has been measured.
    lower: Option<Point>,
    pairs: f64,
    /// Cumulative sums of the gains above [`HIGH_GAIN`] and below [`LOW_GAIN`].
    evidence_to_rise: f64,
    evidence_to_fall: f64,
    /// The recent latency at the centre.
    latency: Option<f64>,
}

impl Track {
    /// The ratio of the higher limit to the centre, and of the centre to the lower limit.
    fn spread(&self) -> f64 {
        (self.span / 2.0).exp()
    }
}

/// The more calls a server does, the smaller the difference that can be measured in good time.
fn span(window: Window) -> f64 {
    let affordable = (TRACK_ROUND_TRIPS / window.round_trips).max(1.0 / window.seconds);
    (TRACK_CALLS / (affordable * window.calls)).sqrt().clamp(NARROWEST_SPAN, WIDEST_SPAN)
}

/// What failures have done to the limit since it last worked well.
#[derive(Clone, Copy, Debug)]
enum Failures {
    None,
    CutFrom(u64),
    /// The old limit has been tried again. If it fails too, it is really too high, and is not tried twice.
    Undone,
}

/// The last change of the limit, if that lowered it under load.
#[derive(Clone, Copy, Debug)]
struct Cut {
    from: u64,
    stall_nanos: u64,
}

impl Cut {
    fn new(from: u64, before: Window) -> Self {
        let round_trips = STALL_ROUND_TRIPS / before.round_trips;
        let samples = STALL_SAMPLES * CALLS_PER_SAMPLE as f64 / before.calls;
        let seconds = (before.seconds * round_trips.max(samples)).max(1.0);
        Self { from, stall_nanos: (seconds * 1e9) as u64 }
    }
}

#[derive(Debug)]
pub(super) struct Controller {
    is_new: bool,
    phase: Phase,
    /// The limit that is being lowered to, step by step.
    target: Option<u64>,
    /// The round trip after a change of limit. Its calls entered under the old one, and are left out.
    settling: Option<Window>,
    measurement: Window,
    check: Window,
    /// The lowest latency since the last measurement with refusals.
    usual_latency: Option<f64>,
    failures: Failures,
    cut: Option<Cut>,
}

impl Default for Controller {
    fn default() -> Self {
        let (settling, measurement, check) =
            (Some(Window::default()), Window::default(), Window::default());
        Self {
            is_new: true,
            phase: Phase::Calm,
            target: None,
            settling,
            measurement,
            check,
            usual_latency: None,
            failures: Failures::None,
            cut: None,
        }
    }
}

impl Controller {
    /// The limit from now on. It is at least 1, unless the ceiling is zero.
    pub(super) fn update(&mut self, sample: Sample) -> u64 {
        if std::mem::take(&mut self.is_new) && sample.work > sample.calls {
            let scaled = FIRST_LIMIT * sample.work / sample.calls.max(1);
            return scaled.max(sample.limit).min(sample.ceiling);
        }
        if let Failures::CutFrom(from) = self.failures
            && sample.limit <= from / DEEP_CUT
            && sample.has_succeeded()
        {
            self.failures = Failures::Undone;
            return self.restart_at(from.min(sample.ceiling));
        }
        if let Some(target) = self.target {
            return self.move_to(target, sample);
        }
        if let Some(settling) = &mut self.settling {
            settling.add(sample);
            if settling.round_trips >= 1.0 && sample.in_flight <= sample.limit {
                self.settling = None;
            }
            return sample.limit;
        }
        self.measurement.add(sample);
        self.check.add(sample);
        let (limit, ceiling) = (sample.limit.max(1) as f64, sample.ceiling as f64);
        let Some(next) = self.check(limit).or_else(|| self.measure(limit, ceiling)) else {
            return sample.limit;
        };
        let next = (next.round() as u64).max(1).min(sample.ceiling);
        if next > sample.limit || matches!(self.phase, Phase::Calm) {
            self.cut = None;
        } else if next < sample.limit {
            self.cut = Some(Cut::new(sample.limit, self.measurement));
        }
        (self.measurement, self.check) = Default::default();
        self.settling = (next != sample.limit).then(Window::default);
        self.move_to(next, sample)
    }

    /// How long the next sample may take before the last cut counts as stalled.
    pub(super) fn stall_nanos(&self) -> Option<u64> {
        self.cut.map(|cut| cut.stall_nanos)
    }

    /// The limit after a stall. Calls that last very long, such as streams, hold all of the lower limit,
    /// so the way to more throughput is up. A server that hangs gets this one rise and no more.
    pub(super) fn undo_cut(&mut self, ceiling: u64) -> Option<u64> {
        let from = self.cut?.from;
        Some(self.restart_at(ceiling.min(2 * from)))
    }

    /// Drops the experiment that is under way.
    fn restart_at(&mut self, limit: u64) -> u64 {
        *self = Self { is_new: false, failures: self.failures, ..Self::default() };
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
        let has_no_work = recent.work == 0.0 && recent.has_refused;
        let is_overloaded = recent.overloads > 0.1 * recent.calls;
        if (has_no_work || is_overloaded) && matches!(self.failures, Failures::None) {
            self.failures = Failures::CutFrom(limit as u64);
        }
        if has_no_work {
            return Some(self.track(limit / 2.0, span(recent)));
        }
        if is_overloaded {
            // Calls time out at a pair's higher limit, so the queue is long at the lower one too. A small
            // cut would only start another pair, and the limit would stay where calls just avoid failing.
            if let Phase::Track(Track { lower: Some(lower), .. }) = self.phase
                && recent.throughput() <= lower.throughput
                && recent.has_refused
            {
                return Some(self.step_from(lower, 0.0));
            }
            // A server that fails fast never fills the limit, so the cut starts from what it did hold.
            let held = recent.peak_in_flight.max(limit / 2.0).min(limit);
            return Some(self.track(0.9 * held, span(recent)).min(limit - 1.0));
        }
        if !self.measurement.has_refused {
            // After a rise, a mild overload takes some time to fill the queue and be refused again.
            let is_calm = matches!(self.phase, Phase::Calm)
                || self.measurement.round_trips >= QUIET_ROUND_TRIPS;
            return is_calm.then(|| self.keep_headroom(limit, recent));
        }
        if let Phase::Track(track @ Track { latency: Some(latency), .. }) = self.phase
            && recent.latency() > LATENCY_JUMP * track.spread() * latency
        {
            self.phase = Phase::Start { usual_latency: Some(latency) };
            return Some(limit);
        }
        None
    }

    /// The limit while nothing is refused. It rises with throughput and not with what is in flight, which
    /// a slowly growing queue would push up for ever. It falls slowly once it is far above what is used.
    fn keep_headroom(&mut self, limit: f64, recent: Window) -> f64 {
        let usual_latency = recent.latency().min(self.usual_latency.unwrap_or(f64::INFINITY));
        (self.phase, self.usual_latency) = (Phase::Calm, Some(usual_latency));
        if recent.work > 0.0 {
            self.failures = Failures::None;
        }
        let ample = (4.0 * recent.peak_in_flight).max(FIRST_LIMIT as f64 * recent.weight());
        ample.clamp(0.95 * limit, limit).max(2.0 * recent.throughput() * usual_latency)
    }

    /// Gives the next limit once the measurement is complete.
    fn measure(&mut self, limit: f64, ceiling: f64) -> Option<f64> {
        let window = self.measurement;
        let (calls, round_trips) = match self.phase {
            Phase::Calm => (CALM_CALLS, ROUND_TRIPS),
            Phase::Start { .. } | Phase::Search { .. } => (SEARCH_CALLS, ROUND_TRIPS),
            // Just after a rise, the short calls end first and overstate a small gain.
            Phase::Track(track) => (TRACK_CALLS / track.span.powi(2), 2.0 * ROUND_TRIPS),
        };
        if !window.has_refused || window.round_trips < round_trips || window.calls < calls {
            return None;
        }
        let here = Point { limit, in_flight: window.in_flight(), throughput: window.throughput() };
        let usual_latency = self.usual_latency.replace(here.latency());
        // Lower priorities leave two free, so they alone would never crowd a limit as small as 4.
        if here.in_flight < CROWDED * limit && limit > 4.0 {
            self.phase = Phase::Calm;
            return Some(1.25 * limit);
        }
        let span = span(window);
        Some(match self.phase {
            // The trouble began during this measurement, so the search starts from a fresh one.
            Phase::Calm => {
                self.phase = Phase::Start { usual_latency };
                limit
            }
            Phase::Start { usual_latency } => self.start(here, usual_latency),
            // The ceiling or a large request has kept the limit from moving.
            Phase::Search { from, .. } | Phase::Track(Track { lower: Some(from), .. })
                if from.limit == limit =>
            {
                self.track(CENTRE_OVER_KNEE * limit, span).min(limit - 1.0)
            }
            Phase::Search { from, last_gain } => self.search(from, here, last_gain, span),
            Phase::Track(track @ Track { lower: None, .. }) => {
                let latency = track.latency.or(Some(here.latency() * track.spread()));
                self.phase = Phase::Track(Track { lower: Some(here), latency, ..track });
                (track.centre * track.spread()).max(limit + 1.0)
            }
            Phase::Track(track @ Track { lower: Some(lower), .. }) => {
                // The first pairs stay wide, and so quick, in case the search ended in the wrong place.
                let span = if track.pairs < 2.0 { span.max(track.span) } else { span };
                self.move_centre(Track { span, ..track }, lower, here, ceiling)
            }
        })
    }

    /// A search's first step. If latency has risen, there is probably a queue, and the step goes most of
    /// the way down to the limit that would empty it.
    fn start(&mut self, here: Point, usual_latency: Option<f64>) -> f64 {
        self.phase = Phase::Search { from: here, last_gain: None };
        match usual_latency {
            _ if here.limit < 2.0 => 2.0,
            Some(usual) if here.latency() < 1.3 * usual => 2.0 * here.limit,
            Some(usual) => {
                (2.5 * usual * here.throughput).clamp(here.limit / 8.0, here.limit / 2.0)
            }
            None => here.limit / 2.0,
        }
    }

    /// Steps on for as long as the gains agree on the direction.
    fn search(&mut self, from: Point, here: Point, last_gain: Option<f64>, span: f64) -> f64 {
        let gain = here.gain(from);
        let rises = gain > 0.5;
        let (lower, higher) = if here.limit < from.limit { (here, from) } else { (from, here) };
        match last_gain {
            // Both gains rest on the one measurement at `from`. Unless they leave no doubt that the knee is
            // above it, the step below it is measured again, against the mean of two throughputs.
            Some(last_gain) if last_gain > 0.5 && !rises && gain + last_gain < 1.1 => {
                let throughput = (from.throughput * here.throughput).sqrt();
                self.step_from(Point { throughput, ..from }, 0.0)
            }
            // The two steps span from half of `from` to twice it, and each gain is the part of its step
            // that lies below the knee.
            Some(last_gain) if (last_gain > 0.5) != rises => {
                let knee =
                    from.limit / 2.0 * (gain.clamp(0.0, 1.0) + last_gain.clamp(0.0, 1.0)).exp2();
                self.track(CENTRE_OVER_KNEE * knee + 1.0, span)
            }
            _ if !rises && lower.limit < 2.0 => self.track(CENTRE_OVER_KNEE, span),
            _ if rises => self.step_from(higher, gain),
            _ => self.step_from(lower, gain),
        }
    }

    fn step_from(&mut self, from: Point, gain: f64) -> f64 {
        self.phase = Phase::Search { from, last_gain: Some(gain) };
        if gain > 0.5 { from.limit * 2.0 } else { from.limit / 2.0 }
    }

    /// Starts tracking, and gives the lower limit of the first pair.
    fn track(&mut self, centre: f64, span: f64) -> f64 {
        // One noisy gain can end a search in the wrong place, so it takes less than usual to search again.
        let evidence_to_rise = 0.45 * EVIDENCE_TO_RISE;
        let evidence_to_fall = 0.45 * EVIDENCE_TO_FALL;
        let track = Track {
            centre,
            span,
            lower: None,
            pairs: 0.0,
            evidence_to_rise,
            evidence_to_fall,
            latency: None,
        };
        self.phase = Phase::Track(track);
        centre / track.spread()
    }

    fn move_centre(&mut self, mut track: Track, lower: Point, higher: Point, ceiling: f64) -> f64 {
        self.failures = Failures::None;
        // A small pool needs a longer queue for its size to keep its workers busy, so it leans upwards.
        let gain = higher.gain(lower).clamp(-1.0, 1.5) + 0.15 / track.centre;
        track.evidence_to_rise = (track.evidence_to_rise + gain - HIGH_GAIN).max(0.0);
        track.evidence_to_fall = (track.evidence_to_fall + LOW_GAIN - gain).max(0.0);
        if track.evidence_to_rise > EVIDENCE_TO_RISE {
            return self.step_from(higher, 1.0);
        }
        if track.evidence_to_fall > EVIDENCE_TO_FALL {
            return self.step_from(lower, 0.0);
        }
        // The first pairs move the centre furthest, since the search placed it only roughly.
        track.pairs += 1.0;
        let step = (0.33 + 0.55 / track.pairs) * track.span * (gain - TARGET_GAIN);
        track.centre = (track.centre * step.exp()).min(ceiling).max(1.0);
        let latency = (lower.latency() * higher.latency()).sqrt();
        track.latency = track.latency.map(|earlier| (earlier * latency).sqrt());
        self.phase = Phase::Track(Track { lower: None, ..track });
        track.centre / track.spread()
    }
}
