//! Deciding for a new key when the table has no slot for it.
//!
//! Under `Share` it borrows from an overflow slot, whose use every later newcomer inherits. If that use
//! could outlast the lack of room, those keys would stay live for longer, which would keep the table
//! full, which would keep the overflow in use, for ever. So a loan must be earned back by the time that
//! one of the key's own slots is free.

use super::decide::Store;
use super::election::has_arrived;
use super::evict::Full;
use super::pressure::Count;
use super::when_full::WhenFull;
use crate::base::sync::Ordering;
use crate::base::{Decision, Denied, Instant, Permit, Request, nanos};
use crate::keyed::plans::{Pinned, Target};
use crate::keyed::table::KeyHash;
use crate::limiter::Algorithm;
use crate::rule::{Policy, Rule, State};
use crate::versioned::Stale;

impl<T: Algorithm> Store<T> {
    #[inline(always)]
    pub(super) fn decide_without_slot(
        &self,
        hash: KeyHash,
        target: Target<'_, T::Rule>,
        (policy, first): (&Policy<T::Rule>, &impl State<Stale = Stale>),
        full: Full,
        now_nanos: u64,
        request: Request,
    ) -> Result<Decision, Stale> {
        // Pinned, so that racing loans cannot add up to more than each of them was allowed.
        let (overflow, now) = (Pinned::new(first)?, Instant(now_nanos));
        let wait_nanos = full.lightest.map_or(1, |(wait_nanos, _)| wait_nanos);
        let (lendable, lender) = match target {
            Target::Plan(plan) if self.when_full == WhenFull::Share => (
                Self::lendable(
                    policy,
                    &overflow,
                    now_nanos,
                    (!request.is_forced()).then_some(wait_nanos),
                )?,
                plan,
            ),
            _ => (0, 0),
        };
        let reaches_rule = policy.reaches_rule(&request);
        let loan = if request.is_forced() { request.n.min(lendable) } else { request.n };
        let is_lent = reaches_rule && (1..=lendable).contains(&loan);
        let mut decision = if is_lent && request.spends() {
            self.lend(
                hash,
                lender,
                (policy, &overflow),
                now_nanos.saturating_add(wait_nanos),
                Request { n: loan, ..request },
            )?
        } else {
            self.unless_found(hash, policy.decide(&overflow, &now, request.dry_run())?)?
        };

        let admits = matches!(self.when_full, WhenFull::Admit | WhenFull::Evict);
        if reaches_rule && !is_lent && !admits && !request.is_forced() {
            decision.verdict = Err(Denied::after(wait_nanos));
            self.counters.count(Count::Refused);
        } else if reaches_rule && request.spends() {
            if !is_lent {
                decision.verdict = Ok(Permit::uncounted(request.n));
            }
            match request.n - if is_lent { loan } else { 0 } {
                0 => self.counters.count(Count::Lent),
                forgiven => self.counters.forgive(forgiven),
            }
        }
        if !admits {
            let left = lendable - if is_lent && request.spends() { loan } else { 0 };
            decision.status.remaining = decision.status.remaining.min(left);
            decision.status.reset_nanos = decision.status.reset_nanos.max(wait_nanos);
        }
        Ok(decision)
    }

    /// The most that the overflow lends, when a slot will be free in `wait_nanos`. A charge cannot be
    /// refused, so it comes with no such time, and can have all that is left.
    #[inline(always)]
    fn lendable(
        policy: &Policy<T::Rule>,
        overflow: &impl State<Stale = Stale>,
        now_nanos: u64,
        wait_nanos: Option<u64>,
    ) -> Result<u64, Stale> {
        let owed_nanos = policy.rule.idle_after(overflow, now_nanos)?;
        let in_time = match wait_nanos {
            Some(wait_nanos) if owed_nanos > wait_nanos => 0,
            Some(wait_nanos) => policy.rule.earned_back_within(owed_nanos, wait_nanos, now_nanos),
            None => u64::MAX,
        };
        if in_time == 0 {
            return Ok(0);
        }
        // The overflow never goes into debt, which other keys would pay for longer than one refill.
        let (_, gauge) = policy.rule.decide(overflow, &Instant(now_nanos), Request::STATUS)?;
        Ok(in_time.min(gauge.remaining.max((owed_nanos == 0).into())))
    }

    #[inline(never)]
    fn lend(
        &self,
        hash: KeyHash,
        plan: usize,
        (policy, overflow): (&Policy<T::Rule>, &impl State<Stale = Stale>),
        repaid_nanos: u64,
        request: Request,
    ) -> Result<Decision, Stale> {
        let until_nanos = repaid_nanos.saturating_add(nanos(policy.quota().period()));
        self.lent_until_nanos.fetch_max(until_nanos, Ordering::Relaxed);
        let decision = policy.decide(overflow, &self.plans.clock, request)?;
        if !has_arrived(&self.table, hash) {
            return Ok(decision);
        }
        if let Ok(permit) = &decision.verdict {
            let slot = self.plans.get(plan).overflow_slot(hash);
            while self.plans.credit(slot, slot.tag(), &permit.receipt(), permit.count()).is_err() {}
        }
        Err(Stale)
    }

    /// Whether the overflow has lent anything that could still be the cause of a refusal.
    #[inline]
    pub(super) fn is_lent(&self, now_nanos: u64) -> bool {
        now_nanos < self.lent_until_nanos.load(Ordering::Relaxed)
    }

    /// Counts a refusal as caused by other keys, if it can be, and says whether it did.
    #[inline]
    pub(super) fn count_if_lent(&self, now_nanos: u64) -> bool {
        self.is_lent(now_nanos).then(|| self.counters.count(Count::Refused)).is_some()
    }
}
