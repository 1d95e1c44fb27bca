//! The permits that one node has prepaid for one key.
//!
//! **Model.** Two batches: the one being served and the one fetched ahead. Each has its own
//! deadline, because Redis charged it on the promise that it is not spent later than that.
//!
//! **Word.** `deadline << 20 | permits`, the deadline in the caller's ticks. One CAS checks both, so
//! a permit is taken once, and never under another batch's deadline. The rest of a batch that is
//! replaced is dropped and not carried over.
//!
//! **Stamp.** Redis's time at the grant, which tells a refund what window to credit. A taker may see
//! an older batch's stamp, which can only credit less, but never a newer one's.

use crate::base::sync::{AtomicU64, Ordering};

const PERMIT_BITS: u32 = 20;
pub(crate) const MOST_PERMITS: u64 = (1 << PERMIT_BITS) - 1;

pub(crate) struct Stock {
    batches: [Batch; 2],
    /// One while a batch is being fetched. Only the fetcher calls `fill`.
    fetching: AtomicU64,
}

struct Batch {
    word: AtomicU64,
    stamp: AtomicU64,
}

/// The permits in `word` that may still be served.
#[inline]
fn usable(word: u64, now: u64) -> u64 {
    if now < word >> PERMIT_BITS { word & MOST_PERMITS } else { 0 }
}

impl Stock {
    pub(crate) fn new() -> Self {
        let batch = || Batch { word: AtomicU64::new(0), stamp: AtomicU64::new(0) };
        Self { batches: [batch(), batch()], fetching: AtomicU64::new(0) }
    }

    #[inline]
    fn words(&self) -> [u64; 2] {
        self.batches.each_ref().map(|batch| batch.word.load(Ordering::Relaxed))
    }

    /// Takes `n` permits, which is above zero, from the batch that ends first. Returns its stamp.
    #[inline]
    pub(crate) fn take(&self, n: u64, now: u64) -> Option<u64> {
        let [first, second] = self.words();
        let first = usize::from(second < first);
        [first, 1 - first].into_iter().find_map(|index| {
            let batch = &self.batches[index];
            // Before the word, and Acquire, so that the word is at least as new as the stamp.
            let stamp = batch.stamp.load(Ordering::Acquire);
            let mut word = batch.word.load(Ordering::Relaxed);
            while usable(word, now) >= n {
                let relaxed = Ordering::Relaxed;
                match batch.word.compare_exchange(word, word - n, relaxed, relaxed) {
                    Ok(_) => return Some(stamp),
                    Err(newer) => word = newer,
                }
            }
            None
        })
    }

    /// The permits that may still be served at `now`. At zero, that is all that were not taken.
    pub(crate) fn left(&self, now: u64) -> u64 {
        self.words().into_iter().map(|word| usable(word, now)).sum()
    }

    /// Makes the caller the fetcher, if a batch is too low for `n` and nobody else is fetching.
    #[inline]
    pub(crate) fn claim(&self, n: u64, now: u64) -> bool {
        self.words().into_iter().any(|word| usable(word, now) < n)
            && self.fetching.load(Ordering::Relaxed) == 0
            // Acquire: sees the last fetcher's batch, and so does not replace it.
            && self.fetching.swap(1, Ordering::Acquire) == 0
    }

    /// Replaces the lower batch. Returns the permits that were dropped with it.
    pub(crate) fn fill(&self, permits: u64, deadline: u64, stamp: u64, now: u64) -> u64 {
        let [first, second] = self.words().map(|word| usable(word, now));
        let batch = &self.batches[usize::from(second < first)];
        let word = deadline << PERMIT_BITS | permits.min(MOST_PERMITS);
        let old = batch.word.swap(word, Ordering::Relaxed);
        // Release, and after the word: whoever sees this stamp can no longer take from the old batch.
        batch.stamp.store(stamp, Ordering::Release);
        old & MOST_PERMITS
    }

    /// Ends a claim, with or without a `fill`.
    pub(crate) fn release(&self) {
        // Release: publishes the batch to the next fetcher.
        self.fetching.store(0, Ordering::Release);
    }
}
