//! State whose rule can change while it is in use: under a new quota, or another plan.

mod adjustable;
mod change;
mod draft;
mod pause;
mod plan;
mod plans;
mod slot;
mod tag;

pub use adjustable::Adjustable;

pub(crate) use pause::pausing;
pub(crate) use plan::reduce;
pub(crate) use plans::Plans;
pub(crate) use slot::{GROUP, Seals, Slot, Slots, Stale, mix};
pub(crate) use tag::{Fingerprint, Phase, Tag};
