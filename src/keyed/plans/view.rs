//! A table's plans, and finding the rule that a slot is under.

use std::borrow::Cow;
use std::iter;

use super::plan::{Plan, PlanId};
use crate::base::sync::{Mutex, OnceLock};
use crate::base::{Clock, ConfigError, DEFAULT_PLAN, Decision, Quota, Receipt, Request};
use crate::keyed::table::{Masked, Phase, RuleId, Slot, Tag};
use crate::limiter::{Algorithm, Builder};
use crate::rule::{Options, Policy, Rule};
use crate::versioned::Stale;

pub(crate) struct Plans<T: Algorithm> {
    /// The builder's own quota, which is plan 0.
    default: Plan<T::Rule>,
    /// Plans 1 and on, filled from the front. A removed plan keeps its place and its rule.
    pub(super) named: Box<[OnceLock<Plan<T::Rule>>]>,
    /// Held while plans change. Decisions never take it.
    pub(super) registry: Mutex<Registry>,
    pub(crate) options: Options,
    pub(crate) clock: T::Clock,
}

#[derive(Default)]
pub(super) struct Registry {
    pub(super) last_serial: u64,
    /// The indices of removed plans, the earliest first.
    pub(super) removed: Vec<usize>,
}

/// What a caller wants a key to be judged by.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a, R> {
    Plan(usize),
    Own(&'a Policy<R>),
}

/// A slot's state with the policy that it is under.
pub(crate) struct View<'a, R: Rule> {
    pub(crate) state: Masked<'a>,
    /// Borrowed if it can never change, and otherwise a copy.
    pub(crate) policy: Cow<'a, Policy<R>>,
    pub(crate) rule: RuleId,
    /// See [`Masked::new`].
    pub(crate) salt: u64,
}

impl<R: Rule> View<'_, R> {
    pub(crate) fn is_on(&self, target: Target<'_, R>) -> bool {
        match target {
            Target::Plan(plan) => self.rule.plan() == plan,
            Target::Own(own) => self.rule == RuleId::OWN && self.policy.quota == own.quota,
        }
    }

    pub(crate) fn as_target(&self) -> Target<'_, R> {
        if self.rule == RuleId::OWN {
            Target::Own(&self.policy)
        } else {
            Target::Plan(self.rule.plan())
        }
    }
}

impl<T: Algorithm> Plans<T> {
    /// With room for `most` plans, each of which has `overflow_len` overflow slots.
    pub(crate) fn new(
        builder: Builder<T>,
        most: usize,
        overflow_len: usize,
    ) -> Result<Self, ConfigError> {
        let Builder { quota, options, clock } = builder;
        let options = Options { origin_nanos: clock.now_nanos(), ..options };
        let policy = Policy::new(quota, &options)?;
        let default = Plan::new(PlanId::default(), DEFAULT_PLAN, policy, &options, overflow_len)?;
        let named = (1..most).map(|_| OnceLock::default()).collect();
        Ok(Self { default, named, registry: Mutex::default(), options, clock })
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &Plan<T::Rule> {
        let Some(named) = index.checked_sub(1) else { return &self.default };
        self.named[named].get().expect("only the index of an existing plan is handed out")
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Plan<T::Rule>> {
        iter::once(&self.default).chain(self.named.iter().map_while(OnceLock::get))
    }

    pub(crate) fn has(&self, index: usize) -> bool {
        index < self.iter().count()
    }

    /// The default plan's rule, if it cannot change.
    #[inline]
    pub(crate) fn fixed_default(&self) -> Option<T::Rule> {
        (!T::ADJUSTABLE).then_some(self.default.first.rule)
    }

    /// The policy of a key's own quota.
    #[inline(always)]
    pub(crate) fn own_policy(&self, quota: Quota) -> Result<Policy<T::Rule>, ConfigError> {
        self.default.first.change(quota, &self.options)
    }

    pub(crate) fn find(&self, name: &str) -> Option<PlanId> {
        let mut plans = self.iter().enumerate().filter(|_| !name.is_empty());
        plans.find_map(|(index, plan)| Some(PlanId { index, serial: plan.name.matches(name)? }))
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.iter().filter_map(|plan| plan.name.get()).collect()
    }

    /// The plan's index, or the default plan's if it has been removed.
    #[inline]
    pub(crate) fn resolve(&self, PlanId { index, serial }: PlanId) -> usize {
        if T::ADJUSTABLE && index > 0 && !self.get(index).name.has_serial(serial) {
            0
        } else {
            index
        }
    }

    pub(crate) fn policy(&self, target: Target<'_, T::Rule>) -> Policy<T::Rule> {
        match target {
            Target::Plan(index) if T::ADJUSTABLE => self.get(index).versions.current(),
            Target::Plan(index) => self.get(index).first,
            Target::Own(policy) => *policy,
        }
    }

    /// A slot that is in use, under the rule that applies now.
    #[inline(always)]
    pub(crate) fn view<'a>(&'a self, slot: Slot<'a>, tag: Tag) -> Result<View<'a, T::Rule>, Stale> {
        self.view_as(slot, [tag, if tag.is(Phase::Open) { tag } else { settled(slot, tag) }])
    }

    /// The slot while its tag is the first of `tags`, under the rule that the second names.
    #[inline(always)]
    pub(crate) fn view_as<'a>(
        &'a self,
        slot: Slot<'a>,
        tags: [Tag; 2],
    ) -> Result<View<'a, T::Rule>, Stale> {
        let rule = tags[1].rule();
        if !T::PER_KEY || rule != RuleId::OWN {
            return Self::view_in(self.get(rule.plan()), slot, tags, None);
        }
        let quota = slot.quota(tags[1]);
        let state = Masked::own(slot, tags, quota);
        state.check()?;
        let policy = self.own_policy(quota.get()).map_err(|_| Stale)?;
        Ok(View { state, policy: Cow::Owned(policy), rule, salt: quota.digest() })
    }

