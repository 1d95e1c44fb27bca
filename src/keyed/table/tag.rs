//! The word that says whose a slot is, under which rule, and who may change that.
//!
//! Every change of phase is a method of [`Tag`], named as on these arrows:
//!
//! ```text
//!            reserve            propose             elect           begin_move
//!   Vacant ----------> Reserved -------> Candidate -------> Locked ------------> Moving
//!    ^  ^               ^    |               |              |    ^ <------------
//!    |  |               |    | abort         | abort unlock |    | lock   end_move
//!    |  |    vacate     |    v               |              v    |
//!    |  +---------------|-- Aborted <--------+               Open
//!    |                  | reserve                           |    ^
//!    |       vacate     |            begin_evict            |    |
//!    +-------------- Evicting <-----------------------------+    |
//!                       +----------------------------------------+
//!                                   cancel_evict
//! ```
//!
//! A thread that takes a slot out of `Vacant` or `Open`, by a swap, *owns* it until it is back in one
//! of the two. Other threads can `abort` or `elect`; every other step is the owner's. In `Locked`,
//! `Moving` and `Evicting` everybody goes on deciding on the slot, so a stalled owner stops nobody.

use crate::base::MOST_PLANS;
use crate::base::sync::counter_bits;

/// Which rule a slot is under: one of the two copies of a plan's, or the key's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RuleId(u64);

impl RuleId {
    /// The rule of the quota that is stored with the slot.
    pub(crate) const OWN: Self = Self(2 * MOST_PLANS as u64);

    #[inline]
    pub(crate) fn new(plan: usize, version: u64) -> Self {
        Self(2 * plan as u64 + version % 2)
    }

    /// For [`OWN`](Self::OWN), this is past every plan.
    #[inline]
    pub(crate) fn plan(self) -> usize {
        self.0 as usize / 2
    }

    /// The parity of the plan's version.
    #[inline]
    pub(crate) fn copy(self) -> u64 {
        self.0 % 2
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Vacant,
    /// The owner is writing the first state of a new key.
    Reserved,
    /// The key has another slot, or may have, so the owner is to give this one up.
    Aborted,
    /// The state is ready. Anybody may check that the key has no other slot, and elect this one.
    Candidate,
    /// In use, with no owner.
    Open,
    /// In use, and kept from eviction and from other threads' moves.
    Locked,
    /// In use until the head's parity flips. The key is gone then.
    Evicting,
    /// In use. This rule applies once the head's parity flips.
    Moving(RuleId),
}

#[derive(Clone, Copy)]
struct Field {
    shift: u32,
    bits: u32,
}

impl Field {
    const fn then(self, bits: u32) -> Self {
        Self { shift: self.shift + self.bits, bits }
    }

    const fn mask(self) -> u64 {
        ((1 << self.bits) - 1) << self.shift
    }
}

const PHASE: Field = Field { shift: 0, bits: 7 };
const RULE: Field = PHASE.then(7);
/// A note for the table's `WhenFull` policy, which says what it means.
const MARK: Field = RULE.then(1);
/// Counts changes of rule. Its lowest bit is the parity of the head.
const MOVES: Field = MARK.then(counter_bits(5));
/// Counts the slot's keys, so that a key that comes back does not get its old XOR mask again.
const GENERATION: Field = MOVES.then(counter_bits(4));
const KEY: Field = GENERATION.then(40);
/// The first of the phase codes for `Moving`.
const MOVING: u64 = 8;
const _: () = assert!(KEY.shift + KEY.bits <= 64 && MOVING + RuleId::OWN.0 < 1 << PHASE.bits);

/// What a tag keeps of a key's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    #[inline]
    pub(crate) fn of(hash: u64) -> Self {
        Self(hash % (1 << KEY.bits))
    }
}

/// Zero is a vacant slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tag(pub(super) u64);

impl Tag {
    #[inline]
    fn get(self, field: Field) -> u64 {
        (self.0 & field.mask()) >> field.shift
    }

    #[inline]
    fn set(self, field: Field, value: u64) -> Self {
        Self(self.0 & !field.mask() | (value << field.shift) & field.mask())
    }

    #[inline]
    pub(crate) fn key(self) -> Fingerprint {
        Fingerprint(self.get(KEY))
    }

    #[inline]
    pub(crate) fn rule(self) -> RuleId {
        RuleId(self.get(RULE))
    }

    #[inline]
    pub(crate) fn parity(self) -> u64 {
        self.get(MOVES) % 2
    }

    #[inline]
    pub(crate) fn is_marked(self) -> bool {
        self.get(MARK) != 0
    }

    #[inline]
    pub(crate) fn marked(self, is_marked: bool) -> Self {
        self.set(MARK, is_marked.into())
    }

