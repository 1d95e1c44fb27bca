//! One limiter in memory as a source.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::sync::Arc;

use http::request::Parts;

use super::decision::{Fault, Outcome};
use super::each::Each;
use super::key::{Fields, Key};
use super::source::{
    Answer, Ask, ErasedSource, GlobalLimiter, Held, KeyedLimiter, Receipt, Settle, Source,
    Statuses, Step,
};
use crate::base::{Decision, Denied, Permit, Quota, Request, Status};
use crate::keyed::{ForKey, Keyed};
use crate::limiter::{Algorithm, Decide, Limiter};
use crate::wait::{Wait, has_queue};

struct Global<L>(Arc<L>);

impl<L: Limiter + 'static> GlobalLimiter for L {
    fn into_source(self) -> ErasedSource {
        ErasedSource(Arc::new(Global(Arc::new(self))))
    }
}

impl<L: Limiter + 'static> Source for Global<L> {
    fn acquire(&self, _: &Parts, ask: &Ask) -> Result<Step<Answer>, Fault> {
        check_global(ask)?;
        Ok(acquire(
            &*self.0,
            || self.0.clone(),
            ask,
            |permit| Receipt::Held(Held { key: None, permit }),
        ))
    }

    fn take_one(&self, _: &Fields<'_>) -> Option<Result<Held, Denied>> {
        Some(self.0.try_acquire(1).map(|permit| Held { key: None, permit }))
    }

    fn take_one_with_status(&self, _: &Fields<'_>) -> Option<(Result<Held, Denied>, Status)> {
        let (verdict, status) = self.0.try_acquire_with_status(1);
        Some((verdict.map(|permit| Held { key: None, permit }), status))
    }

    fn settle(&self, held: Held, actual: u64) -> Option<Status> {
        self.0.settle(held.permit, actual);
        Some(self.0.status())
    }
}

/// Refuses what only a keyed limiter can do.
#[inline]
pub(super) fn check_global(ask: &Ask) -> Result<(), Fault> {
    const ADVICE: &str = "plans and quotas need a keyed limiter: `RateLimitLayer::keyed`";
    if ask.plan.is_some() || ask.quota.is_some() {
        Err(Fault::new(Outcome::Misconfigured, ADVICE))
    } else {
        Ok(())
    }
}

struct PerKey<L, K: ToOwned + ?Sized> {
    keyed: Arc<L>,
    key: Key<K>,
}

impl<T: Algorithm, Q: ?Sized, S, K: ToOwned + ?Sized> KeyedLimiter<K> for Keyed<T, Q, S>
where
    Arc<Self>: KeyedLimiter<K>,
{
    fn into_source(self, key: Key<K>) -> ErasedSource {
        Arc::new(self).into_source(key)
    }
}

impl<T, Q, S, K> KeyedLimiter<K> for Arc<Keyed<T, Q, S>>
where
    T: Algorithm + 'static,
    Q: Hash + ?Sized + 'static,
    S: BuildHasher + Send + Sync + 'static,
    K: Borrow<Q> + ToOwned + ?Sized + 'static,
{
    fn into_source(self, key: Key<K>) -> ErasedSource {
        ErasedSource(Arc::new(PerKey { keyed: self, key }))
    }
}

