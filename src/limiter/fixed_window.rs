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
    ///
    /// Windows are counted from the clock's zero. The default clock's zero is its first reading in the
    /// process, so a day or a [month](Quota::per_month) follows the calendar only with
    /// [`utc`](Builder::utc) or [`utc_offset`](Builder::utc_offset).
    ///
    /// A refund is credited only in the permit's own window, and not after the quota has changed. A
    /// new quota keeps the count: with 7 of 10 a day used, 30 a month leaves 23 until the month ends.
    FixedWindow(FixedRule)
}

impl<C: Clock> Builder<FixedWindow<C>> {
    /// Turns the windows by the calendar: a day's at midnight UTC, an hour's on the hour, a month's
    /// on the first.
    ///
    /// This sets the clock to [`UtcClock`].
    pub fn utc(self) -> Builder<FixedWindow<UtcClock>> {
        self.clock(UtcClock::new())
    }

    /// Like [`utc`](Self::utc), in a time zone that is `seconds` east of UTC. West is negative.
    ///
    /// The offset is fixed, so it does not follow daylight saving time. `build` refuses one that is not
    /// whole minutes of less than a day. This sets the clock to [`UtcClock`]; in a test, set another
    /// [`clock`](Self::clock) afterwards.
    ///
    /// ```
    /// use tidegate::{FixedWindow, Quota};
    ///
    /// let tokyo = FixedWindow::builder(Quota::per_month(10_000)).utc_offset(9 * 3600).build()?;
    /// let lima = FixedWindow::builder(Quota::per_day(500)).utc_offset(-5 * 3600).build()?;
    /// # Ok::<(), tidegate::ConfigError>(())
    /// ```
    pub fn utc_offset(mut self, seconds: i32) -> Builder<FixedWindow<UtcClock>> {
        self.options.utc_offset_seconds = seconds;
        self.utc()
    }

    /// Like [`utc`](Self::utc), and a period of whole weeks turns when Monday begins.
    ///
    /// Without this, weeks turn on Thursday, as 1 January 1970 was one. Other periods are not moved.
    ///
    /// ```
    /// use tidegate::FixedWindow;
    ///
    /// let weekly = FixedWindow::builder("100/week".parse()?).weeks_from_monday().build()?;
    /// # Ok::<(), tidegate::ConfigError>(())
    /// ```
    pub fn weeks_from_monday(mut self) -> Builder<FixedWindow<UtcClock>> {
        self.options.weeks_from_monday = true;
        self.utc()
    }

    /// Starts the windows this long after the clock's zero. With [`utc`](Self::utc), five hours turn a
    /// day at 05:00 UTC, and 14 days turn a month on the 15th. A month's must be under 28 days.
    pub fn offset(mut self, offset: Duration) -> Self {
        self.options.offset = offset;
        self
    }
}
