//! The leaky bucket: a meter with no slack and a bounded queue.

use super::meter::{Meter, metered};
use super::pack::pack_fields;
use super::plain::{limiter, reserving};
use super::rule::{Options, Rule};
use super::state::State;
use crate::clock::Clock;
use crate::error::ConfigError;
use crate::quota::Quota;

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

#[derive(Clone, Copy, Debug)]
pub struct LeakyRule(Meter<false>);

pack_fields!(impl for LeakyRule { 0 });

impl Rule for LeakyRule {
    metered!(Meter<false>);

    fn largest(_: Quota) -> u64 {
        u64::MAX
    }

    fn new(quota: Quota, options: &Options) -> Result<Self, ConfigError> {
        let mut meter = Meter::new(quota, quota.burst_size(), options.origin_nanos)?;
        (meter.slack, meter.queue) = (0, meter.size);
        Ok(Self(meter))
    }
}
