//! Decisions by hash: a key that has a slot, a newcomer, and a full table.
//!
//! **A newcomer** reserves a vacant or idle slot, fills it with a copy of its overflow slot, and
//! shows it as a candidate. Two threads can do that at once for one key, in different slots. Each
//! then looks at the other slots, after a fence, so at least one sees the other, and only one
//! candidate ever wins.
//!
//! **With no room**, newcomers spend from the overflow slot itself. Since every key's first state is
//! a copy of that, a key that later gets a slot brings along at least what it has used.

use std::hint::black_box;

use crossbeam_utils::CachePadded;

use super::WhenFull;
use super::table::{KeyHash, Room, Table};
use crate::base::sync::{AtomicU64, Ordering, fence, yield_now};
use crate::base::{Clock, Decision, Denied, Instant, Permit, Request, Status};
use crate::limiter::Algorithm;
use crate::live::{Phase, Plans, Seals, Slot, Stale, Tag};
use crate::rule::{Rule, State};

/// A newcomer looks no further than its first group while this many slots there are free, so
/// that most lookups end there.
const AMPLE: usize = 4;

#[expect(missing_debug_implementations, reason = "cannot be named outside the crate")]
pub struct Store<T: Algorithm> {
    pub(super) table: Table,
    pub(super) plans: Plans<T>,
    pub(super) when_full: WhenFull,
    /// A statistic, so relaxed.
    pub(super) overflows: CachePadded<AtomicU64>,
}

impl<T: Algorithm> Store<T> {
    #[inline(always)]
    pub(super) fn decide(&self, hash: KeyHash, plan: usize, request: Request) -> Decision {
        self.table.prefetch(hash);
        let found = self.table.find_where(hash, |_, _| true);
        if let Some((slot, tag)) = found
            && let Some(decision) = self.plans.decide_quickly(slot, tag, plan, request)
        {
            return decision;
        }
        if found.is_none()
            && request.is_plain()
            && let Ok(verdict) = self.take_as_newcomer(hash, plan, request.n)
        {
            return Decision { verdict, status: Status::UNREPORTED };
        }
        request.outlined(|request| self.decide_slowly(hash, plan, request))
    }

    /// A copy of `insert_and_decide` that is compiled for the one verb that floods of new keys use.
    #[inline(never)]
    fn take_as_newcomer(
        &self,
        hash: KeyHash,
        plan: usize,
        n: u64,
    ) -> Result<Result<Permit, Denied>, Stale> {
        if T::ADJUSTABLE && self.plans.pause.is_set() {
            return Err(Stale);
        }
        Ok(self.insert_and_decide(hash, plan, Request::take(n))?.verdict)
    }

    #[inline(never)]
    fn decide_slowly(&self, hash: KeyHash, plan: usize, request: Request) -> Decision {
        self.plans.unless_paused(request, |request| {
            loop {
                let attempt = match self.table.find(hash) {
                    Some((slot, tag)) => self.plans.decide(slot, tag, plan, request),
                    None => self.insert_and_decide(hash, plan, request),
                };
                if let Ok(decision) = attempt {
                    return decision;
                }
            }
        })
    }

    /// Decides for a key that has no slot.
    #[inline(always)]
    fn insert_and_decide(
        &self,
        hash: KeyHash,
        plan: usize,
        request: Request,
    ) -> Result<Decision, Stale> {
        // The key may have been evicted just now, and have spent the time that this would be backdated by.
        let request = Request { backdate_nanos: 0, ..request };
        let overflow = self.plans.get(plan).shared(hash.0);
        let first = self.plans.view(overflow, overflow.tag())?;
        let now = Instant(self.plans.clock.now_nanos());
        let preview = || first.policy.decide(&first.state, &now, request.dry_run());
        if !first.policy.reaches_rule(&request) {
            let shows_state = request.report && first.policy.counts();
            return if shows_state { self.unless_found(hash, preview()?) } else { preview() };
        }
        // A refusal or a dry run takes no slot, so the overflow answers it. An idle one refuses nobody.
        if !request.spends() || first.policy.rule.idle_after(&first.state, now.0)? > 0 {
            let preview = preview()?;
            let refused = preview.verdict.is_err() && !request.is_forced();
            if refused || !request.spends() && self.when_full != WhenFull::Refuse {
                return self.unless_found(hash, preview);
            }
        }
        let Some(slot) = self.find_room(hash, now.0) else {
            return self.overflow(hash, plan, black_box(request), preview()?);
        };
        if !request.spends() {
            return self.unless_found(hash, preview()?);
        }
        let tag = slot.tag();
        let reserved = tag.reserved_for(hash.fingerprint());
        if tag.is(Phase::Open) {
            self.evict(slot, tag, Some(now.0))?;
            slot.set_tag(reserved);
        } else if !tag.is(Phase::Vacant) || !slot.swap_tag(tag, reserved) {
            return Err(Stale);
        }
        // Pairs with the fence in `overflow`: the copy has that grant, or that thread sees this slot.
        fence(Ordering::SeqCst);
        let candidate = loop {
            if let Ok(tag) = self.inherit(slot, reserved, overflow) {
                break tag.with(Phase::Candidate);
            }
        };
        if slot.swap_tag(reserved, candidate) {
            self.elect(hash, slot, candidate);
        }
        if slot.tag().is(Phase::Aborted) {
            slot.set_tag(reserved.with(Phase::Vacant));
            return Err(Stale);
        }
        Ok(self.plans.decide_and_unlock(slot, plan, request))
    }

