//! Pauses of single keys. They are kept apart from the slots, so a pause needs no room in the table,
//! and survives an eviction.
//!
//! A key's entry is in one bucket of one segment. When all of its buckets are full of running pauses,
//! a segment four times as large is added. Nothing is allocated before the first pause.

use std::sync::PoisonError;
use std::time::Duration;

use crate::base::Clock;
use crate::base::sync::{AtomicU64, Mutex, OnceLock, Ordering};
use crate::keyed::table::{KeyHash, reduce};
use crate::versioned::Pause;

/// Together they have 44 million entries.
const SEGMENTS: usize = 12;

#[derive(Default)]
struct Entry {
    /// Setting the pause publishes it, so it is relaxed. It changes only once that pause is over.
    key: AtomicU64,
    pause: Pause,
}

type Bucket = [Entry; 8];

struct Segment {
    /// Lasts as long as the longest pause here, so that a lookup can skip a segment that has none.
    longest: Pause,
    buckets: Box<[Bucket]>,
}

impl Segment {
    fn bucket(&self, hash: KeyHash) -> &Bucket {
        &self.buckets[reduce(hash.0, self.buckets.len())]
    }
}

#[derive(Default)]
pub(crate) struct KeyPauses {
    segments: [OnceLock<Segment>; SEGMENTS],
    /// Held while a pause is set. Decisions never take it.
    writing: Mutex<()>,
}

impl KeyPauses {
    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().map_while(OnceLock::get)
    }

    /// The key's pause and when it ends, if it has had one lately.
    #[inline]
    pub(super) fn find(&self, hash: KeyHash, clock: &impl Clock) -> Option<(&Pause, u64)> {
        let in_use = self.segments().filter(|segment| {
            segment
                .longest
                .until_nanos()
                .is_some_and(|until| !segment.longest.forget(until, clock.now_nanos()))
        });
        in_use.flat_map(|segment| segment.bucket(hash)).find_map(|entry| {
            // In the other order, the entry could pass to another key in between, with its pause.
            let until_nanos = entry.pause.until_nanos()?;
            (entry.key.load(Ordering::Relaxed) == hash.0).then_some((&entry.pause, until_nanos))
        })
    }

    pub(crate) fn extend(&self, hash: KeyHash, clock: &impl Clock, by: Duration) {
        let _only_writer = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let now = clock.now_nanos();
        let entries = || {
            self.segments().flat_map(|own| own.bucket(hash).iter().map(move |entry| (own, entry)))
        };
        for (index, segment) in self.segments.iter().enumerate() {
            let buckets = || (0..1 << (2 * index)).map(|_| Bucket::default()).collect();
            segment.get_or_init(|| Segment { longest: Pause::default(), buckets: buckets() });
            let own = entries().find(|(_, entry)| entry.key.load(Ordering::Relaxed) == hash.0);
            let is_free = |entry: &Entry| {
                entry.pause.until_nanos().is_none_or(|until| entry.pause.forget(until, now))
            };
            if let Some((segment, entry)) =
                own.or_else(|| entries().find(|(_, entry)| is_free(entry)))
            {
                entry.key.store(hash.0, Ordering::Relaxed);
                entry.pause.extend(clock, by);
                return segment.longest.extend(clock, by);
            }
        }
    }

    pub(super) fn end(&self, hash: KeyHash, clock: &impl Clock) {
        let _only_writer = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        self.find(hash, clock).inspect(|(pause, _)| pause.end());
    }
}
