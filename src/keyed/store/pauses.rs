//! Pauses of single keys. They are kept apart from the slots, so a pause needs no room in the table,
//! and survives an eviction.
//!
//! A key's entry is in one bucket of one segment. When all of its buckets are full of running pauses,
//! a segment four times as large is added. Nothing is allocated before the first pause.

use std::sync::{OnceLock, PoisonError};
use std::time::Duration;

use crate::base::Clock;
use crate::base::sync::{AtomicU64, Mutex, Ordering};
use crate::keyed::table::{KeyHash, reduce};
use crate::versioned::Pause;

/// Together they have 22 million entries.
const SEGMENTS: usize = 12;

#[derive(Default)]
struct Entry {
    /// Setting the pause publishes it, so it is relaxed. It changes only once that pause is over.
    key: AtomicU64,
    pause: Pause,
}

type Bucket = [Entry; 4];

#[derive(Default)]
pub(crate) struct KeyPauses {
    segments: [OnceLock<Box<[Bucket]>>; SEGMENTS],
    /// Held while a pause is set. Decisions never take it.
    writing: Mutex<()>,
}

impl KeyPauses {
    #[inline]
    fn entries(&self, hash: KeyHash) -> impl Iterator<Item = &Entry> {
        let segments = self.segments.iter().map_while(OnceLock::get);
        segments.flat_map(move |buckets| &buckets[reduce(hash.0, buckets.len())])
    }

    /// The key's pause and when it ends, if it has had one lately.
    #[inline]
    pub(super) fn find(&self, hash: KeyHash) -> Option<(&Pause, u64)> {
        self.entries(hash).find_map(|entry| {
            // In the other order, the entry could pass to another key in between, with its pause.
            let until_nanos = entry.pause.until_nanos()?;
            (entry.key.load(Ordering::Relaxed) == hash.0).then_some((&entry.pause, until_nanos))
        })
    }

    pub(crate) fn extend(&self, hash: KeyHash, clock: &impl Clock, by: Duration) {
        let _only_writer = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let now = clock.now_nanos();
        for (index, segment) in self.segments.iter().enumerate() {
            segment.get_or_init(|| (0..1 << (2 * index)).map(|_| Bucket::default()).collect());
            let own = self.entries(hash).find(|entry| entry.key.load(Ordering::Relaxed) == hash.0);
            if let Some(entry) =
                own.or_else(|| self.entries(hash).find(|entry| entry.pause.is_forgotten(now)))
            {
                entry.key.store(hash.0, Ordering::Relaxed);
                return entry.pause.extend(clock, by);
            }
        }
    }

    pub(super) fn end(&self, hash: KeyHash) {
        let _only_writer = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.find(hash).inspect(|(pause, _)| pause.end());
    }
}
