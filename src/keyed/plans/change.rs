//! Adding, changing and removing plans while decisions run.

use std::sync::PoisonError;

use super::name::LONGEST_NAME;
use super::plan::{Plan, PlanId};
use super::view::{Plans, Registry, Target};
use crate::base::sync::{Ordering, fence, yield_now};
use crate::base::{Clock, ConfigError, DEFAULT_PLAN, Quota, ensure};
use crate::keyed::table::{Phase, RuleId, Slot, Slots};
use crate::limiter::Algorithm;
use crate::rule::Policy;

impl<T: Algorithm> Plans<T> {
    /// Adds a plan, or changes its quota and moves those of `keys` that are on it.
    pub(crate) fn set(&self, name: &str, quota: Quota, keys: &Slots) -> Result<(), ConfigError> {
        let mut registry = self.registry.lock().unwrap_or_else(PoisonError::into_inner);
        match self.find(name) {
            Some(plan) => self.change(plan.index, quota, keys),
            None => self.add(&mut registry, name, quota, keys),
        }
    }

    /// Frees the plan's name. Its keys stay under its rule until their next request moves them.
    pub(crate) fn remove(&self, name: &str) -> Result<(), ConfigError> {
        ensure!(name != DEFAULT_PLAN, "the plan {DEFAULT_PLAN:?} cannot be removed");
        let mut registry = self.registry.lock().unwrap_or_else(PoisonError::into_inner);
        let PlanId { index, .. } = self.find(name).ok_or_else(|| self.unknown(name))?;
        registry.last_serial += 1;
        self.get(index).name.set("", registry.last_serial);
        registry.removed.push(index);
        Ok(())
    }

    #[cold]
    pub(crate) fn unknown(&self, name: &str) -> ConfigError {
        let name: String = name.chars().take(LONGEST_NAME).collect();
        ConfigError::new(format_args!("no plan is named {name:?}; there are {:?}", self.names()))
    }

    /// Keys may still be under a removed plan's rule. So its place is taken only when there is no unused
    /// one, and then one with the same quota if possible, or else the one that was removed first.
    fn add(
        &self,
        registry: &mut Registry,
        name: &str,
        quota: Quota,
        keys: &Slots,
    ) -> Result<(), ConfigError> {
        ensure!(
            (1..=LONGEST_NAME).contains(&name.len()),
            "a plan's name must be from 1 to {LONGEST_NAME} bytes long, not {}",
            name.len()
        );
        let in_plan = |error| ConfigError::new(format_args!("plan {name:?}: {error}"));
        let policy = Policy::new(quota, &self.options).map_err(in_plan)?;
        let id = PlanId { index: self.iter().count(), serial: registry.last_serial + 1 };
        if let Some(unused) = self.named.get(id.index - 1) {
            let plan = Plan::new(id, name, policy, &self.options, self.get(0).overflow.len)?;
            unused.get_or_init(|| plan);
        } else {
            let most = id.index;
            ensure!(
                !registry.removed.is_empty(),
                "no room for plan {name:?}: the most is {most} plans"
            );
            let has_quota = |&index: &usize| self.get(index).versions.current().quota() == quota;
            let place = registry.removed.iter().position(has_quota).unwrap_or(0);
            self.change(registry.removed[place], quota, keys)?;
            self.get(registry.removed.remove(place)).name.set(name, id.serial);
        }
        registry.last_serial = id.serial;
        Ok(())
    }

    fn change(&self, index: usize, quota: Quota, keys: &Slots) -> Result<(), ConfigError> {
        let plan = self.get(index);
        let old = plan.versions.current();
        if old.quota() != quota {
            plan.versions.publish(old.change(quota, &self.options)?, self.clock.now_nanos());
            // New keys copy an overflow slot, so those go first. The fence pairs with the one before
            // that copy: the key copies the new rule, or this thread sees its reservation.
            plan.overflow.all().for_each(|slot| self.update(slot, index));
            fence(Ordering::SeqCst);
            keys.all().for_each(|slot| self.update(slot, index));
        }
        Ok(())
    }

    /// Makes sure that a slot does not use the old copy of a plan. It waits for the slot's owner.
    fn update(&self, slot: Slot<'_>, plan: usize) {
        let outdated = RuleId::new(plan, self.get(plan).versions.current_version() + 1);
        loop {
            let tag = slot.tag();
            match tag.phase() {
                Phase::Vacant => return,
                Phase::Open if tag.rule() != outdated => return,
                Phase::Open if slot.swap_tag(tag, tag.lock()) => {
                    self.move_to(slot, Target::Plan(plan));
                    return slot.set_tag(slot.tag().unlock());
                }
                _ => yield_now(),
            }
        }
    }
}
