use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::{fmt, iter};

use super::Keyed;
use super::store::Store;
use super::table::Table;
use crate::base::{ConfigError, MOST_PLANS, Quota, ensure};
use crate::limiter::{Algorithm, Builder};
use crate::live::{Plans, Slots};
use crate::rule::{LARGEST_LOG, Policy, Rule};

const DEFAULT_KEYS: usize = 100_000;
const DEFAULT_BYTES: usize = 64 << 20;
const MOST_BYTES: u64 = 8 << 30;
const KEYS_PER_OVERFLOW_SLOT: usize = 64;
const MOST_OVERFLOW_SLOTS: usize = 4_096;

/// What happens to a new key when every slot that it could take belongs to a live key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It shares one limit with some other newcomers, so no key exceeds its own.
    #[default]
    Share,
    /// It passes, uncounted.
    Admit,
    /// It is refused until there is room.
    Refuse,
}

/// The settings of a [`Keyed`] limiter.
#[must_use]
pub struct KeyedBuilder<T: Algorithm, K: ?Sized, S = RandomState> {
    base: Builder<T>,
    max_keys: Option<usize>,
    when_full: WhenFull,
    plans: Vec<(Box<str>, Quota)>,
    hasher: S,
    key: PhantomData<fn(&K)>,
}

impl<T: Algorithm> Builder<T> {
    /// Gives each key of type `K` a limit of its own. For string keys, `K` is `str`.
    pub fn keyed<K: Hash + ?Sized>(self) -> KeyedBuilder<T, K> {
        KeyedBuilder {
            base: self,
            max_keys: None,
            when_full: WhenFull::default(),
            plans: Vec::new(),
            hasher: RandomState::new(),
            key: PhantomData,
        }
    }
}

impl<T: Algorithm, K: Hash + ?Sized, S: BuildHasher> KeyedBuilder<T, K, S> {
    /// Makes room for this many live keys: those that have used something and not yet earned it back.
    ///
    /// All the memory is taken at `build`, up to 8 GiB. The default is 100,000 keys, or as many as
    /// fit in 64 MiB.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: Some(max_keys), ..self }
    }

    /// Chooses what happens to new keys when the table is full.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// Adds a quota that a caller can [choose by name](crate::ForKey::plan).
    ///
    /// There can be 32, counting the builder's own quota, which is the plan `"default"`.
    pub fn plan(mut self, name: &str, quota: Quota) -> Self {
        self.plans.push((name.into(), quota));
        self
    }

    /// Replaces the randomly keyed SipHash. If clients choose the keys, they must not be able to
    /// find collisions: keys with one hash share one limit.
    pub fn hasher<H: BuildHasher>(self, hasher: H) -> KeyedBuilder<T, K, H> {
        let Self { base, max_keys, when_full, plans, key, .. } = self;
        KeyedBuilder { base, max_keys, when_full, plans, hasher, key }
    }

    /// Builds the limiter.
    ///
    /// # Errors
    /// If a quota or option is outside the documented limits, two plans have one name, or the
    /// memory cannot be had.
    pub fn build(self) -> Result<Keyed<T, K, S>, ConfigError> {
        let Self { mut base, max_keys, when_full, plans: named, hasher, key } = self;
        let quotas = named.iter().map(|plan| plan.1).chain([base.quota]);
        let most = quotas.filter(|quota| !quota.is_unlimited()).map(|quota| quota.permits()).max();
        let room = most.unwrap_or(1).saturating_mul(if T::ADJUSTABLE { 2 } else { 1 });
        base.options.capacity.get_or_insert(room.clamp(1, LARGEST_LOG));

        let ring_len = Policy::<T::Rule>::new(base.quota, &base.options)?.rule.ring_len();
        let slot_bytes = Slots::bytes_each(ring_len);
        let max_keys = max_keys.unwrap_or(DEFAULT_KEYS.min(DEFAULT_BYTES / (2 * slot_bytes)));
        ensure!(max_keys > 0, "max_keys cannot be zero");
        let most_keys = MOST_BYTES.min(isize::MAX as u64) / (2 * slot_bytes as u64);
        ensure!(
            max_keys as u64 <= most_keys,
            "max_keys of {max_keys} needs over 8 GiB; the most for this limiter is {most_keys}"
        );

        let overflow_len = (max_keys / KEYS_PER_OVERFLOW_SLOT).clamp(1, MOST_OVERFLOW_SLOTS);
        let most_plans = if T::ADJUSTABLE { MOST_PLANS } else { MOST_PLANS.min(1 + named.len()) };
        let plans = Plans::new(base, most_plans, overflow_len)?;
        for (name, quota) in named {
            ensure!(plans.index_of(&name).is_none(), "there is already a plan named {name:?}");
            plans.set(&name, quota, iter::empty())?;
        }
        let table = Table::new(max_keys, ring_len)?;
        let store = Store { table, plans, when_full, overflows: Default::default() };
        Ok(Keyed { store, max_keys, hasher, key })
    }
}

impl<T: Algorithm, K: ?Sized, S> fmt::Debug for KeyedBuilder<T, K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedBuilder")
            .field("quota", &self.base.quota)
            .field("max_keys", &self.max_keys)
            .field("plans", &self.plans)
            .finish_non_exhaustive()
    }
}
