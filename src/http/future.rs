//! A request on its way through the inner service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::Response;
use pin_project_lite::pin_project;

use super::charge::Charge;
use super::source::{BoxFuture, Step};

pin_project! {
    /// The future of a [`RateLimit`](super::RateLimit). With one limiter in memory, it allocates only
    /// to wait in delay mode.
    pub struct ResponseFuture<F, B, E> {
        #[pin]
        state: State<F, B, E>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, B, E> {
        Calling { #[pin] future: F, charge: Option<Charge> },
        Refusing { response: Option<Response<B>> },
        Settling { future: BoxFuture<Response<B>> },
        Boxed { future: BoxFuture<Result<Response<B>, E>> },
    }
}

impl<F, B, E> ResponseFuture<F, B, E> {
    #[inline(always)]
    pub(super) fn calling(future: F, charge: Option<Charge>) -> Self {
        Self { state: State::Calling { future, charge } }
    }

    #[inline(always)]
    pub(super) fn refusing(response: Response<B>) -> Self {
        Self { state: State::Refusing { response: Some(response) } }
    }

    pub(super) fn boxed(future: BoxFuture<Result<Response<B>, E>>) -> Self {
        Self { state: State::Boxed { future } }
    }
}

impl<F, B, E> Future for ResponseFuture<F, B, E>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Send + 'static,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        let Projected::Calling { future, charge } = state.as_mut().project() else {
            return state.poll_without_inner(cx);
        };
        // The response is changed where it lies, since it is large to move.
        let mut polled = future.poll(cx);
        if let (Poll::Ready(Ok(response)), Some(charge)) = (&mut polled, charge) {
            if charge.is_unsettled(response) {
                state.settle(&mut polled, cx);
            } else {
                charge.describe(response);
            }
        }
        polled
    }
}

impl<F, B: Send + 'static, E> State<F, B, E> {
    #[inline(never)]
    fn settle(
        mut self: Pin<&mut Self>,
        polled: &mut Poll<Result<Response<B>, E>>,
        cx: &mut Context<'_>,
    ) {
        let Poll::Ready(Ok(response)) = std::mem::replace(polled, Poll::Pending) else {
            unreachable!("only a response is settled")
        };
        let Projected::Calling { charge, .. } = self.as_mut().project() else {
            unreachable!("only the inner service's response is settled")
        };
        *polled = match charge.take().expect("it is unsettled").settle(response) {
            Step::Now(response) => Poll::Ready(Ok(response)),
            Step::Later(future) => {
                self.set(Self::Settling { future });
                self.poll_without_inner(cx)
            }
        }
    }

    #[inline(never)]
    fn poll_without_inner(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Response<B>, E>> {
        match self.project() {
            Projected::Calling { .. } => unreachable!("`poll` drives the inner future"),
            Projected::Refusing { response } => {
                Poll::Ready(Ok(response.take().expect("polled after completion")))
            }
            Projected::Settling { future } => future.as_mut().poll(cx).map(Ok),
            Projected::Boxed { future } => future.as_mut().poll(cx),
        }
    }
}

impl<F, B, E> fmt::Debug for ResponseFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
