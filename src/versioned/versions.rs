//! A policy that can be replaced while others read it.
//!
//! There are two copies: even versions go in one, and odd versions in the other. A change overwrites
//! the spare copy and makes it current. The changer then moves all state off the other copy, which
//! becomes the next spare. So readers never wait, and nothing is ever freed.

use std::marker::PhantomData;

use super::mask::Stale;
use super::seqlock::SeqLock;
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::{Receipt, Request};
use crate::rule::{Pack, Policy, Rule};

/// The words in the largest policy.
const POLICY_WORDS: usize = 14;

pub(crate) struct Versions<R> {
    copies: [SeqLock<POLICY_WORDS>; 2],
    /// Released after its copy is written, so whoever sees a version can read it.
    current: AtomicU64,
    /// When the quota last changed. Moving state to the new rule publishes it, so it is relaxed.
    changed_nanos: AtomicU64,
    rule: PhantomData<R>,
}

/// Which version of a policy was read, and from where.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot<'a> {
    copy: &'a SeqLock<POLICY_WORDS>,
    pub(crate) version: u64,
}

impl Snapshot<'_> {
    /// Whether its copy still holds this version. If not, the policy was replaced twice.
    #[inline]
    pub(crate) fn is_intact(&self) -> bool {
        self.copy.is_at(self.version)
    }
}

impl<R: Rule> Versions<R> {
    pub(crate) fn new(first: Policy<R>) -> Self {
        let copies = [SeqLock::new(), SeqLock::new()];
        let versions =
            Self { copies, current: 0.into(), changed_nanos: 0.into(), rule: PhantomData };
        versions.write(first, 0);
        versions
    }

    fn write(&self, policy: Policy<R>, version: u64) {
        let mut words = Vec::new();
        policy.pack(&mut |word| words.push(word));
        self.copies[version as usize % 2].write(version, words);
    }

    pub(crate) fn current_version(&self) -> u64 {
        self.current.load(Ordering::Acquire)
    }

    /// The latest policy whose version has this parity. Given a request, it has only the parts that
    /// answering the request needs.
    #[inline(always)]
    pub(crate) fn read(
        &self,
        parity: u64,
        request: Option<&Request>,
    ) -> Result<(Policy<R>, Snapshot<'_>), Stale> {
        let copy = &self.copies[parity as usize % 2];
        let read = copy.read(
            #[inline(always)]
            |mut words| Policy::unpack_for(request, &mut || words.next().unwrap_or(0)),
        );
        read.map(|(policy, version)| (policy, Snapshot { copy, version })).ok_or(Stale)
    }

    pub(crate) fn current(&self) -> Policy<R> {
        loop {
            let version = self.current_version();
            match self.read(version, None) {
                Ok((policy, snapshot)) if snapshot.version == version => return policy,
                _ => {}
            }
        }
    }

    /// The caller must be the only changer, and must have moved all state off the spare copy.
    pub(crate) fn publish(&self, policy: Policy<R>, now_nanos: u64) {
        self.changed_nanos.store(now_nanos, Ordering::Relaxed);
        let version = self.current_version() + 1;
        self.write(policy, version);
        self.current.store(version, Ordering::Release);
    }

    /// Whether a change of quota since the grant has left nothing to refund. The receipt's version
    /// says so too, but a combined permit has room for only a part of that.
    pub(crate) fn voids(&self, receipt: &Receipt) -> bool {
        !R::outlives_change(receipt)
            && receipt.at_nanos < self.changed_nanos.load(Ordering::Relaxed)
    }
}
