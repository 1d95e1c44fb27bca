//! A Redis limiter as a source.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::decision::{Fault, Outcome};
use super::key::Key;
use super::source::{Answer, Ask, GlobalLimiter, KeyedLimiter, Receipt, Rejection, Source, Step};
use crate::base::Status;
use crate::redis::{Error, Grant, RedisLimiter};

struct Remote<F> {
    limiter: RedisLimiter,
    key: F,
}

#[expect(missing_debug_implementations, reason = "cannot be named outside the crate")]
pub struct RedisReceipt {
    /// On the plan that the grant was taken under.
    limiter: RedisLimiter,
    key: String,
    grant: Grant,
}

impl GlobalLimiter for RedisLimiter {
    fn into_source(self) -> Arc<dyn Source> {
        Arc::new(Remote { limiter: self, key: |_: &Parts| Ok(String::new()) })
    }
}

impl<K: Display + ToOwned + ?Sized + 'static> KeyedLimiter<K> for RedisLimiter {
    fn into_source(self, key: Key<K>) -> Arc<dyn Source> {
        let key = move |request: &Parts| Ok(K::to_string(&*key.of(request)?));
        Arc::new(Remote { limiter: self, key })
    }
}

impl<F: Fn(&Parts) -> Result<String, Fault> + Send + Sync> Source for Remote<F> {
    fn acquire(&self, request: &Parts, ask: &Ask<'_>) -> Result<Step<Answer>, Fault> {
        let key = (self.key)(request)?;
        let limiter = match ask.plan {
            Some(plan) => self.limiter.plan(plan).map_err(Fault::misconfigured)?,
            None => self.limiter.clone(),
        };
        Ok(Step::Later(Box::pin(acquire(limiter, key, ask.cost, ask.max_delay))))
    }

    fn settle(&self, receipt: Receipt, actual: u64) -> Step<Option<Status>> {
        let Receipt::Redis(receipt) = receipt else { unreachable!("a receipt goes to its source") };
        let RedisReceipt { limiter, key, grant } = *receipt;
        if grant.count() == actual {
            return Step::Now(None);
        }
        // The response is made already, so in an outage the estimate stands.
        Step::Later(Box::pin(async move {
            limiter.settle(&key, grant, actual).await.ok()?;
            limiter.status(&key).await.ok()
        }))
    }
}

async fn acquire(limiter: RedisLimiter, key: String, cost: u64, max_delay: Duration) -> Answer {
    let (verdict, status, delay) = if max_delay.is_zero() {
        let (verdict, status) = limiter.try_acquire_with_status(&key, cost).await;
        (verdict, status, Duration::ZERO)
    } else {
        let arrival = tokio::time::Instant::now();
        let verdict = limiter.acquire_timeout(&key, cost, max_delay).await;
        let delay = arrival.elapsed();
        let is_down = verdict.as_ref().map_or_else(Error::is_degraded, Grant::is_degraded);
        let status = if is_down { None } else { limiter.status(&key).await.ok() };
        (verdict, status, delay)
    };
    let degraded = verdict.as_ref().map_or_else(Error::is_degraded, Grant::is_degraded);
    let fault = |outcome, cause: Error| Fault { outcome, message: cause.to_string().into() };
    let verdict = match verdict {
        Ok(grant) => Ok(Receipt::Redis(Box::new(RedisReceipt { limiter, key, grant }))),
        Err(Error::Denied { denied, .. }) => Err(Rejection::Denied(denied)),
        Err(cause @ Error::Invalid(_)) => Err(Rejection::Fault(fault(Outcome::MissingKey, cause))),
        Err(cause) => Err(Rejection::Fault(fault(Outcome::Unavailable, cause))),
    };
    Answer { verdict, status, delay, degraded }
}
