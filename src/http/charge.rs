//! What a layer still has to do for a granted request, once its response is there.

use std::sync::Arc;

use http::{Response, StatusCode};

use super::each::Each;
use super::refusal::Refused;
use super::report::Report;
use super::settings::Settings;
use super::source::{Receipt, Statuses, Step};
use super::{exact, grpc};
use crate::base::Status;

/// Marks a redirect that took a layer's last permit, so that the layers around it offer no room.
#[derive(Clone, Copy)]
struct LastRedirect;

/// A grant whose response is still to come.
pub(super) struct Charge {
    pub(super) settings: Arc<Settings>,
    pub(super) receipt: Receipt,
    /// What the headers are to say.
    pub(super) statuses: Statuses,
}

impl Charge {
    /// Whether the grant is to be corrected, now that the response's head is known.
    #[inline]
    pub(super) fn is_unsettled<B>(&self, response: &Response<B>) -> bool {
        self.settings.settle.is_some() || Refused::marks(response)
    }

    #[inline]
    pub(super) fn describe<B>(&self, response: &mut Response<B>) {
        if let Some(statuses) = &self.statuses {
            describe(&self.settings, statuses, response);
        }
    }

    /// Corrects the grant, and then describes what is left.
    pub(super) fn settle<B: Send + 'static>(self, response: Response<B>) -> Step<Response<B>> {
        let Self { settings, receipt, statuses } = self;
        let is_refused = Refused::marks(&response);
        let (head, body) = response.into_parts();
        let actual = match &settings.settle {
            Some(actual) if !is_refused => actual(&head),
            _ => Each::Same(Some(0)),
        };
        let step = receipt.settle(&*settings.source, actual);
        let finish = move |settled: Statuses| {
            let mut response = Response::from_parts(head, body);
            if let Some(charged) = statuses.filter(|_| !is_refused) {
                describe(&settings, &settled.unwrap_or(charged), &mut response);
            }
            response
        };
        match step {
            Step::Now(settled) => Step::Now(finish(settled)),
            Step::Later(settled) => Step::Later(Box::pin(async { finish(settled.await) })),
        }
    }
}

#[inline(never)]
fn describe<B>(settings: &Settings, statuses: &Each<Status>, response: &mut Response<B>) {
    // Another limit's refusal must not say that there is room, nor a redirect that there is none.
    let code = response.status();
    if code == StatusCode::TOO_MANY_REQUESTS || grpc::is_resource_exhausted(response.headers()) {
        return;
    }
    if code.is_redirection()
        && (statuses.iter().any(|status| status.remaining == 0)
            || response.extensions().get::<LastRedirect>().is_some())
    {
        response.extensions_mut().insert(LastRedirect);
        return settings.dialect.erase(response.headers_mut());
    }
    exact::write(response.headers_mut(), statuses, settings.max_delay);
    let report = |(index, status)| Report::new(settings.limit_name(index), status);
    match statuses {
        Each::Same(status) => settings.dialect.write(response.headers_mut(), &report((0, status))),
        Each::Own(statuses) => {
            settings
                .dialect
                .write_all(response.headers_mut(), statuses.iter().enumerate().map(report));
        }
    }
}
