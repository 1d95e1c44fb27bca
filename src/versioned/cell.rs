//! One limit's state, under a quota that can be replaced.
//!
//! A decision copies the policy whose version has the head's parity, and goes on as a plain
//! limiter does. A change publishes the next policy, and then converts the head and flips its parity
//! in one swap.

use std::sync::PoisonError;

use crossbeam_utils::CachePadded;

use super::mask::{MaskedHead, Stale, carry_over, mix};
use super::versions::{Snapshot, Versions};
use crate::base::sync::{AtomicU64, Mutex, Ordering};
use crate::base::{Clock, ConfigError, Decision, Quota, Receipt, Request};
use crate::rule::{Options, Policy, Ring, Rule, State, swap};

pub(crate) struct RuleCell<R: Rule> {
    /// Padded, so that a grant does not evict the policies from other cores' caches.
    head: CachePadded<AtomicU64>,
    /// A ring means the same under every quota, so it needs no mask.
    ring: R::Ring,
    versions: Versions<R>,
    /// Held while the quota changes. Decisions never take it.
    changing: Mutex<()>,
    options: Options,
}

/// The cell's state, for as long as one version of the rule is in force.
struct AtVersion<'a> {
    head: MaskedHead<'a>,
    ring: &'a [AtomicU64],
    snapshot: Snapshot<'a>,
}

impl<R: Rule> RuleCell<R> {
    pub(crate) fn new(quota: Quota, options: Options) -> Result<Self, ConfigError> {
        let policy = Policy::<R>::new(quota, &options)?;
        let cell = Self {
            head: CachePadded::default(),
            ring: Ring::zeroed(policy.rule.ring_len()),
            versions: Versions::new(policy),
            changing: Mutex::default(),
            options,
        };
        cell.head_at(0).store(policy.first_head(&options));
        Ok(cell)
    }

    #[inline]
    fn head_at(&self, version: u64) -> MaskedHead<'_> {
        MaskedHead::new(&self.head, mix(version), version)
    }

    #[inline(always)]
    fn view(
        &self,
        parity: u64,
        request: Option<&Request>,
    ) -> Result<(Policy<R>, AtVersion<'_>), Stale> {
        let (policy, snapshot) = self.versions.read(parity, request)?;
        let head = self.head_at(snapshot.version);
        Ok((policy, AtVersion { head, ring: self.ring.as_ref(), snapshot }))
    }

    /// The usual case: the latest policy is in force. It need not wait for the head to be loaded.
    #[inline(always)]
    pub(crate) fn decide_quickly(&self, clock: &impl Clock, request: Request) -> Option<Decision> {
        self.decide_at(self.versions.current_version(), clock, request).ok()
    }

    pub(crate) fn decide(&self, clock: &impl Clock, request: Request) -> Decision {
        loop {
            if let Ok(decision) = self.decide_at(MaskedHead::parity_of(&self.head), clock, request)
            {
                return decision;
            }
        }
    }

    /// It fails unless the rule in force has this parity throughout.
    #[inline(always)]
    fn decide_at(
        &self,
        parity: u64,
        clock: &impl Clock,
        request: Request,
    ) -> Result<Decision, Stale> {
        let (policy, state) = self.view(parity, Some(&request))?;
        if !policy.reaches_rule(&request) {
            // The policy may be one that is published but not yet in force. Only the head can tell.
            state.head()?;
        }
        policy.decide(&state, clock, request)
    }

    pub(crate) fn credit(&self, clock: &impl Clock, receipt: &Receipt, n: u64) {
        let try_credit = |(policy, state): (Policy<R>, AtVersion<'_>)| {
            if self.versions.voids(receipt) {
                Ok(())
            } else {
                policy.credit(&state, clock, receipt, n)
            }
        };
        while self.view(MaskedHead::parity_of(&self.head), None).and_then(try_credit).is_err() {}
    }

    /// Replaces the quota, and keeps what was used.
    pub(crate) fn set_quota(&self, clock: &impl Clock, quota: Quota) -> Result<(), ConfigError> {
        let _only_changer = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok((old, state)) = self.view(MaskedHead::parity_of(&self.head), None) else {
            unreachable!("nobody else changes the rule")
        };
        if old.quota() != quota {
            let new = old.change(quota, &self.options)?;
            self.versions.publish(new, clock.now_nanos());
            let next = self.head_at(state.snapshot.version + 1);
            let hand_over = |head, converted| state.head.hand_over(head, next, converted);
            while carry_over([&old.rule, &new.rule], &state, clock, hand_over).is_err() {}
        }
        Ok(())
    }
}

impl State for AtVersion<'_> {
    type Stale = Stale;

    #[inline]
    fn head(&self) -> Result<u64, Stale> {
        let head = self.head.load()?;
        if self.snapshot.is_intact() { Ok(head) } else { Err(Stale) }
    }

    #[inline]
    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.head.swap(old, new)
    }

    #[inline]
    fn ring(&self, index: usize) -> Result<u64, Stale> {
        let word = self.ring[index].load(Ordering::Acquire);
        self.head().map(|_| word)
    }

    #[inline]
    fn swap_ring(&self, index: usize, old: u64, new: u64) -> bool {
        swap(&self.ring[index], old, new)
    }

    #[inline]
    fn version(&self) -> u32 {
        self.snapshot.version as u32
    }
}
