//! A Redis limiter as a source.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::decision::{Fault, Outcome};
use super::digest::digest;
use super::each::Each;
use super::key::Key;
use super::source::{
    Answer, Ask, ErasedSource, GlobalLimiter, KeyedLimiter, Receipt, Rejection, Settle, Source,
    Statuses, Step, is_within,
};
use super::turnstile::Turnstiles;
use crate::Status;
use crate::redis::{CENTURY, Error, Grant, RECHECK, RedisLimiter, time_to_earn};

struct Remote<K: ToOwned + ?Sized> {
    limiter: RedisLimiter,
    key: Option<Key<K>>,
    turnstiles: Arc<Turnstiles>,
}

impl GlobalLimiter for RedisLimiter {
    fn into_source(self) -> ErasedSource {
        ErasedSource(Arc::new(Remote::<str> {
            limiter: self,
            key: None,
            turnstiles: Arc::default(),
        }))
    }
}

impl<K: Display + ToOwned + ?Sized + 'static> KeyedLimiter<K> for RedisLimiter {
    fn into_source(self, key: Key<K>) -> ErasedSource {
        ErasedSource(Arc::new(Remote { limiter: self, key: Some(key), turnstiles: Arc::default() }))
    }
}

impl<K: Display + ToOwned + ?Sized> Remote<K> {
    fn stored_key(&self, request: &Parts) -> Result<String, Fault> {
        let Some(key) = &self.key else { return Ok(String::new()) };
        let text = K::to_string(&*key.of(request)?);
        // A limiter in memory takes a key of any length, and every store must agree.
        Ok(if self.limiter.takes_key(&text) { text } else { digest(text) })
    }
}

impl<K: Display + ToOwned + ?Sized> Source for Remote<K> {
    fn limits(&self) -> usize {
        self.limiter.limit_count()
    }

    fn acquire(&self, request: &Parts, ask: &Ask) -> Result<Step<Answer>, Fault> {
        let key = self.stored_key(request)?;
        let limiter = match (&ask.quota, &ask.plan) {
            (Some(quota), _) => {
                let quotas: Vec<_> = (0..self.limits()).map(|index| quota.at(index)).collect();
                self.limiter.quota(quotas).map_err(Fault::misconfigured)?
            }
            (None, Some(plan)) => {
                self.limiter.plan(plan).map_err(|cause| Fault::unknown_plan(plan, cause))?
            }
            (None, None) => self.limiter.clone(),
        };
        if ask.is_itemized && self.limits() > 1 {
            let costs = (0..self.limits()).map(|index| ask.cost.at(index)).collect();
            let answer = acquire_each(limiter, key, costs, ask.max_delay, self.turnstiles.clone());
            return Ok(Step::Later(Box::pin(answer)));
        }
        Ok(Step::Later(Box::pin(acquire(limiter, key, ask.cost.at(0), ask.max_delay))))
    }

    fn label(&self, request: &Parts) -> Option<String> {
        self.key.as_ref()?.label(request, |key| digest(key.to_string()))
    }
}

async fn acquire(limiter: RedisLimiter, key: String, cost: u64, max_delay: Duration) -> Answer {
    let (verdict, status, delay) = if max_delay.is_zero() {
        let (verdict, status) = limiter.try_acquire_with_status(&key, cost).await;
        (verdict, status, Duration::ZERO)
    } else {
        let arrival = Instant::now();
        let verdict = limiter.acquire_timeout(&key, cost, max_delay).await;
        let delay = arrival.elapsed();
        let is_down = verdict.as_ref().map_or_else(Error::is_degraded, Grant::is_degraded);
        let status = if is_down { None } else { limiter.status(&key).await.ok() };
        (verdict, status, delay)
    };
    let degraded = verdict.as_ref().map_or_else(Error::is_degraded, Grant::is_degraded);
    let verdict = verdict.map(|grant| Granted::receipt(limiter, key, Each::Same(grant)));
    Answer {
        verdict: verdict.map_err(rejection),
        statuses: status.map(Each::Same),
        delay,
        degraded,
    }
}

