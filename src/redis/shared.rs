//! What the clones of a limiter share, above all its table of plans.

use std::sync::{Arc, Mutex};

use crossbeam_utils::sync::ShardedLock;

use super::key::check_label;
use super::lease::{Leases, Terms};
use super::outage::LocalShare;
use super::plan::{Plan, Site};
use super::wait::Queues;
use super::{Limit, Outage, unpoisoned};
use crate::base::{MOST_PLANS, ensure};
use crate::{ConfigError, Quota};

pub(super) struct Shared {
    pub(super) name: String,
    pub(super) site: Arc<Site>,
    limits: Vec<Limit>,
    pub(super) outage: Outage,
    pub(super) local: Option<LocalShare>,
    pub(super) terms: Option<Terms>,
    /// It only grows, so an index stays valid.
    pub(super) plans: ShardedLock<Vec<Arc<Named>>>,
    /// Held while a plan changes, so that Redis and the local share get changes in one order.
    changing: Mutex<()>,
    pub(super) queues: Queues,
}

/// A plan as it stands. A change replaces the whole of it, so no lease outlives its quota.
pub(super) struct Named {
    pub(super) name: String,
    pub(super) plan: Arc<Plan>,
    pub(super) leases: Option<Leases>,
}

impl Shared {
    pub(super) fn new(
        name: String,
        site: Site,
        limits: Vec<Limit>,
        outage: Outage,
        local: Option<LocalShare>,
        terms: Option<Terms>,
    ) -> Self {
        let (site, plans, changing, queues) =
            (site.into(), ShardedLock::default(), Mutex::default(), Queues::default());
        Self { name, site, limits, outage, local, terms, plans, changing, queues }
    }

    pub(super) fn find_plan(&self, name: &str) -> Result<usize, ConfigError> {
        let plans = unpoisoned(self.plans.read());
        plans.iter().position(|plan| plan.name == name).ok_or_else(|| {
            let known: Vec<_> = plans.iter().map(|plan| &plan.name).collect();
            let name: String = name.chars().take(128).collect();
            ConfigError::new(format_args!("no plan is named {name:?}; there are {known:?}"))
        })
    }

    pub(super) fn set_plan(&self, name: &str, quotas: &[Quota]) -> Result<(), ConfigError> {
        let plan = Plan::new(&self.limits, quotas)?;
        check_label("plan name", name)?;
        let _changing = unpoisoned(self.changing.lock());
        if let Some(local) = &self.local {
            local.set_plan(name, quotas)?;
        }
        self.install(name, plan)
    }

    pub(super) fn install(&self, name: &str, plan: Plan) -> Result<(), ConfigError> {
        check_label("plan name", name)?;
        let plan = Arc::new(plan);
        let leases = self.terms.map(|terms| Leases::new(terms, self.site.clone(), plan.clone()));
        let named = Arc::new(Named { name: name.into(), plan, leases });
        let mut plans = unpoisoned(self.plans.write());
        if let Some(old) = plans.iter_mut().find(|old| old.name == name) {
            *old = named;
        } else {
            ensure!(plans.len() < MOST_PLANS, "a limiter has at most {MOST_PLANS} plans");
            plans.push(named);
        }
        Ok(())
    }

    pub(super) fn each_lease_table(&self, visit: impl FnMut(&Leases)) {
        let plans = unpoisoned(self.plans.read());
        plans.iter().filter_map(|named| named.leases.as_ref()).for_each(visit);
    }
}
