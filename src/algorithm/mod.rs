//! The algorithms. Each is a [`Rule`]: numbers and transitions that work on any [`State`], so that
//! plain, sharded, keyed and adjustable limiters run one copy of the arithmetic.

mod fixed_window;
mod leaky_bucket;
mod meter;
mod pack;
mod plain;
mod policy;
mod rule;
mod scale;
mod sliding_log;
mod sliding_window;
mod smooth;
mod state;
mod token_bucket;
mod warm_up;

pub use fixed_window::FixedWindow;
pub use leaky_bucket::LeakyBucket;
#[cfg(feature = "macros")]
pub(crate) use scale::rate_fits;
pub use sliding_log::SlidingLog;
pub use sliding_window::SlidingWindow;
pub use smooth::SmoothLimiter;
pub use token_bucket::TokenBucket;

pub(crate) use pack::Pack;
pub(crate) use plain::Plain;
pub(crate) use policy::Policy;
pub(crate) use rule::{Leasing, Options, Rule};
pub(crate) use sliding_log::MOST_PERMITS as LARGEST_LOG;
pub(crate) use state::{HEAD_MAX, State, Words, swap};