    /// The overflow's answer, unless the key got a slot after it was looked for. Others may have
    /// used the overflow since then.
    #[inline(always)]
    fn unless_found(&self, hash: KeyHash, preview: Decision) -> Result<Decision, Stale> {
        if self.table.find(hash).is_some() { Err(Stale) } else { Ok(preview) }
    }

    /// How long until a slot may be given to another key.
    #[inline(always)]
    pub(super) fn idle_after(&self, slot: Slot<'_>, tag: Tag, now_nanos: u64) -> Option<u64> {
        if !tag.is(Phase::Open) {
            return None;
        }
        let view = self.plans.view(slot, tag).ok()?;
        view.policy.rule.idle_after(&view.state, now_nanos).ok()
    }

    /// A free slot in the emptier group. Vacant slots come first, since an idle key may well be back.
    #[inline(always)]
    fn find_room(&self, hash: KeyHash, now_nanos: u64) -> Option<Slot<'_>> {
        let (first, second) = self.table.homes_of(hash);
        let mut best = self.table.vacant_around(first);
        if best.count < AMPLE {
            let (first_vacant, mut other) = (best.count, self.table.vacant_around(second));
            self.add_idle(&mut best, now_nanos);
            if best.count < AMPLE || other.count > 0 {
                let second_vacant = other.count;
                self.add_idle(&mut other, now_nanos);
                if other.count + second_vacant > best.count + first_vacant {
                    best = other;
                }
            }
        }
        self.table.first_of(best)
    }

    #[inline(always)]
    fn add_idle(&self, room: &mut Room, now_nanos: u64) {
        for slot in self.table.group(room.home) {
            if room.count >= AMPLE {
                break;
            }
            if self.idle_after(slot, slot.tag(), now_nanos) == Some(0) {
                room.add(slot);
            }
        }
    }

    /// Takes an open slot from its key, but given a time, only if it is idle then. On success the
    /// caller owns the slot.
    #[inline(always)]
    fn evict(&self, slot: Slot<'_>, tag: Tag, if_idle_at: Option<u64>) -> Result<(), Stale> {
        let evicting = tag.with(Phase::Evicting);
        if !slot.swap_tag(tag, evicting) {
            return Err(Stale);
        }
        self.retire(slot, evicting, if_idle_at).inspect_err(|_| slot.set_tag(tag))
    }

    #[inline(always)]
    fn retire(&self, slot: Slot<'_>, evicting: Tag, if_idle_at: Option<u64>) -> Result<(), Stale> {
        let view = self.plans.view_as(slot, evicting, evicting)?;
        // The head first: a grant after this load fails the swap, and one before is not idle.
        let head = view.state.head()?;
        let busy = match if_idle_at {
            Some(now) => view.policy.rule.idle_after(&view.state, now)?,
            None => 0,
        };
        if busy == 0 && view.state.retire(head) { Ok(()) } else { Err(Stale) }
    }

    /// Fills a reserved slot with a copy of `overflow`, and gives the tag that the copy is sealed for.
    #[inline(always)]
    fn inherit(&self, slot: Slot<'_>, reserved: Tag, overflow: Slot<'_>) -> Result<Tag, Stale> {
        let source = self.plans.view(overflow, overflow.tag())?;
        let (tag, head) = (reserved.with_rule(source.rule), source.state.head()?);
        slot.fill(Seals::new(tag, source.version), head, |index| source.state.ring(index))?;
        if source.state.head()? == head { Ok(tag) } else { Err(Stale) }
    }

    /// Locks or dooms a candidate. A slot in use beats a candidate, and of two the lower one wins.
    fn elect(&self, hash: KeyHash, slot: Slot<'_>, candidate: Tag) {
        fence(Ordering::SeqCst);
        let winner = self.table.find_where(hash, |other, tag| {
            other.index != slot.index && beats(other, tag, slot.index)
        });
        slot.swap_tag(
            candidate,
            candidate.with(if winner.is_some() { Phase::Aborted } else { Phase::Locked }),
        );
        // The winner's owner may have stalled, and would beat every retry.
        if let Some((other, tag)) = winner.filter(|(_, tag)| tag.is(Phase::Candidate)) {
            self.elect(hash, other, tag);
        }
    }

    /// Whether the key has a slot by now, or is about to. A slot that is still reserved may have
    /// copied the overflow too early, so it is doomed.
    fn has_arrived(&self, hash: KeyHash) -> bool {
        self.table.both(hash).any(|slot| {
            loop {
                let tag = slot.tag();
                match tag.phase() {
                    _ if tag.key() != hash.fingerprint() => return false,
                    Phase::Reserved => _ = slot.swap_tag(tag, tag.with(Phase::Aborted)),
                    Phase::Candidate => self.elect(hash, slot, tag),
                    _ => return slot.is_in_use(tag),
                }
            }
        })
    }

    #[cold]
    fn overflow(
        &self,
        hash: KeyHash,
        plan: usize,
        request: Request,
        mut preview: Decision,
    ) -> Result<Decision, Stale> {
        let shared = self.plans.get(plan).shared(hash.0);
        if self.when_full == WhenFull::Share {
            preview = self.plans.decide_kept(shared, plan, request);
            fence(Ordering::SeqCst);
            if self.has_arrived(hash) {
                if let Ok(permit) = &preview.verdict {
                    self.plans.credit_kept(shared, &permit.receipt(), permit.count());
                }
                return Err(Stale);
            }
        } else if self.table.find(hash).is_some() {
            return Err(Stale);
        } else if self.when_full == WhenFull::Admit || request.is_forced() {
            preview.verdict = Ok(Permit::uncounted(request.n));
        } else {
            let now = self.plans.clock.now_nanos();
            let waits =
                self.table.both(hash).filter_map(|slot| self.idle_after(slot, slot.tag(), now));
            let wait_nanos = waits.min().unwrap_or(0).max(1);
            preview.verdict = Err(Denied::after(wait_nanos));
            (preview.status.remaining, preview.status.reset_nanos) = (0, wait_nanos);
        }
        self.overflows.fetch_add(1, Ordering::Relaxed);
        Ok(preview)
    }

    /// A key without a slot gets nothing back: the permit may not have come from the overflow.
    pub(super) fn credit(&self, hash: KeyHash, permit: &Permit, n: u64) {
        while let Some((slot, tag)) = self.table.find(hash) {
            if self.plans.credit(slot, tag, &permit.receipt(), n).is_ok() {
                return;
            }
        }
    }

    /// Waits for the slot's owner, if it has one.
    pub(super) fn reset(&self, hash: KeyHash) {
        while let Some((slot, tag)) = self.table.find(hash) {
            if tag.is(Phase::Open) && self.evict(slot, tag, None).is_ok() {
                slot.set_tag(tag.with(Phase::Vacant));
                return self.plans.queues.wake(hash.0);
            }
            yield_now();
        }
    }
}

/// Whether a rival slot, seen with the candidate's key in `seen`, wins. If not, it is doomed.
#[cold]
fn beats(rival: Slot<'_>, seen: Tag, candidate_index: usize) -> bool {
    let mut tag = seen;
    // If the swap fails, the rival may just have won, so look again.
    while rival.index > candidate_index && tag.key() == seen.key() && tag.is(Phase::Candidate) {
        rival.swap_tag(tag, tag.with(Phase::Aborted));
        tag = rival.tag();
    }
    tag.key() == seen.key() && (tag.is(Phase::Candidate) || rival.is_in_use(tag))
}