    /// The bits that stay the same while one key has the slot.
    #[inline]
    pub(super) fn key_bits(self) -> u64 {
        self.0 & (KEY.mask() | GENERATION.mask())
    }

    /// The bits that stay the same while one key has the slot under one rule.
    #[inline]
    pub(super) fn key_and_rule_bits(self) -> u64 {
        self.0 & !(PHASE.mask() | MARK.mask())
    }

    /// A byte that is as good as random, for this tag and `seed`.
    #[inline]
    pub(crate) fn draw(self, seed: u64) -> u64 {
        (self.0 ^ seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56
    }

    /// A number that changes whenever the slot's key or rule does.
    #[inline]
    pub(super) fn changes(self) -> u32 {
        (self.get(MOVES) | self.get(GENERATION) << MOVES.bits) as u32
    }

    #[inline]
    pub(crate) fn phase(self) -> Phase {
        match self.get(PHASE) {
            0 => Phase::Vacant,
            1 => Phase::Reserved,
            2 => Phase::Aborted,
            3 => Phase::Candidate,
            4 => Phase::Open,
            5 => Phase::Locked,
            6 => Phase::Evicting,
            moving => Phase::Moving(RuleId(moving - MOVING)),
        }
    }

    /// The same as comparing [`phase`](Self::phase), without its jump table.
    #[inline]
    pub(crate) fn is(self, phase: Phase) -> bool {
        self.get(PHASE) == phase.code()
    }

    /// Whether it is open and under either copy of `plan`, in one comparison.
    #[inline]
    pub(crate) fn is_open_on(self, plan: usize) -> bool {
        let expected = Self(0).set(PHASE, Phase::Open.code()).set(RULE, RuleId::new(plan, 0).0);
        (self.0 ^ expected.0) & (PHASE.mask() | RULE.mask()) & !(1 << RULE.shift) == 0
    }
}

impl Phase {
    #[inline]
    fn code(self) -> u64 {
        match self {
            Self::Vacant => 0,
            Self::Reserved => 1,
            Self::Aborted => 2,
            Self::Candidate => 3,
            Self::Open => 4,
            Self::Locked => 5,
            Self::Evicting => 6,
            Self::Moving(rule) => MOVING + rule.0,
        }
    }
}

/// The transitions. Each gives the next tag, for the caller to swap or store.
impl Tag {
    #[inline]
    fn step(self, from: &[Phase], to: Phase) -> Self {
        debug_assert!(from.contains(&self.phase()), "{:?} cannot become {to:?}", self.phase());
        self.set(PHASE, to.code())
    }

    /// The tag of a slot that has no key and is never evicted.
    pub(crate) fn permanent(rule: RuleId) -> Self {
        Self(0).set(RULE, rule.0).set(PHASE, Phase::Open.code())
    }

    #[inline]
    pub(crate) fn reserve(self, key: Fingerprint) -> Self {
        let next = self.set(KEY, key.0).set(GENERATION, self.get(GENERATION) + 1).marked(false);
        next.step(&[Phase::Vacant, Phase::Evicting], Phase::Reserved)
    }

    /// `rule` is the one that the first state was written for.
    #[inline]
    pub(crate) fn propose(self, rule: RuleId) -> Self {
        self.set(RULE, rule.0).step(&[Phase::Reserved], Phase::Candidate)
    }

    #[inline]
    pub(crate) fn elect(self) -> Self {
        self.step(&[Phase::Candidate], Phase::Locked)
    }

    #[inline]
    pub(crate) fn abort(self) -> Self {
        self.step(&[Phase::Reserved, Phase::Candidate], Phase::Aborted)
    }

    #[inline]
    pub(crate) fn vacate(self) -> Self {
        self.set(KEY, 0).step(&[Phase::Aborted, Phase::Evicting], Phase::Vacant)
    }

    #[inline]
    pub(crate) fn lock(self) -> Self {
        self.step(&[Phase::Open], Phase::Locked)
    }

    #[inline]
    pub(crate) fn unlock(self) -> Self {
        self.step(&[Phase::Locked], Phase::Open)
    }

    pub(crate) fn begin_move(self, rule: RuleId) -> Self {
        self.step(&[Phase::Locked], Phase::Moving(rule))
    }

    pub(crate) fn end_move(self, rule: RuleId) -> Self {
        let moved = self.set(RULE, rule.0).set(MOVES, self.get(MOVES) + 1);
        moved.step(&[Phase::Moving(rule)], Phase::Locked)
    }

    #[inline]
    pub(crate) fn begin_evict(self) -> Self {
        self.step(&[Phase::Open], Phase::Evicting)
    }

    #[inline]
    pub(crate) fn cancel_evict(self) -> Self {
        self.step(&[Phase::Evicting], Phase::Open)
    }
}
