//! The verbs of a Redis limiter.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::consume_budget;

use super::lease::Leases;
use super::origin::{Origin, PlanId, Rules};
use super::outcome::Source;
use super::plan::Plan;
use super::rule::Verb;
use super::shared::{Choice, Named, Shared, plan_or_default};
use super::{Error, Grant, Outage, Unavailable, unpoisoned};
use crate::base::{DEFAULT_PLAN, Receipt, Request};
use crate::{ConfigError, Denied, Permit, Quota, Status};

/// A limit for each key, shared by every process that uses the same [`Store`](super::Store) and name.
///
/// A key is any bytes, up to 1,024 of them, or more [by digest](super::RedisBuilder::digest_keys).
/// Clones are cheap and share everything. The calls need a
/// Tokio runtime with I/O and timers; without one, use [`blocking`](Self::blocking).
#[derive(Clone)]
pub struct RedisLimiter {
    pub(super) shared: Arc<Shared>,
    pub(super) choice: Choice,
}

/// A verdict, and the status that it left if that is known.
pub(super) type Outcome = (Result<Grant, Error>, Option<Status>);

impl RedisLimiter {
    pub(super) fn on_default_plan(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), choice: Choice::Plan(PlanId::of(DEFAULT_PLAN)) }
    }

    /// The same limiter, deciding under the named plan. A key that moves between plans keeps what
    /// it has used.
    ///
    /// # Errors
    /// If there is no plan of that name.
    pub fn plan(&self, name: &str) -> Result<Self, ConfigError> {
        Ok(Self { choice: Choice::Plan(self.shared.find_plan(name)?), shared: self.shared.clone() })
    }

    /// The same limiter, deciding under a quota of the caller's own, as it comes from a database: a
    /// [`Quota`], or an array with one for each limit. See [`key`](Self::key) for an example.
    ///
    /// The quota travels with each call and is not kept, so there can be any number of them. A key
    /// keeps what it has used: one that took 6 under 10 a minute has 94 left under 100 a minute.
    ///
    /// These calls lease nothing. Under [`Outage::Local`] they get a share of the quota passed. A
    /// log's share has room for twice the largest plan that the limiter was built with, so a larger
    /// quota is then [unavailable](Error::Unavailable).
    ///
    /// # Errors
    /// If a quota is outside the [documented range](super#range). Nothing is sent or changed.
    pub fn quota(&self, quotas: impl AsRef<[Quota]>) -> Result<Self, ConfigError> {
        let plan = Plan::new(&self.shared.limits, quotas.as_ref())?;
        let choice = Choice::Quotas(Named::unlisted(Arc::new(plan)));
        Ok(Self { choice, shared: self.shared.clone() })
    }

    /// Changes the default plan. See [`set_plan`](Self::set_plan).
    pub fn set_quota(&self, quotas: impl AsRef<[Quota]>) -> Result<(), ConfigError> {
        self.set_plan(DEFAULT_PLAN, quotas)
    }

    /// Adds a plan or changes it, on this node: a [`Quota`], or an array with one for each limit.
    /// Each key keeps what it has used, and moves to the new quota at its next call.
    ///
    /// # Errors
    /// If a quota is outside the [documented range](super#range), or there are 32 plans already.
    pub fn set_plan(&self, name: &str, quotas: impl AsRef<[Quota]>) -> Result<(), ConfigError> {
        self.shared.set_plan(name, quotas.as_ref())
    }

    /// Removes a plan on this node, which makes room for another.
    ///
    /// Its keys keep what they have used. A clone that [chose](Self::plan) it decides under the
    /// default plan, until there is a plan of that name again.
    ///
    /// # Errors
    /// If there is no plan of that name, or it is the default.
    pub fn remove_plan(&self, name: &str) -> Result<(), ConfigError> {
        self.shared.remove_plan(name)
    }

    /// Takes `n` of the key's permits, or none. Zero always passes, and changes nothing.
    pub async fn try_acquire(&self, key: impl AsRef<[u8]>, n: u64) -> Result<Grant, Error> {
        self.take(key.as_ref(), n, Duration::ZERO, false).await.0
    }

    /// Like [`try_acquire`](Self::try_acquire), with the state that this very decision left.
    ///
    /// During an outage the status is the local share's, or `None` if there is no such share. For a
    /// decision served from a lease it is Redis's last word, plus the permits that this node holds.
    pub async fn try_acquire_with_status(
        &self,
        key: impl AsRef<[u8]>,
        n: u64,
    ) -> (Result<Grant, Error>, Option<Status>) {
        self.take(key.as_ref(), n, Duration::ZERO, true).await
    }

    /// Takes `n` permits that are due within `max_wait`. Act on them after [`Grant::delay`].
    ///
    /// It is [invalid](Error::Invalid) unless the limiter has one limit, a token or leaky bucket.
    pub async fn reserve(
        &self,
        key: impl AsRef<[u8]>,
        n: u64,
        max_wait: Duration,
    ) -> Result<Grant, Error> {
        if self.current().plan.longest_delay().is_none() {
            let advice = "only a lone token or leaky bucket can reserve; use acquire_timeout";
            return Err(ConfigError::new(advice).into());
        }
        self.take(key.as_ref(), n, max_wait, false).await.0
    }

    /// Takes `n` permits whether or not they are there. See [`Limiter::charge`](crate::Limiter::charge).
    ///
    /// A grant that [is degraded](Grant::is_degraded) means that Redis did not confirm the charge.
    pub async fn charge(&self, key: impl AsRef<[u8]>, n: u64) -> Result<Grant, Error> {
        let (key, named) = (key.as_ref(), self.current());
        self.check_key(key)?;
        if n == 0 {
            return Ok(Grant::new(Permit::uncounted(0), Source::Shared, named.origin()));
        }
        match named.plan.run(&self.shared.site, key, Verb::Charge { n }).await {
            Ok(reply) => Ok(Grant::new(reply.permit(n), Source::Shared, named.origin())),
            Err(cause) => self.degrade(&named, key, Request::force(n), cause).0,
        }
    }

    /// How much the key has left in Redis. It spends and stores nothing, and fails during an outage.
    pub async fn status(&self, key: impl AsRef<[u8]>) -> Result<Status, Error> {
        let (key, named) = (key.as_ref(), self.current());
        self.check_key(key)?;
        let reply = named.plan.run(&self.shared.site, key, Verb::Status).await?;
        Ok(named.plan.read(&reply, 0).1)
    }

    /// Forgets the key, as if it had never been seen.
    pub async fn reset(&self, key: impl AsRef<[u8]>) -> Result<(), Error> {
        let key = key.as_ref();
        self.check_key(key)?;
        if let Some(local) = &self.shared.local {
            local.reset(key);
        }
        self.shared.site.delete(key).await?;
        self.shared.each_lease_table(|leases| leases.forget(key));
        Ok(())
    }

    pub(super) fn current(&self) -> Arc<Named> {
        match &self.choice {
            Choice::Plan(id) => plan_or_default(&unpoisoned(self.shared.plans.read()), *id).clone(),
            Choice::Quotas(named) => named.clone(),
        }
    }

    pub(super) fn check_key(&self, key: &[u8]) -> Result<(), ConfigError> {
        self.shared.site.namespace.check(key)
    }

    pub(super) async fn take(
        &self,
        key: &[u8],
        n: u64,
        max_wait: Duration,
        report: bool,
    ) -> Outcome {
        // An answer from memory never waits, so a loop of them would starve the other tasks.
        consume_budget().await;
        match self.take_leased(key, n, max_wait, report) {
            Some(outcome) => outcome,
            // Boxed, so that the leased path does not pay to move a large future.
            None => Box::pin(self.take_remote(key, n, max_wait, report)).await,
        }
    }

    #[inline]
    pub(super) fn take_leased(
        &self,
        key: &[u8],
        n: u64,
        max_wait: Duration,
        report: bool,
    ) -> Option<Outcome> {
        self.shared.terms?;
        let Choice::Plan(id) = self.choice else { return None };
        let plans = unpoisoned(self.shared.plans.read());
        let named = plan_or_default(&plans, id);
        let leases = named.leases.as_ref()?;
        let (verdict, status) = leases.take(key, n, report)?;
        let origin = Origin { plan: named.id(), rules: Rules::Leased(leases.periods), limit: None };
        // A refusal is remembered for callers that will not wait.
        (verdict.is_ok() || max_wait.is_zero()).then(|| shared(verdict, status, origin))
    }

    async fn take_remote(&self, key: &[u8], n: u64, max_wait: Duration, report: bool) -> Outcome {
        if let Err(error) = self.check_key(key) {
            return (Err(error.into()), None);
        }
        let named = self.current();
        let Named { plan, leases, .. } = &*named;
        let site = &self.shared.site;

        let foregone = if n == 0 { Some(Ok(Permit::uncounted(0))) } else { plan.never(n).map(Err) };
        if let Some(verdict) = foregone {
            let reply = if report { plan.run(site, key, Verb::Status).await.ok() } else { None };
            return shared(verdict, reply.map(|reply| plan.read(&reply, n).1), named.origin());
        }

        let sent = leases.as_ref().map(Leases::sending);
        let reply = match plan.run(site, key, Verb::Take { n, max_wait }).await {
            Ok(reply) => reply,
            Err(cause) => {
                return self.degrade(
                    &named,
                    key,
                    Request::reserve(n, max_wait).reporting(true),
                    cause,
                );
            }
        };
        let (mut verdict, status) = plan.read(&reply, n);
        match (&mut verdict, leases.as_ref().zip(sent)) {
            (Ok(permit), _) if !max_wait.is_zero() && plan.delay_nanos(&reply, n) > 0 => {
                *permit =
                    Receipt { delay_nanos: plan.delay_nanos(&reply, n), ..permit.receipt() }.into();
            }
            (Ok(permit), Some((leases, sent))) if permit.receipt().is_counted() => {
                leases.granted(key, n, status, sent)
            }
            (Err(denied), Some((leases, sent))) if max_wait.is_zero() => {
                leases.refused(key, n, *denied, status, sent);
                // A batch may have arrived meanwhile, with the very permits that Redis lacked.
                if let Some((Ok(permit), status)) = leases.take(key, n, report) {
                    return shared(Ok(permit), status, named.origin());
                }
            }
            _ => {}
        }
        shared(verdict, Some(status), named.origin())
    }

    fn degrade(&self, named: &Named, key: &[u8], request: Request, cause: Unavailable) -> Outcome {
        if !cause.is_outage() {
            return (Err(cause.into()), None);
        }
        let decision = match self.shared.shares(key, named) {
            Some(shares) => shares.with(None, |share| share.decide(request)),
            None if self.shared.outage == Outage::Admit => {
                let permit = Permit::uncounted(request.n);
                return (Ok(Grant::new(permit, Source::Admitted, named.origin())), None);
            }
            None => return (Err(cause.into()), None),
        };
        let verdict = match decision.verdict {
            Ok(permit) => Ok(Grant::new(permit, Source::LocalShare, named.origin())),
            // Too large for the share is not too large for the quota, so "never" would be untrue.
            Err(denied) if denied.retry_after().is_none() => return (Err(cause.into()), None),
            Err(denied) => Err(Error::Denied { denied, degraded: true }),
        };
        (verdict, Some(decision.status))
    }
}

#[inline]
fn shared(verdict: Result<Permit, Denied>, status: Option<Status>, origin: Origin) -> Outcome {
    (verdict.map(|permit| Grant::new(permit, Source::Shared, origin)).map_err(Error::from), status)
}

impl fmt::Debug for RedisLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.current();
        let quotas: Vec<_> = named.plan.rules.iter().map(|rule| rule.quota).collect();
        f.debug_struct("RedisLimiter")
            .field("name", &self.shared.name)
            .field("plan", &named.listing.as_ref().map(|listing| &listing.name))
            .field("quotas", &quotas)
            .field("store", &self.shared.site.store)
            .finish_non_exhaustive()
    }
}
