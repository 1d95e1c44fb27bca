//! Where a key's slot is.
//!
//! A key lives in one of two groups of eight slots, so a lookup reads at most 16 tags and the table
//! never grows, rehashes or needs sweeping. A new key goes to the emptier group, which keeps the
//! groups so even that `max_keys` live keys fit in 1.9 times as many slots.
//!
//! In each group a key has a *home* slot, where both searching and filling start. Most keys get their
//! first home, so the processor predicts the match and reads the clock while the slot is being fetched.

use crate::base::ConfigError;
use crate::live::{Fingerprint, GROUP, Phase, Slot, Slots, Tag, mix, reduce};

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
        // Small tables need spare slots too: threads that race with one new key each hold one briefly.
        let least = if max_keys <= GROUP / 2 { 2 * max_keys } else { 2 * GROUP };
        (max_keys.saturating_mul(19) / 10 / GROUP * GROUP).max(least)
    }

    pub(crate) fn new(max_keys: usize, ring_len: usize) -> Result<Self, ConfigError> {
        let len = Self::slots_for(max_keys);
        Ok(Self { slots: Slots::new(len, ring_len)?, groups: len.div_ceil(GROUP) })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.groups).flat_map(|group| self.slots.group(group * GROUP))
    }

    #[inline(always)]
    pub(crate) fn vacant_around(&self, home: usize) -> Room {
        let mut room = Room { home, count: 0, first: 0 };
        for slot in self.slots.group(home) {
            if slot.tag().is(Phase::Vacant) && slot.index % GROUP < self.slots.width {
                room.add(slot);
            }
        }
        room
    }

    #[inline]
    pub(crate) fn first_of(&self, room: Room) -> Option<Slot<'_>> {
        (room.count > 0).then(|| self.slots.get(room.first))
    }

    #[inline]
    pub(crate) fn group(&self, home: usize) -> impl Iterator<Item = Slot<'_>> {
        self.slots.group(home)
    }

    /// Slots in two different groups, unless there is only one.
    #[inline]
    pub(crate) fn homes_of(&self, hash: KeyHash) -> (usize, usize) {
        let len = self.groups * GROUP;
        let first = reduce(hash.0, len);
        let second = first + GROUP * (1 + reduce(mix(hash.0), self.groups - 1));
        (first, if second < len { second } else { second - len })
    }

    pub(crate) fn both(&self, hash: KeyHash) -> impl Iterator<Item = Slot<'_>> {
        let (first, second) = self.homes_of(hash);
        self.slots.group(first).chain(self.slots.group(second))
    }

    /// Fetches the next likeliest lines beside the first home's, so that their cache misses overlap.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: KeyHash) {
        let (first, second) = self.homes_of(hash);
        self.slots.prefetch(second);
        self.slots.prefetch(first ^ (GROUP / 2));
    }

    /// The first slot whose tag names the key and passes `test`.
    #[inline(always)]
    pub(crate) fn find_where(
        &self,
        hash: KeyHash,
        mut test: impl FnMut(Slot<'_>, Tag) -> bool,
    ) -> Option<(Slot<'_>, Tag)> {
        let (first, second) = self.homes_of(hash);
        for home in [first, second] {
            for slot in self.slots.group(home) {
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

/// Free slots of one group: how many were found, and the first.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) home: usize,
    pub(crate) count: usize,
    first: usize,
}

impl Room {
    #[inline]
    pub(crate) fn add(&mut self, slot: Slot<'_>) {
        if self.count == 0 {
            self.first = slot.index;
        }
        self.count += 1;
    }
}
