//! A named quota that can be replaced while others read it.
//!
//! A plan keeps two copies of its policy. A change overwrites the spare one and makes it current;
//! the changer then moves every slot off the other, which becomes the next spare. Readers copy the
//! policy out and check its version afterwards, so they never wait, and nothing is ever freed.

use std::array;

use super::slot::{Seals, Slot, Slots};
use super::tag::{Phase, RuleId, Tag};
use crate::base::ConfigError;
use crate::base::sync::{AtomicU64, Ordering};
use crate::rule::{Options, Pack, Policy, Rule};

/// The words in the largest policy.
const WORDS: usize = 14;
/// The version of a copy that is being written.
const TORN: u64 = u64::MAX;

pub(crate) struct SeqLock {
    pub(crate) version: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl SeqLock {
    /// Each store releases, so a reader that sees any new word also sees that the version changed.
    fn write<R: Rule>(&self, policy: Policy<R>, version: u64) {
        self.version.store(TORN, Ordering::Release);
        let mut words = self.words.iter();
        policy.pack(&mut |word| {
            words.next().expect("WORDS is enough").store(word, Ordering::Release)
        });
        self.version.store(version, Ordering::Release);
    }

    /// The policy is whole only if the version is the same afterwards, and is not `TORN`.
    #[inline(always)]
    pub(crate) fn read<R: Rule>(&self) -> Option<(Policy<R>, u64)> {
        let version = self.version.load(Ordering::Acquire);
        let mut words = self.words.iter();
        let policy =
            Policy::unpack(&mut || words.next().map_or(0, |word| word.load(Ordering::Acquire)));
        (version != TORN).then_some((policy, version))
    }
}

pub(crate) struct Plan<R> {
    pub(crate) name: Box<str>,
    /// The policy at `build`, which is all that a limiter with fixed quotas reads.
    pub(crate) first: Policy<R>,
    current: AtomicU64,
    /// When the quota last changed. Moving a slot to the new rule publishes it, so it is relaxed.
    pub(super) changed_nanos: AtomicU64,
    pub(crate) copies: [SeqLock; 2],
    /// State that belongs to no key: an adjustable limiter's own, or a table's overflow.
    shared: Slots,
    shared_len: usize,
}

impl<R: Rule> Plan<R> {
    pub(crate) fn new(
        index: usize,
        name: &str,
        first: Policy<R>,
        options: &Options,
        shared_len: usize,
    ) -> Result<Self, ConfigError> {
        let replica = |_| SeqLock { version: TORN.into(), words: array::from_fn(|_| 0.into()) };
        let shared = Slots::new(shared_len, first.rule.ring_len())?;
        let copies = array::from_fn(replica);
        let plan = Self {
            name: name.into(),
            first,
            current: 0.into(),
            changed_nanos: 0.into(),
            copies,
            shared,
            shared_len,
        };
        plan.copies[0].write(first, 0);
        let tag = Tag(0).with_rule(RuleId::new(index, 0)).with(Phase::Open);
        for slot in plan.all_shared() {
            let _infallible = slot.fill(Seals::new(tag, 0), first.first_head(options), |_| Ok(0));
            slot.set_tag(tag);
        }
        Ok(plan)
    }

    #[inline]
    pub(crate) fn shared(&self, hash: u64) -> Slot<'_> {
        self.shared.get(reduce(hash, self.shared_len))
    }

    pub(crate) fn all_shared(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..self.shared_len).map(|index| self.shared.get(index))
    }

    pub(crate) fn version(&self) -> u64 {
        self.current.load(Ordering::Acquire)
    }

    /// The current policy.
    pub(crate) fn policy(&self) -> Policy<R> {
        loop {
            let current = self.version();
            let copy = &self.copies[current as usize % 2];
            match copy.read() {
                Some((policy, _)) if copy.version.load(Ordering::Acquire) == current => {
                    return policy;
                }
                _ => {}
            }
        }
    }

    /// The caller is the only changer, and has moved every slot off the spare copy.
    pub(crate) fn publish(&self, policy: Policy<R>, now_nanos: u64) {
        self.changed_nanos.store(now_nanos, Ordering::Relaxed);
        let version = self.version() + 1;
        self.copies[version as usize % 2].write(policy, version);
        self.current.store(version, Ordering::Release);
    }
}

/// Maps the high bits of `hash` evenly onto `0..len`.
#[inline]
pub(crate) fn reduce(hash: u64, len: usize) -> usize {
    ((u128::from(hash) * len as u128) >> 64) as usize
}
