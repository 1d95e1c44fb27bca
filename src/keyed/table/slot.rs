//! The memory of the slots. A slot is a [`Tag`], a head, a ring, and in some tables a quota.

use std::hint::select_unpredictable;

use super::tag::{Fingerprint, Phase, Tag};
use crate::base::ConfigError;
use crate::base::sync::{AtomicU64, Ordering, advise_huge_pages, prefetch};
use crate::rule::{PackedQuota, swap};
use crate::versioned::MaskedHead;

/// The slots in a [`Group`].
pub(crate) const GROUP: usize = 8;

#[derive(Default)]
struct Pair {
    tag: AtomicU64,
    head: AtomicU64,
}

/// Two cache lines, which processors tend to fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Group([Pair; GROUP]);

/// A key's own quota, once for each parity of its head. The owner writes the spare copy for a move.
type QuotaCopies = [[AtomicU64; 3]; 2];

/// What each slot has beside its tag and head.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) ring_len: usize,
    pub(crate) has_quota: bool,
}

impl Layout {
    pub(crate) fn bytes(self) -> usize {
        size_of::<Pair>()
            + 8 * self.ring_len
            + usize::from(self.has_quota) * size_of::<QuotaCopies>()
    }
}

/// A fixed number of slots, all vacant at first.
pub(crate) struct Slots {
    groups: Box<[Group]>,
    /// The usable slots. It is a multiple of [`GROUP`] in any table with more than one group.
    pub(crate) len: usize,
    rings: Box<[AtomicU64]>,
    ring_len: usize,
    quotas: Box<[QuotaCopies]>,
}

/// Every page is written here, so that no decision waits for the kernel to supply one.
fn allocate<T: Default>(len: usize) -> Result<Box<[T]>, ConfigError> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(ConfigError::new)?;
    advise_huge_pages(items.spare_capacity_mut());
    items.resize_with(len, T::default);
    Ok(items.into())
}

impl Slots {
    pub(crate) fn new(
        len: usize,
        Layout { ring_len, has_quota }: Layout,
    ) -> Result<Self, ConfigError> {
        let (groups, rings) = (allocate(len.div_ceil(GROUP))?, allocate(len * ring_len)?);
        let quotas = allocate(if has_quota { len } else { 0 })?;
        Ok(Self { groups, len, rings, ring_len, quotas })
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Slot<'_> {
        Slot { pair: &self.groups[index / GROUP].0[index % GROUP], slots: self, index }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.len).map(|index| self.get(index))
    }

    /// Starts fetching a group's two cache lines.
    #[inline]
    pub(crate) fn prefetch(&self, group: usize) {
        let first = self.groups.as_ptr().wrapping_add(group).cast::<Pair>();
        prefetch(first);
        prefetch(first.wrapping_add(GROUP / 2));
    }

    #[inline]
    pub(crate) fn prefetch_with_quotas(&self, group: usize) {
        self.prefetch(group);
        let quotas = self.quotas.as_ptr().wrapping_add(group * GROUP).cast::<u8>();
        (0..size_of::<[QuotaCopies; GROUP]>())
            .step_by(64)
            .for_each(|at| prefetch(quotas.wrapping_add(at)));
    }

    /// All [`GROUP`] slots of a group, so that a scan unrolls. Those past `len` stay vacant.
    #[inline]
    pub(crate) fn group(&self, group: usize) -> impl Iterator<Item = Slot<'_>> {
        let pairs = self.groups[group].0.iter().enumerate();
        pairs.map(move |(place, pair)| Slot { pair, slots: self, index: group * GROUP + place })
    }

    /// A slot of the group whose tag names the key. Where it is cannot be predicted, so the scan has no
    /// branches.
    #[inline(always)]
    pub(crate) fn find_in(&self, group: usize, key: Fingerprint) -> Option<(Slot<'_>, Tag)> {
        let (pairs, mut found) = (&self.groups[group].0, GROUP);
        for (place, pair) in pairs.iter().enumerate() {
            // It is only a hint, as the tag is loaded again.
            found = select_unpredictable(
                Tag(pair.tag.load(Ordering::Relaxed)).key() == key,
                place,
                found,
            );
        }
        let slot = Slot { pair: pairs.get(found)?, slots: self, index: group * GROUP + found };
        Some((slot, slot.tag())).filter(|(_, tag)| tag.key() == key)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Slot<'a> {
    pair: &'a Pair,
    slots: &'a Slots,
    pub(crate) index: usize,
}

impl<'a> Slot<'a> {
    /// Acquires the words that were written before the tag.
    #[inline]
    pub(crate) fn tag(self) -> Tag {
        Tag(self.pair.tag.load(Ordering::Acquire))
    }

    #[inline]
    pub(crate) fn swap_tag(self, old: Tag, new: Tag) -> bool {
        swap(&self.pair.tag, old.0, new.0)
    }

    /// For the owner, in a phase that nobody else can end. It releases what the owner wrote.
    #[inline]
    pub(crate) fn set_tag(self, tag: Tag) {
        self.pair.tag.store(tag.0, Ordering::Release);
    }

    /// Whether the move or eviction that `tag` announces has taken effect.
    pub(crate) fn has_flipped(self, tag: Tag) -> bool {
        MaskedHead::parity_of(&self.pair.head) != tag.parity()
    }

    /// Whether the key in `tag` can be decided on here.
    #[inline]
    pub(crate) fn is_in_use(self, tag: Tag) -> bool {
        tag.is(Phase::Open)
            || match tag.phase() {
                Phase::Vacant | Phase::Reserved | Phase::Aborted | Phase::Candidate => false,
                // If the tag has moved on, the head says nothing; the decision will find that out.
                Phase::Evicting => !self.has_flipped(tag) || self.tag() != tag,
                _ => true,
            }
    }

    #[inline]
    pub(super) fn head_word(self) -> &'a AtomicU64 {
        &self.pair.head
    }

    #[inline]
    pub(super) fn ring_len(self) -> usize {
        self.slots.ring_len
    }

    #[inline]
    pub(super) fn ring_word(self, index: usize) -> &'a AtomicU64 {
        &self.slots.rings[self.index * self.slots.ring_len + index]
    }

    /// The key's own quota under `tag`. It is whole only if the slot's tag is the same afterwards.
    #[inline]
    pub(crate) fn quota(self, tag: Tag) -> PackedQuota {
        let words = &self.slots.quotas[self.index][tag.parity() as usize];
        PackedQuota(words.each_ref().map(|word| word.load(Ordering::Acquire)))
    }

    /// For the owner. The words are released, so that a thread that loads one of them under an old
    /// tag goes on to see that the tag has changed.
    #[inline]
    pub(crate) fn set_quota(self, tag: Tag, quota: PackedQuota) {
        let words = &self.slots.quotas[self.index][tag.parity() as usize];
        words.iter().zip(quota.0).for_each(|(word, value)| word.store(value, Ordering::Release));
    }
}
