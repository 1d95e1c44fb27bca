//! What a grant remembers of the plan and the limits that made it.

use std::hash::{DefaultHasher, Hasher};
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
    /// The rules as they stood. A grant from a lease leaves them out, since threads would contend
    /// for their reference count.
    pub(super) rules: Option<Arc<Plan>>,
    /// The one limit that the grant is from, if it is not from all of them.
    pub(super) limit: Option<u8>,
}
