//! Keeps the limit just past the knee.
//!
//! It alternates between two limits around a centre, and moves the centre a little after each pair,
//! which averages out the noise of single measurements.

use super::search::Search;
use super::window::{Point, Window};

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
pub(super) const CENTRE_OVER_KNEE: f64 = 1.15;
/// Tracking gives way to a search once its gains add up to this much above or below the usual ones.
const HIGH_GAIN: f64 = 0.55;
const EVIDENCE_TO_RISE: f64 = 0.9;
const LOW_GAIN: f64 = 0.12;
const EVIDENCE_TO_FALL: f64 = 1.6;
/// How far latency must rise over what tracking explains, to start a search at once.
const LATENCY_JUMP: f64 = 1.8;

/// The more calls a server does, the smaller the difference that can be measured in good time.
pub(super) fn span(window: Window) -> f64 {
    let affordable = (TRACK_ROUND_TRIPS / window.round_trips).max(1.0 / window.seconds);
    (TRACK_CALLS / (affordable * window.calls)).sqrt().clamp(NARROWEST_SPAN, WIDEST_SPAN)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Track {
    centre: f64,
    span: f64,
    /// The pair's lower point, once it has been measured.
    pub(super) lower: Option<Point>,
    pairs: f64,
    /// Cumulative sums of the gains above [`HIGH_GAIN`] and below [`LOW_GAIN`].
    evidence_to_rise: f64,
    evidence_to_fall: f64,
    /// The recent latency at the centre.
    latency: Option<f64>,
}

impl Track {
    pub(super) fn new(centre: f64, span: f64) -> Self {
        // One noisy gain can end a search in the wrong place, so it takes less than usual to search again.
        let evidence_to_rise = 0.45 * EVIDENCE_TO_RISE;
        let evidence_to_fall = 0.45 * EVIDENCE_TO_FALL;
        Self {
            centre,
            span,
            lower: None,
            pairs: 0.0,
            evidence_to_rise,
            evidence_to_fall,
            latency: None,
        }
    }

    /// The ratio of the higher limit to the centre, and of the centre to the lower limit.
    fn spread(&self) -> f64 {
        (self.span / 2.0).exp()
    }

    /// The limit to measure next.
    pub(super) fn limit(&self) -> f64 {
        match self.lower {
            None => self.centre / self.spread(),
            Some(lower) => (self.centre * self.spread()).max(lower.limit + 1.0),
        }
    }

    /// How many calls to measure there.
    pub(super) fn calls(&self) -> f64 {
        TRACK_CALLS / self.span.powi(2)
    }

    /// The latency from before, if `recent` shows a rise that the pair's higher limit does not explain.
    pub(super) fn latency_before_jump(&self, recent: Window) -> Option<f64> {
        self.latency.filter(|latency| recent.latency() > LATENCY_JUMP * self.spread() * latency)
    }

    /// Takes in a measurement. It gives a search if the knee has moved away.
    pub(super) fn add(&mut self, here: Point, span: f64, ceiling: f64) -> Option<Search> {
        let Some(lower) = self.lower.take() else {
            self.latency = self.latency.or(Some(here.latency() * self.spread()));
            self.lower = Some(here);
            return None;
        };
        // The first pairs stay wide, and so quick, in case the search ended in the wrong place.
        self.span = if self.pairs < 2.0 { span.max(self.span) } else { span };
        // A small pool needs a longer queue for its size to keep its workers busy, so it leans upwards.
        let gain = here.gain(lower).clamp(-1.0, 1.5) + 0.15 / self.centre;
        self.evidence_to_rise = (self.evidence_to_rise + gain - HIGH_GAIN).max(0.0);
        self.evidence_to_fall = (self.evidence_to_fall + LOW_GAIN - gain).max(0.0);
        if self.evidence_to_rise > EVIDENCE_TO_RISE {
            return Some(Search::step_from(here, 1.0));
        }
        if self.evidence_to_fall > EVIDENCE_TO_FALL {
            return Some(Search::step_from(lower, 0.0));
        }
        // The first pairs move the centre furthest, since the search placed it only roughly.
        self.pairs += 1.0;
        let step = (0.33 + 0.55 / self.pairs) * self.span * (gain - TARGET_GAIN);
        self.centre = (self.centre * step.exp()).min(ceiling).max(1.0);
        let latency = (lower.latency() * here.latency()).sqrt();
        self.latency = self.latency.map(|earlier| (earlier * latency).sqrt());
        None
    }
}
