//! The limit while the server is not overloaded. No experiment runs, so healthy traffic pays for none.

use super::estimate::Estimate;
use super::window::{Point, Window};

/// In calls. It is scaled by their weight once the first sample has shown that.
pub(crate) const FIRST_LIMIT: u64 = 32;

/// Refusals with less than this share of the limit in use, on average, come from bursts and not overload.
const CROWDED: f64 = 0.66;
/// What is left of an unused limit after each check.
const DECAY: f64 = 0.95;
/// The same for a limit that bursts have needed. It halves in about 55,000 calls.
const BURST_DECAY: f64 = 0.999;
/// A latency this many standard deviations over the usual one is put down to a queue.
const QUEUED: f64 = 3.5;

/// The latency from before the trouble. It only suggests which experiment comes first.
#[derive(Clone, Copy, Debug)]
pub(super) struct Usual {
    pub(super) mean: Estimate,
    /// Unlike the mean, this cannot be dragged up by a queue that grows slowly.
    pub(super) least: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Calm {
    pub(super) usual: Option<Usual>,
    /// The limit that the last burst, or request of great weight, was given.
    burst_limit: f64,
}

impl Calm {
    /// The limit while nothing is refused. It rises with throughput and not with what is in flight, which
    /// a slowly growing queue would push up for ever. It falls slowly once it is far above what is used.
    pub(super) fn keep_headroom(&mut self, limit: f64, recent: Window) -> f64 {
        let latency = Point::new(limit, recent).latency();
        let usual = self.usual.get_or_insert(Usual { mean: latency, least: latency.value });
        if usual.mean.surprise(latency) < QUEUED {
            usual.mean.merge(latency);
        }
        usual.least = usual.least.min(latency.value);
        self.burst_limit *= BURST_DECAY;
        let ample = (4.0 * recent.peak_in_flight).max(FIRST_LIMIT as f64 * recent.weight());
        let kept = ample.max(self.burst_limit).clamp(DECAY * limit, limit);
        kept.max(2.0 * recent.throughput() * usual.least)
    }

    /// A higher limit, if the refusals at `here` came from a burst. The emptier the limit, the larger the rise.
    pub(super) fn admit_bursts(&mut self, here: Point) -> Option<f64> {
        let crowded = CROWDED * here.limit;
        // Lower priorities leave at least two free, and must be able to crowd a small limit alone.
        if here.in_flight >= crowded.min(here.limit - 2.5) || here.limit <= 4.0 {
            return None;
        }
        self.burst_limit = here.limit * (crowded / here.in_flight).clamp(1.25, 2.0);
        Some(self.burst_limit)
    }
}
