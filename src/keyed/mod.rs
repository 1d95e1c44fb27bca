//! A limit for each key, in bounded memory.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use crate::base::sync::Ordering;
use crate::base::{Clock, ConfigError, DEFAULT_PLAN, Denied, Permit, Quota, Request, Status};
use crate::limiter::{Algorithm, Decide, Reserving};
use crate::live::{Adjustable, pausing};

mod builder;
mod for_key;
mod store;
mod table;

pub use builder::{KeyedBuilder, WhenFull};
pub use for_key::ForKey;
use store::Store;
use table::KeyHash;

/// A limiter of type `T` for each key of type `K`, in memory that is fixed at `build`.
///
/// A decision is lock-free and allocates nothing, for a new key too. A key that has earned
/// everything back gives up its room when another needs it, so there is nothing to sweep.
///
/// Keys are not stored. They are told apart by 40 bits of their hash and by their place in the
/// table, so the odds that a new key shares a live key's limit are under 1 in 60 billion.
///
/// ```
/// use tidegate::{Limiter, Quota, TokenBucket};
///
/// let users = TokenBucket::builder(Quota::per_minute(10))
///     .keyed::<str>()
///     .plan("pro", Quota::per_minute(1_000))
///     .build()?;
/// assert!(users.try_acquire("ada", 10).is_ok());
/// assert!(users.try_acquire("ada", 1).is_err());
/// assert!(users.try_acquire("bo", 1).is_ok());
/// assert!(users.key("ada").plan("pro")?.try_acquire(1).is_ok());
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
pub struct Keyed<T: Algorithm, K: ?Sized, S = RandomState> {
    store: Store<T>,
    max_keys: usize,
    hasher: S,
    key: PhantomData<fn(&K)>,
}

impl<T: Algorithm, K: Hash + ?Sized, S: BuildHasher> Keyed<T, K, S> {
    #[inline]
    fn hash(&self, key: &K) -> KeyHash {
        KeyHash::new(self.hasher.hash_one(key))
    }

    /// One key as a [`Limiter`](crate::Limiter), with all of its verbs.
    #[inline]
    pub fn key(&self, key: &K) -> ForKey<&Self> {
        ForKey::new(self, self.hash(key))
    }

    /// Like [`key`](Self::key), for a task or stream that outlives the borrow.
    pub fn key_owned(self: &Arc<Self>, key: &K) -> ForKey<Arc<Self>> {
        ForKey::new(self.clone(), self.hash(key))
    }

    /// Takes `n` of the key's permits, or none.
    #[inline]
    pub fn try_acquire(&self, key: &K, n: u64) -> Result<Permit, Denied> {
        self.key(key).decide(Request::take(n)).verdict
    }

    /// Like [`try_acquire`](Self::try_acquire), with the state that this very decision left.
    pub fn try_acquire_with_status(&self, key: &K, n: u64) -> (Result<Permit, Denied>, Status) {
        let decision = self.key(key).decide(Request::take(n).reporting(true));
        (decision.verdict, decision.status)
    }

    /// See [`TokenBucket::reserve`](crate::TokenBucket::reserve).
    pub fn reserve(&self, key: &K, n: u64, max_wait: Duration) -> Result<Permit, Denied>
    where
        T: Reserving,
    {
        self.key(key).reserve(n, max_wait)
    }

    /// How much the key has left. An unseen key takes no room.
    pub fn status(&self, key: &K) -> Status {
        self.key(key).decide(Request::STATUS).status
    }

    /// Gives a permit back to the key. See [`Limiter::refund`](crate::Limiter::refund).
    pub fn refund(&self, key: &K, permit: Permit) {
        let key = self.key(key);
        key.credit(&permit, permit.count());
        key.wake();
    }

    /// Forgets the key, as if it had never been seen.
    pub fn reset(&self, key: &K) {
        self.key(key).reset();
    }

    /// The number of live keys that fit.
    pub fn max_keys(&self) -> usize {
        self.max_keys
    }

    /// Counts the keys that have used something and not yet earned it back. It reads the whole table.
    pub fn live_keys(&self) -> usize {
        let now = self.store.plans.clock.now_nanos();
        let slots = self.store.table.all();
        slots.filter(|&slot| self.store.idle_after(slot, slot.tag(), now) > Some(0)).count()
    }

    /// How often a new key found no room. See [`WhenFull`].
    pub fn overflows(&self) -> u64 {
        self.store.overflows.load(Ordering::Relaxed)
    }
}

impl<T: Algorithm, K: ?Sized, S> Keyed<Adjustable<T>, K, S> {
    /// Changes the default plan. See [`set_plan`](Self::set_plan).
    pub fn set_quota(&self, quota: Quota) -> Result<(), ConfigError> {
        self.set_plan(DEFAULT_PLAN, quota)
    }

    /// Adds a plan, or changes its quota. Every key on it
    /// [keeps what it has used](crate::manual::promises#changing-a-quota).
    ///
    /// A change walks the whole table. Decisions stay lock-free meanwhile.
    ///
    /// # Errors
    /// If the quota is outside the documented limits, or there are 32 plans already. Nothing changes then.
    pub fn set_plan(&self, name: &str, quota: Quota) -> Result<(), ConfigError> {
        self.store.plans.set(name, quota, self.store.table.all())
    }

    pausing!(store.plans);
}

impl<T: Algorithm, K: ?Sized, S> fmt::Debug for Keyed<T, K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed")
            .field("quota", &self.store.plans.policy(0).quota())
            .field("max_keys", &self.max_keys)
            .finish_non_exhaustive()
    }
}
