use std::time::Duration;
use std::{fmt, iter};

use super::pause::pausing;
use super::plans::Plans;
use super::slot::Slot;
use crate::base::{Clock, ConfigError, DEFAULT_PLAN, Decision, Denied, Permit, Quota, Request};
use crate::limiter::{
    Algorithm, Builder, Decide, Kind, Limiter, Reserving, Shape, WaitSite, describe,
};
use crate::rule::LARGEST_LOG;

/// A limiter whose quota can be changed, and which can be paused, while it is in use.
///
/// ```
/// use tidegate::{Limiter, Quota, TokenBucket};
///
/// let limiter = TokenBucket::builder(Quota::per_hour(10)).adjustable().build()?;
/// assert!(limiter.try_acquire(10).is_ok());
///
/// limiter.set_quota(Quota::per_hour(25))?;
/// assert_eq!(limiter.status().remaining(), 15);
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
pub struct Adjustable<T: Algorithm> {
    plans: Plans<Self>,
}

impl<T: Algorithm> Builder<T> {
    /// Lets the quota change after `build`. It can be followed by [`keyed`](Self::keyed).
    pub fn adjustable(self) -> Builder<Adjustable<T>> {
        Builder { quota: self.quota, options: self.options, clock: self.clock }
    }
}

impl<T: Algorithm> Adjustable<T> {
    /// Changes the quota, and [keeps what was used](crate::manual::promises#changing-a-quota).
    ///
    /// Decisions stay lock-free meanwhile, and waiters go on under the new quota.
    ///
    /// # Errors
    /// If the quota is outside the documented limits. The old one then stays.
    pub fn set_quota(&self, quota: Quota) -> Result<(), ConfigError> {
        self.plans.set(DEFAULT_PLAN, quota, iter::empty())
    }

    pausing!(plans);

    #[inline]
    fn slot(&self) -> Slot<'_> {
        self.plans.get(0).shared(0)
    }

    #[cold]
    fn decide_slowly(&self, request: Request) -> Decision {
        self.plans.unless_paused(request, |request| self.plans.decide_kept(self.slot(), 0, request))
    }
}

impl<T: Reserving> Adjustable<T> {
    /// See [`TokenBucket::reserve`](crate::TokenBucket::reserve). A pause refuses it.
    pub fn reserve(&self, n: u64, max_wait: Duration) -> Result<Permit, Denied> {
        self.decide(Request::reserve(n, max_wait)).verdict
    }
}

impl<T: Algorithm> Kind for Adjustable<T> {
    type Rule = T::Rule;
    type Clock = T::Clock;
    type WithClock<D: Clock> = Adjustable<T::WithClock<D>>;

    const ADJUSTABLE: bool = true;

    fn build(mut builder: Builder<Self>) -> Result<Self, ConfigError> {
        builder.options.capacity.get_or_insert(LARGEST_LOG);
        Ok(Self { plans: Plans::new(builder, 1, 1)? })
    }
}

impl<T: Algorithm> Algorithm for Adjustable<T> {}

impl<T: Reserving> Reserving for Adjustable<T> {}

impl<T: Algorithm> Limiter for Adjustable<T> {}

impl<T: Algorithm> Decide for Adjustable<T> {
    #[inline(always)]
    fn decide(&self, request: Request) -> Decision {
        let slot = self.slot();
        match self.plans.decide_quickly(slot, slot.tag(), 0, request) {
            Some(decision) => decision,
            None => request.outlined(|request| self.decide_slowly(request)),
        }
    }

    fn credit(&self, permit: &Permit, n: u64) {
        self.plans.credit_kept(self.slot(), &permit.receipt(), n);
    }

    fn shape(&self) -> Shape {
        Shape::of::<T::Rule>()
    }

    fn wait_site(&self) -> WaitSite<'_> {
        WaitSite::new(&self.plans.queues, 0, &self.plans.clock)
    }
}

impl<T: Algorithm> fmt::Debug for Adjustable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Adjustable", self, f)
    }
}
