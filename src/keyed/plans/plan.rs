//! A named quota, with the overflow slots that its keys share when the table is full.

use super::draft::Unused;
use super::name::Name;
use crate::base::ConfigError;
use crate::keyed::table::{KeyHash, Layout, Masked, RuleId, Slot, Slots, Tag, reduce};
use crate::rule::{Options, Policy, Rule};
use crate::versioned::Versions;

/// A plan as a caller chose it. The index can pass to another plan later; the serial number cannot.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PlanId {
    pub(crate) index: usize,
    pub(super) serial: u64,
}

pub(crate) struct Plan<R> {
    /// The policy at `build`, which is all that a table with fixed quotas reads.
    pub(super) first: Policy<R>,
    pub(super) overflow: Slots,
    pub(super) versions: Versions<R>,
    pub(super) name: Name,
}

impl<R: Rule> Plan<R> {
    pub(super) fn new(
        id: PlanId,
        name: &str,
        first: Policy<R>,
        options: &Options,
        overflow_len: usize,
    ) -> Result<Self, ConfigError> {
        let layout = Layout { ring_len: first.rule.ring_len(), has_quota: false };
        let overflow = Slots::new(overflow_len, layout)?;
        let tag = Tag::permanent(RuleId::new(id.index, 0));
        for slot in overflow.all() {
            let state = Masked::new(slot, [tag; 2], 0, None);
            let _never_stale = state.fill_from(&Unused(first.first_head(options)));
            slot.set_tag(tag);
        }
        Ok(Self {
            first,
            overflow,
            versions: Versions::new(first),
            name: Name::new(name, id.serial),
        })
    }

    #[inline]
    pub(crate) fn overflow_slot(&self, hash: KeyHash) -> Slot<'_> {
        self.overflow.get(reduce(hash.0, self.overflow.len))
    }
}
