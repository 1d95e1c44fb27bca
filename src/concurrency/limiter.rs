//! One limit on everything in flight.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::busy::Busy;
use super::counter::{Counter, Ending, Options, Private, QueueRef, Start};
use super::entrance::Entrance;
#[cfg(feature = "tokio")]
use super::future::Enter;
use super::guard::Guard;
use super::priority::Priority;
use super::sampler::Sampler;
use super::word::{MAX_LIMIT, Snapshot, Word, check_limit};
use crate::base::ConfigError;
use crate::base::sync::AtomicU64;
use crate::queue::{UNKEYED, WaitQueues};

/// A limit on how much work is in flight at once, which is fixed or [finds itself].
///
/// Entering and leaving are lock-free and allocate nothing.
///
/// ```
/// use tidegate::{Busy, ConcurrencyLimiter};
///
/// let limiter = ConcurrencyLimiter::new(3);
/// let guard = limiter.try_enter(2)?;
/// assert_eq!(limiter.try_enter(2).unwrap_err(), Busy::Full);
/// drop(guard);
/// assert!(limiter.try_enter(2).is_ok());
/// # Ok::<(), Busy>(())
/// ```
///
/// [finds itself]: crate::ConcurrencyBuilder::adaptive
pub struct ConcurrencyLimiter {
    hot: CachePadded<Hot>,
    /// `None` for a fixed limit.
    sampler: Option<Box<Sampler>>,
    /// One queue, in order of priority and then of arrival.
    queues: WaitQueues,
    options: Options,
}

/// The words that every call writes, which share a cache line so that a call fetches only one.
struct Hot {
    word: Word,
    /// How many calls enter before the next that is timed.
    countdown: AtomicU64,
}

impl ConcurrencyLimiter {
    /// The limit is adaptive if it has a `least`.
    pub(super) fn from_parts(
        max: u64,
        least: Option<u64>,
        options: Options,
    ) -> Result<Self, ConfigError> {
        let limit = if least.is_some() { max.min(MAX_LIMIT) } else { max };
        check_limit(limit)?;
        let sampler =
            least.map(|least| Sampler::new(least, limit, options.clock.now_nanos()).into());
        let hot = Hot { word: Word::new(limit), countdown: 0.into() }.into();
        Ok(Self { hot, sampler, queues: Default::default(), options })
    }

    /// Enters with a weight of `n`, if that fits now. Zero always passes, and holds nothing.
    ///
    /// # Errors
    /// [`Busy::Full`] if it does not fit now, and [`Busy::TooLarge`] if it never would.
    #[inline]
    pub fn try_enter(&self, n: u64) -> Result<Guard<&Self>, Busy> {
        self.priority(Priority::High).try_enter(n)
    }

    /// Like [`try_enter`](Self::try_enter), for a guard that outlives the borrow.
    ///
    /// # Errors
    /// As for `try_enter`.
    #[inline]
    pub fn try_enter_owned(self: &Arc<Self>, n: u64) -> Result<Guard<Arc<Self>>, Busy> {
        self.priority_owned(Priority::High).try_enter(n)
    }

    /// Blocks the thread until it has entered, for at most `timeout`. See [`Entrance::enter`].
    ///
    /// # Errors
    /// [`Busy::TimedOut`], or at once if the queue is full or `n` is too large.
    pub fn enter(&self, n: u64, timeout: Duration) -> Result<Guard<&Self>, Busy> {
        self.priority(Priority::High).enter(n, timeout)
    }

    /// [`enter`](Self::enter) as a future. It is safe to cancel.
    #[cfg(feature = "tokio")]
    pub fn enter_async(&self, n: u64, timeout: Duration) -> Enter<&Self> {
        self.priority(Priority::High).enter_async(n, timeout)
    }

    /// The limiter for work of one [`Priority`].
    ///
    /// ```
    /// use tidegate::{ConcurrencyLimiter, Priority};
    ///
    /// let limiter = ConcurrencyLimiter::new(8);
    /// let _batch = limiter.priority(Priority::Low).try_enter(6)?;
    /// assert!(limiter.priority(Priority::Low).try_enter(1).is_err());
    /// assert!(limiter.try_enter(2).is_ok());
    /// # Ok::<(), tidegate::Busy>(())
    /// ```
    #[inline]
    pub fn priority(&self, priority: Priority) -> Entrance<&Self> {
        Entrance::new(self, priority)
    }

