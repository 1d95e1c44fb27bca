//! Deciding on a slot that is under another rule than the caller wants, and moving it there.
//!
//! Only the thread that locked the slot takes the steps of a move, so none of them can come late.
//! Others go on deciding throughout.

use super::draft::Draft;
use super::view::{Plans, Target, View};
use crate::base::sync::{Ordering, fence};
use crate::base::{Clock, Decision, Receipt, Request};
use crate::keyed::table::{Phase, RuleId, Slot, Tag};
use crate::limiter::Algorithm;
use crate::rule::{Policy, Rule, State};
use crate::versioned::{Stale, carry_over};

impl<T: Algorithm> Plans<T> {
    /// Decides on a slot that is in use, and first moves it to `target` if it is under another rule.
    pub(crate) fn decide(
        &self,
        (slot, tag): (Slot<'_>, Tag),
        target: Target<'_, T::Rule>,
        request: Request,
    ) -> Result<Decision, Stale> {
        // A slot that is not open may be a new one, whose state does not show what the key used
        // before it was evicted. A grant that counted from then could use that time twice.
        let request =
            if tag.is(Phase::Open) { request } else { Request { backdate_nanos: 0, ..request } };
        let view = self.view(slot, tag)?;
        if view.is_on(target) {
            return view.policy.decide(&view.state, &self.clock, request);
        }
        let policy = self.policy(target);
        if !policy.reaches_rule(&request) || !tag.is(Phase::Open) {
            return self.decide_unmoved(&view, &policy, request);
        }
        if !slot.swap_tag(tag, tag.lock()) {
            return Err(Stale);
        }
        self.move_to(slot, target);
        Ok(self.decide_and_unlock(slot, request))
    }

    /// Decides under `policy`, and leaves the slot under its own rule. That is for when nothing will be
    /// spent, or when another thread owns the slot and waiting for it would not be lock-free.
    #[cold]
    fn decide_unmoved(
        &self,
        view: &View<'_, T::Rule>,
        policy: &Policy<T::Rule>,
        request: Request,
    ) -> Result<Decision, Stale> {
        let (own, draft) = (&view.policy.rule, Draft::new(&view.state)?);
        let now = self.clock.now_nanos();
        draft.head.set(policy.rule.convert(own, &draft, draft.real.head, now)?);
        if own.ring_len() == 0 {
            // The state is one word, so the whole decision can be made on the draft and converted back.
            let before = draft.head.get();
            let decision = policy.decide(&draft, &self.clock, request)?;
            let back = own.convert(&policy.rule, &draft, draft.head.get(), now)?;
            let done = draft.head.get() == before || draft.real.swap_head(draft.real.head, back);
            return if done { Ok(decision) } else { Err(Stale) };
        }
        let mut decision = policy.decide(&draft, &self.clock, request.dry_run())?;
        let passes = decision.verdict.is_ok() || request.is_forced();
        if policy.reaches_rule(&request) && request.spends() && passes {
            let (charged, _) = own.decide(&draft.real, &self.clock, Request::force(request.n))?;
            let delay_nanos = decision.verdict.map_or(0, |permit| permit.receipt().delay_nanos);
            decision.verdict = charged.map(|receipt| Receipt { delay_nanos, ..receipt }.into());
            decision.status.remaining = decision.status.remaining.saturating_sub(request.n);
        }
        Ok(decision)
    }

    /// For the owner of a locked slot. The lock is kept through the decision, or two plans could undo
    /// each other's moves for ever.
    #[inline(always)]
    pub(crate) fn decide_and_unlock(&self, slot: Slot<'_>, request: Request) -> Decision {
        // Nobody else changes a locked slot's tag, and a change of quota waits for the lock.
        let locked = slot.tag();
        let decision = loop {
            if let Ok(view) = self.view_as(slot, [locked; 2])
                && let Ok(decision) = view.policy.decide(&view.state, &self.clock, request)
            {
                break decision;
            }
        };
        slot.set_tag(locked.unlock());
        decision
    }

    /// Puts a slot that the caller has locked under the target's current rule. It stays locked.
    #[cold]
    pub(super) fn move_to(&self, slot: Slot<'_>, target: Target<'_, T::Rule>) {
        let rule = match target {
            Target::Plan(plan) => {
                // Pairs with the fence in `change`: the changer sees the lock, or this thread sees the
                // new version.
                fence(Ordering::SeqCst);
                RuleId::new(plan, self.get(plan).versions.current_version())
            }
            Target::Own(_) => RuleId::OWN,
        };
        let moving = slot.tag().begin_move(rule);
        let moved = moving.end_move(rule);
        if let Target::Own(policy) = target {
            slot.set_quota(moved, policy.quota);
        }
        slot.set_tag(moving);
        let convert = || {
            let (old, new) =
                (self.view_as(slot, [moving; 2])?, self.view_as(slot, [moving, moved])?);
            let hand_over =
                |head, converted| old.state.head.hand_over(head, new.state.head, converted);
            carry_over([&old.policy.rule, &new.policy.rule], &old.state, &self.clock, hand_over)
        };
        while convert().is_err() {}
        slot.set_tag(moved);
    }
}
