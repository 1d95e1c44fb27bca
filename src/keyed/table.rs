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
    /// The slots in use in each group. Only a table for under four keys has fewer than all.
    width: usize,
}

impl Table {
    pub(crate) fn slots_for(max_keys: usize) -> usize {
        (max_keys.saturating_mul(19) / 10 / GROUP * GROUP)
            .max(max_keys.saturating_mul(2).min(GROUP))
    }

    pub(crate) fn new(max_keys: usize, ring_len: usize) -> Result<Self, ConfigError> {
        let len = Self::slots_for(max_keys);
        Ok(Self {
            slots: Slots::new(len, ring_len)?,
            groups: len.div_ceil(GROUP),
            width: len.min(GROUP),
        })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.groups).flat_map(|group| self.group(group))
    }

    #[inline]
    fn group(&self, group: usize) -> impl Iterator<Item = Slot<'_>> {
        self.slots.group(group).take(self.width)
    }

    #[inline]
    pub(crate) fn first(&self, hash: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        self.group(reduce(hash.0, self.groups))
    }

    /// Any group but the first, if there is another.
    #[inline]
    pub(crate) fn second(&self, hash: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        let group = reduce(hash.0, self.groups) + 1 + reduce(mix(hash.0), self.groups - 1);
        let group = if group < self.groups { group } else { group - self.groups };
        self.slots.group(group).take(if self.groups > 1 { GROUP } else { 0 })
    }

    pub(crate) fn both(&self, hash: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        self.first(hash).chain(self.second(hash))
    }

    /// The slot in which the key can be decided on.
    #[inline(always)]
    pub(crate) fn find(&self, hash: KeyHash) -> Option<(Slot<'_>, Tag)> {
        find_in(self.first(hash), hash).or_else(|| find_in(self.second(hash), hash))
    }
}

#[inline(always)]
fn find_in<'a>(slots: impl Iterator<Item = Slot<'a>>, hash: KeyHash) -> Option<(Slot<'a>, Tag)> {
    slots
        .map(|slot| (slot, slot.tag()))
        .find(|&(slot, tag)| tag.key() == hash.fingerprint() && slot.is_in_use(tag))
}
