//! A slot's words as the state of one key under one rule.
//!
//! The head has an XOR mask of its key and rule, and the ring words one of their key alone, since a
//! ring outlives changes of rule. So a swap by a thread that stalled fails once the slot has passed
//! on. A load is instead followed by a check that the tag is unchanged.
//!
//! A tag recurs after 32 moves or 16 keys. A thread that stalls on both sides of its load of the head,
//! for just that long in all, believes a meaningless head. It may refuse once, but its swap still fails.

use super::slot::Slot;
use super::tag::Tag;
use crate::base::sync::Ordering;
use crate::rule::{PackedQuota, State, swap};
use crate::versioned::{MaskedHead, Snapshot, Stale, mix};

/// A slot's state, for as long as its tag and its rule stay as they were seen.
#[derive(Clone, Copy)]
pub(crate) struct Masked<'a> {
    slot: Slot<'a>,
    tag: Tag,
    pub(crate) head: MaskedHead<'a>,
    ring_mask: u64,
    settled: Tag,
    /// `None` unless the rule is that of a plan that can change.
    snapshot: Option<Snapshot<'a>>,
    /// `None` unless the rule is that of the key's own quota.
    quota_digest: Option<u64>,
}

impl<'a> Masked<'a> {
    /// The state while the slot's tag is `tag`, under the rule that `settled` names. The two differ
    /// only during a move. `salt` tells apart the rules that one `RuleId` stands for over time.
    #[inline(always)]
    pub(crate) fn new(
        slot: Slot<'a>,
        [tag, settled]: [Tag; 2],
        salt: u64,
        snapshot: Option<Snapshot<'a>>,
    ) -> Self {
        let hash = mix(settled.key_and_rule_bits()) ^ mix(salt.rotate_left(32));
        let head = MaskedHead::new(slot.head_word(), hash, settled.parity());
        let ring_mask = mix(tag.key_bits());
        Self { slot, tag, head, ring_mask, settled, snapshot, quota_digest: None }
    }

    /// The same under the key's own `quota`, as it was read from the slot.
    #[inline(always)]
    pub(crate) fn own(slot: Slot<'a>, tags: [Tag; 2], quota: PackedQuota) -> Self {
        Self { quota_digest: Some(quota.digest()), ..Self::new(slot, tags, quota.digest(), None) }
    }

    /// Checks that what was loaded so far belongs to this key and rule.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Stale> {
        let is_intact = self.snapshot.is_none_or(|snapshot| snapshot.is_intact());
        if is_intact && self.slot.tag() == self.tag { Ok(()) } else { Err(Stale) }
    }

    /// Fills a reserved slot with a copy of `source`, which is whole if its head did not move meanwhile.
    ///
    /// A fence must come between the reservation and this, so that a thread that still expects the old
    /// key, and loads one of these words, goes on to see the new tag. The next tag publishes them.
    #[inline(always)]
    pub(crate) fn fill_from(&self, source: &impl State<Stale = Stale>) -> Result<(), Stale> {
        let head = source.head()?;
        for index in 0..self.slot.ring_len() {
            self.slot
                .ring_word(index)
                .store(source.ring(index)? ^ self.ring_mask, Ordering::Relaxed);
        }
        self.head.store(head);
        if self.slot.ring_len() == 0 || source.head()? == head { Ok(()) } else { Err(Stale) }
    }
}

impl State for Masked<'_> {
    type Stale = Stale;

    #[inline]
    fn head(&self) -> Result<u64, Stale> {
        let head = self.head.load()?;
        // The tag can have recurred with another quota, and a swap would then write under the wrong mask.
        if self.quota_digest.is_some_and(|digest| digest != self.slot.quota(self.settled).digest())
        {
            return Err(Stale);
        }
        self.check().map(|()| head)
    }

    #[inline]
    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.head.swap(old, new)
    }

    #[inline]
    fn ring(&self, index: usize) -> Result<u64, Stale> {
        // Only a meaningless head points outside the ring.
        if index >= self.slot.ring_len() {
            return Err(Stale);
        }
        let word = self.slot.ring_word(index).load(Ordering::Acquire) ^ self.ring_mask;
        self.check().map(|()| word)
    }

    #[inline]
    fn swap_ring(&self, index: usize, old: u64, new: u64) -> bool {
        swap(self.slot.ring_word(index), old ^ self.ring_mask, new ^ self.ring_mask)
    }

    /// The slot's place is a part of it, since a key that is evicted can come back to another slot.
    #[inline]
    fn version(&self) -> u32 {
        self.settled.changes() | (self.slot.index as u32) << 16
    }
}
