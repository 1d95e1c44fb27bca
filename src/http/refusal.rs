//! The response to a request that does not pass.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::decision::{Decision, Outcome};
use super::headers::{number, wait_in};
use crate::base::Denied;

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
            let any: &mut dyn Any = &mut body;
            #[cfg(feature = "axum")]
            if let Some(axum_body) = any.downcast_mut::<axum::body::Body>() {
                *axum_body = text.into();
                return body;
            }
            if let Some(string) = any.downcast_mut() {
                *string = text;
            }
            body
        })
    }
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

/// The refusal in the protocol of `request`, without the headers of a dialect.
pub(super) fn usual(request: &HeaderMap, outcome: Outcome, error: &str) -> Response<String> {
    let message = match outcome {
        Outcome::Refused(denied) => denied.to_string(),
        // The cause names the Redis server, which is none of the client's business.
        Outcome::Unavailable => "the rate limiter is unavailable".to_owned(),
        _ => error.to_owned(),
    };
    let is_grpc = |value: &&HeaderValue| value.as_bytes().starts_with(b"application/grpc");
    match request.get(CONTENT_TYPE).filter(is_grpc) {
        Some(content_type) => grpc(content_type.clone(), outcome, &message),
        None => plain(outcome, message),
    }
}

fn plain(outcome: Outcome, message: String) -> Response<String> {
    let mut response = Response::new(String::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if let Outcome::Refused(denied) = outcome {
        headers.extend(retry_seconds(denied).map(|seconds| (RETRY_AFTER, number(seconds))));
    } else {
        // The only explanation there is, where the body cannot hold text.
        headers.insert("ratelimit-error", percent_encoded(&message));
    }
    *response.status_mut() = match outcome {
        Outcome::Refused(_) => StatusCode::TOO_MANY_REQUESTS,
        Outcome::MissingKey => StatusCode::BAD_REQUEST,
        Outcome::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    response.map(|_| message + "\n")
}

/// A "trailers-only" response: status 200, one block of headers and no body.
fn grpc(content_type: HeaderValue, outcome: Outcome, message: &str) -> Response<String> {
    let mut response = Response::new(String::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, content_type);
    let code = match outcome {
        Outcome::Refused(denied) => {
            headers.insert(PUSHBACK, pushback_millis(denied).into());
            8 // RESOURCE_EXHAUSTED
        }
        Outcome::MissingKey => 3,   // INVALID_ARGUMENT
        Outcome::Unavailable => 14, // UNAVAILABLE
        _ => 13,                    // INTERNAL
    };
    headers.insert("grpc-status", number(code));
    headers.insert("grpc-message", percent_encoded(message));
    response
}

const PUSHBACK: &str = "grpc-retry-pushback-ms";

pub(super) fn retry_seconds(denied: Denied) -> Option<u64> {
    wait_in(1_000_000_000, denied)
}

/// A negative pushback tells the client not to retry.
fn pushback_millis(denied: Denied) -> i32 {
    wait_in(1_000_000, denied).map_or(-1, |millis| millis.try_into().unwrap_or(i32::MAX))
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

/// `RESOURCE_EXHAUSTED`, with the wait as the retry pushback.
#[cfg(feature = "tonic")]
impl From<Denied> for tonic::Status {
    fn from(denied: Denied) -> Self {
        let mut status = Self::resource_exhausted(denied.to_string());
        status.metadata_mut().insert(PUSHBACK, pushback_millis(denied).into());
        status
    }
}
