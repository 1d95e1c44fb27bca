//! What a limiter does while Redis gives no answer.

use std::sync::{Mutex, OnceLock};

use super::limit::{Algorithm, Limit};
use super::unpoisoned;
use crate::base::ensure;
use crate::{
    Adjustable, Builder, ConfigError, FixedWindow, Keyed, LeakyBucket, Limiter, Quota, SlidingLog,
    SlidingWindow, TokenBucket, WhenFull,
};

/// What a [`RedisLimiter`](super::RedisLimiter) decides while Redis gives no answer.
///
/// It does not apply to a call that ran out of time in this node's own queue, behind more callers
/// than a healthy server can answer within the deadline. That call is always
/// [`Unavailable`](super::Error::Unavailable), so that a flood cannot switch the limit off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outage {
    /// Calls fail with [`Error::Unavailable`](super::Error::Unavailable), so the limit always holds.
    #[default]
    Refuse,
    /// Calls pass, uncounted.
    Admit,
    /// Each node limits by itself, in memory, to its share of the quota.
    ///
    /// A share starts full and is not charged to Redis afterwards, so an outage can let through one
    /// more burst or window. With 100 a minute and 8 nodes, each may grant 12 at once, and a request
    /// for 13 is [`Unavailable`](super::Error::Unavailable). The memory is taken at the first outage,
    /// and sized by [`local_max_keys`](super::StoreBuilder::local_max_keys).
    Local {
        /// How many nodes the quota is divided among. A share is at least one permit.
        nodes: u32,
    },
}

/// The in-memory limiter behind [`Outage::Local`] for one limit, which is made at its first use.
pub(super) struct LocalShare {
    nodes: u32,
    max_keys: Option<usize>,
    limit: Limit,
    /// The plans that the limiter was built with, after the default. They size a log's memory.
    plans: Vec<(String, Quota)>,
    /// The plans that have been set since, until the table exists. Held while it is being made.
    changes: Mutex<Vec<(String, Quota)>>,
    table: OnceLock<Box<dyn Table>>,
}

/// A keyed limiter of any algorithm.
trait Table: Send + Sync {
    fn on_plan(&self, key: &[u8], plan: &str) -> Result<Box<dyn Limiter + '_>, ConfigError>;
    fn put_plan(&self, plan: &str, quota: Quota) -> Result<(), ConfigError>;
    fn forget(&self, key: &[u8]);
}

impl<T: crate::Algorithm> Table for Keyed<Adjustable<T>, [u8]> {
    fn on_plan(&self, key: &[u8], plan: &str) -> Result<Box<dyn Limiter + '_>, ConfigError> {
        Ok(Box::new(self.key(key).plan(plan)?))
    }

    fn put_plan(&self, plan: &str, quota: Quota) -> Result<(), ConfigError> {
        self.set_plan(plan, quota)
    }

    fn forget(&self, key: &[u8]) {
        self.reset(key);
    }
}

impl LocalShare {
    /// `plans` has every plan but the default, whose quota is in `limit`.
    pub(super) fn new(
        nodes: u32,
        max_keys: Option<usize>,
        limit: Limit,
        plans: Vec<(String, Quota)>,
    ) -> Result<Self, ConfigError> {
        ensure!(nodes > 0, "a local share needs at least one node");
        let (changes, table) = (Mutex::default(), OnceLock::new());
        let share = Self { nodes, max_keys, limit, plans, changes, table };
        share.trial()?;
        Ok(share)
    }

    pub(super) fn set_plan(&self, name: &str, quota: Quota) -> Result<(), ConfigError> {
        let quota = self.share(quota);
        let mut changes = unpoisoned(self.changes.lock());
        if let Some(table) = self.table.get() {
            return table.put_plan(name, quota).map_err(in_local_share);
        }
        self.trial()?.put_plan(name, quota).map_err(in_local_share)?;
        changes.retain(|(changed, _)| changed != name);
        changes.push((name.into(), quota));
        Ok(())
    }

