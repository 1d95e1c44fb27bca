//! A limiter's plans, and decisions on a slot under them.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::pause::Pause;
use super::plan::Plan;
use super::slot::{Sealed, Seals, Slot, Stale};
use super::tag::{Phase, RuleId, Tag};
use crate::base::sync::{Mutex, Ordering};
use crate::base::{Clock, ConfigError, DEFAULT_PLAN, Decision, Receipt, Request};
use crate::limiter::{Algorithm, Builder};
use crate::queue::WaitQueues;
use crate::rule::{Options, Policy, Rule};

pub(crate) struct Plans<T: Algorithm> {
    /// Filled from the front. The first is the builder's quota.
    pub(super) plans: Box<[OnceLock<Plan<T::Rule>>]>,
    pub(super) options: Options,
    pub(super) shared_len: usize,
    /// Held while a quota changes. Decisions never take it.
    pub(super) changing: Mutex<()>,
    pub(crate) pause: Pause,
    pub(crate) clock: T::Clock,
    pub(crate) queues: WaitQueues,
}

/// A slot's state with the policy that it is under.
pub(crate) struct View<'a, R: Rule> {
    pub(crate) state: Sealed<'a>,
    /// Borrowed if it can never change, and otherwise a copy.
    pub(crate) policy: Cow<'a, Policy<R>>,
    pub(crate) rule: RuleId,
    pub(crate) version: u64,
}

impl<T: Algorithm> Plans<T> {
    /// With room for `most` plans, each of which has `shared_len` slots of its own.
    pub(crate) fn new(
        builder: Builder<T>,
        most: usize,
        shared_len: usize,
    ) -> Result<Self, ConfigError> {
        let Builder { quota, options, clock } = builder;
        let options = Options { origin_nanos: clock.now_nanos(), ..options };
        let first =
            Plan::new(0, DEFAULT_PLAN, Policy::new(quota, &options)?, &options, shared_len)?;
        Ok(Self {
            plans: [first.into()].into_iter().chain((1..most).map(|_| OnceLock::new())).collect(),
            options,
            shared_len,
            changing: Mutex::default(),
            pause: Pause::default(),
            clock,
            queues: WaitQueues::default(),
        })
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &Plan<T::Rule> {
        self.plans[index].get().expect("only the index of an existing plan is handed out")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Plan<T::Rule>> {
        self.plans.iter().map_while(OnceLock::get)
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.iter().position(|plan| *plan.name == *name)
    }

    pub(crate) fn policy(&self, index: usize) -> Policy<T::Rule> {
        if T::ADJUSTABLE { self.get(index).policy() } else { self.get(index).first }
    }

    /// The slot as `tag` has it, under the rule that `settled` names.
    #[inline(always)]
    pub(crate) fn view_as<'a>(
        &'a self,
        slot: Slot<'a>,
        tag: Tag,
        settled: Tag,
    ) -> Result<View<'a, T::Rule>, Stale> {
        self.view_in(self.get(settled.rule().plan()), slot, tag, settled)
    }

    #[inline(always)]
    fn view_in<'a>(
        &self,
        plan: &'a Plan<T::Rule>,
        slot: Slot<'a>,
        tag: Tag,
        settled: Tag,
    ) -> Result<View<'a, T::Rule>, Stale> {
        let rule = settled.rule();
        let copy = &plan.copies[rule.copy()];
        let (policy, version) = if T::ADJUSTABLE {
            copy.read().map(|(policy, version)| (Cow::Owned(policy), version)).ok_or(Stale)?
        } else {
            (Cow::Borrowed(&plan.first), 0)
        };
        let seals = Seals::new(settled, version);
        let state =
            Sealed { slot, tag, seals, version: T::ADJUSTABLE.then_some((&copy.version, version)) };
        if T::ADJUSTABLE {
            state.check()?;
        }
        Ok(View { state, policy, rule, version })
    }

    /// Runs `decide`, unless a pause refuses the request.
    #[inline]
    pub(crate) fn unless_paused(
        &self,
        request: Request,
        decide: impl Fn(Request) -> Decision,
    ) -> Decision {
        if T::ADJUSTABLE && self.pause.is_set() {
            self.pause.apply(&self.clock, request, &decide)
        } else {
            decide(request)
        }
    }

    /// A slot that is in use, under the rule that applies now.
    #[inline(always)]
    pub(crate) fn view<'a>(&'a self, slot: Slot<'a>, tag: Tag) -> Result<View<'a, T::Rule>, Stale> {
        self.view_as(slot, tag, if tag.is(Phase::Open) { tag } else { settled(slot, tag) })
    }

    /// The usual case of [`decide`](Self::decide): the slot is open and on `plan`, and nothing is paused.
    #[inline(always)]
    pub(crate) fn decide_quickly(
        &self,
        slot: Slot<'_>,
        tag: Tag,
        plan: usize,
        request: Request,
    ) -> Option<Decision> {
        if !tag.is(Phase::Open) || tag.rule().plan() != plan || T::ADJUSTABLE && self.pause.is_set()
        {
            return None;
        }
        let view = self.view_in(self.get(plan), slot, tag, tag).ok()?;
        view.policy.decide(&view.state, &self.clock, request).ok()
    }

    /// Decides on a slot that is in use, and first moves it to `plan` if it is on another.
    pub(crate) fn decide(
        &self,
        slot: Slot<'_>,
        tag: Tag,
        plan: usize,
        request: Request,
    ) -> Result<Decision, Stale> {
        let view = self.view(slot, tag)?;
        if view.rule.plan() != plan {
            return self.switch(slot, tag, plan, request);
        }
        view.policy.decide(&view.state, &self.clock, request)
    }

    /// Decides on a slot that cannot be evicted meanwhile.
    pub(crate) fn decide_kept(&self, slot: Slot<'_>, plan: usize, request: Request) -> Decision {
        loop {
            if let Ok(decision) = self.decide(slot, slot.tag(), plan, request) {
                return decision;
            }
        }
    }

    pub(crate) fn credit(
        &self,
        slot: Slot<'_>,
        tag: Tag,
        permit: &Receipt,
        n: u64,
    ) -> Result<(), Stale> {
        let view = self.view(slot, tag)?;
        let changed_nanos = &self.get(view.rule.plan()).changed_nanos;
        if T::ADJUSTABLE
            && !T::Rule::outlives_change(permit)
            && permit.at_nanos < changed_nanos.load(Ordering::Relaxed)
        {
            return Ok(());
        }
        view.policy.credit(&view.state, &self.clock, permit, n)
    }

    /// Credits a slot that cannot be evicted meanwhile.
    pub(crate) fn credit_kept(&self, slot: Slot<'_>, permit: &Receipt, n: u64) {
        while self.credit(slot, slot.tag(), permit, n).is_err() {}
    }
}

#[cold]
fn settled(slot: Slot<'_>, tag: Tag) -> Tag {
    match tag.phase() {
        Phase::Moving(rule) if slot.has_changed_sides(tag) => tag.moved(rule),
        _ => tag,
    }
}
