//! The service that the layer makes.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use tower_service::Service;

use super::host::Slot;
use super::hosts::Hosts;
use super::origin::Origin;
use crate::http::ResponseBody;

type Call<T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send>>;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) hosts: Arc<Hosts>,
    pub(super) max_hosts: usize,
    pub(super) max_pause: Duration,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("quota", &self.hosts.quota)
            .field("max_in_flight", &self.hosts.max_in_flight)
            .field("max_hosts", &self.max_hosts)
            .field("max_pause", &self.max_pause)
            .finish()
    }
}

/// An HTTP client `S` under a [`PaceLayer`](super::PaceLayer).
///
/// It is always ready, since only the request says which host to wait for. A call waits in its future,
/// and then sends through a clone of `S`. A future that is kept but no longer polled can hold up the
/// requests behind it, so drop it instead.
#[derive(Clone, Debug)]
pub struct Pace<S, const STREAMING: bool = false> {
    pub(super) inner: S,
    pub(super) settings: Settings,
}

impl<S, const STREAMING: bool> Pace<S, STREAMING> {
    fn send<B, R, T>(
        &self,
        request: Request<B>,
        finish: impl FnOnce(Response<R>, Slot) -> T + Send + 'static,
    ) -> Call<T, S::Error>
    where
        S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
        B: Send + 'static,
    {
        let Settings { ref hosts, max_hosts, max_pause } = self.settings;
        let (host, inner) = (hosts.get(&Origin::of(&request), max_hosts), self.inner.clone());
        Box::pin(async move {
            let (response, slot) = host.call(inner, request, max_pause).await?;
            Ok(finish(response, slot))
        })
    }
}

impl<S, B, R> Service<Request<B>> for Pace<S>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = Response<R>;
    type Error = S::Error;
    type Future = Call<Self::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.send(request, |response, _slot| response)
    }
}

impl<S, B, R: Body> Service<Request<B>> for Pace<S, true>
where
    S: Service<Request<B>, Response = Response<R>, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = Call<Self::Response, S::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.send(request, |response, slot| {
            response.map(|body| match body.is_end_stream() {
                true => ResponseBody::unguarded(body),
                false => ResponseBody::guarded(body, slot),
            })
        })
    }
}
