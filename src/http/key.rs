//! What requests are counted by.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use super::client_ip::ClientIp;
use super::decision::{Fault, Outcome};
use crate::base::ConfigError;

/// The longest key that is taken from a client. Redis takes no more, and every store must agree.
const MAX_KEY_BYTES: usize = 1024;

const NO_PEER: &str = "the rate limiter found no peer address. With axum, enable tidegate's `axum` \
    feature and serve `app.into_make_service_with_connect_info::<SocketAddr>()`. With tonic, enable \
    the `tonic` feature. With hyper, put the peer's `SocketAddr` in the request's extensions. On a \
    Unix socket, use `ClientIp::trust_hops`";

type Extract<K> = dyn Fn(&Parts) -> Option<Cow<'_, K>> + Send + Sync;

/// Takes from a request the key, of type `K`, whose limit it spends.
///
/// A request without its key is refused, with a message that names what is missing. To let such
/// requests through, [`exempt`](super::RateLimitLayer::exempt) them.
pub struct Key<K: ToOwned + ?Sized> {
    extract: Box<Extract<K>>,
    missing: Fault,
}

impl<K: ToOwned + ?Sized> Key<K> {
    fn new(
        outcome: Outcome,
        message: impl Into<Arc<str>>,
        extract: impl Fn(&Parts) -> Option<Cow<'_, K>> + Send + Sync + 'static,
    ) -> Self {
        Self { extract: Box::new(extract), missing: Fault { outcome, message: message.into() } }
    }

    #[inline]
    pub(super) fn of<'a>(&self, request: &'a Parts) -> Result<Cow<'a, K>, Fault> {
        (self.extract)(request).ok_or_else(|| self.missing.clone())
    }
}

impl Key<IpAddr> {
    /// The client's address. If the server recorded no peer, the answer is a 500 that says how to.
    pub fn ip(client_ip: ClientIp) -> Self {
        Self::new(Outcome::Misconfigured, NO_PEER, move |request| {
            client_ip.of(request).map(Cow::Owned)
        })
    }
}

impl Key<str> {
    /// A header's value, which must be one line of 1 to 1,024 bytes of UTF-8. Otherwise the answer is 400.
    ///
    /// A client that can make up values gets a fresh limit with each, so authenticate first.
    pub fn header(name: &str) -> Result<Self, ConfigError> {
        let name = header_name(name)?;
        let message = format!("send one `{name}` header, with 1 to {MAX_KEY_BYTES} bytes of text");
        Ok(Self::new(Outcome::MissingKey, message, move |request| {
            let mut lines = request.headers.get_all(&name).iter();
            // Of two lines, the handler might honour the one that was not charged.
            let (Some(line), None) = (lines.next(), lines.next()) else { return None };
            let fits = (1..=MAX_KEY_BYTES).contains(&line.len());
            fits.then(|| std::str::from_utf8(line.as_bytes()).ok())?.map(Cow::Borrowed)
        }))
    }

    /// The path, which for gRPC names the method. Only the first 1,024 bytes count.
    pub fn path() -> Self {
        Self::new(Outcome::MissingKey, "", |request| Some(shortened(request.uri.path())))
    }

    /// The pattern of the axum route, such as `/users/{id}`. Requests that match none share one key.
    #[cfg(feature = "axum")]
    pub fn route() -> Self {
        Self::new(Outcome::MissingKey, "", |request| {
            Some(shortened(request.extensions.get().map_or("", axum::extract::MatchedPath::as_str)))
        })
    }
}

fn shortened(text: &str) -> Cow<'_, str> {
    let mut prefixes = (0..=text.len().min(MAX_KEY_BYTES)).filter_map(|end| text.get(..end));
    Cow::Borrowed(prefixes.next_back().unwrap_or_default())
}

impl<K: Clone> Key<K> {
    /// Whatever `key` returns. If that is `None`, the answer is a 400 that asks for `what`.
    pub fn from_fn(what: &str, key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        let message = format!("the request needs {what}");
        Self::new(Outcome::MissingKey, message, move |request| key(request).map(Cow::Owned))
    }
}

impl<K: ToOwned + ?Sized> fmt::Debug for Key<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

pub(super) fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    let invalid = |_| ConfigError::new(format_args!("{name:?} is not a valid header name"));
    name.trim().parse().map_err(invalid)
}
