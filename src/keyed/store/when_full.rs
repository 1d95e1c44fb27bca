//! The choice of what a full table does.

/// What happens to a new key when each of the 16 slots that it could take belongs to a live key.
///
/// Whichever you choose, [`Keyed::pressure`](crate::Keyed::pressure) counts what it cost.
///
/// | | a new key | can a key exceed its limit? |
/// |---|---|---|
/// | `Share` | borrows from a shared limit, or is refused | no |
/// | `Refuse` | is refused | no |
/// | `Evict` | passes, and is counted | only the lightest keys, by what they had used |
/// | `Admit` | passes, uncounted | yes, any key without a slot |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It borrows from an overflow limit that it shares with other newcomers, so no key exceeds its own.
    ///
    /// A key that later gets a slot starts with that limit's use. So that this ends with the flood, the
    /// overflow lends only what it will have earned back by the time there is a free slot, and a bucket
    /// one permit more. If a slot will be free in 3 s, a bucket of `1/s burst 10` lends 4 permits. A fixed
    /// window lends its whole limit, and a sliding one hardly anything. The rest is refused.
    ///
    /// A key with a quota of its own has no overflow. [`charge`](crate::Limiter::charge) cannot be
    /// refused, so what it takes beyond the loan is forgiven. A key without a slot gets no refund.
    #[default]
    Share,
    /// It passes, uncounted.
    Admit,
    /// It is refused until there is room.
    Refuse,
    /// It takes the slot of the key that has used least among those 16, so nobody is refused for room.
    ///
    /// The evicted key is forgiven what it had used and not yet earned back, and nothing else. Having
    /// been refused counts as one more permit used. So in a flood of keys that take one permit each, a
    /// key that has taken two, or is pressing against its limit, is never the one to go. But somebody who
    /// can make a great many keys look heavier than their own can have it forgotten, so do not use this
    /// where each attempt matters, as with passwords.
    Evict,
}
