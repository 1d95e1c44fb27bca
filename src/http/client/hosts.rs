//! The table of hosts, and which are forgotten when it is full.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::time::Instant;

use super::host::Host;
use super::origin::Origin;
use crate::base::{ConfigError, Quota, ensure};

pub(super) struct Hosts {
    pub(super) quota: Quota,
    pub(super) max_in_flight: u64,
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// By the hash of the origin, so that a long name takes no more memory.
    hosts: HashMap<u64, Arc<Host>>,
    /// How many were in use at the last sweep.
    in_use: usize,
}

impl Hosts {
    pub(super) fn new(quota: Quota, max_in_flight: u64) -> Result<Self, ConfigError> {
        ensure!(max_in_flight > 0, "max_in_flight cannot be zero: no request would ever be sent");
        ensure!(
            quota.permits() > 0 && quota.burst_size() > 0,
            "the quota and its burst cannot be zero: no request would ever be sent"
        );
        Host::new(quota, max_in_flight)?;
        Ok(Self { quota, max_in_flight, hasher: RandomState::new(), table: Mutex::default() })
    }

    pub(super) fn get(&self, origin: &Origin, max_hosts: usize) -> Arc<Host> {
        let hash = self.hasher.hash_one(origin);
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(host) = table.hosts.get(&hash) {
            return host.clone();
        }
        // Hosts in use cannot be forgotten. Room for as many again keeps sweeps rare when they are many.
        if table.hosts.len() >= max_hosts.max(2 * table.in_use) {
            table.sweep();
        }
        let host = Host::new(self.quota, self.max_in_flight).expect("`new` has built one like it");
        table.hosts.entry(hash).or_insert(Arc::new(host)).clone()
    }
}

impl Table {
    /// Forgets the half of the idle hosts that matters least.
    fn sweep(&mut self) {
        let now = Instant::now();
        // Only `get` can share a host that nobody else has, so an idle one stays idle under the lock.
        let idle = self.hosts.iter().filter(|(_, host)| Arc::strong_count(host) == 1);
        let mut idle: Vec<_> = idle.map(|(&hash, host)| (host.worth(now), hash)).collect();
        self.in_use = self.hosts.len() - idle.len();
        idle.sort_unstable();
        for (_, hash) in &idle[..idle.len().div_ceil(2)] {
            self.hosts.remove(hash);
        }
    }
}
