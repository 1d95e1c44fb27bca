//! A worker's own handle on a sharded limiter.

use std::{fmt, mem};

use super::leases::Leases;
use super::limiter::{Shardable, Sharded};
use super::pool::Holder;
use crate::base::{Clock, Denied, Permit, Request};
use crate::limiter::Decide;
use crate::rule::Leasing;

/// One worker's way into a [`Sharded`] limiter, from [`Sharded::local`].
///
/// A busy handle prepays a lease and keeps it in a plain integer. For a token bucket a grant is then a
/// subtraction, with no atomic operation and no reading of the clock. A window's handle still reads the
/// clock, to see that the window has not turned.
///
/// ```
/// use tidegate::{Quota, TokenBucket};
///
/// let limiter = TokenBucket::builder(Quota::per_second(10_000_000)).sharded().build()?;
/// std::thread::scope(|scope| {
///     for _ in 0..2 {
///         let mut handle = limiter.local();
///         scope.spawn(move || assert!((0..1_000).all(|_| handle.try_acquire(1).is_ok())));
///     }
/// });
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
///
/// Any number of handles, with the limiter's other callers, never exceed the limit. Refund or settle
/// their permits with the limiter. A lease is paid for, so it can still be spent after a charge has put
/// the limiter in debt.
///
/// # What idle handles strand
///
/// Nobody can recall a handle's lease. It goes back when the handle is dropped or refused, or finds
/// traffic slow or few permits left. So drop a handle that will rest for long: a new one is free.
///
/// A lease is `limit / (400 * shards)` permits, and at most 4,096. All handles together lease at most
/// 0.25% of the limit, and those that come too late for that work as the limiter itself does. With a
/// limit of 1,000,000 and 4 shards, four handles have 625 each, and 10,000 idle ones strand 2,500:
///
/// - Others can be refused while those 2,500 are unspent, and `status` counts them as used. In a
///   window that ends when the permits expire, as if they had been spent.
/// - A bucket refills at its full rate, but only to 997,500 for others, since the handles could spend
///   theirs on top at any time. A request for more than that is refused for as long as they idle,
///   whatever its `retry_after` says. Once they are busy again, up to 2,500 more can be missing until
///   the bucket has earned them, which is 2.5 ms at 1,000,000 a second.
pub struct LocalHandle<'a, T: Shardable> {
    limiter: &'a Sharded<T>,
    lease: Lease,
}

#[derive(Default)]
struct Lease {
    permits: u64,
    /// For a window, the lease's last instant. For a bucket on a cheap clock, its latest use.
    mark_nanos: u64,
    /// When the handle last went to the shared limit.
    visit_nanos: Option<u64>,
    /// Whether the pool holds this lease back. It can be open and empty.
    is_open: bool,
}

impl<T: Shardable> Sharded<T> {
    /// A handle for one worker, which grants faster than the limiter itself. Making one is free.
    pub fn local(&self) -> LocalHandle<'_, T> {
        LocalHandle { limiter: self, lease: Lease::default() }
    }
}

impl<T: Shardable> LocalHandle<'_, T> {
    /// Takes `n` permits, or none, as [`Limiter::try_acquire`](crate::Limiter::try_acquire) does.
    #[inline]
    pub fn try_acquire(&mut self, n: u64) -> Result<Permit, Denied> {
        let (leases, lease) = (&self.limiter.0, &mut self.lease);
        let clock = &leases.pool.shared.clock;
        if n.wrapping_sub(1) < lease.permits
            && (!T::Rule::EXPIRES || clock.now_nanos() <= lease.mark_nanos)
        {
            if !T::Rule::EXPIRES && clock.is_cheap() {
                lease.mark_nanos = lease.mark_nanos.max(clock.now_nanos());
            }
            lease.permits -= n;
            return Ok(Permit::new(n, if T::Rule::EXPIRES { lease.mark_nanos } else { 0 }));
        }
        // The call gets a copy, so that a loop around this function can keep the count in a register.
        let mut copy = mem::take(lease);
        let verdict = copy.ask_shared(leases, n);
        *lease = copy;
        verdict
    }
}

impl Lease {
    /// Decides a request that the lease does not cover.
    #[cold]
    #[inline(never)]
    fn ask_shared<R: Leasing, C: Clock>(
        &mut self,
        leases: &Leases<R, C>,
        n: u64,
    ) -> Result<Permit, Denied> {
        let (pool, request) = (&leases.pool, Request::take(n));
        let may_lease = (1..pool.lease_size(Holder::Handle)).contains(&n)
            && (self.is_open || pool.has_place_for_handle());
        if may_lease || self.is_open {
            match pool.ask(request).verdict {
                Ok(permit) => {
                    if may_lease {
                        self.renew(leases, permit.receipt().at_nanos);
                    }
                    return Ok(permit);
                }
                // Nothing that is leased could change this answer.
                Err(denied)
                    if denied.retry_after().is_none()
                        || !self.is_open && !pool.has_open_shards() =>
                {
                    return Err(denied);
                }
                Err(_) => self.close(leases),
            }
        }
        leases.try_acquire(n)
    }

    /// After a grant from the shared limit: refills the lease if the handle is busy and plenty is
    /// left, and else closes it.
    fn renew<R: Leasing, C: Clock>(&mut self, leases: &Leases<R, C>, at_nanos: u64) {
        let (pool, was_open) = (&leases.pool, self.is_open);
        let gap_nanos =
            self.visit_nanos.replace(at_nanos).map(|last| at_nanos.saturating_sub(last));
        let is_busy = gap_nanos.is_some_and(|gap| pool.is_busy(Holder::Handle, was_open, gap));
        if !is_busy || !pool.has_plenty(at_nanos) {
            return self.close(leases);
        }
        // The shards use all of the budget until a handle wants its part.
        self.is_open = was_open || pool.open(Holder::Handle) || {
            leases.recall();
            pool.open(Holder::Handle)
        };
        if self.permits > 0 {
            pool.give_back(mem::take(&mut self.permits), || self.mark_nanos);
        }
        if self.is_open
            && let Some(mark_nanos) = pool.prepay(Holder::Handle, !was_open)
        {
            self.permits = pool.lease_size(Holder::Handle);
            self.mark_nanos = self.mark_nanos.max(mark_nanos);
        }
    }

    fn close<R: Leasing, C: Clock>(&mut self, leases: &Leases<R, C>) {
        if mem::take(&mut self.is_open) {
            leases.pool.give_back(mem::take(&mut self.permits), || self.mark_nanos);
            leases.pool.close(Holder::Handle);
        }
    }
}

/// Gives back what the handle holds, and wakes a waiter that could use it.
impl<T: Shardable> Drop for LocalHandle<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.lease.is_open {
            mem::take(&mut self.lease).close(&self.limiter.0);
            self.limiter.wake();
        }
    }
}

impl<T: Shardable> fmt::Debug for LocalHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalHandle").field("leased", &self.lease.permits).finish_non_exhaustive()
    }
}
