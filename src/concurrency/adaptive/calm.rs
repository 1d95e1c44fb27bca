//! The limit while the server is not overloaded. No experiment runs, so healthy traffic pays for none.

use super::window::{Point, Window};

/// In calls. It is scaled by their weight once the first sample has shown that.
pub(crate) const FIRST_LIMIT: u64 = 32;

/// Refusals with less than this share of the limit in use, on average, come from bursts and not overload.
const CROWDED: f64 = 0.62;

/// The limit while nothing is refused. It rises with throughput and not with what is in flight, which
/// a slowly growing queue would push up for ever. It falls slowly once it is far above what is used.
pub(super) fn keep_headroom(limit: f64, recent: Window, usual_latency: f64) -> f64 {
    let ample = (4.0 * recent.peak_in_flight).max(FIRST_LIMIT as f64 * recent.weight());
    ample.clamp(0.95 * limit, limit).max(2.0 * recent.throughput() * usual_latency)
}

/// A higher limit, if the refusals at `here` came from a burst.
pub(super) fn admit_bursts(here: Point) -> Option<f64> {
    // Lower priorities leave two free, so they alone would never crowd a limit as small as 4.
    (here.in_flight < CROWDED * here.limit && here.limit > 4.0).then_some(1.25 * here.limit)
}