    #[inline(always)]
    fn view_in<'a>(
        plan: &'a Plan<T::Rule>,
        slot: Slot<'a>,
        tags: [Tag; 2],
        request: Option<&Request>,
    ) -> Result<View<'a, T::Rule>, Stale> {
        let rule = tags[1].rule();
        if !T::ADJUSTABLE {
            let state = Masked::new(slot, tags, 0, None);
            return Ok(View { state, policy: Cow::Borrowed(&plan.first), rule, salt: 0 });
        }
        let (policy, snapshot) = plan.versions.read(rule.copy(), request)?;
        let state = Masked::new(slot, tags, snapshot.version, Some(snapshot));
        state.check()?;
        Ok(View { state, policy: Cow::Owned(policy), rule, salt: snapshot.version })
    }

    /// The usual case of a decision: the slot is open, and already under the rule that is wanted.
    #[inline(always)]
    pub(crate) fn decide_quickly(
        &self,
        (slot, tag): (Slot<'_>, Tag),
        target: Target<'_, T::Rule>,
        clock: &impl Clock,
        request: Request,
    ) -> Option<Decision> {
        match target {
            Target::Plan(plan) if tag.is_open_on(plan) => {
                let view = Self::view_in(self.get(plan), slot, [tag; 2], Some(&request)).ok()?;
                view.policy.decide(&view.state, clock, request).ok()
            }
            Target::Own(policy)
                if T::PER_KEY
                    && tag.is_open_on(RuleId::OWN.plan())
                    && slot.quota(tag) == policy.quota =>
            {
                let state = Masked::own(slot, [tag; 2], policy.quota);
                policy.decide(&state, clock, request).ok()
            }
            _ => None,
        }
    }

    pub(crate) fn credit(
        &self,
        slot: Slot<'_>,
        tag: Tag,
        receipt: &Receipt,
        n: u64,
    ) -> Result<(), Stale> {
        let view = self.view(slot, tag)?;
        if T::ADJUSTABLE
            && view.rule != RuleId::OWN
            && self.get(view.rule.plan()).versions.voids(receipt)
        {
            return Ok(());
        }
        view.policy.credit(&view.state, &self.clock, receipt, n)
    }
}

/// The tag that names the rule in force: during a move, the head's parity says which that is.
#[cold]
fn settled(slot: Slot<'_>, tag: Tag) -> Tag {
    match tag.phase() {
        Phase::Moving(rule) if slot.has_flipped(tag) => tag.end_move(rule),
        _ => tag,
    }
}
