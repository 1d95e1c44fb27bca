//! The settings of a keyed limiter, and the size of its table.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;

use super::limiter::Keyed;
use super::own_quota::PerKeyQuotas;
use super::plans::Plans;
use super::store::{Store, WhenFull};
use super::table::{Layout, Table};
use crate::base::{ConfigError, MOST_PLANS, Quota, ensure};
use crate::limiter::{Algorithm, Builder};
use crate::rule::{LARGEST_LOG, Policy, Rule};

const DEFAULT_KEYS: usize = 100_000;
const DEFAULT_BYTES: usize = 64 << 20;
const MOST_BYTES: u64 = 8 << 30;
const KEYS_PER_OVERFLOW_SLOT: usize = 64;
const MOST_OVERFLOW_SLOTS: usize = 4_096;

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
    ///
    /// By default there is room for 100,000 live keys, or as many as fit in 64 MiB. That is 89,000 for a
    /// `SlidingWindow`, but only 209 for a [`SlidingLog`](crate::SlidingLog) of 10,000 permits.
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

    /// Lets each call bring its key's own [quota](crate::ForKey::quota), as it comes from a database.
    ///
    /// Each key takes 91 bytes more. A call without a quota uses a plan, as in any other table. A
    /// `SlidingLog` needs a [`capacity`](Builder::capacity) for the largest quota.
    ///
    /// ```
    /// use tidegate::{Limiter, Quota, TokenBucket};
    ///
    /// let tenants = TokenBucket::builder(Quota::per_hour(10)).keyed::<str>().per_key_quotas().build()?;
    /// assert!(tenants.key("ada").quota(Quota::per_hour(500))?.try_acquire(200).is_ok());
    /// assert_eq!(tenants.key("ada").quota(Quota::per_hour(900))?.status().remaining(), 700);
    /// # Ok::<(), tidegate::ConfigError>(())
    /// ```
    pub fn per_key_quotas(self) -> KeyedBuilder<PerKeyQuotas<T>, K, S> {
        let Self { base, max_keys, when_full, plans, hasher, key } = self;
        KeyedBuilder { base: base.into_form(), max_keys, when_full, plans, hasher, key }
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
        let capacity =
            most.unwrap_or(1).saturating_mul(if T::ADJUSTABLE || T::PER_KEY { 2 } else { 1 });
        base.options.capacity.get_or_insert(capacity.clamp(1, LARGEST_LOG));

        let ring_len = Policy::<T::Rule>::new(base.quota, &base.options)?.rule.ring_len();
        let layout = Layout { ring_len, has_quota: T::PER_KEY };
        let slot_bytes = layout.bytes();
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
        let table = Table::new(max_keys, layout)?;
        for (name, quota) in named {
            ensure!(plans.find(&name).is_none(), "there is already a plan named {name:?}");
            plans.set(&name, quota, &table.slots)?;
        }
        let store = Store::new(table, plans, when_full);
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
