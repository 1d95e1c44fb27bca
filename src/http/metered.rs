//! The layer that settles when the response's body ends.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::body::ResponseBody;
use super::future::ResponseFuture;
use super::refusal::{DefaultRefusal, Refused, Respond};
use super::service::RateLimit;
use super::settings::Settings;
use super::usage::{Settlement, Usage};

/// The layer that [`RateLimitLayer::metered`](super::RateLimitLayer::metered) makes. Its responses
/// have a [`ResponseBody`].
#[derive(Clone, Debug)]
#[must_use]
pub struct MeteredLayer<R = DefaultRefusal> {
    pub(super) settings: Arc<Settings>,
    pub(super) refusal: R,
}

impl<S, R: Clone> tower_layer::Layer<S> for MeteredLayer<R> {
    type Service = Metered<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Metered(RateLimit { inner, settings: self.settings.clone(), refusal: self.refusal.clone() })
    }
}

/// The service that a [`MeteredLayer`] puts around `S`.
#[derive(Clone, Debug)]
pub struct Metered<S, R = DefaultRefusal>(RateLimit<S, R>);

impl<S, R, In, Out> Service<Request<In>> for Metered<S, R>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    R: Respond<Out>,
    In: Send + 'static,
    Out: Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = MeteredFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let settlement = Usage::open(&self.0.settings, request.extensions_mut());
        MeteredFuture { future: self.0.call(request), settlement: Some(settlement) }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, R> tonic::server::NamedService for Metered<S, R> {
    const NAME: &'static str = S::NAME;
}

pin_project! {
    /// The future of a [`Metered`] service.
    pub struct MeteredFuture<F, B, E> {
        #[pin]
        future: ResponseFuture<F, B, E>,
        // It comes last, so that a cancelled handler can still record in its own `Drop`.
        settlement: Option<Settlement>,
    }
}

impl<F, B, E> Future for MeteredFuture<F, B, E>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Send + 'static,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.future.poll(cx));
        // After an error or a refusal nothing more will be used, so the settlement is dropped here.
        let settlement = this.settlement.take();
        let response = result?;
        Poll::Ready(Ok(match settlement.filter(|_| !Refused::marks(&response)) {
            Some(settlement) => response.map(|body| ResponseBody::guarded(body, settlement)),
            None => response.map(ResponseBody::unguarded),
        }))
    }
}

impl<F, B, E> fmt::Debug for MeteredFuture<F, B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MeteredFuture").finish_non_exhaustive()
    }
}
