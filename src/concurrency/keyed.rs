//! A cap for each key, on the table of the keyed rate limiters.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};
use std::marker::PhantomData;
use std::sync::Arc;

use super::busy::Busy;
use super::cap::{AT_CAP_NANOS, Cap};
use super::counter::{Counter, Ending, Options, Private, QueueRef};
use super::entrance::Entrance;
use super::guard::Guard;
use crate::base::{ConfigError, Instant, Permit, Quota, Request};
use crate::keyed::{Keyed, WhenFull};
use crate::limiter::Decide;
use crate::queue::WaitQueues;

/// A cap on what each key of type `K` has in flight, in memory that is fixed at `build`.
///
/// A key takes a slot only while it has something in flight, and is never evicted meanwhile. Keys are
/// told apart by their hash, as in [`Keyed`]. Entering and leaving are lock-free and allocate nothing.
///
/// ```
/// use tidegate::ConcurrencyLimiter;
///
/// let per_key = ConcurrencyLimiter::builder(4).keyed::<str>().build()?;
/// let _guard = per_key.try_enter("ada", 4)?;
/// assert!(per_key.try_enter("ada", 1).is_err());
/// assert!(per_key.try_enter("bo", 1).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct KeyedConcurrencyLimiter<K: ?Sized> {
    /// By the keys' hashes, which guards keep, on a clock that stands still.
    table: Keyed<Cap<Instant>, u64, BuildHasherDefault<Hashed>>,
    hasher: RandomState,
    limit: u64,
    queues: WaitQueues,
    options: Options,
    key: PhantomData<fn(&K)>,
}

/// Passes on a number that is already a hash.
#[derive(Default)]
struct Hashed(u64);

impl Hasher for Hashed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("the table's keys are `u64`");
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl<K: Hash + ?Sized> KeyedConcurrencyLimiter<K> {
    pub(super) fn from_parts(
        limit: u64,
        max_keys: usize,
        options: Options,
    ) -> Result<Self, ConfigError> {
        let table = Cap::builder(Quota::per_second(limit))
            .clock(Instant(0))
            .keyed()
            .max_keys(max_keys)
            .when_full(WhenFull::Refuse)
            .hasher(BuildHasherDefault::default())
            .build()?;
        Ok(Self {
            table,
            hasher: RandomState::new(),
            limit,
            queues: WaitQueues::default(),
            options,
            key: PhantomData,
        })
    }

    /// One key's cap, which can also be waited for.
    #[inline]
    pub fn key(&self, key: &K) -> Entrance<&Self> {
        Entrance::new(self, self.hasher.hash_one(key))
    }

    /// Like [`key`](Self::key), for a guard or a wait that outlives the borrow.
    #[inline]
    pub fn key_owned(self: &Arc<Self>, key: &K) -> Entrance<Arc<Self>> {
        Entrance::new(self.clone(), self.hasher.hash_one(key))
    }

    /// Enters for `key` with a weight of `n`, if that fits now. Zero always passes, and holds nothing.
    ///
    /// # Errors
    /// [`Busy::Full`] if the key has too much in flight, [`Busy::TooLarge`] if `n` is over the cap, and
    /// [`Busy::TooManyKeys`] if the key has nothing in flight and there is no slot for it.
    #[inline]
    pub fn try_enter(&self, key: &K, n: u64) -> Result<Guard<&Self>, Busy> {
        self.key(key).try_enter(n)
    }

    /// The total weight of the key's guards.
    pub fn in_flight(&self, key: &K) -> u64 {
        // A key without a slot has nothing in flight, and the status alone would not show that when the
        // table is full. A question about one more tells the two apart.
        let request = Request::peek(1, 0).reporting(true);
        let decision = self.table.key(&self.hasher.hash_one(key)).decide(request);
        match decision.verdict {
            Err(denied) if denied.wait_nanos != AT_CAP_NANOS => 0,
            _ => self.limit - decision.status.remaining(),
        }
    }

    /// The cap of each key.
    pub fn limit(&self) -> u64 {
        self.limit
    }
}

impl<K: ?Sized> Counter for KeyedConcurrencyLimiter<K> {
    type Class = u64;

    #[inline]
    fn add(&self, hash: u64, n: u64, _: Private) -> Result<(), Busy> {
        match self.table.try_acquire(&hash, n) {
            Ok(_) => Ok(()),
            Err(_) if n > self.limit => Err(Busy::TooLarge),
            Err(denied) if denied.wait_nanos == AT_CAP_NANOS => Err(Busy::Full),
            Err(_) => Err(Busy::TooManyKeys),
        }
    }

    #[inline]
    fn remove(&self, hash: u64, n: u64, _: Ending, _: Private) {
        self.table.key(&hash).credit(&Permit::new(n, 0), n);
        self.queues.wake(hash);
    }

    fn largest(&self, _: Private) -> u64 {
        self.limit
    }

    fn queue(&self, hash: u64, _: Private) -> QueueRef<'_> {
        QueueRef { queues: &self.queues, key: hash, options: &self.options }
    }

    /// Every guard that leaves looks for its key's queue.
    fn request_wake(&self, _: Private) {}
}

impl<K: ?Sized> fmt::Debug for KeyedConcurrencyLimiter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedConcurrencyLimiter")
            .field("limit", &self.limit)
            .field("max_keys", &self.table.max_keys())
            .finish_non_exhaustive()
    }
}
