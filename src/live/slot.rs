//! State whose key or rule can change under a running decision.
//!
//! A slot is a [`Tag`], a head and a ring. The words are stored *sealed*: XORed with a hash of their
//! key and rule. A thread that stalls, and then swaps a word that has passed to another key or rule,
//! expects the wrong seal and fails, but for one chance in 2^63. So it can neither charge a stranger
//! nor add a cost in old units. Each load checks afterwards that the tag is unchanged.
//!
//! The head's top bit is its *side*. Changing sides is the one swap at which a new rule, or an
//! eviction, takes effect.

use super::tag::{Phase, Tag};
use crate::base::ConfigError;
use crate::base::sync::{AtomicU64, Ordering, advise_huge_pages, prefetch};
use crate::rule::{HEAD_MAX, State, swap};

/// The slots in a [`Group`].
pub(crate) const GROUP: usize = 8;

#[derive(Default)]
struct Pair {
    tag: AtomicU64,
    head: AtomicU64,
}

/// two cache lines, which processors tend to fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Group([Pair; GROUP]);

/// A fixed number of slots, all vacant at first.
pub(crate) struct Slots {
    groups: Box<[Group]>,
    /// The usable slots in each group. Only a lone group has fewer than [`GROUP`].
    pub(crate) width: usize,
    rings: Box<[AtomicU64]>,
    ring_len: usize,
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
    pub(crate) fn new(len: usize, ring_len: usize) -> Result<Self, ConfigError> {
        let (groups, rings) = (allocate(len.div_ceil(GROUP))?, allocate(len * ring_len)?);
        Ok(Self { groups, width: len.min(GROUP), rings, ring_len })
    }

    pub(crate) fn bytes_each(ring_len: usize) -> usize {
        8 * (2 + ring_len)
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Slot<'_> {
        Slot { pair: &self.groups[index / GROUP].0[index % GROUP], slots: self, index }
    }

    /// Starts fetching a slot's cache line.
    #[inline]
    pub(crate) fn prefetch(&self, index: usize) {
        prefetch(self.groups.as_ptr().cast::<Pair>().wrapping_add(index));
    }

    /// All [`GROUP`] slots, so that a scan unrolls. Those past a lone group's width stay vacant.
    ///
    /// The slot at `home` comes first, and then the rest of its cache line.
    #[inline]
    pub(crate) fn group(&self, home: usize) -> impl Iterator<Item = Slot<'_>> {
        let pairs = &self.groups[home / GROUP].0;
        let indices = (0..GROUP).map(move |step| home ^ step);
        indices.map(move |index| Slot { pair: &pairs[index % GROUP], slots: self, index })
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

    /// For the owner, in a phase that nobody else can end.
    #[inline]
    pub(crate) fn set_tag(self, tag: Tag) {
        self.pair.tag.store(tag.0, Ordering::Release);
    }

    /// Whether the head has left the side that `tag` names.
    pub(crate) fn has_changed_sides(self, tag: Tag) -> bool {
        self.pair.head.load(Ordering::Acquire) >> 63 != tag.side()
    }

    /// Whether the key in `tag` can be decided on here.
    #[inline]
    pub(crate) fn is_in_use(self, tag: Tag) -> bool {
        tag.is(Phase::Open)
            || match tag.phase() {
                Phase::Vacant | Phase::Reserved | Phase::Aborted | Phase::Candidate => false,
                // If the tag has moved on, the head says nothing; the decision will find that out.
                Phase::Evicting => !self.has_changed_sides(tag) || self.tag() != tag,
                _ => true,
            }
    }

    #[inline]
    fn ring(self, index: usize) -> &'a AtomicU64 {
        &self.slots.rings[self.index * self.slots.ring_len + index]
    }

    /// Writes a reserved slot's whole state. The stores release, so that a thread that still expects
    /// the old key, and loads one of them, goes on to see the new tag.
    #[inline]
    pub(crate) fn fill(
        self,
        seals: Seals,
        head: u64,
        ring: impl Fn(usize) -> Result<u64, Stale>,
    ) -> Result<(), Stale> {
        for index in 0..self.slots.ring_len {
            self.ring(index).store(ring(index)? ^ seals.ring, Ordering::Release);
        }
        self.pair.head.store(head ^ seals.head, Ordering::Release);
        Ok(())
    }
}

/// The slot has another key or rule than it had a moment ago.
pub(crate) struct Stale;

#[derive(Clone, Copy)]
pub(crate) struct Seals {
    head: u64,
    /// A ring outlives changes of rule, so this depends on the key alone.
    ring: u64,
}

/// Spreads every bit of `word` over the result.
#[inline]
pub(crate) fn mix(word: u64) -> u64 {
    let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

impl Seals {
    /// For the key and rule in `tag`, where the rule is in its `version`th form.
    #[inline]
    pub(crate) fn new(tag: Tag, version: u64) -> Self {
        let hash = mix(tag.with(Phase::Vacant).0) ^ mix(version.rotate_left(32));
        Self { head: hash & HEAD_MAX | tag.side() << 63, ring: mix(tag.tenant()) }
    }
}

/// A slot's state, for as long as its tag and its rule stay as they were seen.
#[derive(Clone, Copy)]
pub(crate) struct Sealed<'a> {
    pub(crate) slot: Slot<'a>,
    pub(crate) tag: Tag,
    pub(crate) seals: Seals,
    /// The word that holds the rule's version, and that version. `None` if rules never change.
    pub(crate) version: Option<(&'a AtomicU64, u64)>,
}

impl Sealed<'_> {
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Stale> {
        let same_rule =
            self.version.is_none_or(|(word, seen)| word.load(Ordering::Acquire) == seen);
        if same_rule && self.slot.tag() == self.tag { Ok(()) } else { Err(Stale) }
    }

    /// Replaces `old` with a head under other seals.
    #[inline]
    pub(crate) fn reseal(&self, old: u64, new: u64, seals: Seals) -> bool {
        swap(&self.slot.pair.head, old ^ self.seals.head, new ^ seals.head)
    }

    /// Changes sides, and leaves no state on the other one.
    #[inline]
    pub(crate) fn retire(&self, head: u64) -> bool {
        self.swap_head(head, head | !HEAD_MAX)
    }
}

impl State for Sealed<'_> {
    type Stale = Stale;

    #[inline]
    fn version(&self) -> u32 {
        self.seals.head as u32
    }

    #[inline]
    fn head(&self) -> Result<u64, Stale> {
        let head = self.slot.pair.head.load(Ordering::Acquire) ^ self.seals.head;
        self.check()?;
        if head <= HEAD_MAX { Ok(head) } else { Err(Stale) }
    }

    #[inline]
    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.reseal(old, new, self.seals)
    }

    #[inline]
    fn ring(&self, index: usize) -> Result<u64, Stale> {
        let word = self.slot.ring(index).load(Ordering::Acquire) ^ self.seals.ring;
        self.check().map(|()| word)
    }

    #[inline]
    fn swap_ring(&self, index: usize, old: u64, new: u64) -> bool {
        swap(self.slot.ring(index), old ^ self.seals.ring, new ^ self.seals.ring)
    }
}
