//! Prepaid leases in front of one shared word.
//!
//! The quota is not split. A busy shard prepays a batch from the shared word and spends it on its own
//! cache line. Before anybody is refused, all leases go back to the shared word.
//!
//! A window's lease ends with its window or slot. A bucket's lease is spent without reading the clock,
//! so it could be spent on top of a bucket that has refilled since. To prevent that, each open
//! shard's *room* is held back from the shared burst, from before it prepays until it is closed.

use std::convert::Infallible;

use crossbeam_utils::CachePadded;

use super::shard::{LARGEST_LEASE, Lease, Shard};
use crate::base::sync::{AtomicU64, Ordering, current_core, set_shard_hint, shard_hint};
use crate::base::{Clock, Decision, Instant, Mode, Permit, Request, Status};
use crate::limiter::Plain;
use crate::rule::{Leasing, Ring, State, Words};

/// All rooms together are this part of the limit. A room that is held back while its lease is in
/// transit is missed twice, which makes 1%.
const ROOMS_PER_LIMIT: u64 = 200;

/// A shard leases only if it comes to the shared word twice in this time. Slower traffic has
/// nothing to gain, and stays exact.
const BUSY_NANOS: u64 = 50_000;

pub struct Leases<R: Leasing, C> {
    /// Padded, so that writing its head does not evict the fields that every grant reads.
    pub(super) shared: CachePadded<Plain<R, C>>,
    /// A power of two of them.
    shards: Box<[CachePadded<Shard>]>,
    /// The size of a lease. Zero if the limit is too small for leases.
    room: u64,
    /// How many shards are open. It rises before a lease is prepaid, and falls after it is recalled.
    open: CachePadded<AtomicU64>,
}

/// The shared word, less the room of the open shards.
struct HoldingBack<'a, G> {
    words: &'a Words<G>,
    open: &'a AtomicU64,
    room: u64,
    /// Open shards that cannot have spent anything yet.
    fresh: u64,
}

impl<G: Ring> State for HoldingBack<'_, G> {
    type Stale = Infallible;

    #[inline]
    fn head(&self) -> Result<u64, Infallible> {
        self.words.head()
    }

    #[inline]
    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.words.swap_head(old, new)
    }

    #[inline]
    fn ring(&self, index: usize) -> Result<u64, Infallible> {
        self.words.ring(index)
    }

    #[inline]
    fn swap_ring(&self, index: usize, old: u64, new: u64) -> bool {
        self.words.swap_ring(index, old, new)
    }

    /// Acquires, so that a thread that sees a shard closed swaps against the head that the recall left.
    #[inline]
    fn held_back(&self) -> u64 {
        (self.open.load(Ordering::Acquire) - self.fresh) * self.room
    }
}

impl<R: Leasing, C: Clock> Leases<R, C> {
    pub(super) fn new(shared: Plain<R, C>, shards: usize) -> Self {
        let limit = if shared.policy.counts() { shared.policy.limit() } else { 0 };
        let room = (limit / ROOMS_PER_LIMIT / shards as u64).min(LARGEST_LEASE);
        let shards = (0..shards).map(|_| CachePadded::default()).collect();
        Self {
            shared: shared.into(),
            shards,
            room: if room > 1 { room } else { 0 },
            open: CachePadded::default(),
        }
    }

