//! A limiter whose quota can change.

use std::fmt;
use std::time::Duration;

use crate::base::{Clock, ConfigError, Decision, Denied, Permit, Quota, Request};
use crate::limiter::{
    Algorithm, Builder, Decide, Kind, Limiter, Reserving, Shape, WaitSite, describe,
};
use crate::queue::WaitQueues;
use crate::rule::{LARGEST_LOG, Options};
use crate::versioned::{Pause, RuleCell, pausing};

/// A limiter whose quota can be changed, and which can be paused, while it is in use.
///
/// ```
/// use tidegate::{Limiter, Quota, TokenBucket};
///
/// let limiter = TokenBucket::builder(Quota::per_hour(10)).adjustable().build()?;
/// assert!(limiter.try_acquire(10).is_ok());
///
/// limiter.set_quota(Quota::per_hour(25))?;
/// assert_eq!(limiter.status().remaining(), 15);
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
pub struct Adjustable<T: Algorithm> {
    cell: RuleCell<T::Rule>,
    pause: Pause,
    clock: T::Clock,
    queues: WaitQueues,
}

/// An algorithm that was made [`Adjustable`].
pub trait Changing: Algorithm {}

impl<T: Algorithm> Changing for Adjustable<T> {}

impl<T: Algorithm> Builder<T> {
    /// Lets the quota change after `build`. It can be followed by [`keyed`](Self::keyed).
    pub fn adjustable(self) -> Builder<Adjustable<T>> {
        self.into_form()
    }
}

impl<T: Algorithm> Adjustable<T> {
    /// Changes the quota, and keeps what was used. Decisions stay lock-free meanwhile, and waiters go on
    /// under the new quota. A key's move to another plan or quota follows the same rules.
    ///
    /// - **Windows** keep their count. With 7 of 10 used, a limit of 30 leaves 23, and a limit of 5
    ///   leaves none until the permits expire.
    /// - **Buckets** keep as permits what fits in both bursts: again 7 of 10 used leaves 23 of 30. What
    ///   does not fit, and any debt, becomes a wait, as long as it would have lasted at the old rate.
    ///   Changing back turns it into the same permits again.
    /// - **Nobody is locked out.** That wait is cut to one new period (for a `SmoothLimiter`, at least a
    ///   second), unless it is true debt that takes longer at the new rate. What is cut stays forgiven.
    ///   So changing back and forth can earn permits, but only if one burst takes longer to refill than
    ///   the other quota's period.
    /// - A spell of zero or `UNLIMITED` counts nothing and forgets nothing.
    /// - A `FixedWindow`'s permit, or a turn in a queue, is not refunded after a change. For a key that has
    ///   since changed its plan or quota a multiple of 32 times (of 7 in a `Combined`), it counts as a newer one.
    /// - A `SlidingWindow` may not refund a permit that is older than its new period, such as one of 100 s
    ///   ago after a change from `10/h` to `10/s`. It then counts for at most that period and a slot more.
    ///
    /// # Errors
    /// If the quota is outside the documented limits. The old one then stays.
    pub fn set_quota(&self, quota: Quota) -> Result<(), ConfigError> {
        self.cell.set_quota(&self.clock, quota).inspect(|()| self.queues.wake_all())
    }

    pausing!(self => self.pause, self.clock, self.queues);

    #[inline(always)]
    fn decide_quickly(&self, request: Request) -> Option<Decision> {
        if self.pause.until_nanos().is_some() {
            return None;
        }
        self.cell.decide_quickly(&self.clock, request)
    }

    #[cold]
    #[inline(never)]
    fn take_slowly(&self, n: u64) -> Result<Permit, Denied> {
        self.decide_slowly(Request::take(n)).verdict
    }

    #[cold]
    fn decide_slowly(&self, request: Request) -> Decision {
        let unpaused = |request| self.cell.decide(&self.clock, request);
        match self.pause.until_nanos() {
            Some(until_nanos) => self.pause.apply(until_nanos, &self.clock, request, &unpaused),
            None => unpaused(request),
        }
    }
}

impl<T: Reserving> Adjustable<T> {
    /// See [`TokenBucket::reserve`](crate::TokenBucket::reserve). A pause refuses it.
    pub fn reserve(&self, n: u64, max_wait: Duration) -> Result<Permit, Denied> {
        self.decide(Request::reserve(n, max_wait)).verdict
    }
}

impl<T: Algorithm> Kind for Adjustable<T> {
    type Rule = T::Rule;
    type Clock = T::Clock;
    type WithClock<D: Clock> = Adjustable<T::WithClock<D>>;

    const ADJUSTABLE: bool = true;

    fn build(Builder { quota, options, clock }: Builder<Self>) -> Result<Self, ConfigError> {
        let capacity = options.capacity.or(Some(LARGEST_LOG));
        let cell =
            RuleCell::new(quota, Options { origin_nanos: clock.now_nanos(), capacity, ..options })?;
        Ok(Self { cell, pause: Pause::default(), clock, queues: Default::default() })
    }
}

impl<T: Algorithm> Algorithm for Adjustable<T> {}

impl<T: Reserving> Reserving for Adjustable<T> {}

impl<T: Algorithm> Limiter for Adjustable<T> {
    /// Each path writes its verdict straight to the caller, where `decide` has to merge them.
    #[inline]
    fn try_acquire(&self, n: u64) -> Result<Permit, Denied> {
        match self.decide_quickly(Request::take(n)) {
            Some(decision) => decision.verdict,
            None => self.take_slowly(n),
        }
    }
}

impl<T: Algorithm> Decide for Adjustable<T> {
    #[inline(always)]
    fn decide(&self, request: Request) -> Decision {
        match self.decide_quickly(request) {
            Some(decision) => decision,
            None => request.outlined(|request| self.decide_slowly(request)),
        }
    }

    fn credit(&self, permit: &Permit, n: u64) {
        self.cell.credit(&self.clock, &permit.receipt(), n);
    }

    fn shape(&self) -> Shape {
        Shape::of::<T::Rule>()
    }

    fn wait_site(&self) -> WaitSite<'_> {
        WaitSite::new(&self.queues, 0, &self.clock)
    }
}

impl<T: Algorithm> fmt::Debug for Adjustable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe("Adjustable", self, f)
    }
}