    /// Like [`priority`](Self::priority), for a guard or a wait that outlives the borrow.
    #[inline]
    pub fn priority_owned(self: &Arc<Self>, priority: Priority) -> Entrance<Arc<Self>> {
        Entrance::new(self.clone(), priority)
    }

    /// The total weight of the guards that are out.
    pub fn in_flight(&self) -> u64 {
        self.hot.word.load().in_flight()
    }

    /// The limit in force.
    pub fn limit(&self) -> u64 {
        self.hot.word.load().limit()
    }

    /// Changes a fixed limit, or an adaptive limit's ceiling. Zero refuses everything.
    ///
    /// Guards that are out stay valid. With 10 in flight and the limit lowered to 4, nothing enters
    /// until 7 have left.
    ///
    /// # Errors
    /// If a fixed limit is over 2,147,483,647. Nothing changes then.
    pub fn set_limit(&self, max: u64) -> Result<(), ConfigError> {
        if let Some(sampler) = &self.sampler {
            sampler.set_ceiling(&self.hot.word, max);
        } else {
            check_limit(max)?;
            self.hot.word.set_limit(max);
        }
        self.wake();
        Ok(())
    }

    /// Wakes the front of the queue.
    #[cold]
    fn wake(&self) {
        self.hot.word.clear_waiting();
        self.queues.wake(UNKEYED);
    }

    /// The answer to a request that did not fit in `seen`.
    #[cold]
    fn refuse(&self, priority: Priority, n: u64, seen: Snapshot) -> Result<(), Busy> {
        let Some(sampler) = &self.sampler else {
            return Err(if n > seen.limit() { Busy::TooLarge } else { Busy::Full });
        };
        if n > sampler.ceiling() {
            return Err(Busy::TooLarge);
        }
        if !sampler.refuse(&self.hot.word, &*self.options.clock, priority, n) {
            return Err(Busy::Full);
        }
        // The limit may have risen, and a waiter that was refused meanwhile could not raise it.
        if self.hot.word.load().has_waiters() {
            self.wake();
        }
        self.hot.word.enter(n, |limit| priority.reserve(limit)).map_err(|_| Busy::Full)
    }
}

impl Counter for ConcurrencyLimiter {
    type Class = Priority;

    #[inline]
    fn add(&self, priority: Priority, n: u64, _: Private) -> Result<(), Busy> {
        if n == 0 {
            return Ok(());
        }
        let entered = self.hot.word.enter(n, |limit| priority.reserve(limit));
        entered.or_else(|seen| self.refuse(priority, n, seen))
    }

    #[inline]
    fn remove(&self, _: Priority, n: u64, _: Ending, _: Private) {
        if self.hot.word.leave(n).has_waiters() {
            self.wake();
        }
    }

    fn largest(&self, _: Private) -> u64 {
        self.sampler.as_ref().map_or_else(|| self.limit(), |sampler| sampler.ceiling())
    }

    fn queue(&self, _: Priority, _: Private) -> QueueRef<'_> {
        QueueRef { queues: &self.queues, key: UNKEYED, options: &self.options }
    }

    fn request_wake(&self, _: Private) {
        self.hot.word.set_waiting();
    }

    fn rank(priority: Priority, _: Private) -> usize {
        Priority::High as usize - priority as usize
    }

    fn is_adaptive(&self, _: Private) -> bool {
        self.sampler.is_some()
    }

    #[inline]
    fn start(&self, _: Private) -> Option<Start> {
        self.sampler.as_ref()?.start(&self.hot.word, &self.hot.countdown, &*self.options.clock)
    }

    fn elapsed(&self, start: Start, _: Private) -> f32 {
        self.options.clock.now_nanos().saturating_sub(start.nanos()) as f32 * 1e-9
    }

    #[cold]
    fn learn(&self, start: Start, n: u64, ending: Ending, _: Private) {
        if let Some(sampler) = &self.sampler {
            sampler.end(&self.hot.word, &*self.options.clock, start, n, ending);
        }
    }
}

impl fmt::Debug for ConcurrencyLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = self.hot.word.load();
        f.debug_struct("ConcurrencyLimiter")
            .field("in_flight", &word.in_flight())
            .field("limit", &word.limit())
            .field("is_adaptive", &self.sampler.is_some())
            .finish()
    }
}
