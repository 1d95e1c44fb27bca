//! Where a key's slot is.
//!
//! A key lives in one of two groups of eight slots, so a lookup reads at most 16 tags and the table
//! never grows, rehashes or needs sweeping. A new key goes to the emptier group, which keeps the
//! groups so even that `max_keys` live keys fit in 1.9 times as many slots.

use super::slot::{GROUP, Layout, Slot, Slots};
use super::tag::{Fingerprint, Tag};
use crate::base::ConfigError;
use crate::versioned::mix;

/// A key's hash, with its bits mixed, since a user's hasher may leave patterns.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyHash(pub(crate) u64);

impl KeyHash {
    /// One to one, so that it adds no collisions.
    #[inline]
    pub(crate) fn new(hash: u64) -> Self {
        let hash = (hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        Self((hash ^ hash >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93))
    }

    /// From the low bits, since the high ones choose the first group.
    #[inline]
    pub(crate) fn fingerprint(self) -> Fingerprint {
        Fingerprint::of(self.0)
    }
}

/// Maps the high bits of `hash` evenly onto `0..len`.
#[inline]
pub(crate) fn reduce(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}

pub(crate) struct Table {
    pub(crate) slots: Slots,
    pub(crate) groups: usize,
}

impl Table {
    /// A table of up to 256 KiB stays in a core's own caches, where a prefetch only costs time.
    const CACHED_GROUPS: usize = 2_048;

    pub(crate) fn new(max_keys: usize, layout: Layout) -> Result<Self, ConfigError> {
        // Small tables need spare slots too: threads that race with one new key each hold one briefly.
        let least = if max_keys <= GROUP / 2 { 2 * max_keys } else { 2 * GROUP };
        let len = (max_keys.saturating_mul(19) / 10 / GROUP * GROUP).max(least);
        Ok(Self { slots: Slots::new(len, layout)?, groups: len.div_ceil(GROUP) })
    }

    #[inline]
    pub(crate) fn first_group(&self, hash: KeyHash) -> usize {
        reduce(hash.0, self.groups)
    }

    /// It is another than the first, unless there is only one.
    #[inline]
    pub(crate) fn second_group(&self, hash: KeyHash) -> usize {
        let second = self.first_group(hash) + 1 + reduce(mix(hash.0), self.groups - 1);
        second.checked_sub(self.groups).unwrap_or(second)
    }

    /// Every slot that the key can have.
    pub(crate) fn around(&self, hash: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        self.slots.group(self.first_group(hash)).chain(self.slots.group(self.second_group(hash)))
    }

    /// Fetches the second group beside the first, so that their cache misses overlap.
    #[inline(always)]
    pub(crate) fn prefetch_second(&self, hash: KeyHash) {
        if self.groups > Self::CACHED_GROUPS {
            self.slots.prefetch(self.second_group(hash));
        }
    }

    /// A slot whose tag names the key, in any phase. While the key is being inserted or evicted, it may
    /// not be the slot that is in use.
    #[inline(always)]
    pub(crate) fn find_quickly(&self, hash: KeyHash) -> Option<(Slot<'_>, Tag)> {
        match self.slots.find_in(self.first_group(hash), hash.fingerprint()) {
            None if self.groups > 1 => {
                self.slots.find_in(self.second_group(hash), hash.fingerprint())
            }
            found => found,
        }
    }

    /// The first slot whose tag names the key and passes `test`.
    #[inline(always)]
    pub(crate) fn find_where(
        &self,
        hash: KeyHash,
        mut test: impl FnMut(Slot<'_>, Tag) -> bool,
    ) -> Option<(Slot<'_>, Tag)> {
        for &group in &[self.first_group(hash), self.second_group(hash)][..self.groups.min(2)] {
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
    #[inline]
    pub(crate) fn find(&self, hash: KeyHash) -> Option<(Slot<'_>, Tag)> {
        self.find_where(hash, |slot, tag| slot.is_in_use(tag))
    }
}
