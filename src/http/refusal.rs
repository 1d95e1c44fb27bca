//! The response to a request that does not pass.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use super::body::ResponseBody;
use super::decision::{Decision, Outcome};
use super::grpc;
use super::headers::write_retry_after;
use crate::base::Denied;
use crate::concurrency::Busy;

/// Marks a layer's refusal, so that the layers around it give back what they took.
#[derive(Clone, Copy)]
pub(super) struct Refused;

impl Refused {
    #[inline]
    pub(super) fn marks<B>(response: &Response<B>) -> bool {
        response.extensions().get::<Self>().is_some()
    }
}

/// Gives back what `poll_ready` reserved for a request that will not be passed on, such as a slot of
/// a concurrency limit. A service does that when it is dropped, and a clone has reserved nothing.
pub(super) fn release<S: Clone>(ready: &mut S) {
    *ready = ready.clone();
}

/// Makes a refusal with a body of type `B`. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "the rate limiter cannot make a response body of type `{B}`",
    note = "the body must be `Default`, or be the one that `RateLimitLayer::respond` returns"
)]
pub trait Respond<B>: Clone + Send + 'static {
    #[doc(hidden)]
    fn respond(&self, request: &Parts, decision: &Decision<'_>, usual: Usual) -> Response<B>;
}

/// The usual refusal, whose body is its explanation.
#[derive(Debug)]
pub struct Usual(pub(super) Response<String>);

/// The usual refusals. An axum or `String` body explains the cause, and any other is its `Default`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DefaultRefusal;

impl<B: Default + 'static> Respond<B> for DefaultRefusal {
    fn respond(&self, _: &Parts, _: &Decision<'_>, usual: Usual) -> Response<B> {
        // tonic's and the boxed bodies cannot be made from text, so that cannot be a bound.
        usual.0.map(|text| {
            let mut body = B::default();
            let slot: &mut dyn Any = &mut body;
            #[cfg(feature = "axum")]
            let Err(text) = fill::<axum::body::Body>(slot, text) else { return body };
            _ = fill::<String>(slot, text);
            body
        })
    }
}

/// Puts `text` in `slot` if that is a `T`, or a `T` that an inner layer has wrapped.
fn fill<T: From<String> + 'static>(slot: &mut dyn Any, text: String) -> Result<(), String> {
    if let Some(body) = slot.downcast_mut::<T>() {
        *body = text.into();
    } else if let Some(body) = slot.downcast_mut::<ResponseBody<T>>() {
        *body = ResponseBody::unguarded(text.into());
    } else {
        return Err(text);
    }
    Ok(())
}

type Replace<B> = dyn Fn(&Parts, &Decision<'_>, Response<String>) -> Response<B> + Send + Sync;

/// The refusals of [`RateLimitLayer::respond`](super::RateLimitLayer::respond).
pub struct CustomRefusal<B>(pub(super) Arc<Replace<B>>);

impl<B: 'static> Respond<B> for CustomRefusal<B> {
    fn respond(&self, request: &Parts, decision: &Decision<'_>, usual: Usual) -> Response<B> {
        self.0(request, decision, usual.0)
    }
}

impl<B> Clone for CustomRefusal<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B> fmt::Debug for CustomRefusal<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomRefusal").finish_non_exhaustive()
    }
}

/// The refusal without the headers of a dialect. With `speaks_grpc`, a gRPC call gets gRPC's form.
pub(super) fn usual(request: &Parts, decision: &Decision<'_>, speaks_grpc: bool) -> Usual {
    let message = match decision.outcome {
        Outcome::Refused(denied) => denied.to_string(),
        Outcome::Shed(busy) | Outcome::Capped(busy) => busy.to_string(),
        _ => decision.cause.map_or("", |cause| cause.for_client).to_owned(),
    };
    Usual(match grpc::content_type(request).filter(|_| speaks_grpc) {
        Some(content_type) => {
            grpc::refusal(content_type.clone(), decision.outcome, percent_encoded(&message))
        }
        None => plain(decision.outcome, message),
    })
}

fn plain(outcome: Outcome, message: String) -> Response<String> {
    let mut response = Response::new(String::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Outcome::Refused(denied) = outcome {
        write_retry_after(headers, denied);
    } else if let Outcome::Shed(busy) | Outcome::Capped(busy) = outcome
        && busy != Busy::TooLarge
    {
        // Nobody knows when the work in flight will end, so this is the shortest wait that can be said.
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    } else {
        // The only explanation there is, where the body cannot hold text.
        headers.insert("ratelimit-error", percent_encoded(&message));
    }
    *response.status_mut() = match outcome {
        Outcome::Refused(_) | Outcome::Capped(_) => StatusCode::TOO_MANY_REQUESTS,
        Outcome::MissingKey => StatusCode::BAD_REQUEST,
        Outcome::Unavailable | Outcome::Shed(_) => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    response.map(|_| message + "\n")
}

fn percent_encoded(message: &str) -> HeaderValue {
    let mut encoded = String::with_capacity(message.len());
    for byte in message.bytes() {
        match byte {
            b' '..=b'~' if byte != b'%' => encoded.push(byte.into()),
            _ => encoded += &format!("%{byte:02X}"),
        }
    }
    encoded.try_into().expect("every byte is printable ASCII")
}

/// A 429 with `Retry-After`, so that a handler can return `Result<_, Denied>`.
#[cfg(feature = "axum")]
impl axum::response::IntoResponse for Denied {
    fn into_response(self) -> axum::response::Response {
        plain(Outcome::Refused(self), self.to_string()).map(Into::into)
    }
}

/// A 429 with `Retry-After`.
#[cfg(feature = "axum")]
impl From<Denied> for axum::response::Response {
    fn from(denied: Denied) -> Self {
        axum::response::IntoResponse::into_response(denied)
    }
}

/// 429.
impl From<Denied> for StatusCode {
    fn from(_: Denied) -> Self {
        Self::TOO_MANY_REQUESTS
    }
}
