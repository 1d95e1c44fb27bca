//! A fixed table of slots, each of which holds one key's state.

mod lookup;
mod masked;
mod slot;
mod tag;

pub(crate) use lookup::{KeyHash, Table, reduce};
pub(crate) use masked::Masked;
pub(crate) use slot::{GROUP, Layout, Slot, Slots};
pub(crate) use tag::{Phase, RuleId, Tag};
