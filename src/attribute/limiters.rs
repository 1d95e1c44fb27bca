//! How the generated code reaches a limiter whose type it cannot name.

use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};

use crate::keyed::{ForKey, Keyed};
use crate::limiter::{Algorithm, Builder, Limiter};

/// Lends any limiter, reaching it by method call through `LazyLock`, `Arc` and the like.
pub trait Lend: Limiter {
    fn tidegate_lend(&self) -> &Self {
        self
    }
}

impl<L: Limiter + ?Sized> Lend for L {}

#[track_caller]
pub fn build<T: Algorithm>(builder: Builder<T>) -> T {
    builder.build().unwrap_or_else(|error| panic!("invalid quota: {error}"))
}

type ByHash<T> = Keyed<T, u64, BuildHasherDefault<Hashed>>;

/// A keyed limiter for a `static`, whose type cannot name that of the key expression.
#[derive(Debug)]
pub struct AnyKeyed<T: Algorithm> {
    hasher: RandomState,
    keyed: ByHash<T>,
}

impl<T: Algorithm> AnyKeyed<T> {
    #[track_caller]
    pub fn new(builder: Builder<T>, max_keys: Option<usize>) -> Self {
        let mut builder = builder.keyed().hasher(BuildHasherDefault::new());
        if let Some(max_keys) = max_keys {
            builder = builder.max_keys(max_keys);
        }
        match builder.build() {
            Ok(keyed) => Self { hasher: RandomState::new(), keyed },
            Err(error) => panic!("invalid #[rate_limit]: {error}"),
        }
    }

    pub fn key<K: Hash + ?Sized>(&self, key: &K) -> ForKey<&ByHash<T>> {
        self.keyed.key(&self.hasher.hash_one(key))
    }
}

/// Passes on a key that is a hash already.
#[derive(Debug, Default)]
pub struct Hashed(u64);

impl Hasher for Hashed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("the key is a u64")
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
