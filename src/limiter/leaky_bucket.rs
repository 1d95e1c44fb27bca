//! The public [`LeakyBucket`] and its options.

use super::plain::{limiter, reserving};
use crate::base::{Clock, ConfigError, Quota};
use crate::rule::LeakyRule;

limiter! {
    /// A shaper: requests leave evenly spaced, however they arrive.
    ///
    /// A request of any size is due once earlier ones are paid for, and then occupies `n / rate`.
    /// Idle time earns nothing. [`reserve`](Self::reserve) joins a queue that holds `burst` permits;
    /// `try_acquire` passes only if the request is due now.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tidegate::{LeakyBucket, Quota, clock::ManualClock};
    ///
    /// let shaper = LeakyBucket::builder(Quota::per_second(2).burst(2)).clock(ManualClock::new()).build()?;
    /// let delay = || shaper.reserve(1, Duration::MAX).map(|permit| permit.delay().as_millis()).ok();
    /// assert_eq!([delay(), delay(), delay(), delay()], [Some(0), Some(500), Some(1000), None]);
    /// # Ok::<(), tidegate::ConfigError>(())
    /// ```
    LeakyBucket(LeakyRule)
}
reserving!(LeakyBucket);