    #[inline]
    fn state(&self, fresh: u64) -> HoldingBack<'_, R::Ring> {
        HoldingBack { words: &self.shared.words, open: &self.open, room: self.room, fresh }
    }

    #[inline]
    fn own_shard(&self) -> &Shard {
        &self.shards[shard_hint() & (self.shards.len() - 1)]
    }

    #[inline(always)]
    fn ask_shared(&self, request: Request) -> Decision {
        let Ok(decision) = self.shared.policy.decide(&self.state(0), &self.shared.clock, request);
        decision
    }

    /// Spends from this thread's shard.
    #[inline(always)]
    fn spend(&self, n: u64) -> Option<Permit> {
        let shard = self.own_shard();
        let lease = shard.lease();
        if n.wrapping_sub(1) >= lease.permits() {
            return None;
        }
        let mut at_nanos = 0;
        if R::EXPIRES {
            at_nanos = shard.mark_nanos.load(Ordering::Relaxed);
            if self.shared.clock.now_nanos() > at_nanos {
                return None;
            }
        } else if self.shared.clock.is_cheap() {
            let now = self.shared.clock.now_nanos();
            if now > shard.mark_nanos.load(Ordering::Relaxed) {
                shard.mark_nanos.fetch_max(now, Ordering::Relaxed);
            }
        }
        if shard.spend(lease, n) {
            return Some(Permit::new(n, at_nanos));
        }
        move_on();
        None
    }

    #[inline(always)]
    pub(super) fn decide(&self, request: Request) -> Decision {
        if request.report {
            return request.outlined(|request| self.decide_and_report(request));
        }
        if let Mode::Take = request.mode
            && self.open.load(Ordering::Relaxed) > 0
            && let Some(permit) = self.spend(request.n)
        {
            return Decision { verdict: Ok(permit), status: Status::UNREPORTED };
        }
        let decision = self.ask_shared(request);
        match &decision.verdict {
            Ok(permit) if permit.count() < self.room && permit.receipt().is_counted() => {
                self.consider_lease(permit.receipt().at_nanos)
            }
            Err(denied)
                if self.open.load(Ordering::Relaxed) > 0 && denied.retry_after().is_some() =>
            {
                return request.outlined(|request| self.recall_and_ask(request));
            }
            _ => {}
        }
        decision
    }

    /// Counts unspent leases as remaining. Callers that report every decision never start a lease, so
    /// they keep off the shards, and their status is exact.
    fn decide_and_report(&self, request: Request) -> Decision {
        let mut decision = self.ask_shared(request);
        if self.open.load(Ordering::Relaxed) == 0 {
            return decision;
        }
        if decision.verdict.is_err() {
            return self.recall_and_ask(request);
        }
        let now = self.shared.clock.now_nanos();
        let is_good =
            |shard: &Shard| !R::EXPIRES || now <= shard.mark_nanos.load(Ordering::Relaxed);
        let good = self.shards.iter().filter(|shard| is_good(shard));
        let status = &mut decision.status;
        status.remaining += good.map(|shard| shard.lease().permits()).sum::<u64>();
        status.remaining = status.remaining.min(status.limit);
        decision
    }

    /// After a grant from the shared word: prepays a lease if the shard is busy and permits are plenty.
    #[inline(never)]
    fn consider_lease(&self, at_nanos: u64) {
        let plenty = Request::peek(self.room * (self.shards.len() as u64 + 1), 0);
        let rule = &self.shared.policy.rule;
        if !matches!(rule.decide(&self.state(0), &Instant(at_nanos), plenty), Ok((Ok(_), _))) {
            return;
        }
        if shard_hint() == usize::MAX {
            set_shard_hint(current_core());
        }
        let shard = self.own_shard();
        let last_visit = shard.visit_nanos.swap(at_nanos + 1, Ordering::Relaxed);
        // An open shard has spent a whole lease since its last visit, which buys it more time.
        let patience = BUSY_NANOS * if shard.lease().is_open() { self.room } else { 1 };
        if last_visit == 0 || at_nanos > last_visit + patience {
            return;
        }
        // The claimant may be descheduled for long, with this shard unusable meanwhile.
        let Some(old) = shard.claim() else { return move_on() };
        if !old.is_open() {
            self.open.fetch_add(1, Ordering::AcqRel);
        } else if old.permits() > 0 {
            self.give_back(shard, old);
        }
        let state = self.state((!old.is_open()).into());
        let Ok((prepaid, _)) = rule.decide(&state, &self.shared.clock, Request::take(self.room));
        if let Ok(permit) = &prepaid {
            shard.mark_nanos.fetch_max(rule.lease_mark(permit.at_nanos), Ordering::Relaxed);
        }
        shard.release(old, Some(prepaid.map_or(0, |permit| permit.count)));
    }

    fn give_back(&self, shard: &Shard, lease: Lease) {
        let clock = &self.shared.clock;
        let marked = R::EXPIRES || clock.is_cheap();
        let at_nanos =
            if marked { shard.mark_nanos.load(Ordering::Relaxed) } else { clock.now_nanos() };
        let Ok(()) =
            self.shared.policy.rule.recall(&self.state(0), clock, lease.permits(), at_nanos);
    }

    #[cold]
    fn recall_and_ask(&self, request: Request) -> Decision {
        for shard in self.shards.iter().filter(|shard| shard.lease().is_open()) {
            let Some(lease) = shard.claim() else { continue };
            if lease.is_open() {
                self.give_back(shard, lease);
                self.open.fetch_sub(1, Ordering::AcqRel);
            }
            shard.release(lease, None);
        }
        self.ask_shared(request)
    }
}

/// Leaves a shard that another core also uses, whatever the cores' numbers are.
#[cold]
fn move_on() {
    set_shard_hint(shard_hint().wrapping_add(1 + 2 * current_core()) % (usize::MAX / 2 + 1));
}
