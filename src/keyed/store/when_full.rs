//! The choice of what a full table does.

/// What happens to a new key when each of the 16 slots that it could take belongs to a live key.
///
/// Whichever you choose, [`Keyed::pressure`](crate::Keyed::pressure) counts what it cost.
///
/// | | a new key | can a key exceed its limit? |
/// |---|---|---|
/// | `Share` | borrows from a shared limit, or is refused | only by a charge that finds no room |
/// | `Refuse` | is refused | the same |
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
    /// [`charge`](crate::Limiter::charge) and `settle` cannot be refused, so they take all that the
    /// overflow has left, and the rest is forgiven: of 36,000 at `10/s`, 10 count. A key without a slot gets
    /// no refund. Each plan has its own overflow, which a key can use under each of them, and a key with a
    /// quota of its own has none.
    #[default]
    Share,
    /// It passes, uncounted.
    Admit,
    /// It is refused until there is room. A `charge` cannot be refused, so it is forgiven.
    Refuse,
    /// It takes the slot of the key that has used least among those 16, so nobody is refused for room.
    ///
    /// The evicted key is forgiven what it had used and not yet earned back, and nothing else. Keys are
    /// compared by whole permits, with one more for having been refused, and chance breaks ties.
    ///
    /// A hog is safely held once its second call is counted. Until then it looks like any key of the
    /// flood, which lasts about `1.9 * max_keys` newcomers: 0.19 s at 10,000 keys and 100,000 new ones a
    /// second. A client whose calls are much further apart than that is rarely limited. And somebody who can
    /// make a great many keys heavier than their own can have it forgotten. So do not use this where each
    /// attempt matters, as with passwords.
    Evict,
}
