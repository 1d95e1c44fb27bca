//! The same verbs for programs that have no async runtime.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use super::{Error, Grant, RedisLimiter, Store, Unavailable};
use crate::{ConfigError, Quota, Status};

/// A [`RedisLimiter`] whose calls block the thread, from [`RedisLimiter::blocking`].
///
/// The first call starts one background thread for the whole process, which drives the connections.
///
/// # Panics
/// A call panics if it is made from an async task, which it would stall.
#[derive(Clone, Debug)]
pub struct BlockingLimiter(RedisLimiter);

fn block_on<T>(call: impl Future<Output = T>) -> Result<T, Unavailable> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || {
        Builder::new_multi_thread().worker_threads(1).thread_name("tidegate").enable_all().build()
    };
    match RUNTIME.get_or_init(start) {
        Ok(runtime) => Ok(runtime.block_on(call)),
        Err(error) => Err(Unavailable::new(format_args!("cannot start its I/O thread: {error}"))),
    }
}

impl RedisLimiter {
    /// The same limiter, with calls that block. Keep a clone of this one to change its quotas.
    pub fn blocking(&self) -> BlockingLimiter {
        BlockingLimiter(self.clone())
    }
}

impl Store {
    /// [`check`](Self::check), for a program that uses a [`BlockingLimiter`].
    pub fn check_blocking(&self) -> Result<(), Unavailable> {
        block_on(self.check())?
    }
}

macro_rules! verbs {
    ($($verb:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`RedisLimiter::", stringify!($verb), "`].")]
        pub fn $verb(&self, key: impl AsRef<[u8]>, $($argument: $type),*) -> Result<$output, Error> {
            block_on(self.0.$verb(key, $($argument),*))?
        }
    )*};
}

impl BlockingLimiter {
    verbs! {
        try_acquire(n: u64) -> Grant;
        reserve(n: u64, max_wait: Duration) -> Grant;
        acquire(n: u64) -> Grant;
        acquire_timeout(n: u64, timeout: Duration) -> Grant;
        charge(n: u64) -> Grant;
        status() -> Status;
        status_each() -> Vec<Status>;
        refund(grant: Grant) -> ();
        settle(grant: Grant, actual: u64) -> ();
        reset() -> ();
    }

    /// See [`RedisLimiter::try_acquire_with_status`].
    pub fn try_acquire_with_status(
        &self,
        key: impl AsRef<[u8]>,
        n: u64,
    ) -> (Result<Grant, Error>, Option<Status>) {
        let outcome = block_on(self.0.try_acquire_with_status(key, n));
        outcome.unwrap_or_else(|cause| (Err(cause.into()), None))
    }

    /// See [`RedisLimiter::try_acquire_each`].
    pub fn try_acquire_each<const N: usize>(
        &self,
        key: impl AsRef<[u8]>,
        costs: [u64; N],
    ) -> Result<[Grant; N], Error> {
        block_on(self.0.try_acquire_each(key, costs))?
    }

    /// See [`RedisLimiter::try_acquire_each_with_status`].
    pub fn try_acquire_each_with_status(
        &self,
        key: impl AsRef<[u8]>,
        costs: &[u64],
    ) -> (Result<Vec<Grant>, Error>, Vec<Status>) {
        let outcome = block_on(self.0.try_acquire_each_with_status(key, costs));
        outcome.unwrap_or_else(|cause| (Err(cause.into()), Vec::new()))
    }

    /// See [`RedisLimiter::quota`].
    pub fn quota(&self, quotas: impl AsRef<[Quota]>) -> Result<Self, ConfigError> {
        self.0.quota(quotas).map(Self)
    }

    /// See [`RedisLimiter::plan`].
    pub fn plan(&self, name: &str) -> Result<Self, ConfigError> {
        self.0.plan(name).map(Self)
    }
}
