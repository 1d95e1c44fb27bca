//! A node's local share of one limit, for calls that bring their own quota.

use std::sync::OnceLock;

use super::limit::{Algorithm, Limit};
use crate::{
    Builder, FixedWindow, Keyed, LeakyBucket, Limiter, PerKeyQuotas, Quota, SlidingLog,
    SlidingWindow, TokenBucket, WhenFull,
};

/// Its table is made when such a call first meets an outage, so other limiters pay nothing for it.
pub(super) struct QuotaShare {
    nodes: u32,
    max_keys: Option<usize>,
    limit: Limit,
    table: OnceLock<Option<Box<dyn Table>>>,
}

/// A keyed limiter of any algorithm.
trait Table: Send + Sync {
    fn on_quota(&self, key: &[u8], quota: Quota) -> Option<Box<dyn Limiter + '_>>;
    fn forget(&self, key: &[u8]);
}

impl<T: crate::Algorithm> Table for Keyed<PerKeyQuotas<T>, [u8]> {
    fn on_quota(&self, key: &[u8], quota: Quota) -> Option<Box<dyn Limiter + '_>> {
        Some(Box::new(self.key(key).quota(quota).ok()?))
    }

    fn forget(&self, key: &[u8]) {
        self.reset(key);
    }
}

impl QuotaShare {
    pub(super) fn new(nodes: u32, max_keys: Option<usize>, limit: Limit) -> Self {
        Self { nodes, max_keys, limit, table: OnceLock::new() }
    }

    /// The key's share of `quota`, unless that is outside the range of the in-memory algorithm.
    pub(super) fn key(&self, key: &[u8], quota: Quota) -> Option<Box<dyn Limiter + '_>> {
        let make = || self.make_table(self.max_keys).or_else(|| self.make_table(None));
        self.table.get_or_init(make).as_ref()?.on_quota(key, self.share(quota))
    }

    pub(super) fn reset(&self, key: &[u8]) {
        if let Some(Some(table)) = self.table.get() {
            table.forget(key);
        }
    }

    fn make_table(&self, max_keys: Option<usize>) -> Option<Box<dyn Table>> {
        let quota = self.share(self.limit.quota);
        match (self.limit.algorithm, self.limit.slots) {
            (Algorithm::TokenBucket, _) => keyed(TokenBucket::builder(quota), max_keys),
            (Algorithm::LeakyBucket, _) => keyed(LeakyBucket::builder(quota), max_keys),
            (Algorithm::FixedWindow, _) => keyed(FixedWindow::builder(quota), max_keys),
            (Algorithm::SlidingWindow, None) => keyed(SlidingWindow::builder(quota), max_keys),
            (Algorithm::SlidingWindow, Some(slots)) => {
                keyed(SlidingWindow::builder(quota).slots(slots), max_keys)
            }
            (Algorithm::SlidingLog, _) => keyed(SlidingLog::builder(quota), max_keys),
        }
    }

    fn share(&self, quota: Quota) -> Quota {
        self.limit.algorithm.share(quota, self.nodes)
    }
}

fn keyed<T: crate::Algorithm + 'static>(
    builder: Builder<T>,
    max_keys: Option<usize>,
) -> Option<Box<dyn Table>> {
    let mut builder = builder.keyed::<[u8]>().per_key_quotas().when_full(WhenFull::Evict);
    if let Some(max_keys) = max_keys {
        builder = builder.max_keys(max_keys);
    }
    Some(Box::new(builder.build().ok()?))
}
