//! The word that says whose a slot is, under which rule, and who may change that.

/// Which plan, and which of its two copies of the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RuleId(u64);

impl RuleId {
    pub(crate) fn new(plan: usize, version: u64) -> Self {
        Self(2 * plan as u64 + version % 2)
    }

    #[inline]
    pub(crate) fn plan(self) -> usize {
        self.0 as usize / 2
    }

    #[inline]
    pub(crate) fn copy(self) -> usize {
        self.0 as usize % 2
    }
}

/// In every phase but `Vacant` and `Open`, one thread owns the slot, and only it ends the phase.
/// From `Open` on, everybody decides on the slot regardless, so a stalled owner stops nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Vacant,
    /// The owner is writing the first state of a new key.
    Reserved,
    /// The new key lost a race, and the owner is to give the slot up.
    Aborted,
    /// The state is ready. Anybody may check that the key has no other slot, and lock it for its owner.
    Candidate,
    Open,
    /// In use, and kept from eviction and from other threads' moves.
    Locked,
    /// The key is gone once the head has changed sides.
    Evicting,
    /// The new rule applies once the head has changed sides.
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
const RULE: Field = PHASE.then(6);
/// Counts changes of rule. Its lowest bit is the side that the head is on.
const MOVES: Field = RULE.then(7);
/// Counts the slot's keys, so that a key that comes back does not revive an old seal.
const TENANCY: Field = MOVES.then(4);
const KEY: Field = TENANCY.then(40);
const MOVING: u64 = 1 << RULE.bits;
const _: () = assert!(2 * crate::base::MOST_PLANS <= 1 << RULE.bits);
const _: () = assert!(KEY.shift + KEY.bits == 64 && 2 * MOVING == 1 << PHASE.bits);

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
pub(crate) struct Tag(pub(crate) u64);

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
    pub(crate) fn side(self) -> u64 {
        self.get(MOVES) % 2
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
            moving => Phase::Moving(RuleId(moving % MOVING)),
        }
    }

    /// The same as comparing [`phase`](Self::phase), without its jump table.
    #[inline]
    pub(crate) fn is(self, phase: Phase) -> bool {
        self == self.with(phase)
    }

    #[inline]
    pub(crate) fn with(self, phase: Phase) -> Self {
        let code = match phase {
            Phase::Vacant => 0,
            Phase::Reserved => 1,
            Phase::Aborted => 2,
            Phase::Candidate => 3,
            Phase::Open => 4,
            Phase::Locked => 5,
            Phase::Evicting => 6,
            Phase::Moving(rule) => MOVING + rule.0,
        };
        self.set(PHASE, code)
    }

    #[inline]
    pub(crate) fn with_rule(self, rule: RuleId) -> Self {
        self.set(RULE, rule.0)
    }

    /// The tag once a move to `rule` is over.
    pub(crate) fn moved(self, rule: RuleId) -> Self {
        self.with_rule(rule).set(MOVES, self.get(MOVES) + 1).with(Phase::Open)
    }

    /// The tag of the slot's next key.
    #[inline]
    pub(crate) fn reserved_for(self, key: Fingerprint) -> Self {
        self.set(KEY, key.0).set(TENANCY, self.get(TENANCY) + 1).with(Phase::Reserved)
    }

    /// The bits that stay the same while one key has the slot.
    #[inline]
    pub(crate) fn tenant(self) -> u64 {
        self.0 & (KEY.mask() | TENANCY.mask())
    }
}
