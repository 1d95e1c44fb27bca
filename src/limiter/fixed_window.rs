//! The public [`FixedWindow`] and its options.

use std::time::Duration;

use super::builder::Builder;
use super::plain::limiter;
use crate::base::{Clock, ConfigError, Quota};
use crate::clock::UtcClock;
use crate::rule::FixedRule;

limiter! {
    /// At most `permits` in each window of one period. The count starts again when the window turns.
    ///
    /// It suits quotas that are sold by the calendar. Twice the limit can pass around a turn; if that
    /// matters, use [`SlidingWindow`](crate::SlidingWindow).
    ///
    /// ```
    /// use tidegate::{FixedWindow, Limiter, Quota};
    ///
    /// let daily = FixedWindow::builder(Quota::per_day(1_000)).utc().build()?;
    /// assert!(daily.try_acquire(1_000).is_ok());
    /// # Ok::<(), tidegate::ConfigError>(())
    /// ```
    FixedWindow(FixedRule)
}

impl<C: Clock> Builder<FixedWindow<C>> {
    /// Turns the windows by the calendar: a day's at midnight UTC, an hour's on the hour.
    ///
    /// This sets the clock to [`UtcClock`].
    pub fn utc(self) -> Builder<FixedWindow<UtcClock>> {
        self.clock(UtcClock::new())
    }

    /// Starts the windows this long after the clock's zero. With [`utc`](Self::utc), five hours turn a
    /// day at 05:00 UTC.
    pub fn offset(mut self, offset: Duration) -> Self {
        self.options.offset = offset;
        self
    }
}
