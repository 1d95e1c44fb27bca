//! One core's lease.
//!
//! The lease word is `claims | claimed | open | permits`. Anybody may spend from it. To refill or
//! close it, a thread first *claims* it, taking the permits out. Those who find it claimed go to the
//! shared limit, so nobody waits for the claimant.
//!
//! Loads of the word acquire and its writes release. That hands the mark from whoever refills to whoever
//! spends, and from whoever spends to whoever recalls.

use crate::base::sync::{AtomicU64, Ordering, counter_bits};
use crate::rule::swap;

pub(super) const LARGEST_LEASE: u64 = 4_096;
const PERMITS: u64 = 2 * LARGEST_LEASE - 1;
/// The pool holds this shard's lease back. A lease can be open and empty.
const OPEN: u64 = PERMITS + 1;
const CLAIMED: u64 = 2 * OPEN;
/// Claims are counted in the top bits, so that each lease has a word of its own. Otherwise a thread
/// could check one lease's mark, stall, and spend from the next lease, which it would then refund to
/// the wrong window. The count wraps, so that needs a stall of exactly 2^49 claims.
const ONE_CLAIM: u64 = 1 << (u64::BITS - counter_bits(49));
const _: () = assert!(ONE_CLAIM > CLAIMED);

#[derive(Default)]
pub(super) struct Shard {
    lease: AtomicU64,
    /// For a window, when the lease ends. For a bucket on a cheap clock, its latest use. Swaps of
    /// the lease publish it, so it is relaxed.
    pub(super) mark_nanos: AtomicU64,
    /// One more than the time at which this shard last went to the shared limit, or zero if it never
    /// has. Only a hint, so relaxed.
    visit_nanos: AtomicU64,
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

    /// Notes a visit to the shared limit, and gives the time since the last one.
    pub(super) fn visit(&self, at_nanos: u64) -> Option<u64> {
        let last = self.visit_nanos.swap(at_nanos.saturating_add(1), Ordering::Relaxed);
        Some(at_nanos.saturating_sub(last.checked_sub(1)?))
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
