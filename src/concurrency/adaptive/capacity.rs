//! How many calls a second the server ends while it is kept busy.

/// It is the mean over this many calls. One window moves it by no more than this share.
const CALLS: f64 = 240.0;
const MOST_GAIN: f64 = 0.6;
/// If it falls to this share of its best, calls may have become slower.
const FALLEN: f64 = 0.55;

#[derive(Default)]
pub(super) struct Capacity {
    pub(super) rate: f64,
    /// The most that it has been since the last probe.
    pub(super) best: f64,
    /// How many windows in a row were above it.
    rises: f64,
}

impl Capacity {
    pub(super) fn new(rate: f64) -> Self {
        Self { rate, best: rate, rises: 0.0 }
    }

    /// Takes in a window of so many `calls` at `rate`. With no queue, a low rate is the limit's doing.
    pub(super) fn add(&mut self, calls: f64, rate: f64, has_queue: bool) {
        // A rate that keeps rising was held down by the limit, so the capacity runs ahead of it.
        self.rises = if rate > self.rate { self.rises + 1.0 } else { 0.0 };
        let gain = (calls / rate * self.rate / CALLS).min(MOST_GAIN);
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