/// Redis keeps no queue for several costs, so a request that may wait asks again when it is due.
///
/// Those that were refused take turns to do so, or each permit would bring all of them back. Newcomers
/// ask at once, so the line is gone soon after the overload is. In an outage the line keeps the pace
/// of the limit that formed it, so that only those who fall due get the policy's answer.
async fn acquire_each(
    limiter: RedisLimiter,
    key: String,
    costs: Vec<u64>,
    max_delay: Duration,
    turnstiles: Arc<Turnstiles>,
) -> Answer {
    let (arrival, mut delay, mut waiter) = (Instant::now(), Duration::ZERO, None);
    // How long the limit that last refused this request takes to earn its cost.
    let mut pace = None;
    let (verdict, statuses) = loop {
        let (verdict, statuses) = limiter.try_acquire_each_with_status(&key, &costs).await;
        let denied = verdict.as_ref().err().and_then(Error::denied);
        let time_left = max_delay.saturating_sub(arrival.elapsed());
        match denied.filter(|&denied| is_within(denied, time_left)) {
            Some(denied) => {
                let index = denied.limit_index();
                pace = statuses.get(index).map(|status| time_to_earn(status.quota(), costs[index]));
                let due = Instant::now() + denied.retry_after().unwrap_or_default().min(CENTURY);
                if waiter.is_none() {
                    // If the time runs out in line, one more call gives the answer and the statuses.
                    waiter = timeout(time_left, turnstiles.enter(&key)).await.ok();
                }
                sleep_until_affordable(&limiter, &key, &costs, due).await;
            }
            // With no statuses, neither Redis nor a local share has decided.
            None => match pace.take().filter(|_| statuses.is_empty() && denied.is_none()) {
                Some(pace) => sleep(pace.min(time_left)).await,
                None => break (verdict, statuses),
            },
        }
        delay = arrival.elapsed();
    };
    drop(waiter);
    let degraded = verdict.as_ref().map_or_else(Error::is_degraded, |all| all[0].is_degraded());
    let verdict = verdict.map(|grants| Granted::receipt(limiter, key, Each::Own(grants.into())));
    let statuses = (!statuses.is_empty()).then(|| Each::Own(statuses.into()));
    Answer { verdict: verdict.map_err(rejection), statuses, delay, degraded }
}

/// Sleeps until `due`, or until Redis has the permits, since a refund, a new quota or the end of an
/// outage wakes nobody. It only reads, so an outage cannot decide for a request that is not due.
async fn sleep_until_affordable(limiter: &RedisLimiter, key: &str, costs: &[u64], due: Instant) {
    let covers = |(status, &cost): (&Status, &u64)| status.remaining() >= cost;
    while Instant::now() + RECHECK < due {
        sleep(RECHECK).await;
        if limiter.status_each(key).await.is_ok_and(|all| all.iter().zip(costs).all(covers)) {
            return;
        }
    }
    sleep_until(due).await;
}

fn rejection(error: Error) -> Rejection {
    match error {
        Error::Denied { denied, .. } => Rejection::Denied(denied),
        Error::Invalid(cause) => Rejection::Fault(Fault::misconfigured(cause)),
        cause => {
            let message = "the rate limiter is unavailable";
            Rejection::Fault(Fault::hiding(Outcome::Unavailable, message, cause))
        }
    }
}

struct Granted {
    /// On the plan that the grants were taken under.
    limiter: RedisLimiter,
    key: String,
    grants: Each<Grant>,
    /// Where to settle, since a body can be dropped on any thread.
    runtime: Option<Handle>,
}

impl Granted {
    fn receipt(limiter: RedisLimiter, key: String, grants: Each<Grant>) -> Receipt {
        Receipt::Boxed(Box::new(Self { limiter, key, grants, runtime: Handle::try_current().ok() }))
    }

    fn is_exact(&self, actual: &Each<Option<u64>>) -> bool {
        let mut grants = self.grants.iter().enumerate();
        grants.all(|(index, grant)| actual.at(index).is_none_or(|actual| actual == grant.count()))
    }

    /// Returns whether Redis confirmed every correction. The response is made already, so where it
    /// did not, the estimate stands.
    async fn correct(&mut self, actual: Each<Option<u64>>) -> bool {
        let grants = match std::mem::replace(&mut self.grants, Each::Own(Box::default())) {
            Each::Same(grant) => vec![grant],
            Each::Own(grants) => grants.into(),
        };
        let mut is_confirmed = true;
        for (index, grant) in grants.into_iter().enumerate() {
            if let Some(actual) = actual.at(index) {
                is_confirmed &= self.limiter.settle(&self.key, grant, actual).await.is_ok();
            }
        }
        is_confirmed
    }
}

impl Settle for Granted {
    fn settle(mut self: Box<Self>, actual: Each<Option<u64>>) -> Step<Statuses> {
        if self.is_exact(&actual) {
            return Step::Now(None);
        }
        let is_itemized = matches!(self.grants, Each::Own(_));
        Step::Later(Box::pin(async move {
            if !self.correct(actual).await {
                None
            } else if is_itemized {
                self.limiter.status_each(&self.key).await.ok().map(Each::from_iter)
            } else {
                self.limiter.status(&self.key).await.ok().map(Each::Same)
            }
        }))
    }

    fn settle_detached(mut self: Box<Self>, actual: Each<Option<u64>>) {
        if let Some(runtime) = self.runtime.take().filter(|_| !self.is_exact(&actual)) {
            runtime.spawn(async move { self.correct(actual).await });
        }
    }
}
