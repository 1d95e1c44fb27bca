//! Where a key's slot is.
//!
//! A key lives in one of two groups of eight slots, so a lookup reads at most 16 tags and the table
//! never grows, rehashes or needs sweeping. A new key goes to the emptier group, which keeps the
//! groups so even that `max_keys` live keys fit in 1.9 times as many slots.

use crate::error::ConfigError;
use crate::live::{Fingerprint, GROUP, Slot, Slots, Tag, mix, reduce};

/// A key's hash, with every bit mixed, since a user's hasher may leave patterns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    /// One to one, so that it adds no collisions.
    #[inline]
    pub(crate) fn new(hash: u64) -> Self {
        let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        Self((hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93))
    }

    #[inline]
    pub(crate) fn fingerprint(self) -> Fingerprint {
        Fingerprint::of(self.0)
    }
}

pub(crate) struct Table {
    slots: Slots,
    groups: usize,
}

impl Table {
    pub(crate) fn slots_for(max_keys: usize) -> usize {
        (max_keys.saturating_mul(19) / 10 / GROUP * GROUP)
            .max(max_keys.saturating_mul(2).min(GROUP))
    }

    pub(crate) fn new(max_keys: usize, ring_len: usize) -> Result<Self, ConfigError> {
        let len = Self::slots_for(max_keys);
        Ok(Self { slots: Slots::new(len, ring_len)?, groups: len.div_ceil(GROUP) })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.groups).flat_map(|group| self.slots.group(group))
    }

    #[inline]
    pub(crate) fn tags(&self, group: usize) -> impl Iterator<Item = (Slot<'_>, Tag)> {
        self.slots.group(group).map(|slot| (slot, slot.tag()))
    }

    /// Two different groups, unless there is only one.
    #[inline]
    pub(crate) fn groups_of(&self, hash: KeyHash) -> (usize, usize) {
        let first = reduce(hash.0, self.groups);
        let second = first + 1 + reduce(mix(hash.0), self.groups - 1);
        (first, if second < self.groups { second } else { second - self.groups })
    }

    #[inline]
    pub(crate) fn both(&self, hash: KeyHash) -> impl Iterator<Item = (Slot<'_>, Tag)> {
        let (first, second) = self.groups_of(hash);
        self.tags(first).chain(self.tags(second))
    }

    /// The slots whose tag names the key, in any phase.
    #[inline]
    pub(crate) fn marked(&self, hash: KeyHash) -> impl Iterator<Item = (Slot<'_>, Tag)> {
        self.both(hash).filter(move |(_, tag)| tag.key() == hash.fingerprint())
    }

    /// The first of [`marked`](Self::marked), in the fewest instructions.
    #[inline(always)]
    pub(crate) fn find_first(&self, hash: KeyHash) -> Option<(Slot<'_>, Tag)> {
        let (first, second) = self.groups_of(hash);
        let is_marked = |(_, tag): &(_, Tag)| tag.key() == hash.fingerprint();
        match self.tags(first).find(is_marked) {
            None => self.tags(second).find(is_marked),
            found => found,
        }
    }

    /// The slot in which the key can be decided on.
    pub(crate) fn find(&self, hash: KeyHash) -> Option<(Slot<'_>, Tag)> {
        self.marked(hash).find(|&(slot, tag)| slot.is_in_use(tag))
    }
}
