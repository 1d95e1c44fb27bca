//! Moving a slot to another rule, and changing a plan.
//!
//! A move goes `Open`, `Locked`, `Moving`, `Open`. The state is converted, and the new rule takes
//! effect, in one swap of the head during `Moving`. Decisions go on throughout.

use std::cell::Cell;
use std::sync::PoisonError;

use super::plan::Plan;
use super::plans::Plans;
use super::slot::{Sealed, Slot, Stale};
use super::tag::{Phase, RuleId, Tag};
use crate::algorithm::{Policy, Rule, State};
use crate::builder::Algorithm;
use crate::clock::Clock;
use crate::error::{ConfigError, ensure};
use crate::quota::Quota;
use crate::request::{Decision, Request};
use crate::sync::{Ordering, fence, yield_now};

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
        let (view, policy) = (self.view(slot, tag)?, self.policy(plan));
        if !policy.reaches_rule(&request) {
            // Nothing will be spent, so the slot stays on its plan, and is converted only on paper.
            let draft = Draft::new(view.state)?;
            let now = self.clock.now_nanos();
            draft.head.set(policy.rule.convert(&view.policy.rule, &draft, draft.seen, now)?);
            return policy.decide(&draft, &self.clock, request);
        }
        match tag.phase() {
            // The lock is kept through the decision, or two plans could undo each other for ever.
            Phase::Open if slot.swap_tag(tag, tag.with(Phase::Locked)) => {
                let decision = self.decide_kept(slot, plan, request);
                self.unlock(slot);
                return Ok(decision);
            }
            Phase::Open => {}
            Phase::Pinned | Phase::Locked => self.steer(slot, tag, plan),
            Phase::Moving(rule) if view.rule != rule => self.change_sides(slot, tag, rule)?,
            // The owner is busy with something else, and waiting for it would not be lock-free.
            _ => return view.policy.decide(&view.state, &self.clock, request),
        }
        Err(Stale)
    }

    /// Names the rule that a locked slot moves to.
    fn steer(&self, slot: Slot<'_>, tag: Tag, plan: usize) {
        // Pairs with the fence in `set`: the changer sees the lock, or this thread the new version.
        fence(Ordering::SeqCst);
        slot.swap_tag(tag, tag.with(Phase::Moving(RuleId::new(plan, self.get(plan).version()))));
    }

    fn change_sides(&self, slot: Slot<'_>, tag: Tag, rule: RuleId) -> Result<(), Stale> {
        let (old, new) = (self.view_as(slot, tag, tag)?, self.view_as(slot, tag, tag.moved(rule))?);
        loop {
            let head = old.state.head()?;
            let now = self.clock.now_nanos();
            let converted = new.policy.rule.convert(&old.policy.rule, &old.state, head, now)?;
            if old.state.reseal(head, converted, new.state.seals) {
                return Ok(());
            }
        }
    }

    /// Ends the caller's ownership of a pinned or locked slot, after any move that was begun.
    pub(crate) fn unlock(&self, slot: Slot<'_>) {
        loop {
            let tag = slot.tag();
            match tag.phase() {
                Phase::Moving(rule) if slot.has_changed_sides(tag) => {
                    return slot.set_tag(tag.moved(rule));
                }
                Phase::Moving(rule) => _ = self.change_sides(slot, tag, rule),
                _ if slot.swap_tag(tag, tag.with(Phase::Open)) => return,
                _ => {}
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
        if old.quota != quota {
            plan.publish(old.change(quota, &self.options)?);
            // New keys copy a shared slot, so those go first. The second fence pairs with the one
            // before that copy: the key copies the new rule, or this thread sees its reservation.
            fence(Ordering::SeqCst);
            plan.all_shared().for_each(|slot| self.update(slot, index));
            fence(Ordering::SeqCst);
            keys.for_each(|slot| self.update(slot, index));
            self.lines.wake_all();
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
                    self.steer(slot, tag.with(Phase::Locked), plan);
                    return self.unlock(slot);
                }
                _ => yield_now(),
            }
        }
    }
}

/// A state that takes a conversion's writes without passing them on.
struct Draft<'a> {
    real: Sealed<'a>,
    seen: u64,
    head: Cell<u64>,
    ring_word: Cell<Option<(usize, u64)>>,
}

impl<'a> Draft<'a> {
    fn new(real: Sealed<'a>) -> Result<Self, Stale> {
        let seen = real.head()?;
        Ok(Self { real, seen, head: seen.into(), ring_word: None.into() })
    }
}

impl State for Draft<'_> {
    type Stale = Stale;

    fn head(&self) -> Result<u64, Stale> {
        if self.real.head()? == self.seen { Ok(self.head.get()) } else { Err(Stale) }
    }

    fn swap_head(&self, _: u64, new: u64) -> bool {
        self.head.set(new);
        true
    }

    fn ring(&self, index: usize) -> Result<u64, Stale> {
        match self.ring_word.get() {
            Some((written, word)) if written == index => Ok(word),
            _ => self.real.ring(index),
        }
    }

    fn swap_ring(&self, index: usize, _: u64, new: u64) -> bool {
        self.ring_word.set(Some((index, new)));
        true
    }
}
