//! The public [`SlidingLog`] and its options.

use super::builder::Builder;
use super::plain::limiter;
use crate::base::{Clock, ConfigError, Quota};
use crate::rule::LogRule;

limiter! {
    /// At most `permits` in any span of one period, exactly: each permit counts for one period.
    ///
    /// It takes 16 bytes for each permit, and allows up to 65,536. A request for `n` takes time in
    /// proportion to `n`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tidegate::{Limiter, Quota, SlidingLog};
    ///
    /// let logins = SlidingLog::new(Quota::new(5, Duration::from_secs(15 * 60)));
    /// assert_eq!((0..10).filter(|_| logins.try_acquire(1).is_ok()).count(), 5);
    /// ```
    SlidingLog(LogRule)
}

impl<C: Clock> Builder<SlidingLog<C>> {
    /// Makes room for this many permits, for an [adjustable](Self::adjustable) log whose quota may grow.
    ///
    /// By default a single adjustable log has room for 65,536, and a keyed one for twice its largest plan.
    pub fn capacity(mut self, permits: u64) -> Self {
        self.options.capacity = Some(permits);
        self
    }
}
