//! Finding a slot for a new key, and taking it from the key that has it.

use super::decide::Store;
use super::when_full::WhenFull;
use crate::base::Clock;
use crate::keyed::plans::View;
use crate::keyed::table::{GROUP, KeyHash, Phase, Slot, Tag};
use crate::limiter::Algorithm;
use crate::rule::{ONE_PERMIT, Rule, State};
use crate::versioned::Stale;

/// A newcomer looks no further than its first group while this many slots there are free, so
/// that most lookups end there.
const AMPLE: usize = 4;
/// How many groups an estimate of the live keys reads.
const SAMPLED_GROUPS: usize = 512;

/// Every slot that a key could take is live, or has an owner.
#[derive(Clone, Copy)]
pub(super) struct Full {
    /// The least weight among them, and whose it is. `None` if all of them have owners.
    pub(super) lightest: Option<(u64, usize)>,
}

/// The vacant and idle slots of one group: how many were found, and the first.
struct FreeSlots {
    count: usize,
    first: usize,
}

impl FreeSlots {
    #[inline]
    fn add(&mut self, slot: Slot<'_>) {
        if self.count == 0 {
            self.first = slot.index;
        }
        self.count += 1;
    }
}

impl<T: Algorithm> Store<T> {
    /// A free slot in the emptier group. Vacant slots come first, since an idle key may well be back.
    #[inline(always)]
    pub(super) fn find_free(&self, hash: KeyHash, now_nanos: u64) -> Result<Slot<'_>, Full> {
        let first = self.table.first_home(hash);
        let (mut best, mut lightest) = (self.vacant_around(first), (u64::MAX, usize::MAX));
        if best.count < AMPLE {
            let first_vacant = best.count;
            self.add_idle(first, &mut best, &mut lightest, now_nanos);
            let second = self.table.second_home(hash);
            if second != first {
                let mut other = self.vacant_around(second);
                let second_vacant = other.count;
                if best.count < AMPLE || second_vacant > 0 {
                    self.add_idle(second, &mut other, &mut lightest, now_nanos);
                    if other.count + second_vacant > best.count + first_vacant {
                        best = other;
                    }
                }
            }
        }
        if best.count == 0 {
            return Err(Full { lightest: (lightest.1 != usize::MAX).then_some(lightest) });
        }
        Ok(self.table.slots.get(best.first))
    }

    #[inline(always)]
    fn vacant_around(&self, home: usize) -> FreeSlots {
        let mut free = FreeSlots { count: 0, first: 0 };
        for slot in self.table.slots.group(home) {
            if slot.index < self.table.slots.len && slot.tag().is(Phase::Vacant) {
                free.add(slot);
            }
        }
        free
    }

    /// Of equal weights the first stays the lightest, so the newcomer's hash breaks ties.
    #[inline(always)]
    fn add_idle(
        &self,
        home: usize,
        free: &mut FreeSlots,
        lightest: &mut (u64, usize),
        now_nanos: u64,
    ) {
        for slot in self.table.slots.group(home) {
            if free.count >= AMPLE || slot.index >= self.table.slots.len {
                continue;
            }
            match self.weigh(slot, now_nanos) {
                Some(0) => free.add(slot),
                Some(weight) if weight < lightest.0 => *lightest = (weight, slot.index),
                _ => {}
            }
        }
    }

    /// What keeps a slot from being given to another key, which is zero if the key is idle. Under
    /// `Evict` it is what the key has used, and otherwise the time until it is idle. `None` if the
    /// slot is vacant or has an owner.
    #[inline(always)]
    fn weigh(&self, slot: Slot<'_>, now_nanos: u64) -> Option<u64> {
        let mut tag = slot.tag();
        while tag.is(Phase::Open) {
            let weight =
                self.plans.view_as(slot, [tag; 2]).and_then(|View { policy, state, .. }| {
                    if self.when_full != WhenFull::Evict {
                        return policy.rule.idle_after(&state, now_nanos);
                    }
                    let used = policy.rule.used(&state, now_nanos)?;
                    Ok(used + u64::from(used > 0 && tag.is_marked()) * ONE_PERMIT)
                });
            match weight {
                Ok(weight) => return Some(weight.min(u64::MAX - 1)),
                Err(Stale) => tag = slot.tag(),
            }
        }
        None
    }

    /// Takes an open slot from its key, unless `check` objects to what it holds at that moment. The
    /// caller then owns the slot, under the tag that is returned.
    #[inline(always)]
    pub(super) fn evict<V>(
        &self,
        slot: Slot<'_>,
        tag: Tag,
        check: impl FnOnce(&View<'_, T::Rule>) -> Result<V, Stale>,
    ) -> Result<(Tag, V), Stale> {
        if !tag.is(Phase::Open) || !slot.swap_tag(tag, tag.begin_evict()) {
            return Err(Stale);
        }
        let evicting = tag.begin_evict();
        let retired = self.plans.view_as(slot, [evicting; 2]).and_then(|view| {
            // The head comes first: `check` sees any grant before this load, and one after fails the swap.
            let head = view.state.head()?;
            let found = check(&view)?;
            if view.state.head.retire(head) { Ok((evicting, found)) } else { Err(Stale) }
        });
        retired.inspect_err(|_| slot.set_tag(evicting.cancel_evict()))
    }

    /// Counts the keys that have used something and not yet earned it back.
    pub(crate) fn count_live(&self) -> usize {
        self.live_in(self.table.groups)
    }

    /// Estimates the same from a sample. Keys are spread by their hashes, so any groups will do.
    pub(crate) fn estimate_live(&self) -> f64 {
        let sampled = self.table.groups.min(SAMPLED_GROUPS);
        self.live_in(sampled) as f64 * self.table.groups as f64 / sampled as f64
    }

    fn live_in(&self, groups: usize) -> usize {
        let now = self.plans.clock.now_nanos();
        let slots = self.table.slots.all().take(groups * GROUP);
        slots.filter(|&slot| self.weigh(slot, now) > Some(0)).count()
    }
}
