//! Waiting for permits, and streams that do so.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::base::{Denied, Permit};
use crate::limiter::Limiter;

#[cfg(feature = "tokio")]
mod async_io;
#[cfg(feature = "tokio")]
mod future;
mod io;
#[cfg(feature = "tokio")]
mod stream;
pub(crate) mod waiter;

#[cfg(feature = "tokio")]
pub use future::Acquire;
pub use io::Throttled;
#[cfg(feature = "tokio")]
pub use stream::ThrottledStream;
use waiter::{Step, Waiter};

/// Waits for permits, on any [`Limiter`].
///
/// Waiters are served in the order that they came. `try_acquire` does not stand in that line. A waiter
/// holds no permits until it is served, so giving up costs nobody anything. Blocked threads whose
/// permits are all there already can return in any order.
///
/// Timers fire late. The buckets make up for that, by up to 25 ms, so waiters get the whole rate even
/// when permits are closer together than a timer can tell.
///
/// ```
/// use std::time::Duration;
/// use tidegate::{LeakyBucket, Quota, Wait, clock::ManualClock};
///
/// let clock = ManualClock::new();
/// let pacer = LeakyBucket::builder(Quota::per_second(4)).clock(clock.clone()).build()?;
/// for _ in 0..5 {
///     pacer.acquire(1)?;
/// }
/// assert_eq!(clock.now(), Duration::from_secs(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Wait: Limiter {
    /// Blocks the thread until `n` permits are granted.
    ///
    /// # Errors
    /// At once, if the quota can never grant `n`.
    fn acquire(&self, n: u64) -> Result<Permit, Denied> {
        self.acquire_timeout(n, Duration::MAX)
    }

    /// Blocks the thread until `n` permits are granted, for at most `timeout`.
    ///
    /// # Errors
    /// As soon as it is known that they cannot come in time. Nothing is spent then.
    fn acquire_timeout(&self, n: u64, timeout: Duration) -> Result<Permit, Denied> {
        let mut waiter = Waiter::new(n, timeout);
        if let Step::Done(verdict) = waiter.step(self, Waker::noop()) {
            return verdict;
        }
        let waker = Arc::new(Unpark(thread::current())).into();
        loop {
            match waiter.step(self, &waker) {
                Step::Done(verdict) => return verdict,
                Step::Sleep { until_nanos } => self.wait_site().clock.park_until(until_nanos),
                Step::Queue { timeout } => thread::park_timeout(timeout),
            }
        }
    }

    /// [`acquire`](Self::acquire) as a future. It is safe to cancel.
    #[cfg(feature = "tokio")]
    fn acquire_async(&self, n: u64) -> Acquire<&Self> {
        Acquire::new(self, n, Duration::MAX)
    }

    /// [`acquire_timeout`](Self::acquire_timeout) as a future. It is safe to cancel.
    #[cfg(feature = "tokio")]
    fn acquire_timeout_async(&self, n: u64, timeout: Duration) -> Acquire<&Self> {
        Acquire::new(self, n, timeout)
    }
}

impl<L: Limiter + ?Sized> Wait for L {}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
