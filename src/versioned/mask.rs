//! A head word that passes from one rule to the next in a single swap.
//!
//! The word is stored XORed with a mask, which is a hash of whatever it belongs to: the rule's version,
//! and in a table the key too. Suppose that a thread loads the head and stalls, and the rule changes.
//! Its swap then expects the old mask and fails, but for one chance in 2^63. So it cannot add a cost
//! in the old rule's units, or charge another key.
//!
//! The word's top bit is its *parity*, which flips at each change. It tells a reader whether a change
//! that is under way has taken effect yet.

use crate::base::Clock;
use crate::base::sync::{AtomicU64, Ordering};
use crate::rule::{HEAD_MAX, Rule, State, swap};

/// The state has passed to another key or rule since it was looked up, so the caller must start again.
pub(crate) struct Stale;

/// Spreads every bit of `word` over the result.
#[inline]
pub(crate) fn mix(word: u64) -> u64 {
    let product = u128::from(word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// A head word, as one rule sees it.
#[derive(Clone, Copy)]
pub(crate) struct MaskedHead<'a> {
    word: &'a AtomicU64,
    mask: u64,
}

impl<'a> MaskedHead<'a> {
    /// `hash` says whose the word is. Only the lowest bit of `parity` counts.
    #[inline]
    pub(crate) fn new(word: &'a AtomicU64, hash: u64, parity: u64) -> Self {
        Self { word, mask: hash & HEAD_MAX | parity << 63 }
    }

    /// The parity that `word` has now. It acquires what was written before the parity flipped.
    #[inline]
    pub(crate) fn parity_of(word: &AtomicU64) -> u64 {
        word.load(Ordering::Acquire) >> 63
    }

    /// Two changes bring the parity back, so the caller must go on to check that there were none.
    #[inline]
    pub(crate) fn load(self) -> Result<u64, Stale> {
        let head = self.word.load(Ordering::Acquire) ^ self.mask;
        if head <= HEAD_MAX { Ok(head) } else { Err(Stale) }
    }

    /// For a word that nobody else may write yet. If it had another owner, a fence must come
    /// first, so that a thread that still expects that owner, and loads this, sees that it has changed.
    #[inline]
    pub(crate) fn store(self, head: u64) {
        self.word.store(head ^ self.mask, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn swap(self, old: u64, new: u64) -> bool {
        self.hand_over(old, self, new)
    }

    /// Replaces `old` with a head of the `next` rule's.
    #[inline]
    pub(crate) fn hand_over(self, old: u64, next: Self, new: u64) -> bool {
        swap(self.word, old ^ self.mask, new ^ next.mask)
    }

    /// Flips the parity and hands the word to nobody, so that all who use it start again.
    #[inline]
    pub(crate) fn retire(self, old: u64) -> bool {
        self.swap(old, old | !HEAD_MAX)
    }
}

/// Converts `state` from the `old` rule to the `new`, while others go on deciding on it.
///
/// `hand_over` swaps the old head for the converted one, which is when the new rule takes effect.
pub(crate) fn carry_over<R: Rule, S: State>(
    [old, new]: [&R; 2],
    state: &S,
    clock: &impl Clock,
    hand_over: impl Fn(u64, u64) -> bool,
) -> Result<(), S::Stale> {
    loop {
        let head = state.head()?;
        let now = clock.now_nanos();
        if !old.finish_step(state, head, now)?
            && hand_over(head, new.convert(old, state, head, now)?)
        {
            return Ok(());
        }
    }
}
