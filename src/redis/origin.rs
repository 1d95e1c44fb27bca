//! What a grant remembers of the plan and the limits that made it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::plan::Plan;

/// Stands for a plan's name, in every limiter of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PlanId(u64);

impl PlanId {
    pub(super) fn of(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(name.as_bytes());
        Self(hasher.finish())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Origin {
    /// `None` for quotas that were passed with the call.
    pub(super) plan: Option<PlanId>,
    pub(super) rules: Rules,
    /// The one limit that the grant is from, if it is not from all of them.
    pub(super) limit: Option<u8>,
}

/// The rules as they stood at the grant.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Rules {
    Whole(Arc<Plan>),
    /// A grant from a lease keeps only this, since threads would contend for a reference count.
    Leased(Periods),
}

/// Stands for which of a plan's limits count permits, and the periods of its windows. Plans that
/// agree on those find a permit in the same place, so one can refund what the other granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Periods(u64);

impl Periods {
    pub(super) fn of(plan: &Plan) -> Self {
        let mut hasher = DefaultHasher::new();
        for rule in &plan.rules {
            let period = (rule.quota.period(), rule.quota.is_monthly());
            let window = (!rule.algorithm.is_bucket()).then_some(period);
            rule.is_stored().then_some(window).hash(&mut hasher);
        }
        Self(hasher.finish())
    }
}
