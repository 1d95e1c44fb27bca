//! A request on its way through the inner service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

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
        loop {
            let (future, charge) = match state.as_mut().project() {
                Projected::Calling { future, charge } => (future, charge),
                Projected::Refusing { response } => {
                    return Poll::Ready(Ok(response.take().expect("polled after completion")));
                }
                Projected::Settling { future } => return future.as_mut().poll(cx).map(Ok),
                Projected::Boxed { future } => return future.as_mut().poll(cx),
            };
            let mut response = ready!(future.poll(cx))?;
            let Some(unsettled) = charge.take_if(|charge| charge.is_unsettled(&response)) else {
                if let Some(charge) = charge {
                    charge.describe(&mut response);
                }
                return Poll::Ready(Ok(response));
            };
            match unsettled.settle(response) {
                Step::Now(response) => return Poll::Ready(Ok(response)),
                Step::Later(future) => state.set(State::Settling { future }),
            }
        }
    }
}

impl<F, B, E> fmt::Debug for ResponseFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