impl<T, Q, S, K> Source for PerKey<Keyed<T, Q, S>, K>
where
    T: Algorithm + 'static,
    Q: Hash + ?Sized + 'static,
    S: BuildHasher + Send + Sync + 'static,
    K: Borrow<Q> + ToOwned + ?Sized,
{
    fn acquire(&self, request: &Parts, ask: &Ask) -> Result<Step<Answer>, Fault> {
        let limiter = self.keyed.key(K::borrow(&*self.key.of(request)?));
        if let Some(quota) = &ask.quota {
            return self.acquire_under(limiter.with(()), quota.at(0), ask);
        }
        let limiter = on_plan(limiter, ask)?;
        let key = limiter.with(());
        let receipt = move |permit| Receipt::Held(Held { key: Some(key), permit });
        Ok(acquire(&limiter, || key.with(self.keyed.clone()), ask, receipt))
    }

    fn take_one(&self, request: &Fields<'_>) -> Option<Result<Held, Denied>> {
        let limiter = self.keyed.key(K::borrow(&*self.key.among(request)?));
        Some(limiter.try_acquire(1).map(|permit| Held { key: Some(limiter.with(())), permit }))
    }

    fn take_one_with_status(&self, request: &Fields<'_>) -> Option<(Result<Held, Denied>, Status)> {
        let limiter = self.keyed.key(K::borrow(&*self.key.among(request)?));
        let Decision { verdict, status } = limiter.decide(Request::take(1).reporting(true));
        Some((verdict.map(|permit| Held { key: Some(limiter.with(())), permit }), status))
    }

    fn settle(&self, held: Held, actual: u64) -> Option<Status> {
        let limiter = held.key?.with(&*self.keyed);
        limiter.settle(held.permit, actual);
        Some(limiter.status())
    }

    fn label(&self, request: &Parts) -> Option<String> {
        self.key.label_as::<Q>(request)
    }
}

impl<T, Q, S, K> PerKey<Keyed<T, Q, S>, K>
where
    T: Algorithm + 'static,
    Q: ?Sized + 'static,
    S: Send + Sync + 'static,
    K: ToOwned + ?Sized,
{
    #[inline(never)]
    fn acquire_under(
        &self,
        key: ForKey<()>,
        quota: Quota,
        ask: &Ask,
    ) -> Result<Step<Answer>, Fault> {
        let limiter = key.with(self.keyed.clone()).quota_of_any_table(quota);
        let limiter = Arc::new(limiter.map_err(Fault::misconfigured)?);
        let owner = limiter.clone();
        let receipt = |permit| Receipt::Boxed(Box::new(Owned { limiter: owner, permit }));
        Ok(acquire(&*limiter, || limiter.clone(), ask, receipt))
    }
}

/// A grant under a key's own quota, which is too large to keep in every request's future.
struct Owned<L> {
    limiter: L,
    permit: Permit,
}

impl<L: Limiter> Settle for Owned<L> {
    fn settle(self: Box<Self>, actual: Each<Option<u64>>) -> Step<Statuses> {
        let Self { limiter, permit } = *self;
        Step::Now(actual.at(0).map(|actual| {
            limiter.settle(permit, actual);
            Each::Same(limiter.status())
        }))
    }
}

/// Puts a key on the plan that the request asks for.
#[inline(always)]
pub(super) fn on_plan<P, T, Q, S>(limiter: ForKey<P>, ask: &Ask) -> Result<ForKey<P>, Fault>
where
    P: Deref<Target = Keyed<T, Q, S>>,
    T: Algorithm,
    Q: ?Sized,
{
    let Some(plan) = &ask.plan else { return Ok(limiter) };
    limiter.plan(plan).map_err(|cause| Fault::unknown_plan(plan, cause))
}

/// Decides at once, unless the request may wait and has to. Only then is `owned` called.
#[inline(always)]
fn acquire<L: Limiter + 'static>(
    limiter: &impl Limiter,
    owned: impl FnOnce() -> L,
    ask: &Ask,
    receipt: impl FnOnce(Permit) -> Receipt + Send + 'static,
) -> Step<Answer> {
    let (cost, max_delay) = (ask.cost.at(0), ask.max_delay);
    // A request that could wait must not pass those that already do.
    if max_delay.is_zero() || !has_queue(limiter) {
        let decision = limiter.decide(Request::take(cost).reporting(true));
        if decision.verdict.is_ok() || max_delay.is_zero() {
            let status = Some(Each::Same(decision.status));
            return Step::Now(Answer::new(decision.verdict.map(receipt), status));
        }
    }
    let limiter = owned();
    Step::Later(Box::pin(async move {
        let arrival = tokio::time::Instant::now();
        let verdict = limiter.acquire_timeout_async(cost, max_delay).await;
        let delay = arrival.elapsed();
        // Of combined limits, a refusal is to describe the one that refuses this cost.
        let look = Request::peek(if verdict.is_ok() { 0 } else { cost }, 0).reporting(true);
        let status = Some(Each::Same(limiter.decide(look).status));
        Answer { delay, ..Answer::new(verdict.map(receipt), status) }
    }))
}
