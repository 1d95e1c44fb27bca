//! Entering for a request, and then passing it on or refusing it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response};
use tokio::time::Instant;
use tower_service::Service;

use super::future::ConcurrencyFuture;
use super::settings::Settings;
use super::source::Answer;
use crate::http::body::ResponseBody;
use crate::http::decision::{Decision, Fault, Outcome};
use crate::http::refusal::{self, DefaultRefusal, Refused, Respond};
use crate::http::source::Step;

/// The service that a [`ConcurrencyLayer`](crate::http::ConcurrencyLayer) puts around `S`.
#[derive(Clone, Debug)]
pub struct Concurrency<S, R = DefaultRefusal> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
    pub(super) refusal: R,
}

impl<S, R, In, Out> Service<Request<In>> for Concurrency<S, R>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    R: Respond<Out>,
    In: Send + 'static,
    Out: Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ConcurrencyFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        if self.settings.gate.exempts(&head) {
            return ConcurrencyFuture::uncounted(self.inner.call(Request::from_parts(head, body)));
        }
        let ask = self.settings.ask(&head);
        match self.settings.source.enter(&head, ask) {
            Ok(Step::Now(answer)) => self.proceed(head, body, ask.cost, Duration::ZERO, Ok(answer)),
            Err(fault) => self.proceed(head, body, ask.cost, Duration::ZERO, Err(fault)),
            Ok(Step::Later(answer)) => {
                // A clone is not ready, so the future takes the service that is.
                let (mut ready, start) = (self.clone(), Instant::now());
                std::mem::swap(self, &mut ready);
                ConcurrencyFuture::waiting(Box::pin(async move {
                    let answer = answer.await;
                    ready.proceed(head, body, ask.cost, start.elapsed(), Ok(answer)).await
                }))
            }
        }
    }
}

impl<S: Clone, R> Concurrency<S, R> {
    fn proceed<In, Out>(
        &mut self,
        head: Parts,
        body: In,
        cost: u64,
        delay: Duration,
        answer: Result<Answer, Fault>,
    ) -> ConcurrencyFuture<S::Future, Out, S::Error>
    where
        S: Service<Request<In>>,
        R: Respond<Out>,
    {
        let Self { inner, settings, refusal } = self;
        let (outcome, cause) = match &answer {
            Ok(Ok(_)) => (Outcome::Granted, None),
            Ok(Err(outcome)) => (*outcome, None),
            Err(fault) => (fault.outcome(), Some(fault.explain())),
        };
        // Writing the key only reads, so a panic in it leaves nothing half done.
        let label = AssertUnwindSafe(|| settings.source.label(&head));
        let decision =
            Decision { key: &|| (*label)(), cost, delay, cause, ..settings.gate.decision(outcome) };
        settings.gate.tell(&head, &decision);
        if outcome != Outcome::Granted && !settings.gate.shadow {
            refusal::release(inner);
            let usual = refusal::usual(&head, &decision, settings.gate.grpc);
            let mut response = refusal.respond(&head, &decision, usual);
            if answer.is_ok() {
                response.extensions_mut().insert(Refused);
            }
            return ConcurrencyFuture::refusing(response);
        }
        let future = inner.call(Request::from_parts(head, body));
        match answer {
            Ok(Ok(held)) => ConcurrencyFuture::counted(future, held, settings.clone()),
            _ => ConcurrencyFuture::uncounted(future),
        }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, R> tonic::server::NamedService for Concurrency<S, R> {
    const NAME: &'static str = S::NAME;
}
