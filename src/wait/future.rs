//! Waiting as a future, on tokio's timers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::queued::{Sleeper, Step};
use super::waiter::Waiter;
use crate::base::{Denied, Permit};
use crate::limiter::Limiter;

/// A waiter that sleeps on tokio's timers.
#[derive(Debug)]
pub(super) struct AsyncWaiter {
    waiter: Waiter,
    /// Allocated only by a waiter that has to sleep.
    timer: Option<Pin<Box<Sleep>>>,
}

impl AsyncWaiter {
    pub(super) fn new(n: u64, timeout: Duration) -> Self {
        Self { waiter: Waiter::new(n, timeout, Sleeper::Future), timer: None }
    }

    pub(super) fn poll(
        &mut self,
        limiter: &impl Limiter,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Denied>> {
        loop {
            let pause = match self.waiter.step(limiter, cx.waker()) {
                Step::Done(verdict) => return Poll::Ready(verdict),
                Step::Queue { timeout } => timeout,
                Step::Sleep { until_nanos } => Duration::from_nanos(
                    until_nanos.saturating_sub(limiter.wait_site().clock.now_nanos()),
                ),
            };
            ready!(self.timer.insert(Box::pin(sleep(pause))).as_mut().poll(cx));
        }
    }
}

/// The future of [`Wait::acquire_async`](crate::Wait::acquire_async).
///
/// It joins the queue when it is first polled, and leaves when it is dropped.
///
/// If it is kept but no longer polled, the waiter behind it goes past 100 ms after its turn, and it has
/// its place back when it is polled again. Behind several such futures in a row, a waiter can be late by
/// some seconds, or by a small multiple of the time that it has already waited. For instance, if a pause
/// is ended after 5 s, a waiter behind two of them is served at 15 s.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Acquire<L> {
    limiter: L,
    waiter: AsyncWaiter,
}

impl<L: Limiter> Acquire<L> {
    /// A wait that owns its limiter, such as an `Arc`. `Duration::MAX` means no timeout.
    pub fn new(limiter: L, n: u64, timeout: Duration) -> Self {
        Self { limiter, waiter: AsyncWaiter::new(n, timeout) }
    }

    /// The limiter that it waits for.
    pub fn limiter(&self) -> &L {
        &self.limiter
    }
}

impl<L> Unpin for Acquire<L> {}

impl<L: Limiter> Future for Acquire<L> {
    type Output = Result<Permit, Denied>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { limiter, waiter } = self.get_mut();
        waiter.poll(limiter, cx)
    }
}
