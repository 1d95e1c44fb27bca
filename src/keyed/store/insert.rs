//! Deciding for a key that has no slot, and giving it one.
//!
//! A newcomer reserves a free slot, fills it with its first state, and stands for election. On a plan,
//! the first state is a copy of the key's overflow slot. So a key that had to borrow there brings along
//! at least what it has used.

use super::decide::Store;
use super::election::hold_election;
use super::when_full::WhenFull;
use crate::base::sync::{Ordering, fence};
use crate::base::{Clock, Decision, Instant, Request};
use crate::keyed::plans::{Target, Unused};
use crate::keyed::table::{KeyHash, Masked, Phase, RuleId, Slot, Tag};
use crate::limiter::Algorithm;
use crate::rule::{ONE_PERMIT, Policy, Rule, State};
use crate::versioned::Stale;

impl<T: Algorithm> Store<T> {
    #[inline(always)]
    pub(crate) fn insert_and_decide(
        &self,
        hash: KeyHash,
        target: Target<'_, T::Rule>,
        request: Request,
    ) -> Result<Decision, Stale> {
        // The key may have been evicted just now, so its grant cannot count from any earlier.
        let request = Request { backdate_nanos: 0, ..request };
        match target {
            Target::Plan(plan) => {
                let overflow = self.plans.get(plan).overflow_slot(hash);
                let first = self.plans.view(overflow, overflow.tag())?;
                self.admit(hash, target, &first.policy, &first.state, request)
            }
            Target::Own(policy) if T::PER_KEY => {
                let first = Unused(policy.first_head(&self.plans.options));
                self.admit(hash, target, policy, &first, request)
            }
            Target::Own(_) => unreachable!("only a table with room for quotas takes them"),
        }
    }

    /// `first` is the state that the key would begin with. A refusal or a dry run takes no slot, so
    /// that state answers it.
    #[inline(always)]
    fn admit(
        &self,
        hash: KeyHash,
        target: Target<'_, T::Rule>,
        policy: &Policy<T::Rule>,
        first: &impl State<Stale = Stale>,
        request: Request,
    ) -> Result<Decision, Stale> {
        let now = self.plans.clock.now_nanos();
        let preview = || policy.decide(first, &Instant(now), request.dry_run());
        let reaches_rule = policy.reaches_rule(&request);
        if !reaches_rule && (!request.report || !policy.counts()) {
            return preview();
        }
        let (takes_slot, is_used) =
            (reaches_rule && request.spends(), policy.rule.idle_after(first, now)? > 0);
        if reaches_rule && is_used && !request.is_forced() {
            let preview = preview()?;
            if preview.verdict.is_err() {
                return self.unless_found(hash, preview).inspect(|_| _ = self.count_if_lent(now));
            }
        }
        if !takes_slot && matches!(self.when_full, WhenFull::Admit | WhenFull::Evict) {
            return self.unless_found(hash, preview()?);
        }
        let (slot, may_forgive) = match self.find_free(hash, now) {
            Ok(_) if !takes_slot => return self.unless_found(hash, preview()?),
            Ok(slot) => (slot, false),
            Err(full) => match full.lightest.filter(|_| self.when_full == WhenFull::Evict) {
                Some((_, index)) => (self.table.slots.get(index), true),
                None => {
                    return self.decide_without_slot(
                        hash,
                        target,
                        (policy, first),
                        full,
                        now,
                        request,
                    );
                }
            },
        };
        let reserved = self.reserve(hash, slot, now, may_forgive)?;
        // Pairs with the fences in `has_arrived` and in a change of plan: the copy below sees what they
        // wrote to the overflow, or they see this reservation. It also releases the reservation to whoever
        // loads a word of the copy.
        fence(Ordering::SeqCst);
        let candidate = loop {
            if let Ok(candidate) = self.fill(hash, slot, reserved, target, now) {
                break candidate.marked(is_used && self.is_lent(now));
            }
        };
        if slot.swap_tag(reserved, candidate) {
            hold_election(&self.table, hash, slot, candidate);
        }
        let outcome = slot.tag();
        if outcome.is(Phase::Aborted) {
            slot.set_tag(outcome.vacate());
            return Err(Stale);
        }
        Ok(self.plans.decide_and_unlock(slot, request))
    }

    /// An answer from the first state, unless the key got a slot after it was looked for. Others may
    /// have used the overflow since then.
    #[inline(always)]
    pub(super) fn unless_found(&self, hash: KeyHash, answer: Decision) -> Result<Decision, Stale> {
        if self.table.find(hash).is_some() { Err(Stale) } else { Ok(answer) }
    }

    /// Takes a slot that is vacant or idle, or with `may_forgive` any open one.
    #[inline(always)]
    pub(crate) fn reserve(
        &self,
        hash: KeyHash,
        slot: Slot<'_>,
        now_nanos: u64,
        may_forgive: bool,
    ) -> Result<Tag, Stale> {
        let tag = slot.tag();
        if tag.is(Phase::Vacant) {
            let reserved = tag.reserve(hash.fingerprint());
            return if slot.swap_tag(tag, reserved) { Ok(reserved) } else { Err(Stale) };
        }
        // Another thread may have inserted this very key since it was looked for.
        if may_forgive && tag.key() == hash.fingerprint() {
            return Err(Stale);
        }
        let (evicting, used) = self.evict(slot, tag, |view| match may_forgive {
            true => view.policy.rule.used(&view.state, now_nanos),
            false if view.policy.rule.idle_after(&view.state, now_nanos)? == 0 => Ok(0),
            false => Err(Stale),
        })?;
        let reserved = evicting.reserve(hash.fingerprint());
        slot.set_tag(reserved);
        if used > 0 {
            self.counters.forgive(used.div_ceil(ONE_PERMIT));
        }
        Ok(reserved)
    }

    /// Writes the key's first state into its reserved slot, and gives the tag to propose it with.
    #[inline(always)]
    fn fill(
        &self,
        hash: KeyHash,
        slot: Slot<'_>,
        reserved: Tag,
        target: Target<'_, T::Rule>,
        now_nanos: u64,
    ) -> Result<Tag, Stale> {
        match target {
            Target::Own(policy) => {
                let candidate = reserved.propose(RuleId::OWN);
                slot.set_quota(candidate, policy.quota);
                let state = Masked::own(slot, [candidate; 2], policy.quota);
                state.fill_from(&Unused(policy.first_head(&self.plans.options))).map(|()| candidate)
            }
            Target::Plan(plan) => {
                let overflow = self.plans.get(plan).overflow_slot(hash);
                let source = self.plans.view(overflow, overflow.tag())?;
                let candidate = reserved.propose(source.rule);
                let state = Masked::new(slot, [candidate; 2], source.salt, None);
                // A ring keeps permits that have expired, and a longer period would count them again.
                let rule = &source.policy.rule;
                if rule.ring_len() > 0 && rule.idle_after(&source.state, now_nanos)? == 0 {
                    return state.fill_from(&Unused(0)).map(|()| candidate);
                }
                state.fill_from(&source.state).map(|()| candidate)
            }
        }
    }
}
