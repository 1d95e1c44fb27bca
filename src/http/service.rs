//! One request's way through the layer.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::request::Parts;
use http::{Request, Response, StatusCode};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::decision::{Decision, Outcome};
use super::headers::Report;
use super::layer::{RateLimitLayer, Settings};
use super::refusal::{self, DefaultRefusal, Respond, Usual};
use super::source::{Answer, Ask, BoxFuture, Receipt, Rejection, Step};
use crate::base::Status;

/// The service that a [`RateLimitLayer`] puts around `S`.
#[derive(Clone, Debug)]
pub struct RateLimit<S, R = DefaultRefusal> {
    pub(super) inner: S,
    pub(super) layer: RateLimitLayer<R>,
}

/// Marks a layer's refusal, so that the layers around it give back what they took.
#[derive(Clone, Copy)]
struct Refused;

/// Marks a redirect that took a layer's last permit, so that the layers around it offer no room.
#[derive(Clone, Copy)]
struct LastRedirect;

impl<S, R, In, Out> Service<Request<In>> for RateLimit<S, R>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    R: Respond<Out>,
    In: Send + 'static,
    Out: Send + 'static,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, Out, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.into_parts();
        let settings = &*self.layer.settings;
        if settings.exempt.as_ref().is_some_and(|exempt| exempt(&head)) {
            settings.tell(&head, &settings.decision(0, None));
            return self.pass(head, body, None);
        }
        let cost = settings.cost.as_ref().map_or(1, |cost| cost(&head));
        let plan = settings.plan.as_ref().and_then(|plan| plan(&head));
        let max_delay = if settings.shadow { Duration::ZERO } else { settings.max_delay };
        match settings.source.acquire(&head, &Ask { cost, plan: plan.as_deref(), max_delay }) {
            Ok(Step::Now(answer)) => self.proceed(head, body, cost, answer),
            Err(fault) => self.proceed(head, body, cost, fault.into()),
            Ok(Step::Later(answer)) => {
                // A clone is not ready, so the future takes the service that is.
                let mut ready = self.clone();
                std::mem::swap(self, &mut ready);
                let future = Box::pin(async move {
                    let answer = answer.await;
                    ready.proceed(head, body, cost, answer).await
                });
                ResponseFuture { state: State::Boxed { future } }
            }
        }
    }
}

impl<S, R> RateLimit<S, R> {
    /// Inlined, because a call would copy the request and the answer.
    #[inline(always)]
    fn proceed<In, Out>(
        &mut self,
        head: Parts,
        body: In,
        cost: u64,
        answer: Answer,
    ) -> ResponseFuture<S::Future, Out, S::Error>
    where
        S: Service<Request<In>>,
        R: Respond<Out>,
    {
        let RateLimitLayer { settings, refusal } = &self.layer;
        if settings.hook.is_some() {
            settings.tell(&head, &settings.decision(cost, Some(&answer)));
        }
        match answer.verdict {
            Ok(receipt) => {
                let status = answer.status.filter(|_| !settings.shadow);
                let charge = Charge { settings: settings.clone(), receipt, status };
                self.pass(head, body, Some(charge))
            }
            Err(_) if settings.shadow => self.pass(head, body, None),
            Err(_) => {
                let decision = settings.decision(cost, Some(&answer));
                let mut response =
                    refusal.respond(&head, &decision, settings.refuse(&head, &decision));
                if let Outcome::Refused(_) = decision.outcome {
                    response.extensions_mut().insert(Refused);
                }
                ResponseFuture { state: State::Refusing { response: Some(response) } }
            }
        }
    }

