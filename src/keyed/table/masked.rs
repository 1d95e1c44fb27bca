//! A slot's words as the state of one key under one rule.
//!
//! The head has an XOR mask of its key and rule, and the ring words one of their key alone, since a
//! ring outlives changes of rule. So a swap by a thread that stalled fails once the slot has passed
//! on. A load is instead followed by a check that the tag is unchanged.

use super::slot::Slot;
use super::tag::Tag;
use crate::base::sync::Ordering;
use crate::rule::{State, swap};
use crate::versioned::{MaskedHead, Snapshot, Stale, mix};

/// A slot's state, for as long as its tag and its rule stay as they were seen.
#[derive(Clone, Copy)]
pub(crate) struct Masked<'a> {
    slot: Slot<'a>,
    tag: Tag,
    pub(crate) head: MaskedHead<'a>,
    ring_mask: u64,
    changes: u32,
    /// `None` unless the rule is that of a plan that can change.
    snapshot: Option<Snapshot<'a>>,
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
        Self {
            slot,
            tag,
            head,
            ring_mask: mix(tag.key_bits()),
            changes: settled.changes(),
            snapshot,
        }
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
        self.check().map(|()| head)
    }

    #[inline]
    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.head.swap(old, new)
    }

    #[inline]
    fn ring(&self, index: usize) -> Result<u64, Stale> {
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
        self.changes | (self.slot.index as u32) << 16
    }
}
