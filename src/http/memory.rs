//! The in-memory limiters as sources.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::decision::Fault;
use super::key::Key;
use super::source::{Answer, Ask, GlobalLimiter, KeyedLimiter, Receipt, Rejection, Source, Step};
use crate::base::{Denied, Permit, Request, Status};
use crate::keyed::Keyed;
use crate::limiter::{Algorithm, Limiter};
use crate::wait::{Wait, has_queue};

struct Global<L>(Arc<L>);

impl<L: Limiter + 'static> GlobalLimiter for L {
    fn into_source(self) -> Arc<dyn Source> {
        Arc::new(Global(Arc::new(self)))
    }
}

impl<L: Limiter + 'static> Source for Global<L> {
    fn acquire(&self, _: &Parts, ask: &Ask<'_>) -> Result<Step<Answer>, Fault> {
        if ask.plan.is_some() {
            return Err(Fault::misconfigured(
                "plans need a keyed limiter: `RateLimitLayer::keyed`",
            ));
        }
        Ok(acquire(&*self.0, || self.0.clone(), ask, Receipt::Global))
    }

    fn settle(&self, receipt: Receipt, actual: u64) -> Step<Option<Status>> {
        let Receipt::Global(permit) = receipt else { unreachable!("a receipt goes to its source") };
        settle(&*self.0, permit, actual)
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
    fn into_source(self, key: Key<K>) -> Arc<dyn Source> {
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
    fn into_source(self, key: Key<K>) -> Arc<dyn Source> {
        Arc::new(PerKey { keyed: self, key })
    }
}

impl<T, Q, S, K> Source for PerKey<Keyed<T, Q, S>, K>
where
    T: Algorithm + 'static,
    Q: Hash + ?Sized + 'static,
    S: BuildHasher + Send + Sync + 'static,
    K: Borrow<Q> + ToOwned + ?Sized,
{
    fn acquire(&self, request: &Parts, ask: &Ask<'_>) -> Result<Step<Answer>, Fault> {
        let mut limiter = self.keyed.key(K::borrow(&*self.key.of(request)?));
        if let Some(plan) = ask.plan {
            limiter = limiter.plan(plan).map_err(Fault::misconfigured)?;
        }
        let place = limiter.with(());
        let owned = || place.with(self.keyed.clone());
        Ok(acquire(&limiter, owned, ask, move |permit| Receipt::Keyed(place, permit)))
    }

    fn settle(&self, receipt: Receipt, actual: u64) -> Step<Option<Status>> {
        let Receipt::Keyed(place, permit) = receipt else {
            unreachable!("a receipt goes to its source")
        };
        settle(&place.with(&*self.keyed), permit, actual)
    }
}

/// Decides at once, unless the request may wait and has to. Only then is `owned` called.
#[inline(always)]
fn acquire<L: Limiter + 'static>(
    limiter: &impl Limiter,
    owned: impl FnOnce() -> L,
    ask: &Ask<'_>,
    receipt: impl FnOnce(Permit) -> Receipt + Send + 'static,
) -> Step<Answer> {
    let Ask { cost, max_delay, .. } = *ask;
    // A request that could wait must not pass those that already do.
    if max_delay.is_zero() || !has_queue(limiter) {
        let decision = limiter.decide(Request::take(cost).reporting(true));
        if decision.verdict.is_ok() || max_delay.is_zero() {
            return Step::Now(answer(decision.verdict.map(receipt), decision.status));
        }
    }
    let limiter = owned();
    Step::Later(Box::pin(async move {
        let arrival = tokio::time::Instant::now();
        let verdict = limiter.acquire_timeout_async(cost, max_delay).await;
        let delay = arrival.elapsed();
        // Of combined limits, a refusal is to describe the one that refuses this cost.
        let look = Request::peek(if verdict.is_ok() { 0 } else { cost }, 0).reporting(true);
        Answer { delay, ..answer(verdict.map(receipt), limiter.decide(look).status) }
    }))
}

#[inline(always)]
fn answer(verdict: Result<Receipt, Denied>, status: Status) -> Answer {
    let verdict = verdict.map_err(Rejection::Denied);
    Answer { verdict, status: Some(status), delay: Duration::ZERO, degraded: false }
}

fn settle(limiter: &impl Limiter, permit: Permit, actual: u64) -> Step<Option<Status>> {
    limiter.settle(permit, actual);
    Step::Now(Some(limiter.status()))
}