    #[inline(always)]
    fn pass<In, Out>(
        &mut self,
        head: Parts,
        body: In,
        charge: Option<Charge>,
    ) -> ResponseFuture<S::Future, Out, S::Error>
    where
        S: Service<Request<In>>,
    {
        let future = self.inner.call(Request::from_parts(head, body));
        ResponseFuture { state: State::Calling { future, charge } }
    }
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, R> tonic::server::NamedService for RateLimit<S, R> {
    const NAME: &'static str = S::NAME;
}

impl Settings {
    /// An exempt request has no answer.
    fn decision<'a>(&'a self, cost: u64, answer: Option<&'a Answer>) -> Decision<'a> {
        let (outcome, error) = match answer.map(|answer| &answer.verdict) {
            None => (Outcome::Exempt, None),
            Some(Ok(_)) => (Outcome::Granted, None),
            Some(Err(Rejection::Denied(denied))) => (Outcome::Refused(*denied), None),
            Some(Err(Rejection::Fault(fault))) => (fault.outcome, Some(&*fault.message)),
        };
        Decision {
            name: &self.name,
            outcome,
            cost,
            status: answer.and_then(|answer| answer.status.as_ref()),
            delay: answer.map_or(Duration::ZERO, |answer| answer.delay),
            degraded: answer.is_some_and(|answer| answer.degraded),
            shadow: self.shadow,
            error,
        }
    }

    fn tell(&self, head: &Parts, decision: &Decision<'_>) {
        if let Some(hook) = &self.hook {
            hook(head, decision);
        }
    }

    fn refuse(&self, head: &Parts, decision: &Decision<'_>) -> Usual {
        let error = decision.error.unwrap_or_default();
        let mut response = refusal::usual(&head.headers, decision.outcome, error);
        if let (Outcome::Refused(denied), Some(&status)) = (decision.outcome, decision.status) {
            // Permits that could not be had, as in a pause or a pacer's queue, are not on offer.
            let remaining = if status.remaining < decision.cost { status.remaining } else { 0 };
            let status = &Status { remaining, ..status };
            let retry_seconds = refusal::retry_seconds(denied);
            let report = Report { name: &self.name, status, retry_seconds };
            self.dialect.write(response.headers_mut(), &report);
        }
        Usual(response)
    }

    #[inline]
    fn describe<B>(&self, response: &mut Response<B>, status: Option<&Status>) {
        let Some(status) = status else { return };
        // Another limit's 429 must not say that there is room, nor a redirect that there is none.
        let code = response.status();
        if code == StatusCode::TOO_MANY_REQUESTS {
            return;
        }
        if code.is_redirection()
            && (status.remaining == 0 || response.extensions().get::<LastRedirect>().is_some())
        {
            response.extensions_mut().insert(LastRedirect);
            return self.dialect.erase(response.headers_mut());
        }
        let report = Report { name: &self.name, status, retry_seconds: None };
        self.dialect.write(response.headers_mut(), &report);
    }
}

/// A grant whose response is still to come.
struct Charge {
    settings: Arc<Settings>,
    receipt: Receipt,
    /// What the headers are to say.
    status: Option<Status>,
}

impl Charge {
    fn settle<B: Send + 'static>(self, response: Response<B>) -> Step<Response<B>> {
        let Self { settings, receipt, status } = self;
        let (head, body) = response.into_parts();
        let is_refused = head.extensions.get::<Refused>().is_some();
        let actual = match &settings.settle {
            _ if is_refused => Some(0),
            Some(actual) => actual(&head),
            None => None,
        };
        let step = actual.map_or(Step::Now(None), |actual| settings.source.settle(receipt, actual));
        let finish = move |settled: Option<Status>| {
            let mut response = Response::from_parts(head, body);
            if !is_refused {
                settings.describe(&mut response, status.and(settled).or(status).as_ref());
            }
            response
        };
        match step {
            Step::Now(settled) => Step::Now(finish(settled)),
            Step::Later(settled) => Step::Later(Box::pin(async { finish(settled.await) })),
        }
    }
}

pin_project! {
    /// The future of a [`RateLimit`]. It allocates only to wait in delay mode, or for Redis.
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
            let is_refused = response.extensions().get::<Refused>().is_some();
            let Some(unsettled) =
                charge.take_if(|charge| is_refused || charge.settings.settle.is_some())
            else {
                if let Some(Charge { settings, status, .. }) = charge {
                    settings.describe(&mut response, status.as_ref());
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
