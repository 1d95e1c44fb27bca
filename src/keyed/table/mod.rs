//! A fixed table of slots, each of which holds one key's state.

mod lookup;
mod masked;
mod slot;
mod tag;

pub(super) use lookup::{KeyHash, Table, reduce};
pub(super) use masked::Masked;
pub(super) use slot::{GROUP, Layout, Slot, Slots};
pub(super) use tag::{Phase, RuleId, Tag};
