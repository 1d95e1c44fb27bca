//! Words that one thread rewrites while others copy them out, without either waiting.

use std::array;

use crate::base::sync::{AtomicU64, Ordering};

/// The version while the words are being written.
const WRITING: u64 = u64::MAX;

/// A sequence lock. A reader's copy is whole only if the version is the same before and after.
pub(crate) struct SeqLock<const WORDS: usize> {
    version: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> SeqLock<WORDS> {
    /// A lock with nothing to read yet.
    pub(crate) fn new() -> Self {
        Self { version: WRITING.into(), words: array::from_fn(|_| 0.into()) }
    }

    /// There must be one writer at a time, and `version` must be new.
    ///
    /// The start is released, so a reader that is turned away also sees what the writer did before, such as
    /// pointing readers at another lock. Otherwise it could keep coming back to this one.
    ///
    /// Each word is released, so a reader that sees any of them also sees that the old version is
    /// gone. The new version is released, so a reader that sees it also sees all the words.
    pub(crate) fn write(&self, version: u64, words: impl IntoIterator<Item = u64>) {
        self.version.store(WRITING, Ordering::Release);
        for (index, word) in words.into_iter().enumerate() {
            self.words[index].store(word, Ordering::Release);
        }
        self.version.store(version, Ordering::Release);
    }

    /// What `read` makes of the words, with their version, unless a write got in the way.
    ///
    /// `read` can be given a mix of old and new words, and must not panic on them.
    #[inline(always)]
    pub(crate) fn read<T>(&self, read: impl FnOnce(Reader<'_>) -> T) -> Option<(T, u64)> {
        let version = self.version.load(Ordering::Acquire);
        let value = read(Reader(self.words.iter()));
        (version != WRITING && self.is_at(version)).then_some((value, version))
    }

    /// Whether no write has begun since `version`. The loads that it vouches for must acquire.
    #[inline]
    pub(crate) fn is_at(&self, version: u64) -> bool {
        self.version.load(Ordering::Relaxed) == version
    }
}

/// Loads the words one by one, so that a reader pays only for those that it wants.
pub(crate) struct Reader<'a>(std::slice::Iter<'a, AtomicU64>);

impl Iterator for Reader<'_> {
    type Item = u64;

    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        self.0.next().map(|word| word.load(Ordering::Acquire))
    }
}
