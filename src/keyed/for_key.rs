use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::Keyed;
use super::store::Store;
use super::table::KeyHash;
use crate::base::{ConfigError, Decision, Denied, Permit, Request};
use crate::limiter::{Algorithm, Decide, Kind, Limiter, Reserving, Shape, WaitSite, describe};

/// One key of a [`Keyed`] limiter, as a [`Limiter`] of its own: it can be waited for, combined with
/// others, or put on a plan.
///
/// `P` is `&Keyed` from [`Keyed::key`], or `Arc<Keyed>` from [`Keyed::key_owned`]. It holds the key's
/// hash, and not the key.
#[derive(Clone, Copy)]
pub struct ForKey<P> {
    keyed: P,
    hash: KeyHash,
    plan: usize,
}

/// A [`Keyed`], without the types of its key and hasher.
pub trait Stored {
    type Algorithm: Algorithm;

    fn store(&self) -> &Store<Self::Algorithm>;
}

impl<T: Algorithm, K: ?Sized, S> Stored for Keyed<T, K, S> {
    type Algorithm = T;

    #[inline]
    fn store(&self) -> &Store<T> {
        &self.store
    }
}

impl<P: Deref<Target: Stored>> ForKey<P> {
    #[inline]
    pub(super) fn new(keyed: P, hash: KeyHash) -> Self {
        Self { keyed, hash, plan: 0 }
    }

    /// Decides under the named plan. If the key was on another, it moves at its next request, and
    /// [keeps what it has used](crate::manual::promises#changing-a-quota).
    ///
    /// # Errors
    /// If there is no plan of that name.
    pub fn plan(self, name: &str) -> Result<Self, ConfigError> {
        let plans = &self.keyed.store().plans;
        let Some(plan) = plans.index_of(name) else {
            let known: Vec<_> = plans.iter().map(|plan| &plan.name).collect();
            let name: String = name.chars().take(128).collect();
            return Err(ConfigError::new(format_args!(
                "no plan is named {name:?}; there are {known:?}"
            )));
        };
        Ok(Self { plan, ..self })
    }

    /// See [`TokenBucket::reserve`](crate::TokenBucket::reserve).
    pub fn reserve(&self, n: u64, max_wait: Duration) -> Result<Permit, Denied>
    where
        P::Target: Stored<Algorithm: Reserving>,
    {
        self.decide(Request::reserve(n, max_wait)).verdict
    }

    /// See [`Keyed::reset`].
    pub fn reset(&self) {
        self.keyed.store().reset(self.hash);
    }
}

#[cfg(feature = "tower")]
impl<P> ForKey<P> {
    /// The same key and plan, by way of another pointer to the same limiter, or none.
    #[inline]
    pub(crate) fn with<Q>(&self, keyed: Q) -> ForKey<Q> {
        ForKey { keyed, hash: self.hash, plan: self.plan }
    }
}

impl<P: Deref<Target: Stored> + Send + Sync> Limiter for ForKey<P> {}

impl<P: Deref<Target: Stored>> Decide for ForKey<P> {
    #[inline(always)]
    fn decide(&self, request: Request) -> Decision {
        self.keyed.store().decide(self.hash, self.plan, request)
    }

    fn credit(&self, permit: &Permit, n: u64) {
        self.keyed.store().credit(self.hash, permit, n);
    }

    fn shape(&self) -> Shape {
        Shape::of::<<<P::Target as Stored>::Algorithm as Kind>::Rule>()
    }

    fn wait_site(&self) -> WaitSite<'_> {
        let plans = &self.keyed.store().plans;
        WaitSite { plan: self.plan, ..WaitSite::new(&plans.queues, self.hash.0, &plans.clock) }
    }
}

impl<P: Deref<Target: Stored> + Send + Sync> fmt::Debug for ForKey<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("ForKey", self, f)
    }
}
