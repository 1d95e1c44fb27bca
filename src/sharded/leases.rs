//! Decisions on the shared limit and the shards' leases together.
//!
//! A request first tries its core's shard, and then the shared limit. A grant from there can lease
//! more for the shard. Before anybody is refused, the leases of all shards are recalled.

use crossbeam_utils::CachePadded;

use super::pool::{Holder, Pool};
use super::shard::{Lease, Shard};
use crate::base::sync::{Ordering, current_core, set_shard_hint, shard_hint};
use crate::base::{Clock, Decision, Denied, Mode, Permit, Request, Status};
use crate::limiter::Plain;
use crate::rule::Leasing;

pub(super) struct Leases<R: Leasing, C> {
    pub(super) pool: Pool<R, C>,
    /// A power of two of them.
    shards: Box<[CachePadded<Shard>]>,
}

impl<R: Leasing, C: Clock> Leases<R, C> {
    pub(super) fn new(shared: Plain<R, C>, shards: usize) -> Self {
        let pool = Pool::new(shared, shards as u64);
        Self { pool, shards: (0..shards).map(|_| CachePadded::default()).collect() }
    }

    #[inline]
    pub(super) fn own_shard(&self) -> &Shard {
        &self.shards[shard_hint() & (self.shards.len() - 1)]
    }

    /// Spends from this thread's shard.
    #[inline(always)]
    pub(super) fn spend(&self, n: u64) -> Option<Permit> {
        let (shard, clock) = (self.own_shard(), &self.pool.shared.clock);
        let lease = shard.lease();
        if n.wrapping_sub(1) >= lease.permits() {
            return None;
        }
        let mut at_nanos = 0;
        if R::EXPIRES {
            at_nanos = shard.mark_nanos.load(Ordering::Relaxed);
            if clock.now_nanos() > at_nanos {
                return None;
            }
        } else if clock.is_cheap() {
            let now = clock.now_nanos();
            if now > shard.mark_nanos.load(Ordering::Relaxed) {
                shard.mark_nanos.fetch_max(now, Ordering::Relaxed);
            }
        }
        if shard.spend(lease, n) {
            return Some(Permit::new(n, at_nanos));
        }
        move_to_another_shard();
        None
    }

    #[inline(always)]
    pub(super) fn decide(&self, request: Request) -> Decision {
        if request.report {
            return request.outlined(|request| self.decide_and_report(request));
        }
        if let Mode::Take = request.mode
            && self.pool.has_open_shards()
            && let Some(permit) = self.spend(request.n)
        {
            return Decision { verdict: Ok(permit), status: Status::UNREPORTED };
        }
        let decision = self.pool.ask(request);
        if self.follow_up(&decision.verdict) {
            return request.outlined(|request| self.recall_and_ask(request));
        }
        decision
    }

    /// `decide` for a plain request. Each path writes its verdict straight to the caller, where
    /// `decide` has to merge them and copy the result.
    #[inline(always)]
    pub(super) fn try_acquire(&self, n: u64) -> Result<Permit, Denied> {
        if self.pool.has_open_shards()
            && let Some(permit) = self.spend(n)
        {
            return Ok(permit);
        }
        let verdict = self.pool.ask(Request::take(n)).verdict;
        if self.follow_up(&verdict) { self.recall_and_take(n) } else { verdict }
    }

    /// After a grant from the shared limit, considers a lease. After a refusal, says whether a recall
    /// could change it.
    #[inline(always)]
    fn follow_up(&self, verdict: &Result<Permit, Denied>) -> bool {
        match verdict {
            Ok(permit) => {
                let receipt = permit.receipt();
                if receipt.count < self.pool.lease_size(Holder::Shard) && receipt.is_counted() {
                    self.consider_lease(receipt.at_nanos);
                }
                false
            }
            Err(denied) => self.pool.has_open_shards() && denied.retry_after().is_some(),
        }
    }

    /// Counts the shards' unspent permits as remaining. Callers that report every decision never start
    /// a lease, so they keep off the shards, and their status is exact.
    fn decide_and_report(&self, request: Request) -> Decision {
        let mut decision = self.pool.ask(request);
        if !self.pool.has_open_shards() {
            return decision;
        }
        if decision.verdict.is_err() {
            return self.recall_and_ask(request);
        }
        let now = self.pool.shared.clock.now_nanos();
        let is_unexpired =
            |shard: &Shard| !R::EXPIRES || now <= shard.mark_nanos.load(Ordering::Relaxed);
        let unexpired = self.shards.iter().filter(|shard| is_unexpired(shard));
        let status = &mut decision.status;
        status.remaining += unexpired.map(|shard| shard.lease().permits()).sum::<u64>();
        status.remaining = status.remaining.min(status.limit);
        decision
    }

    /// After a grant from the shared limit: refills the shard if it is busy and plenty is left.
    #[inline(never)]
    fn consider_lease(&self, at_nanos: u64) {
        if !self.pool.has_plenty(at_nanos) {
            return;
        }
        if shard_hint() == usize::MAX {
            set_shard_hint(current_core());
        }
        let shard = self.own_shard();
        let Some(gap_nanos) = shard.visit(at_nanos) else { return };
        if self.pool.is_busy(Holder::Shard, shard.lease().is_open(), gap_nanos) {
            self.refill(shard);
        }
    }

    /// Replaces what is left of the shard's lease with a whole one, and opens the shard if need be.
    pub(super) fn refill(&self, shard: &Shard) {
        // Whoever has claimed the shard may be descheduled for long, so this thread stops using it.
        let Some(old) = shard.claim() else { return move_to_another_shard() };
        if !old.is_open() && !self.pool.open(Holder::Shard) {
            // Handles have part of the budget, so cores must share the shards that are open.
            shard.release(old, None);
            return move_to_another_shard();
        }
        if old.permits() > 0 {
            self.give_back(shard, old);
        }
        let prepaid = self.pool.prepay(Holder::Shard, !old.is_open()).map(|mark_nanos| {
            shard.mark_nanos.fetch_max(mark_nanos, Ordering::Relaxed);
            self.pool.lease_size(Holder::Shard)
        });
        shard.release(old, Some(prepaid.unwrap_or(0)));
    }

    fn give_back(&self, shard: &Shard, lease: Lease) {
        self.pool.give_back(lease.permits(), || shard.mark_nanos.load(Ordering::Relaxed));
    }

    /// Closes every shard, but for those that another thread is refilling or closing.
    pub(super) fn recall(&self) {
        for shard in self.shards.iter().filter(|shard| shard.lease().is_open()) {
            let Some(lease) = shard.claim() else { continue };
            if lease.is_open() {
                self.give_back(shard, lease);
                self.pool.close(Holder::Shard);
            }
            shard.release(lease, None);
        }
    }

    #[cold]
    #[inline(never)]
    fn recall_and_take(&self, n: u64) -> Result<Permit, Denied> {
        self.recall_and_ask(Request::take(n)).verdict
    }

    #[cold]
    fn recall_and_ask(&self, request: Request) -> Decision {
        self.recall();
        self.pool.ask(request)
    }
}

/// Two cores can have numbers that pick the same shard. Each moves by its own odd stride, so they part.
#[cold]
fn move_to_another_shard() {
    set_shard_hint(shard_hint().wrapping_add(1 + 2 * current_core()) % (usize::MAX / 2 + 1));
}
