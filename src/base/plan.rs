//! What plans have in common, in memory and on Redis. A plan is a quota with a name.

/// The name of the builder's own quota.
pub(crate) const DEFAULT_PLAN: &str = "default";

/// How many plans a limiter can have at one time.
pub(crate) const MOST_PLANS: usize = 32;
