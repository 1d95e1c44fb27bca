//! The *base*: the latencies that calls have when there is no queue.

use super::window::typical;

const QUANTILES: usize = 32;
/// A sample is news if it differs by this many standard errors, and this share of the base as well.
const ERRORS: f64 = 2.7;
const DIFFERENCE: f64 = 0.045;
/// How far the base moves to a sample. What is left of a queue only ever adds to a sample, so a
/// lower one counts for more.
const FALL: f64 = 0.75;
const CLIMB: f64 = 0.4;

#[derive(Clone, Copy, Default)]
pub(super) struct Base([f32; QUANTILES]);

impl Base {
    pub(super) fn new(sorted: &[f32]) -> Self {
        Self(std::array::from_fn(|part| sorted[(2 * part + 1) * sorted.len() / (2 * QUANTILES)]))
    }

    pub(super) fn typical(&self) -> f64 {
        typical(&self.0)
    }

    pub(super) fn median(&self) -> f64 {
        self.0[QUANTILES / 2].into()
    }

    /// From 0 if all calls take as long, to 1 if the quick ones take next to nothing.
    pub(super) fn variety(&self) -> f64 {
        (1.0 - f64::from(self.0[QUANTILES / 4]) / self.mean(|latency| latency)).max(0.0)
    }

    /// The mean of a function of latency.
    pub(super) fn mean(&self, of: impl Fn(f64) -> f64) -> f64 {
        self.0.iter().map(|latency| of(f64::from(*latency))).sum::<f64>() / QUANTILES as f64
    }

    /// Moves towards a sample of so many `calls`, and says whether that was too far off to be chance.
    /// Latencies count up to `longest`, so that slow routes add little noise.
    pub(super) fn add(&mut self, sample: Self, calls: usize, longest: f64) -> bool {
        let [(old, old_variance), (new, new_variance)] = [*self, sample].map(|base| {
            let mean = base.mean(|latency| latency.min(longest));
            (mean, base.mean(|latency| (latency.min(longest) - mean).powi(2)))
        });
        let error = ((old_variance / 2.0 + new_variance) / calls as f64).sqrt();
        let share = if new < old { FALL } else { CLIMB };
        for (own, other) in self.0.iter_mut().zip(sample.0) {
            *own += share as f32 * (other - *own);
        }
        (new - old).abs() > ERRORS * error + DIFFERENCE * old
    }
}
