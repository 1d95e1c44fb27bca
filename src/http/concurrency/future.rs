//! A request's guard, on its way to the response's body.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;
use pin_project_lite::pin_project;

use super::settings::Settings;
use super::source::Held;
use crate::concurrency::Ending;
use crate::http::body::{ResponseBody, Watch};
use crate::http::source::BoxFuture;

type Served<B, E> = Result<Response<ResponseBody<B>>, E>;

pin_project! {
    /// The future of a [`Concurrency`](crate::http::Concurrency) service. Dropping it leaves the limiter.
    pub struct ConcurrencyFuture<F, B, E> {
        #[pin]
        state: State<F, B, E>,
    }
}

pin_project! {
    #[project = Projected]
    enum State<F, B, E> {
        // The guard comes last, so that a cancelled handler is gone before its place is free.
        Calling { #[pin] future: F, counted: Option<(Held, Arc<Settings>)> },
        Refusing { response: Option<Response<B>> },
        Waiting { future: BoxFuture<Served<B, E>> },
    }
}

impl<F, B, E> ConcurrencyFuture<F, B, E> {
    pub(super) fn counted(future: F, mut held: Held, settings: Arc<Settings>) -> Self {
        // This stands if the request is cancelled or the service gives an error.
        held.set_ending(Ending::Failed);
        Self { state: State::Calling { future, counted: Some((held, settings)) } }
    }

    pub(super) fn uncounted(future: F) -> Self {
        Self { state: State::Calling { future, counted: None } }
    }

    pub(super) fn refusing(response: Response<B>) -> Self {
        Self { state: State::Refusing { response: Some(response) } }
    }

    pub(super) fn waiting(future: BoxFuture<Served<B, E>>) -> Self {
        Self { state: State::Waiting { future } }
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for ConcurrencyFuture<F, B, E> {
    type Output = Served<B, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (result, counted) = match self.project().state.project() {
            Projected::Calling { future, counted } => (ready!(future.poll(cx)), counted.take()),
            Projected::Refusing { response } => {
                (Ok(response.take().expect("polled after completion")), None)
            }
            Projected::Waiting { future } => return future.as_mut().poll(cx),
        };
        let (head, body) = result?.into_parts();
        let body = match counted {
            Some((mut held, settings)) => {
                let ending = settings.ending(&head);
                held.set_ending(ending);
                match ending {
                    Ending::Success => ResponseBody::watched(body, Succeeding(held)),
                    _ => ResponseBody::guarded(body, held),
                }
            }
            None => ResponseBody::unguarded(body),
        };
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}

/// The guard of a call that succeeds, unless its body fails or its client gives up waiting for that.
struct Succeeding(Held);

impl Watch for Succeeding {
    fn set_stalled(&mut self, is_stalled: bool) {
        self.0.set_ending(if is_stalled { Ending::Failed } else { Ending::Success });
    }
}

impl<F, B, E> fmt::Debug for ConcurrencyFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConcurrencyFuture").finish_non_exhaustive()
    }
}
