//! Fast, exact, lock-free rate limiters.
#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_docs, missing_debug_implementations, clippy::undocumented_unsafe_blocks)]

mod algorithm;
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod attribute;
mod builder;
pub mod clock;
mod combined;
mod decision;
mod error;
#[cfg(feature = "tower")]
pub mod http;
mod keyed;
mod limiter;
mod line;
mod live;
#[cfg(any(doc, doctest))]
pub mod manual;
mod quota;
mod request;
mod sharded;
mod sync;
mod wait;

pub use algorithm::{
    FixedWindow, LeakyBucket, SlidingLog, SlidingWindow, SmoothLimiter, TokenBucket,
};
pub use builder::{Algorithm, Builder};
pub use combined::Combined;
pub use decision::{Denied, Permit, Status};
pub use error::ConfigError;
pub use keyed::{ForKey, Keyed, KeyedBuilder, WhenFull};
pub use limiter::Limiter;
pub use live::Adjustable;
pub use quota::Quota;
pub use sharded::{Shardable, Sharded, ShardedBuilder};
#[cfg(feature = "macros")]
#[doc = include_str!("../docs/macro.md")]
pub use tidegate_macros::rate_limit;
#[cfg(feature = "tokio")]
pub use wait::{Acquire, ThrottledStream};
pub use wait::{Throttled, Wait};
