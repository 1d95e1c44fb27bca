#![doc = include_str!("../../docs/redis.md")]

mod blocking;
mod builder;
mod each;
mod for_key;
#[cfg(feature = "tower")]
mod for_layer;
mod key;
mod lease;
mod limit;
mod limiter;
mod origin;
mod outage;
mod outcome;
mod plan;
mod rule;
mod script;
mod settle;
mod shared;
mod shares;
mod store;
mod wait;

pub use blocking::BlockingLimiter;
pub use builder::RedisBuilder;
pub use for_key::RedisKey;
pub use limit::Limit;
pub use limiter::RedisLimiter;
pub use outage::Outage;
pub use outcome::{Error, Grant, Unavailable};
pub use store::{Store, StoreBuilder};
#[cfg(feature = "tower")]
pub(crate) use wait::{CENTURY, RECHECK, time_to_earn};

/// No lock here guards an invariant that a panic could leave half made.
fn unpoisoned<T>(locked: std::sync::LockResult<T>) -> T {
    locked.unwrap_or_else(std::sync::PoisonError::into_inner)
}
