//! How many calls a second the server ends while it is kept busy.

use super::window::Call;

/// It is the mean over this many calls. One window moves it by no more than this share.
const CALLS: f64 = 240.0;
const MOST_GAIN: f64 = 0.6;
/// If it falls to this share of its best, calls may have become slower.
const FALLEN: f64 = 0.55;

/// By chance, a gap between two calls' ends can last this many calls' time, and a call this many times as
/// long as usual.
const GAP_CALLS: f64 = 8.0;
const LATE: f64 = 1.2;

/// The part of a window in which the server had enough to do, and did not pause.
#[derive(Clone, Copy, Default)]
pub(super) struct Busy {
    pub(super) calls: f64,
    pub(super) seconds: f64,
}

impl Busy {
    pub(super) fn rate(self) -> f64 {
        self.calls / self.seconds.max(1e-6)
    }
}

#[derive(Default)]
pub(super) struct Capacity {
    /// Of the window that is open.
    pub(super) busy: Busy,
    pub(super) rate: f64,
    /// The most that it has been since the last probe.
    pub(super) best: f64,
    /// How many windows in a row were above it.
    rises: f64,
}

impl Capacity {
    pub(super) fn new(rate: f64) -> Self {
        Self { rate, best: rate, ..Self::default() }
    }

    /// Calls that end in batches leave gaps of up to the `usual` latency. A longer `gap` is a pause, as far as
    /// it has held up the call that ends it, or is twice that long.
    pub(super) fn without_pause(&self, call: Call, gap: f64, usual: f64) -> f64 {
        let delay = if gap > usual { (call.latency() - LATE * usual).max(0.0) } else { 0.0 };
        gap.min((gap - delay).clamp(0.0, 2.0 * usual) + GAP_CALLS * call.stride / self.rate)
    }

    /// Takes in a window. With no queue, a low rate is the limit's doing.
    pub(super) fn add(&mut self, busy: Busy, has_queue: bool) {
        let rate = busy.rate();
        if busy.calls < 4.0 {
            return;
        }
        // A rate that keeps rising was held down by the limit, so the capacity runs ahead of it.
        self.rises = if rate > self.rate { self.rises + 1.0 } else { 0.0 };
        let gain = (busy.seconds * self.rate / CALLS).min(MOST_GAIN);
        let change = (rate - self.rate) * gain * (self.rises - 2.0).clamp(1.0, 4.0);
        if change > 0.0 || has_queue {
            self.rate += change.min(self.rate);
        }
        self.best = self.best.max(self.rate);
    }

    pub(super) fn is_rising(&self) -> bool {
        self.rises >= 3.0
    }

    pub(super) fn has_fallen(&self) -> bool {
        self.rate < FALLEN * self.best
    }
}
