//! One core's lease.
//!
//! The lease word is `claims | claimed | open | permits`. Anybody may spend from it. To refill or
//! close it, a thread first *claims* it, taking the permits out. Those who find it claimed go to the
//! shared word, so nobody waits for the claimant.

use crate::base::sync::{AtomicU64, Ordering};
use crate::rule::swap;

pub(super) const LARGEST_LEASE: u64 = 4_096;
const PERMITS: u64 = 2 * LARGEST_LEASE - 1;
/// The shard's room is held back from the shared word.
const OPEN: u64 = PERMITS + 1;
const CLAIMED: u64 = 2 * OPEN;
/// Counting claims keeps a stalled thread from spending a new lease under an old one's mark.
const ONE_CLAIM: u64 = 2 * CLAIMED;

#[derive(Default)]
pub(super) struct Shard {
    lease: AtomicU64,
    /// For a window, when the lease ends. For a bucket on a cheap clock, its latest use. Swaps of
    /// the lease publish it, so it is relaxed.
    pub(super) mark_nanos: AtomicU64,
    /// When this shard last went to the shared word. Only a hint, so relaxed.
    pub(super) visit_nanos: AtomicU64,
}

#[derive(Clone, Copy)]
pub(super) struct Lease(u64);

impl Lease {
    #[inline]
    pub(super) fn permits(self) -> u64 {
        self.0 & PERMITS
    }

    pub(super) fn is_open(self) -> bool {
        self.0 & OPEN != 0
    }
}

impl Shard {
    #[inline]
    pub(super) fn lease(&self) -> Lease {
        Lease(self.lease.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn spend(&self, lease: Lease, n: u64) -> bool {
        swap(&self.lease, lease.0, lease.0 - n)
    }

    /// Takes the lease out, unless another thread has. The caller must [`release`](Self::release) it.
    pub(super) fn claim(&self) -> Option<Lease> {
        loop {
            let lease = self.lease();
            if lease.0 & CLAIMED != 0 {
                return None;
            }
            if swap(&self.lease, lease.0, lease.0 & !PERMITS | CLAIMED) {
                return Some(lease);
            }
        }
    }

    /// Ends the claim that took `old`, with a new lease or closed.
    pub(super) fn release(&self, old: Lease, permits: Option<u64>) {
        let claims = (old.0 / ONE_CLAIM * ONE_CLAIM).wrapping_add(ONE_CLAIM);
        self.lease.store(claims | permits.map_or(0, |permits| OPEN | permits), Ordering::Release);
    }
}
