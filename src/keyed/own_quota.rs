//! A quota for each key, passed with the call.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::for_key::{ForKey, Stored};
use super::plans::Target;
use crate::adjustable::Changing;
use crate::base::{Clock, ConfigError, Decision, Denied, Permit, Quota, Request, ensure};
use crate::limiter::{
    Algorithm, Builder, Decide, Kind, Limiter, Reserving, Shape, WaitSite, describe, forward_decide,
};
use crate::rule::Policy;

/// The algorithm of a [`Keyed`](crate::Keyed) limiter that was built with
/// [`per_key_quotas`](crate::KeyedBuilder::per_key_quotas), as in `Keyed<PerKeyQuotas<TokenBucket>, str>`.
#[derive(Debug)]
pub struct PerKeyQuotas<T>(T);

impl<T: Algorithm> Kind for PerKeyQuotas<T> {
    type Rule = T::Rule;
    type Clock = T::Clock;
    type WithClock<D: Clock> = PerKeyQuotas<T::WithClock<D>>;

    const ADJUSTABLE: bool = T::ADJUSTABLE;
    const PER_KEY: bool = true;

    fn build(builder: Builder<Self>) -> Result<Self, ConfigError> {
        T::build(builder.into_form()).map(Self)
    }
}

impl<T: Algorithm> Algorithm for PerKeyQuotas<T> {}

impl<T: Reserving> Reserving for PerKeyQuotas<T> {}

impl<T: Changing> Changing for PerKeyQuotas<T> {}

impl<T: Algorithm> Limiter for PerKeyQuotas<T> {}

impl<T: Algorithm> Decide for PerKeyQuotas<T> {
    forward_decide!(self => self.0);
}

type RuleOf<P> = <<<P as Deref>::Target as Stored>::Algorithm as Kind>::Rule;

/// One key under a quota of its own, as a [`Limiter`]. It comes from [`ForKey::quota`].
#[derive(Clone, Copy)]
pub struct WithQuota<P: Deref<Target: Stored>> {
    key: ForKey<P>,
    policy: Policy<RuleOf<P>>,
}

impl<T: Algorithm, P: Deref<Target: Stored<Algorithm = PerKeyQuotas<T>>>> ForKey<P> {
    /// Decides under `quota`. If the key had another, it changes at its next request, and
    /// [keeps what it has used](crate::Adjustable::set_quota).
    ///
    /// # Errors
    /// If the quota is outside the [documented limits](crate::manual::promises#limits). Nothing changes then.
    #[inline(always)]
    pub fn quota(self, quota: Quota) -> Result<WithQuota<P>, ConfigError> {
        self.quota_of_any_table(quota)
    }
}

impl<P: Deref<Target: Stored>> ForKey<P> {
    /// [`quota`](Self::quota) for code that does not know the table's type, and learns it from the error.
    #[inline]
    pub(crate) fn quota_of_any_table(self, quota: Quota) -> Result<WithQuota<P>, ConfigError> {
        ensure!(
            <<P::Target as Stored>::Algorithm as Kind>::PER_KEY,
            "a quota for each key needs a limiter that is built with `per_key_quotas`"
        );
        let store = self.keyed.store();
        store.table.slots.prefetch_with_quotas(store.table.first_group(self.hash));
        Ok(WithQuota { policy: store.plans.own_policy(quota)?, key: self })
    }
}

impl<P: Deref<Target: Stored>> WithQuota<P> {
    /// Refuses this key for this long, whatever its quota or plan, as a host's `Retry-After` asks.
    ///
    /// It holds those who are already waiting too. A pause that ends later stays in force, and
    /// [`Keyed::reset`](crate::Keyed::reset) ends one early. A pause needs no room in the table. It takes
    /// a lock, and the limiter keeps up to about 200 bytes for each of the most that ever ran at once. Past
    /// several million at once, one can be ignored.
    pub fn pause_for(&self, duration: Duration) {
        let store = self.key.keyed.store();
        store.key_pauses.extend(self.key.hash, &store.plans.clock, duration);
        self.wake();
    }

    /// See [`TokenBucket::reserve`](crate::TokenBucket::reserve).
    pub fn reserve(&self, n: u64, max_wait: Duration) -> Result<Permit, Denied>
    where
        P::Target: Stored<Algorithm: Reserving>,
    {
        self.decide(Request::reserve(n, max_wait)).verdict
    }
}

impl<P: Deref<Target: Stored> + Send + Sync> Limiter for WithQuota<P> {}

impl<P: Deref<Target: Stored>> Decide for WithQuota<P> {
    #[inline(always)]
    fn decide(&self, request: Request) -> Decision {
        self.key.keyed.store().decide(self.key.hash, Target::Own(&self.policy), request)
    }

    fn credit(&self, permit: &Permit, n: u64) {
        self.key.credit(permit, n);
    }

    fn shape(&self) -> Shape {
        self.key.shape()
    }

    fn wait_site(&self) -> WaitSite<'_> {
        WaitSite { plan: self.policy.quota.digest() as usize, ..self.key.wait_site() }
    }
}

impl<P: Deref<Target: Stored> + Send + Sync> fmt::Debug for WithQuota<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("WithQuota", self, f)
    }
}
