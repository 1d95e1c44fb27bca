//! Moving a slot to another rule, and changing a plan.
//!
//! A move goes `Open`, `Locked`, `Moving`, `Locked`, `Open`. The state is converted, and the new rule
//! takes effect, in one swap of the head during `Moving`. Only the thread that locked the slot takes
//! these steps, so none of them can come late. Others go on deciding throughout.

use std::sync::PoisonError;

use super::draft::Draft;
use super::plan::Plan;
use super::plans::Plans;
use super::slot::{Slot, Stale};
use super::tag::{Phase, RuleId, Tag};
use crate::base::sync::{Ordering, fence, yield_now};
use crate::base::{Clock, ConfigError, Decision, Quota, Receipt, Request, ensure};
use crate::limiter::Algorithm;
use crate::rule::{Policy, Rule, State};

const LONGEST_NAME: usize = 128;

impl<T: Algorithm> Plans<T> {
    /// Decides for a caller whose plan is not the slot's.
    #[cold]
    pub(super) fn switch(
        &self,
        slot: Slot<'_>,
        tag: Tag,
        plan: usize,
        request: Request,
    ) -> Result<Decision, Stale> {
        let policy = self.policy(plan);
        let moves = policy.reaches_rule(&request);
        if moves && tag.is(Phase::Open) {
            let locked = slot.swap_tag(tag, tag.with(Phase::Locked));
            return if locked {
                Ok(self.decide_and_unlock(slot, plan, request))
            } else {
                Err(Stale)
            };
        }
        // Either nothing will be spent, or another thread owns the slot and waiting for it would not
        // be lock-free. So the slot stays on its plan, and is converted only on paper.
        let view = self.view(slot, tag)?;
        let draft = Draft::new(view.state)?;
        let now = self.clock.now_nanos();
        draft.head.set(policy.rule.convert(&view.policy.rule, &draft, draft.real.head, now)?);
        let own = &view.policy.rule;
        if own.ring_len() == 0 {
            // The state is one word, so the whole decision can be made on paper and converted back.
            let before = draft.head.get();
            let decision = policy.decide(&draft, &self.clock, request)?;
            let back = own.convert(&policy.rule, &draft, draft.head.get(), now)?;
            let done = draft.head.get() == before || draft.real.swap_head(draft.real.head, back);
            return if done { Ok(decision) } else { Err(Stale) };
        }
        let mut decision = policy.decide(&draft, &self.clock, request.dry_run())?;
        if moves && request.spends() && (decision.verdict.is_ok() || request.is_forced()) {
            let (charged, _) = own.decide(&draft.real, &self.clock, Request::force(request.n))?;
            let delay_nanos = decision.verdict.map_or(0, |permit| permit.receipt().delay_nanos);
            decision.verdict = charged.map(|permit| Receipt { delay_nanos, ..permit }.into());
            decision.status.remaining = decision.status.remaining.saturating_sub(request.n);
        }
        Ok(decision)
    }

    /// For the owner of a locked slot. The lock is kept through the decision, or two plans could undo
    /// each other's moves for ever.
    #[inline(always)]
    pub(crate) fn decide_and_unlock(
        &self,
        slot: Slot<'_>,
        plan: usize,
        request: Request,
    ) -> Decision {
        if slot.tag().rule().plan() != plan {
            self.move_to(slot, plan);
        }
        // Nobody else changes a locked slot's tag, and a quota change waits for the lock.
        let locked = slot.tag();
        let decision = loop {
            if let Ok(view) = self.view_as(slot, locked, locked)
                && let Ok(decision) = view.policy.decide(&view.state, &self.clock, request)
            {
                break decision;
            }
        };
        slot.set_tag(locked.with(Phase::Open));
        decision
    }

    /// Puts a slot that the caller has locked under the plan's current rule. It stays locked.
    fn move_to(&self, slot: Slot<'_>, plan: usize) {
        // Pairs with the fence in `set`: the changer sees the lock, or this thread the new version.
        fence(Ordering::SeqCst);
        let rule = RuleId::new(plan, self.get(plan).version());
        let moving = slot.tag().with(Phase::Moving(rule));
        slot.set_tag(moving);
        while self.change_sides(slot, moving, rule).is_err() {}
        slot.set_tag(moving.moved(rule).with(Phase::Locked));
    }

    fn change_sides(&self, slot: Slot<'_>, tag: Tag, rule: RuleId) -> Result<(), Stale> {
        let (old, new) = (self.view_as(slot, tag, tag)?, self.view_as(slot, tag, tag.moved(rule))?);
        loop {
            let head = old.state.head()?;
            let now = self.clock.now_nanos();
            if old.policy.rule.finish_step(&old.state, head, now)? {
                continue;
            }
            let converted = new.policy.rule.convert(&old.policy.rule, &old.state, head, now)?;
            if old.state.reseal(head, converted, new.state.seals) {
                return Ok(());
            }
        }
    }

    /// Adds a plan, or changes it. A change moves the plan's own slots, and then those of `keys`.
    pub(crate) fn set<'a>(
        &'a self,
        name: &str,
        quota: Quota,
        keys: impl Iterator<Item = Slot<'a>>,
    ) -> Result<(), ConfigError> {
        let _only_changer = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(index) = self.index_of(name) else { return self.add(name, quota) };
        let (plan, old) = (self.get(index), self.policy(index));
        if old.quota() != quota {
            plan.publish(old.change(quota, &self.options)?, self.clock.now_nanos());
            // New keys copy a shared slot, so those go first. The second fence pairs with the one
            // before that copy: the key copies the new rule, or this thread sees its reservation.
            fence(Ordering::SeqCst);
            plan.all_shared().for_each(|slot| self.update(slot, index));
            fence(Ordering::SeqCst);
            keys.for_each(|slot| self.update(slot, index));
            self.queues.wake_all();
        }
        Ok(())
    }

    fn add(&self, name: &str, quota: Quota) -> Result<(), ConfigError> {
        ensure!(
            (1..=LONGEST_NAME).contains(&name.len()),
            "a plan's name must be from 1 to {LONGEST_NAME} bytes long, not {}",
            name.len()
        );
        let index = self.iter().count();
        ensure!(index < self.plans.len(), "no room for plan {name:?}: the most is {index} plans");
        let policy = Policy::new(quota, &self.options)
            .map_err(|error| ConfigError::new(format_args!("plan {name:?}: {error}")))?;
        let plan = Plan::new(index, name, policy, &self.options, self.shared_len)?;
        self.plans[index].get_or_init(|| plan);
        Ok(())
    }

    /// Makes sure that a slot does not use the old copy of a plan. It waits for the slot's owner.
    fn update(&self, slot: Slot<'_>, plan: usize) {
        let outdated = RuleId::new(plan, self.get(plan).version() + 1);
        loop {
            let tag = slot.tag();
            match tag.phase() {
                Phase::Vacant => return,
                Phase::Open if tag.rule() != outdated => return,
                Phase::Open if slot.swap_tag(tag, tag.with(Phase::Locked)) => {
                    self.move_to(slot, plan);
                    return slot.set_tag(slot.tag().with(Phase::Open));
                }
                _ => yield_now(),
            }
        }
    }
}
