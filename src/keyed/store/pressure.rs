//! Counting what a lack of room has cost.

use crossbeam_utils::CachePadded;

use crate::base::sync::{AtomicU64, Ordering::Relaxed, current_core};

/// How full a [`Keyed`](crate::Keyed) limiter is, and what a lack of room has cost since `build`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pressure {
    fullness: f64,
    refused: u64,
    forgiven: u64,
    forgiven_permits: u64,
}

impl Pressure {
    /// About how many keys are live, as a part of `max_keys`. New keys begin to find no room at about
    /// 1.25, and every slot is taken at 1.9.
    ///
    /// It comes from a sample of 4,096 slots, and is normally within 0.03 of the truth.
    pub fn fullness(&self) -> f64 {
        self.fullness
    }

    /// The requests that were refused for want of a slot, or for what other keys had used.
    ///
    /// A key that began with other keys' use has all of its refusals counted, until one period after
    /// the overflow has earned everything back. A call that asks several times, as a waiter does, counts each time.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// The requests that passed uncounted, in whole or in part, or that evicted a live key.
    pub fn forgiven(&self) -> u64 {
        self.forgiven
    }

    /// The permits that those requests forgave, each rounded up. All keys together have exceeded
    /// their limits by no more than this.
    pub fn forgiven_permits(&self) -> u64 {
        self.forgiven_permits
    }
}

#[derive(Clone, Copy)]
pub(super) enum Count {
    /// Requests that an overflow slot granted.
    Lent,
    Refused,
    Forgiven,
    /// The permits that were forgiven beyond the first of each request.
    FurtherPermits,
}

const KINDS: usize = 4;
const STRIPES: usize = 8;

/// Statistics, so every access is relaxed. They are striped by core, since a flood writes them all the time.
#[derive(Default)]
pub(crate) struct Counters(Box<[CachePadded<[AtomicU64; KINDS]>; STRIPES]>);

impl Counters {
    #[inline]
    pub(super) fn count(&self, count: Count) {
        self.0[current_core() % STRIPES][count as usize].fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn forgive(&self, permits: u64) {
        let stripe = &self.0[current_core() % STRIPES];
        stripe[Count::Forgiven as usize].fetch_add(1, Relaxed);
        // Most forgive one permit, which the first counter already stands for.
        if permits > 1 {
            stripe[Count::FurtherPermits as usize].fetch_add(permits - 1, Relaxed);
        }
    }

    fn sum(&self, count: Count) -> u64 {
        let stripes = self.0.iter().map(|stripe| stripe[count as usize].load(Relaxed));
        stripes.fold(0, u64::saturating_add)
    }

    pub(crate) fn overflows(&self) -> u64 {
        self.sum(Count::Lent) + self.sum(Count::Refused) + self.sum(Count::Forgiven)
    }

    pub(crate) fn pressure(&self, fullness: f64) -> Pressure {
        let (refused, forgiven) = (self.sum(Count::Refused), self.sum(Count::Forgiven));
        let forgiven_permits = forgiven.saturating_add(self.sum(Count::FurtherPermits));
        Pressure { fullness, refused, forgiven, forgiven_permits }
    }
}
