//! The single limits inside a limiter, and how long each would keep a waiter.
//!
//! Most limiters are one limit. A `Combined` is several, and each of those has its own queues.

use std::ptr;

use crate::base::{Denied, Request};
use crate::limiter::Limiter;
use crate::queue::Claim;

/// A limiter that is not combined.
#[derive(Clone, Copy)]
pub(super) struct Limit<'a> {
    pub(super) limiter: &'a dyn Limiter,
    /// Its place among all the single limits, with nested combinations laid flat.
    pub(super) position: usize,
    /// Its place in the outermost combination, which is what a refusal names.
    index: usize,
}

impl<'a> Limit<'a> {
    /// The limit at `position`, if `limiter` has so many.
    pub(super) fn at(limiter: &'a dyn Limiter, position: usize) -> Option<Self> {
        Self::find(limiter, position, &mut 0)
    }

    fn find(limiter: &'a dyn Limiter, position: usize, passed: &mut usize) -> Option<Self> {
        if !is_combined(limiter) {
            *passed += 1;
            return (*passed > position).then_some(Self { limiter, position, index: 0 });
        }
        let mut parts = (0..).map_while(|index| limiter.part(index)).enumerate();
        parts.find_map(|(index, part)| Some(Self { index, ..Self::find(part, position, passed)? }))
    }

    /// The refusal that `n` permits would get, once `after` others were taken.
    pub(super) fn refusal(&self, n: u64, after: u64, backdate_nanos: u64) -> Option<Denied> {
        let request = Request { backdate_nanos, ..Request::peek(n, after) };
        Some(Denied { index: self.index, ..self.limiter.decide(request).verdict.err()? })
    }

    /// Whether its waiters are in the first limit's queue. One limiter can be combined with itself.
    pub(super) fn shares_queue_with(&self, limiter: &dyn Limiter) -> bool {
        let (own, first) = (self.limiter.wait_site(), limiter.wait_site());
        ptr::eq(own.queues, first.queues) && own.key == first.key
    }
}

fn limits(limiter: &dyn Limiter) -> impl Iterator<Item = Limit<'_>> {
    (0..).map_while(move |position| Limit::at(limiter, position))
}

#[inline]
pub(super) fn is_combined(limiter: &(impl Limiter + ?Sized)) -> bool {
    limiter.part(0).is_some()
}

/// Whether a caller that is willing to wait must go through a queue, in place of asking at once.
#[inline]
pub(crate) fn has_queue(limiter: &(impl Limiter + ?Sized)) -> bool {
    if is_combined(limiter) {
        return (0..).map_while(|index| limiter.part(index)).any(has_queue);
    }
    let site = limiter.wait_site();
    site.queues.has_queue(site.key, site.clock)
}

/// The limit that would keep a waiter longest.
pub(super) struct Bottleneck<'a> {
    pub(super) limit: Limit<'a>,
    /// What those ahead in its queue want.
    pub(super) permits_ahead: u64,
    /// The wait is zero if the permits are there, and only those ahead are in the way.
    pub(super) denied: Denied,
}

impl<'a> Bottleneck<'a> {
    /// `None` if every limit has the permits, and nobody ahead of `claim` waits for any of them.
    pub(super) fn of(limiter: &'a dyn Limiter, claim: Claim, backdate_nanos: u64) -> Option<Self> {
        let obstacles = limits(limiter).filter_map(|limit| {
            let site = limit.limiter.wait_site();
            let permits_ahead = site.queues.permits_ahead(site.key, claim, site.clock);
            let no_wait = Denied { index: limit.index, ..Denied::after(0) };
            let refusal = limit.refusal(claim.n, permits_ahead, backdate_nanos);
            let denied = refusal.or((permits_ahead > 0).then_some(no_wait))?;
            Some(Self { limit, permits_ahead, denied })
        });
        obstacles.reduce(|a, b| if b.denied.wait_nanos > a.denied.wait_nanos { b } else { a })
    }
}

/// Whether every limit has enough for `claim` and for all who are ahead of it. Those ahead in the first
/// limit's queue count in every limit, since they have not yet queued for the others.
pub(super) fn has_enough_for_all(limiter: &dyn Limiter, claim: Claim, backdate_nanos: u64) -> bool {
    let ahead_in = |limiter: &dyn Limiter| {
        let site = limiter.wait_site();
        site.queues.permits_to_overtake(site.key, claim, site.plan)
    };
    let Some(in_first) = ahead_in(limiter) else { return false };
    limits(limiter).all(|limit| {
        let in_own = if limit.position == 0 { Some(0) } else { ahead_in(limit.limiter) };
        // Its own permits count twice: a pacer lets a request pass before its cost is earned.
        let after = in_own.map(|own| own.saturating_add(in_first).saturating_add(claim.n));
        after.is_some_and(|after| limit.refusal(claim.n, after, backdate_nanos).is_none())
    })
}
