//! The settings of a Redis limiter.

use std::time::Duration;

use super::key::KeyForm;
use super::lease::Terms;
use super::plan::{MAX_LIMITS, Plan, Site};
use super::shared::Shared;
use super::shares::Shares;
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
    key_form: KeyForm,
    outage: Outage,
    batch: Option<u64>,
    life: Option<Duration>,
}

impl RedisLimiter {
    /// Starts on a limiter. Limiters with the same `name` share their keys' state; others do not.
    pub fn builder(store: &Store, name: &str, limit: Limit) -> RedisBuilder {
        RedisBuilder {
            store: store.clone(),
            name: name.into(),
            limits: vec![limit],
            plans: Vec::new(),
            key_form: KeyForm::default(),
            outage: Outage::default(),
            batch: None,
            life: None,
        }
    }
}

impl RedisBuilder {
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

    /// Stores each key under its SHA-256 digest, so that a secret such as an API key never reaches
    /// Redis, its logs or its backups. A key can then have up to 16 KiB.
    ///
    /// The key `abc` of the limiter `api` becomes `tidegate:v1:{api:ba7816bf…15ad}:tb0`, as
    /// `printf abc | sha256sum` shows. A digest does not hide a key that can be guessed, such as an
    /// address. Nodes must agree on this setting, and turning it on starts every key afresh.
    ///
    /// ```
    /// use tidegate::Quota;
    /// use tidegate::redis::{Limit, RedisLimiter, Store};
    ///
    /// let (store, limit) = (Store::open("redis://127.0.0.1")?, Limit::token_bucket(Quota::per_second(10)));
    /// let by_api_key = RedisLimiter::builder(&store, "api", limit).digest_keys().build()?;
    /// # Ok::<(), tidegate::ConfigError>(())
    /// ```
    pub fn digest_keys(self) -> Self {
        Self { key_form: KeyForm::Digest, ..self }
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
        let Self { store, name, limits, plans, key_form, outage, batch, life } = self;
        ensure!(limits.len() <= MAX_LIMITS, "a limiter has at most {MAX_LIMITS} limits");
        ensure!(batch.is_some() || life.is_none(), "lease_lifetime has no effect without lease");
        let terms = batch.map(|batch| Terms::new(batch, life)).transpose()?;
        let site = Site::new(store, &name, &limits, key_form)?;

        let defaults: Vec<_> = limits.iter().map(|limit| limit.quota).collect();
        let mut checked = vec![(DEFAULT_PLAN, Plan::new(&limits, &defaults)?)];
        for (name, quotas) in &plans {
            let is_new = checked.iter().all(|(known, _)| known != name);
            ensure!(is_new, "there is already a plan named {name:?}");
            checked.push((name, Plan::new(&limits, quotas)?));
        }
        let local = match outage {
            Outage::Local { nodes } => {
                let plans: Vec<_> = checked.iter().map(|(_, plan)| plan).collect();
                Some(Shares::new(nodes, site.store.local_max_keys(), &limits, &plans)?)
            }
            _ => None,
        };
        let shared = Shared::new(name, site, limits, outage, local, terms);
        for (name, plan) in checked {
            shared.install(name, plan)?;
        }
        Ok(RedisLimiter::on_default_plan(shared))
    }
}
