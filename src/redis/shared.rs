//! What the clones of a limiter share, above all its table of plans.

use std::sync::Arc;

use crossbeam_utils::sync::ShardedLock;

use super::key::check_label;
use super::lease::{Leases, Terms};
use super::origin::{Origin, PlanId, Rules};
use super::plan::{Plan, Site};
use super::shares::{KeyShares, Shares};
use super::wait::Queues;
use super::{Limit, Outage, unpoisoned};
use crate::base::{DEFAULT_PLAN, MOST_PLANS, ensure};
use crate::{ConfigError, Quota};

pub(super) struct Shared {
    pub(super) name: String,
    pub(super) site: Arc<Site>,
    pub(super) limits: Vec<Limit>,
    pub(super) outage: Outage,
    pub(super) local: Option<Shares>,
    pub(super) terms: Option<Terms>,
    /// The default plan is the first, and is never removed.
    pub(super) plans: ShardedLock<Vec<Arc<Named>>>,
    pub(super) queues: Queues,
}

/// What a clone of a limiter decides under.
#[derive(Clone)]
pub(super) enum Choice {
    Plan(PlanId),
    Quotas(Arc<Named>),
}

/// A plan as it stands. A change replaces the whole of it, so no lease outlives its quota.
pub(super) struct Named {
    /// `None` for quotas that were passed with a call.
    pub(super) listing: Option<Listing>,
    pub(super) plan: Arc<Plan>,
    pub(super) leases: Option<Leases>,
}

pub(super) struct Listing {
    pub(super) name: String,
    id: PlanId,
}

impl Named {
    pub(super) fn unlisted(plan: Arc<Plan>) -> Arc<Self> {
        Arc::new(Self { listing: None, plan, leases: None })
    }

    #[inline]
    pub(super) fn id(&self) -> Option<PlanId> {
        self.listing.as_ref().map(|listing| listing.id)
    }

    /// The origin of a grant that all the limits made under this plan.
    pub(super) fn origin(&self) -> Origin {
        Origin { plan: self.id(), rules: Rules::Whole(self.plan.clone()), limit: None }
    }
}

/// The plan with this id, or the default if it has been removed.
#[inline]
pub(super) fn plan_or_default(plans: &[Arc<Named>], id: PlanId) -> &Arc<Named> {
    plans.iter().find(|named| named.id() == Some(id)).unwrap_or(&plans[0])
}

impl Shared {
    pub(super) fn new(
        name: String,
        site: Site,
        limits: Vec<Limit>,
        outage: Outage,
        local: Option<Shares>,
        terms: Option<Terms>,
    ) -> Self {
        let (site, plans, queues) = (site.into(), ShardedLock::default(), Queues::default());
        Self { name, site, limits, outage, local, terms, plans, queues }
    }

    pub(super) fn plan(&self, id: PlanId) -> Option<Arc<Named>> {
        unpoisoned(self.plans.read()).iter().find(|named| named.id() == Some(id)).cloned()
    }

    pub(super) fn find_plan(&self, name: &str) -> Result<PlanId, ConfigError> {
        let plans = unpoisoned(self.plans.read());
        let listings = || plans.iter().filter_map(|named| named.listing.as_ref());
        listings().find(|listing| listing.name == name).map(|listing| listing.id).ok_or_else(|| {
            let known: Vec<_> = listings().map(|listing| &listing.name).collect();
            let name: String = name.chars().take(128).collect();
            ConfigError::new(format_args!("no plan is named {name:?}; there are {known:?}"))
        })
    }

    pub(super) fn set_plan(&self, name: &str, quotas: &[Quota]) -> Result<(), ConfigError> {
        let plan = Plan::new(&self.limits, quotas)?;
        if let Some(local) = &self.local {
            local.check(&plan)?;
        }
        self.install(name, plan)
    }

    pub(super) fn remove_plan(&self, name: &str) -> Result<(), ConfigError> {
        ensure!(name != DEFAULT_PLAN, "the default plan cannot be removed");
        let id = self.find_plan(name)?;
        unpoisoned(self.plans.write()).retain(|named| named.id() != Some(id));
        Ok(())
    }

    /// Adds a plan, or replaces the one of the same name.
    pub(super) fn install(&self, name: &str, plan: Plan) -> Result<(), ConfigError> {
        check_label("plan name", name)?;
        let (listing, plan) = (Listing { name: name.into(), id: PlanId::of(name) }, Arc::new(plan));
        let leases = self.terms.map(|terms| Leases::new(terms, self.site.clone(), plan.clone()));
        let named = Arc::new(Named { listing: Some(listing), plan, leases });
        let mut plans = unpoisoned(self.plans.write());
        if let Some(old) = plans.iter_mut().find(|old| old.id() == named.id()) {
            *old = named;
        } else {
            ensure!(plans.len() < MOST_PLANS, "a limiter has at most {MOST_PLANS} plans at a time");
            plans.push(named);
        }
        Ok(())
    }

    /// The key's local shares, if there are any under this plan.
    pub(super) fn shares(&self, key: &[u8], named: &Named) -> Option<KeyShares<'_>> {
        self.local.as_ref()?.key(key, &named.plan)
    }

    pub(super) fn each_lease_table(&self, visit: impl FnMut(&Leases)) {
        let plans = unpoisoned(self.plans.read());
        plans.iter().filter_map(|named| named.leases.as_ref()).for_each(visit);
    }
}
