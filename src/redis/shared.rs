//! What the clones of a limiter share, above all its table of plans.

use std::sync::{Arc, Mutex};

use crossbeam_utils::sync::ShardedLock;

use super::key::check_label;
use super::lease::{Leases, Terms};
use super::origin::{Origin, PlanId};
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
    /// Held while a plan changes, so that Redis and the local share get changes in one order.
    changing: Mutex<()>,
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
    /// A number below `MOST_PLANS` that no other plan has at the same time. The default's is zero.
    place: usize,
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
        Origin { plan: self.id(), rules: Some(self.plan.clone()), limit: None }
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
        let (site, plans, changing, queues) =
            (site.into(), ShardedLock::default(), Mutex::default(), Queues::default());
        Self { name, site, limits, outage, local, terms, plans, changing, queues }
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
        let _changing = unpoisoned(self.changing.lock());
        let listing = self.listing_for(name)?;
        if let Some(local) = &self.local {
            local.set_plan(listing.place, quotas)?;
        }
        self.install(listing, plan);
        Ok(())
    }

    pub(super) fn remove_plan(&self, name: &str) -> Result<(), ConfigError> {
        ensure!(name != DEFAULT_PLAN, "the default plan cannot be removed");
        let _changing = unpoisoned(self.changing.lock());
        let id = self.find_plan(name)?;
        unpoisoned(self.plans.write()).retain(|named| named.id() != Some(id));
        Ok(())
    }

    /// The listing that a plan of this name has, or would get.
    pub(super) fn listing_for(&self, name: &str) -> Result<Listing, ConfigError> {
        check_label("plan name", name)?;
        let plans = unpoisoned(self.plans.read());
        let listings = || plans.iter().filter_map(|named| named.listing.as_ref());
        let own = listings().find(|listing| listing.name == name).map(|listing| listing.place);
        let free = || (0..MOST_PLANS).find(|&place| listings().all(|other| other.place != place));
        let place = own.or_else(free).ok_or_else(|| {
            ConfigError::new(format_args!("a limiter has at most {MOST_PLANS} plans at a time"))
        })?;
        Ok(Listing { name: name.into(), id: PlanId::of(name), place })
    }

    pub(super) fn install(&self, listing: Listing, plan: Plan) {
        let plan = Arc::new(plan);
        let leases = self.terms.map(|terms| Leases::new(terms, self.site.clone(), plan.clone()));
        let named = Arc::new(Named { listing: Some(listing), plan, leases });
        let mut plans = unpoisoned(self.plans.write());
        match plans.iter_mut().find(|old| old.id() == named.id()) {
            Some(old) => *old = named,
            None => plans.push(named),
        }
    }

    /// The key's local shares, if there are any under this plan.
    pub(super) fn shares(
        &self,
        key: &[u8],
        named: &Named,
    ) -> Result<Option<KeyShares<'_>>, ConfigError> {
        let Some(local) = &self.local else { return Ok(None) };
        match &named.listing {
            Some(listing) => local.on_plan(key, listing.place).map(Some),
            None => Ok(local.on_quotas(key, named.plan.rules.iter().map(|rule| rule.quota))),
        }
    }

    pub(super) fn each_lease_table(&self, visit: impl FnMut(&Leases)) {
        let plans = unpoisoned(self.plans.read());
        plans.iter().filter_map(|named| named.leases.as_ref()).for_each(visit);
    }
}
