//! Waiting to enter, in a task.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::busy::Busy;
use super::counter::Counter;
use super::guard::Guard;
use super::waiter::{Step, Waiter};

/// The future of [`Entrance::enter_async`](crate::Entrance::enter_async).
///
/// It joins the queue when it is first polled, and leaves when it is dropped. It holds nothing of the
/// limit until it is ready. If it is kept but no longer polled, those behind it go past, up to 1.1 s late.
/// Behind several such futures in a row, a waiter can be about a minute late for each.
#[must_use = "futures do nothing unless awaited"]
pub struct Enter<P: Deref<Target: Counter>> {
    /// `None` once the future has completed.
    limiter: Option<P>,
    class: <P::Target as Counter>::Class,
    n: u64,
    timeout: Duration,
    waiting: Option<Waiting>,
}

struct Waiting {
    waiter: Waiter,
    timer: Pin<Box<Sleep>>,
    /// The timeout by tokio's time, which under `tokio::time::pause` runs ahead of the limiter's clock.
    deadline: Option<Instant>,
}

impl<P: Deref<Target: Counter>> Enter<P> {
    pub(super) fn new(
        limiter: P,
        class: <P::Target as Counter>::Class,
        n: u64,
        timeout: Duration,
    ) -> Self {
        Self { limiter: Some(limiter), class, n, timeout, waiting: None }
    }

    /// Adds the weight, with no guard for it yet.
    fn poll_add(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Busy>> {
        let limiter = &**self.limiter.as_ref().expect("polled after completion");
        let Waiting { waiter, timer, deadline } = match &mut self.waiting {
            Some(waiting) => waiting,
            none => match Waiter::arrive(limiter, self.class, self.n, self.timeout) {
                Ok(waiter) => {
                    let deadline = Instant::now().checked_add(self.timeout);
                    none.insert(Waiting { waiter, timer: Box::pin(sleep(self.timeout)), deadline })
                }
                Err(answer) => return Poll::Ready(answer),
            },
        };
        loop {
            let nanos = match waiter.step(limiter, self.class, cx.waker()) {
                Step::Done(answer) => return Poll::Ready(answer),
                Step::Sleep { nanos } => nanos,
            };
            let now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Poll::Ready(Err(Busy::TimedOut));
            }
            waiter.expect_poll_within(nanos);
            let alarm = now + Duration::from_nanos(nanos);
            timer.as_mut().reset(deadline.map_or(alarm, |deadline| deadline.min(alarm)));
            ready!(timer.as_mut().poll(cx));
        }
    }
}

impl<P: Deref<Target: Counter>> Unpin for Enter<P> {}

impl<P: Deref<Target: Counter>> Future for Enter<P> {
    type Output = Result<Guard<P>, Busy>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let answer = ready!(this.poll_add(cx));
        let limiter = this.limiter.take().expect("polled after completion");
        // The guard comes first, in case waking the next waiter panics.
        let answer = answer.map(|()| Guard::new(limiter, this.class, this.n));
        this.waiting = None;
        Poll::Ready(answer)
    }
}

impl<P: Deref<Target: Counter>> fmt::Debug for Enter<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enter")
            .field("n", &self.n)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
