//! A limit for each key, in bounded memory. Each part uses only those before it.
//!
//! | part | job |
//! |---|---|
//! | `table` | the slots, their tags, and where a key's slot is |
//! | `plans` | the rules that slots are under, and moving a slot to another |
//! | `store` | decisions by hash: new keys, a full table, batches, pauses |
//! | the rest | the public types |

mod builder;
mod for_key;
mod limiter;
mod own_quota;
pub(crate) mod plans;
pub(crate) mod store;
pub(crate) mod table;

pub use builder::KeyedBuilder;
pub use for_key::ForKey;
pub use limiter::Keyed;
pub use own_quota::{PerKeyQuotas, WithQuota};
pub use store::{Pressure, WhenFull};
