//! The token bucket: a meter on which a request pays before it passes.

use super::meter::{Meter, metered};
use super::pack::pack_fields;
use super::plain::{limiter, reserving};
use super::rule::{Leasing, Options, Rule};
use super::state::State;
use crate::builder::Builder;
use crate::clock::Clock;
use crate::error::{ConfigError, ensure};
use crate::quota::Quota;

limiter! {
    /// A bucket of `burst` permits that refills at a steady rate. The usual choice.
    ///
    /// Any span `d` holds at most `burst + rate * d` grants. The burst comes on top of the rate: at 60
    /// per minute, a greedy caller gets 119 in the first minute. For a hard ceiling in each period,
    /// use [`SlidingWindow`](crate::SlidingWindow).
    ///
    /// ```
    /// use tidegate::{Limiter, Quota, TokenBucket};
    ///
    /// let limiter = TokenBucket::new(Quota::per_minute(100).burst(20));
    /// assert!(limiter.try_acquire(20).is_ok());
    /// assert!(limiter.try_acquire(20).is_err());
    /// ```
    TokenBucket(TokenRule)
}
reserving!(TokenBucket);

impl<C: Clock> Builder<TokenBucket<C>> {
    /// Sets how many permits the bucket holds when it is built. By default it is full.
    pub fn initial(mut self, permits: u64) -> Self {
        self.options.initial = Some(permits);
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub struct TokenRule(Meter<true>);

pack_fields!(impl for TokenRule { 0 });

impl Rule for TokenRule {
    metered!(Meter<true>);

    fn largest(quota: Quota) -> u64 {
        quota.burst_size()
    }

    fn new(quota: Quota, options: &Options) -> Result<Self, ConfigError> {
        Meter::new(quota, quota.burst_size(), options.origin_nanos).map(Self)
    }

    fn check_initial(quota: Quota, options: &Options) -> Result<(), ConfigError> {
        let (initial, burst) = (options.initial.unwrap_or(0), quota.burst_size());
        ensure!(initial <= burst, "an initial fill of {initial} is more than the burst of {burst}");
        Ok(())
    }

    fn first_head(&self, options: &Options) -> u64 {
        options.initial.map_or(0, |initial| self.0.size.saturating_sub(self.0.raise(0, initial)))
    }
}

impl Leasing for TokenRule {
    const EXPIRES: bool = false;

    fn lease_mark(&self, at_nanos: u64) -> u64 {
        at_nanos
    }

    /// The lease's room is about to stop being held back. Its permits may all have been spent as
    /// late as `at_nanos`, so the level first takes that room in for good.
    fn recall<S: State>(
        &self,
        state: &S,
        _: &impl Clock,
        unspent: u64,
        at_nanos: u64,
    ) -> Result<(), S::Stale> {
        loop {
            let level = state.head()?;
            let floor = self.0.raise(self.0.scale.tick_at(at_nanos), state.held_back());
            if state.swap_head(level, level.max(floor).saturating_sub(self.0.raise(0, unspent))) {
                return Ok(());
            }
        }
    }
}
