//! The rules that slots are under: a table's named plans, and keys' own quotas.

mod change;
mod draft;
mod name;
mod plan;
mod switch;
mod view;

pub(super) use draft::{Pinned, Unused};
pub(super) use plan::PlanId;
pub(crate) use view::{Plans, Target, View};
