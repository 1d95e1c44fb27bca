//! Decisions by a key's hash, whether it has a slot, gets one, or finds the table full.

mod batch;
mod decide;
mod election;
mod evict;
mod insert;
mod overflow;
mod pauses;
mod pressure;
mod when_full;

pub(super) use batch::CHUNK;
pub(crate) use decide::Store;
pub use pressure::Pressure;
pub use when_full::WhenFull;
