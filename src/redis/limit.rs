//! An algorithm with its quota and options.

use crate::Quota;

/// One limit of a [`RedisLimiter`](super::RedisLimiter): an algorithm and its default quota.
///
/// Each gives the answers of the in-memory type of the same name, on the server's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(super) algorithm: Algorithm,
    pub(super) quota: Quota,
    pub(super) initial: Option<u64>,
    pub(super) slots: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
    SlidingLog,
}

impl Algorithm {
    pub(super) fn is_bucket(self) -> bool {
        matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

impl Limit {
    const fn new(algorithm: Algorithm, quota: Quota) -> Self {
        Self { algorithm, quota, initial: None, slots: None }
    }

    /// A steady rate with a burst: at most `burst + rate * d` permits in any span `d`.
    pub const fn token_bucket(quota: Quota) -> Self {
        Self::new(Algorithm::TokenBucket, quota)
    }

    /// Evenly spaced permits, with a queue of `burst` for callers that reserve or wait.
    pub const fn leaky_bucket(quota: Quota) -> Self {
        Self::new(Algorithm::LeakyBucket, quota)
    }

    /// At most `permits` in each window. Windows start at the Unix epoch, so days turn at midnight UTC.
    pub const fn fixed_window(quota: Quota) -> Self {
        Self::new(Algorithm::FixedWindow, quota)
    }

    /// At most `permits` in any span of one period. A permit counts up to one slot longer.
    pub const fn sliding_window(quota: Quota) -> Self {
        Self::new(Algorithm::SlidingWindow, quota)
    }

    /// At most `permits` in any span of one period, exactly. It stores each grant's time.
    pub const fn sliding_log(quota: Quota) -> Self {
        Self::new(Algorithm::SlidingLog, quota)
    }

    /// Sets a token bucket's fill when the limiter is built. The default is full.
    ///
    /// As in memory, a key that Redis does not hold behaves as if it had been idle since then.
    pub const fn initial(self, permits: u64) -> Self {
        Self { initial: Some(permits), ..self }
    }

    /// Sets how many slots a sliding window has, from 1 to 1,000. The default is 20.
    pub const fn slots(self, slots: usize) -> Self {
        Self { slots: Some(slots), ..self }
    }
}

/// Lets a limiter with one limit take a bare quota where others take one for each limit.
impl AsRef<[Quota]> for Quota {
    fn as_ref(&self) -> &[Quota] {
        std::slice::from_ref(self)
    }
}
