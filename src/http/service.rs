//! Deciding on a request, and then passing it on or refusing it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Request, Response};
use tower_service::Service;

use super::charge::Charge;
use super::decision::{Decision, Outcome};
use super::dialect::Dialect;
use super::each::Each;
use super::future::ResponseFuture;
use super::key::Fields;
use super::refusal::{self, DefaultRefusal, Refused, Respond};
use super::report::{Report, tightest};
use super::settings::Settings;
use super::source::{Answer, Ask, Held, Receipt, Rejection, Statuses, Step};
use super::usage::Usage;
use crate::base::Denied;

/// The service that a [`RateLimitLayer`](super::RateLimitLayer) puts around `S`.
#[derive(Clone, Debug)]
pub struct RateLimit<S, R = DefaultRefusal> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
    pub(super) refusal: R,
}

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
        // With no closure to show it to, the request need not be taken apart. It goes straight to the
        // inner service, because handing it to a helper would copy it even if that is inlined.
        if self.settings.is_bare() {
            let (source, fields) = (&self.settings.source, &Fields::of(&request));
            if self.settings.dialect == Dialect::None {
                match source.take_one(fields) {
                    Some(Ok(held)) => {
                        let future = self.inner.call(request);
                        return ResponseFuture::calling(future, Some(self.charge(held, None)));
                    }
                    Some(Err(denied)) => return self.refuse_bare(request, denied, None),
                    None => {}
                }
            } else {
                match source.take_one_with_status(fields) {
                    Some((Ok(held), status)) => {
                        let future = self.inner.call(request);
                        let charge = self.charge(held, Some(Each::Same(status)));
                        return ResponseFuture::calling(future, Some(charge));
                    }
                    Some((Err(denied), status)) => {
                        return self.refuse_bare(request, denied, Some(Each::Same(status)));
                    }
                    None => {}
                }
            }
        }
        self.decide(request)
    }
}

impl<S: Clone + Send + 'static, R> RateLimit<S, R> {
    #[inline(never)]
    fn decide<In, Out>(&mut self, request: Request<In>) -> ResponseFuture<S::Future, Out, S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>, Future: Send>,
        R: Respond<Out>,
        In: Send + 'static,
        Out: Send + 'static,
    {
        let (head, body) = request.into_parts();
        if self.settings.gate.exempts(&head) {
            return self.pass(head, body, None);
        }
        let ask = self.settings.ask(&head);
        match self.settings.source.acquire(&head, &ask) {
            Ok(Step::Now(answer)) => self.proceed(head, body, &ask, answer),
            Err(fault) => self.proceed(head, body, &ask, fault.into()),
            Ok(Step::Later(answer)) => {
                // A clone is not ready, so the future takes the service that is.
                let mut ready = self.clone();
                std::mem::swap(self, &mut ready);
                ResponseFuture::boxed(Box::pin(async move {
                    let answer = answer.await;
                    ready.proceed(head, body, &ask, answer).await
                }))
            }
        }
    }

    /// Inlined, because a call would copy the request and the answer.
    #[inline(always)]
    fn proceed<In, Out>(
        &mut self,
        head: Parts,
        body: In,
        ask: &Ask,
        answer: Answer,
    ) -> ResponseFuture<S::Future, Out, S::Error>
    where
        S: Service<Request<In>>,
        R: Respond<Out>,
    {
        let settings = &self.settings;
        if settings.gate.hook.is_some() {
            with_decision(settings, &head, ask, &answer, |made| settings.gate.tell(&head, made));
        }
        match answer.verdict {
            Ok(mut receipt) => {
                if settings.is_metered {
                    receipt = Usage::defer(&head, receipt);
                }
                let statuses = answer.statuses.filter(|_| settings.writes_headers());
                let charge = Charge { settings: settings.clone(), receipt, statuses };
                self.pass(head, body, Some(charge))
            }
            Err(_) if settings.gate.shadow => self.pass(head, body, None),
            Err(_) => ResponseFuture::refusing(self.refuse(&head, ask, &answer)),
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
        ResponseFuture::calling(self.inner.call(Request::from_parts(head, body)), charge)
    }

    #[inline(always)]
    fn charge(&self, held: Held, statuses: Statuses) -> Charge {
        Charge { settings: self.settings.clone(), receipt: Receipt::Held(held), statuses }
    }

    #[inline(never)]
    fn refuse_bare<In, Out, F, E>(
        &mut self,
        request: Request<In>,
        denied: Denied,
        statuses: Statuses,
    ) -> ResponseFuture<F, Out, E>
    where
        R: Respond<Out>,
    {
        let (head, _) = request.into_parts();
        let (ask, answer) = (self.settings.ask(&head), Answer::new(Err(denied), statuses));
        ResponseFuture::refusing(self.refuse(&head, &ask, &answer))
    }

    fn refuse<Out>(&mut self, head: &Parts, ask: &Ask, answer: &Answer) -> Response<Out>
    where
        R: Respond<Out>,
    {
        refusal::release(&mut self.inner);
        let settings = &*self.settings;
        with_decision(settings, head, ask, answer, |decision| {
            let mut usual = refusal::usual(head, decision, settings.gate.grpc);
            let Outcome::Refused(denied) = decision.outcome else {
                return self.refusal.respond(head, decision, usual);
            };
            let report = |(index, status)| Report::new(settings.limit_name(index), status);
            let refusing = |limit| report(limit).refusing(decision.cost, denied);
            match &answer.statuses {
                Some(Each::Same(status)) => {
                    settings.dialect.write(usual.0.headers_mut(), &refusing((0, status)));
                }
                Some(Each::Own(statuses)) => {
                    let reports = statuses.iter().enumerate().map(|limit @ (index, _)| {
                        if index == denied.limit_index() { refusing(limit) } else { report(limit) }
                    });
                    settings.dialect.write_all(usual.0.headers_mut(), reports);
                }
                None => {}
            }
            let mut response = self.refusal.respond(head, decision, usual);
            response.extensions_mut().insert(Refused);
            response
        })
    }
}

/// Shows `answer` to `look` as the hooks see it.
#[inline]
fn with_decision<T>(
    settings: &Settings,
    head: &Parts,
    ask: &Ask,
    answer: &Answer,
    look: impl FnOnce(&Decision<'_>) -> T,
) -> T {
    let (outcome, denied, cause) = match &answer.verdict {
        Ok(_) => (Outcome::Granted, None, None),
        Err(Rejection::Denied(denied)) => (Outcome::Refused(*denied), Some(*denied), None),
        Err(Rejection::Fault(fault)) => (fault.outcome(), None, Some(fault.explain())),
    };
    let statuses = answer.statuses.as_deref().unwrap_or_default();
    let index = if settings.limit_names.len() > 1 { tightest(statuses, denied) } else { 0 };
    // Writing the key only reads, so a panic in it leaves nothing half done.
    let label = AssertUnwindSafe(|| settings.source.label(head));
    look(&Decision {
        limit_name: settings.limit_name(index),
        key: &|| (*label)(),
        plan: ask.plan.as_deref(),
        cost: ask.cost.at(index),
        status: statuses.get(index),
        delay: answer.delay,
        degraded: answer.degraded,
        cause,
        ..settings.gate.decision(outcome)
    })
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService, R> tonic::server::NamedService for RateLimit<S, R> {
    const NAME: &'static str = S::NAME;
}