    pub(super) fn key(&self, key: &[u8], plan: &str) -> Result<Box<dyn Limiter + '_>, ConfigError> {
        if let Some(table) = self.table.get() {
            return table.on_plan(key, plan);
        }
        let changes = unpoisoned(self.changes.lock());
        if self.table.get().is_none() {
            let table = self.make_table(self.max_keys).or_else(|_| self.make_table(None))?;
            changes.iter().try_for_each(|(name, quota)| table.put_plan(name, *quota))?;
            self.table.get_or_init(|| table);
        }
        drop(changes);
        self.key(key, plan)
    }

    pub(super) fn reset(&self, key: &[u8]) {
        if let Some(table) = self.table.get() {
            table.forget(key);
        }
    }

    /// A table for one key, which refuses a bad quota now and not in the middle of an outage.
    fn trial(&self) -> Result<Box<dyn Table>, ConfigError> {
        self.make_table(Some(1))
    }

    fn make_table(&self, max_keys: Option<usize>) -> Result<Box<dyn Table>, ConfigError> {
        let quota = self.share(self.limit.quota);
        let table = match (self.limit.algorithm, self.limit.slots) {
            (Algorithm::TokenBucket, _) => self.keyed(TokenBucket::builder(quota), max_keys),
            (Algorithm::LeakyBucket, _) => self.keyed(LeakyBucket::builder(quota), max_keys),
            (Algorithm::FixedWindow, _) => self.keyed(FixedWindow::builder(quota), max_keys),
            (Algorithm::SlidingWindow, None) => self.keyed(SlidingWindow::builder(quota), max_keys),
            (Algorithm::SlidingWindow, Some(slots)) => {
                self.keyed(SlidingWindow::builder(quota).slots(slots), max_keys)
            }
            (Algorithm::SlidingLog, _) => self.keyed(SlidingLog::builder(quota), max_keys),
        };
        table.map_err(in_local_share)
    }

    fn keyed<T: crate::Algorithm + 'static>(
        &self,
        builder: Builder<T>,
        max_keys: Option<usize>,
    ) -> Result<Box<dyn Table>, ConfigError> {
        let mut builder = builder.adjustable().keyed::<[u8]>().when_full(WhenFull::Evict);
        if let Some(max_keys) = max_keys {
            builder = builder.max_keys(max_keys);
        }
        for (name, quota) in &self.plans {
            builder = builder.plan(name, self.share(*quota));
        }
        Ok(Box::new(builder.build()?))
    }

    fn share(&self, quota: Quota) -> Quota {
        share(self.limit.algorithm, quota, self.nodes)
    }
}

fn share(algorithm: Algorithm, quota: Quota, nodes: u32) -> Quota {
    let divide = |count: u64| (count / u64::from(nodes)).max(count.min(1));
    let (permits, period) = (quota.permits(), quota.period());
    if quota.is_unlimited() {
        quota
    } else if algorithm.is_bucket() && permits % u64::from(nodes) != 0 {
        // A longer period divides the rate exactly.
        Quota::new(permits, period.saturating_mul(nodes)).burst(divide(quota.burst_size()))
    } else {
        Quota::new(divide(permits), period).burst(divide(quota.burst_size()))
    }
}

fn in_local_share(error: ConfigError) -> ConfigError {
    ConfigError::new(format_args!("in the local share for outages: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_has_no_table_until_a_key_needs_one_and_then_knows_every_plan() {
        let limit = Limit::sliding_log(Quota::per_hour(40));
        let plans = vec![("pro".into(), Quota::per_hour(80))];
        let share = LocalShare::new(4, Some(50), limit, plans).unwrap();
        share.set_plan("late", Quota::per_hour(8)).unwrap();
        share.set_plan("late", Quota::per_hour(12)).unwrap();
        share.reset(b"k");
        let too_large = || share.set_plan("huge", Quota::per_hour(4_000)).unwrap_err().to_string();
        let before = too_large();
        assert!(share.table.get().is_none());

        let left = |plan| share.key(b"k", plan).unwrap().status().remaining();
        assert_eq!(["default", "pro", "late"].map(left), [10, 20, 3]);
        assert_eq!(too_large(), before);
    }
}
