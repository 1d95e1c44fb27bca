//! A running mean of noisy measurements, and how a new one compares with it.
//!
//! Figures are compared by their logarithms, so an error is a share of the value. A mean over 200 calls
//! is taken to be right to about 10%.

/// The variance of one call's latency, over the square of the mean. It is 1 for exponential service times.
const VARIANCE: f64 = 2.0;
/// The error that no number of calls removes, since a measurement starts and ends with calls under way.
const NOISE: f64 = 0.04;
/// Older measurements count for at most this many calls, or this many of the new one if that is more.
const MEMORY_CALLS: f64 = 1_500.0;
const MEMORY_MEASUREMENTS: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub(super) value: f64,
    calls: f64,
}

impl Estimate {
    pub(super) fn new(value: f64, calls: f64) -> Self {
        Self { value, calls }
    }

    /// A value that the first measurement replaces.
    pub(super) fn guess(value: f64) -> Self {
        Self::new(value, 1.0)
    }

    pub(super) fn is_guess(self) -> bool {
        self.calls <= 1.0
    }

    /// From 0 for a guess, to 1 once the memory is full.
    pub(super) fn maturity(self) -> f64 {
        (self.calls / MEMORY_CALLS).min(1.0)
    }

    /// Whether it rests on so few calls that it should be checked.
    pub(super) fn is_young(self) -> bool {
        self.maturity() < 0.3
    }

    pub(super) fn merge(&mut self, new: Self) {
        self.calls = self.calls.min(MEMORY_CALLS.max(MEMORY_MEASUREMENTS * new.calls)) + new.calls;
        self.value += (new.value - self.value) * new.calls / self.calls;
    }

    /// By how many standard deviations `new` is higher.
    pub(super) fn surprise(self, new: Self) -> f64 {
        (new.value / self.value).ln() / self.variance(new).sqrt()
    }

    /// The log-likelihood ratio of `new`: positive if the figure has more likely been multiplied by
    /// `ratio`, and negative if it has more likely stayed the same.
    pub(super) fn evidence(self, new: Self, ratio: f64) -> f64 {
        let (seen, moved) = ((new.value / self.value).ln(), ratio.ln());
        moved * (seen - moved / 2.0) / self.variance(new)
    }

    fn variance(self, new: Self) -> f64 {
        VARIANCE * (1.0 / new.calls + 1.0 / self.calls) + NOISE * NOISE
    }
}
