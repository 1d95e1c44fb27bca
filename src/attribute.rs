//! What the code that `#[rate_limit]` writes calls. None of it is public API.

use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher, RandomState};

use crate::base::{Denied, Quota, grammar};
use crate::keyed::{ForKey, Keyed};
use crate::limiter::{Algorithm, Builder, Limiter};
use crate::rule::{LARGEST_LOG, rate_fits};

/// Parses a quota while compiling. A panic here is the compile error.
#[track_caller]
pub const fn quota(text: &str, algorithm: &str, must_grant: bool) -> Quota {
    let quota = match grammar::parse(text) {
        Ok(quota) => quota,
        Err(cause) => panic!("{}", cause),
    };
    match algorithm.as_bytes() {
        _ if quota.is_unlimited() => {}
        b"SlidingLog" if quota.permits() > LARGEST_LOG => {
            panic!("a SlidingLog can hold at most 65,536 permits; use a SlidingWindow")
        }
        b"TokenBucket" | b"LeakyBucket" | b"SmoothLimiter" if !rate_fits(quota) => {
            panic!("the highest rate is 20,000,000,000 per second; for no limit, write `unlimited`")
        }
        _ => {}
    }
    let has_no_room = matches!(algorithm.as_bytes(), b"TokenBucket") && quota.burst_size() == 0;
    if must_grant && (quota.permits() == 0 || has_no_room) {
        panic!("this quota never grants a permit, so `wait` would never end");
    }
    quota
}

/// Lends any limiter, reaching it by method call through `LazyLock`, `Arc` and the like.
pub trait Lend: Limiter {
    fn tidegate_lend(&self) -> &Self {
        self
    }
}

impl<L: Limiter + ?Sized> Lend for L {}

/// A return type that can carry a refusal.
#[diagnostic::on_unimplemented(
    message = "#[rate_limit] cannot return a refusal as `{Self}`",
    label = "not a `Result`",
    note = "return `Result<_, E>` where `E: From<tidegate::Denied>`, or add `wait`"
)]
pub trait Refusable {
    fn refuse(denied: Denied) -> Self;
}

impl<T, E: From<Denied>> Refusable for Result<T, E> {
    fn refuse(denied: Denied) -> Self {
        Err(denied.into())
    }
}

#[cfg(feature = "axum")]
impl Refusable for axum::response::Response {
    fn refuse(denied: Denied) -> Self {
        denied.into()
    }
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
