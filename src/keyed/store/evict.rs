//! Finding a slot for a new key, and taking it from the key that has it.

use super::decide::Store;
use super::when_full::WhenFull;
use crate::base::Clock;
use crate::keyed::plans::View;
use crate::keyed::table::{GROUP, KeyHash, Masked, Phase, Slot, Tag};
use crate::limiter::Algorithm;
use crate::rule::{ONE_PERMIT, Rule, State};
use crate::versioned::Stale;

/// A newcomer looks no further than its first group while this many slots there are free, so
/// that most lookups end there.
const AMPLE: u32 = 4;
/// Weights stop here, which as a time is 18 years, so that there are bits left for a place.
const HEAVIEST: u64 = 1 << 59;
/// Keys are ranked by whole permits, so that chance decides among the keys of a flood. Were the oldest
/// always the one to go, a hog whose calls are further apart than that age would never be counted twice.
/// A key that has earned back less than this ranks half a permit higher, which keeps a fast hog until
/// its second call.
const HEAD_START: u64 = ONE_PERMIT / 64;
/// How many groups an estimate of the live keys reads.
const SAMPLED_GROUPS: usize = 512;

/// Every slot that a key could take is live, or has an owner.
#[derive(Clone, Copy)]
pub(super) struct Full {
    /// The least weight among them, and whose it is. `None` if all of them have owners.
    pub(super) lightest: Option<(u64, usize)>,
}

/// What a newcomer finds in one group. Bit `i` of a set stands for slot `i`.
struct Survey {
    group: usize,
    vacant: u32,
    idle: u32,
    /// The least of `weight * GROUP + place` over the live slots.
    lightest: u64,
}

impl Survey {
    /// An idle key may well be back, so a vacant slot counts double. No more than [`AMPLE`] count as free.
    #[inline]
    fn score(&self) -> u32 {
        (self.vacant | self.idle).count_ones().min(AMPLE).max(self.vacant.count_ones())
            + self.vacant.count_ones()
    }
}

impl<T: Algorithm> Store<T> {
    /// A free slot in the emptier of the key's groups.
    #[inline(always)]
    pub(super) fn find_free(&self, hash: KeyHash, now_nanos: u64) -> Result<Slot<'_>, Full> {
        let (first, second) = (self.table.first_group(hash), self.table.second_group(hash));
        let survey = |group| match self.when_full {
            WhenFull::Evict => self.survey::<true>(group, hash, now_nanos),
            _ => self.survey::<false>(group, hash, now_nanos),
        };
        let mut best = survey(first);
        let mut lightest = (best.lightest, first);
        if second != first
            && best.vacant.count_ones() < AMPLE
            && ((best.vacant | best.idle).count_ones() < AMPLE || self.vacant_in(second) != 0)
        {
            let other = survey(second);
            lightest = lightest.min((other.lightest, second));
            if other.score() > best.score() {
                best = other;
            }
        }
        match if best.vacant != 0 { best.vacant } else { best.idle } {
            0 => {
                let (key, group) = lightest;
                let index = group * GROUP + key as usize % GROUP;
                Err(Full { lightest: (key != u64::MAX).then_some((key / GROUP as u64, index)) })
            }
            free => Ok(self.table.slots.get(best.group * GROUP + free.trailing_zeros() as usize)),
        }
    }

    #[inline(always)]
    fn vacant_in(&self, group: usize) -> u32 {
        let slots = self.table.slots.group(group).enumerate();
        let vacant = slots
            .fold(0, |set, (place, slot)| set | u32::from(slot.tag().is(Phase::Vacant)) << place);
        vacant & ((1 << self.table.slots.len.min(GROUP)) - 1)
    }

    /// The live slots are left out if there are ample vacant ones.
    #[inline(never)]
    fn survey<const BY_USE: bool>(&self, group: usize, hash: KeyHash, now_nanos: u64) -> Survey {
        let mut survey =
            Survey { group, vacant: self.vacant_in(group), idle: 0, lightest: u64::MAX };
        if survey.vacant.count_ones() >= AMPLE {
            return survey;
        }
        // A copy, so that the compiler can work out what depends on the time only once.
        let usual = self.plans.fixed_default();
        for (place, slot) in self.table.slots.group(group).enumerate() {
            let tag = slot.tag();
            let weight = match usual {
                Some(rule) if tag.is_open_on(0) => {
                    weight::<BY_USE>(&rule, &Masked::new(slot, [tag; 2], 0, None), tag, now_nanos)
                        .ok()
                }
                _ => None,
            };
            if let Some(weight) = weight.or_else(|| self.weigh::<BY_USE>(slot.index, now_nanos)) {
                survey.idle |= u32::from(weight == 0) << place;
                // Chance breaks ties. It must depend on the slot's key as well as the newcomer, or two hogs
                // could take one slot from each other for ever.
                let weight = if BY_USE { weight << 8 | tag.draw(hash.0) } else { weight };
                survey.lightest =
                    survey.lightest.min(weight.min(HEAVIEST) * GROUP as u64 + place as u64);
            }
        }
        survey
    }

    /// The weight of a slot under any rule. `None` if it is vacant or has an owner.
    #[inline(never)]
    fn weigh<const BY_USE: bool>(&self, index: usize, now_nanos: u64) -> Option<u64> {
        let slot = self.table.slots.get(index);
        loop {
            let tag = Some(slot.tag()).filter(|tag| tag.is(Phase::Open))?;
            if let Ok(View { policy, state, .. }) = self.plans.view_as(slot, [tag; 2])
                && let Ok(weight) = weight::<BY_USE>(&policy.rule, &state, tag, now_nanos)
            {
                return Some(weight);
            }
        }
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
        slots.filter(|&slot| self.weigh::<false>(slot.index, now) > Some(0)).count()
    }
}

/// What keeps a slot from being given to another key, which is zero if the key is idle. `BY_USE`, it is a
/// rank by what the key has used, and otherwise the time until it is idle.
#[inline(always)]
fn weight<const BY_USE: bool>(
    rule: &impl Rule,
    state: &Masked<'_>,
    tag: Tag,
    now_nanos: u64,
) -> Result<u64, Stale> {
    if !BY_USE {
        return rule.idle_after(state, now_nanos);
    }
    let used = rule.used(state, now_nanos)?;
    let rank = used.div_ceil(ONE_PERMIT)
        + (used + HEAD_START) / ONE_PERMIT
        + 2 * u64::from(tag.is_marked());
    Ok(if used == 0 { 0 } else { rank })
}
