//! The settings of a Redis limiter.

use std::time::Duration;

use super::lease::Terms;
use super::outage::LocalShare;
use super::plan::{MAX_LIMITS, Plan, Site};
use super::shared::Shared;
use super::{Limit, Outage, RedisLimiter, Store};
use crate::base::{DEFAULT_PLAN, ensure};
use crate::{ConfigError, Quota};

/// The settings of a [`RedisLimiter`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisBuilder {
    store: Store,
    name: String,
    limits: Vec<Limit>,
    plans: Vec<(String, Vec<Quota>)>,
    outage: Outage,
    batch: Option<u64>,
    life: Option<Duration>,
}

impl RedisBuilder {
    pub(super) fn new(store: &Store, name: &str, limit: Limit) -> Self {
        Self {
            store: store.clone(),
            name: name.into(),
            limits: vec![limit],
            plans: Vec::new(),
            outage: Outage::default(),
            batch: None,
            life: None,
        }
    }

    /// Adds a limit, up to six in all. A call then passes all of them or spends nothing, and
    /// [`Denied::limit_index`](crate::Denied::limit_index) counts them in this order.
    pub fn and(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Adds a plan that a caller can [choose by name](RedisLimiter::plan): a [`Quota`], or an array
    /// with one for each limit. There can be 32, counting the limits' own, which is `"default"`.
    pub fn plan(mut self, name: &str, quotas: impl AsRef<[Quota]>) -> Self {
        self.plans.push((name.into(), quotas.as_ref().into()));
        self
    }

    /// Chooses what happens while Redis gives no answer. The default is [`Outage::Refuse`].
    pub fn on_outage(self, outage: Outage) -> Self {
        Self { outage, ..self }
    }

    /// Serves busy keys from prepaid batches of at most `max_batch` permits (1 to 1,000,000), and
    /// remembers refusals. See [leases](super#leases).
    pub fn lease(self, max_batch: u64) -> Self {
        Self { batch: Some(max_batch), ..self }
    }

    /// Sets how long a batch may be served from, between 1 ms and a minute. The default is 50 ms.
    ///
    /// It should be at least ten round trips.
    pub fn lease_lifetime(self, lifetime: Duration) -> Self {
        Self { life: Some(lifetime), ..self }
    }

    /// Builds the limiter. It does not connect, and needs no runtime.
    ///
    /// # Errors
    /// If a quota or option is outside the [documented range](super#range), or two plans have one name.
    pub fn build(self) -> Result<RedisLimiter, ConfigError> {
        let Self { store, name, limits, plans, outage, batch, life } = self;
        ensure!(limits.len() <= MAX_LIMITS, "a limiter has at most {MAX_LIMITS} limits");
        ensure!(batch.is_some() || life.is_none(), "lease_lifetime has no effect without lease");
        let terms = batch.map(|batch| Terms::new(batch, life)).transpose()?;
        let site = Site::new(store, &name, &limits)?;

        let defaults: Vec<_> = limits.iter().map(|limit| limit.quota).collect();
        let mut checked = vec![(DEFAULT_PLAN, Plan::new(&limits, &defaults)?)];
        for (name, quotas) in &plans {
            let is_new = checked.iter().all(|(known, _)| known != name);
            ensure!(is_new, "there is already a plan named {name:?}");
            checked.push((name, Plan::new(&limits, quotas)?));
        }
        let local = match outage {
            Outage::Local { nodes } => Some(LocalShare::new(nodes, &limits, &plans)?),
            _ => None,
        };
        let shared = Shared::new(name, site, limits, outage, local, terms);
        for (name, plan) in checked {
            shared.install(name, plan)?;
        }
        Ok(RedisLimiter::on_default_plan(shared))
    }
}
