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

    /// Adds the slots of a group that pass `test` to `found`, until it has `enough`.
    #[inline(always)]
    pub(crate) fn select(
        &self,
        group: usize,
        mut found: Selection,
        enough: usize,
        test: impl Fn(Slot<'_>, Tag) -> bool,
    ) -> Selection {
        for slot in self.slots.group(group) {
            if found.count >= enough {
                break;
            }
            let tag = slot.tag();
            if test(slot, tag) {
                let (index, tag) =
                    if found.count == 0 { (slot.index, tag) } else { (found.index, found.tag) };
                found = Selection { count: found.count + 1, index, tag };
            }
        }
        found
    }

    #[inline]
    pub(crate) fn first_of(&self, found: Selection) -> Option<(Slot<'_>, Tag)> {
        (found.count > 0).then(|| (self.slots.get(found.index), found.tag))
    }

    /// Two different groups, unless there is only one.
    #[inline]
    pub(crate) fn groups_of(&self, hash: KeyHash) -> (usize, usize) {
        let first = reduce(hash.0, self.groups);
        let second = first + 1 + reduce(mix(hash.0), self.groups - 1);
        (first, if second < self.groups { second } else { second - self.groups })
    }

    pub(crate) fn both(&self, hash: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        let (first, second) = self.groups_of(hash);
        self.slots.group(first).chain(self.slots.group(second))
    }

    /// The first slot whose tag names the key and passes `test`.
    #[inline(always)]
    pub(crate) fn find_where(
        &self,
        hash: KeyHash,
        mut test: impl FnMut(Slot<'_>, Tag) -> bool,
    ) -> Option<(Slot<'_>, Tag)> {
        let (first, second) = self.groups_of(hash);
        for group in [first, second] {
            for slot in self.slots.group(group) {
                let tag = slot.tag();
                if tag.key() == hash.fingerprint() && test(slot, tag) {
                    return Some((slot, tag));
                }
            }
        }
        None
    }

    /// The slot in which the key can be decided on.
    pub(crate) fn find(&self, hash: KeyHash) -> Option<(Slot<'_>, Tag)> {
        self.find_where(hash, |slot, tag| slot.is_in_use(tag))
    }
}

/// Some of a group's slots: how many, and the first.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub(crate) count: usize,
    index: usize,
    tag: Tag,
}

impl Selection {
    pub(crate) const NONE: Self = Self { count: 0, index: 0, tag: Tag(0) };
}
