//! What requests are counted by.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{Extensions, HeaderMap, Request, Uri};

use super::client_ip::{ClientIp, read_peer};
use super::decision::{Fault, Outcome};
use super::digest::digest_of_hash;
use super::peer_key::PeerKey;
use super::spelling;
use super::syntax::header_name;
use crate::base::ConfigError;

/// The longest header that serves as a key.
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// How much of a path counts.
const MAX_PATH_BYTES: usize = 1024;

const NO_PEER: &str = "the rate limiter found no peer address. With axum, enable tidegate's `axum` \
    feature and serve `app.into_make_service_with_connect_info::<SocketAddr>()`. With tonic, enable \
    the `tonic` feature. With hyper, put the peer's `SocketAddr` in the request's extensions. On a \
    Unix socket, use `ClientIp::trust_hops`";

/// What the built-in keys read. It can be borrowed from a whole request, whereas `Parts` has to be
/// moved out of it and back.
pub(super) struct Fields<'a> {
    uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn of<B>(request: &'a Request<B>) -> Self {
        Self { uri: request.uri(), headers: request.headers(), extensions: request.extensions() }
    }
}

type FromFields<K> = dyn for<'a> Fn(&Fields<'a>) -> Option<Cow<'a, K>> + Send + Sync;
type FromHead<K> = dyn Fn(&Parts) -> Option<Cow<'_, K>> + Send + Sync;

enum Extract<K: ToOwned + ?Sized> {
    BuiltIn(Box<FromFields<K>>),
    Closure(Box<FromHead<K>>),
}

/// Takes from a request the key, of type `K`, whose limit it spends.
///
/// A request without its key is refused, with a message that names what is missing. To let such
/// requests through, [`exempt`](super::RateLimitLayer::exempt) them.
pub struct Key<K: ToOwned + ?Sized> {
    extract: Extract<K>,
    missing: Fault,
    /// Writes the key for hooks. Without it the key may be a secret, and they see its digest.
    show: Option<fn(&K) -> String>,
}

impl<K: ToOwned + ?Sized> Key<K> {
    fn new(missing: Fault, extract: Extract<K>) -> Self {
        Self { extract, missing, show: None }
    }

    fn built_in(
        missing: Fault,
        extract: impl for<'a> Fn(&Fields<'a>) -> Option<Cow<'a, K>> + Send + Sync + 'static,
    ) -> Self {
        Self::new(missing, Extract::BuiltIn(Box::new(extract)))
    }

    /// Says that the key is no secret, so that [`Decision::key`](super::Decision::key) shows it as it is.
    ///
    /// Addresses, paths and routes are public already.
    #[must_use]
    pub fn public(self) -> Self
    where
        K: Display,
    {
        Self { show: Some(K::to_string), ..self }
    }

    #[inline]
    pub(super) fn of<'a>(&self, request: &'a Parts) -> Result<Cow<'a, K>, Fault> {
        let Parts { uri, headers, extensions, .. } = request;
        let key = match &self.extract {
            Extract::BuiltIn(extract) => extract(&Fields { uri, headers, extensions }),
            Extract::Closure(extract) => extract(request),
        };
        key.ok_or_else(|| self.missing.clone())
    }

    /// The key, unless it is missing or only [`of`](Self::of) can find it.
    #[inline]
    pub(super) fn among<'a>(&self, fields: &Fields<'a>) -> Option<Cow<'a, K>> {
        match &self.extract {
            Extract::BuiltIn(extract) => extract(fields),
            Extract::Closure(_) => None,
        }
    }

    /// The request's key as hooks see it. `hide` gives the digest of a key that is not public.
    pub(super) fn label(&self, request: &Parts, hide: impl Fn(&K) -> String) -> Option<String> {
        let key = self.of(request).ok()?;
        Some(self.show.map_or_else(|| hide(&key), |show| show(&key)))
    }

    /// The [`label`](Self::label) for a limiter in memory, which hashes the key as a `Q`.
    pub(super) fn label_as<Q: Hash + ?Sized>(&self, request: &Parts) -> Option<String>
    where
        K: std::borrow::Borrow<Q>,
    {
        self.label(request, |key| digest_of_hash::<Q>(key.borrow()))
    }
}

impl Key<IpAddr> {
    /// The client's address. If the server recorded no peer, the answer is a 500 that says how to.
    pub fn ip(client_ip: ClientIp) -> Self {
        let key = Self::built_in(Fault::new(Outcome::Misconfigured, NO_PEER), move |request| {
            client_ip.find(request.extensions, request.headers).map(Cow::Owned)
        });
        key.public()
    }
}

impl Key<PeerKey> {
    /// The same clients as `Key::ip(ClientIp::new())` tells apart.
    pub(super) fn peer() -> Self {
        let key = Self::built_in(Fault::new(Outcome::Misconfigured, NO_PEER), |request| {
            read_peer(request.extensions, PeerKey::new).map(Cow::Owned)
        });
        key.public()
    }
}

impl Key<str> {
    /// A header's value, which must be one line of 1 byte to 16 KiB of UTF-8. Otherwise the answer is 400.
    ///
    /// Spellings that HTTP calls equal share a limit. In `Authorization` and `Proxy-Authorization`,
    /// `bearer  abc` counts as `Bearer abc`, and `Token ID=abc` as `Token id="abc"`. In `Host` and
    /// `Origin`, `Example.com:443` counts as `example.com`.
    ///
    /// A client that can make up values gets a fresh limit with each, so authenticate first. If the
    /// value is a secret, build a Redis limiter with `digest_keys`, so that Redis never sees it.
    pub fn header(name: &str) -> Result<Self, ConfigError> {
        let name = header_name(name)?;
        let message =
            format!("send one `{name}` header, with 1 to {MAX_HEADER_BYTES} bytes of text");
        let respell: fn(&str) -> Cow<'_, str> = match name {
            AUTHORIZATION | PROXY_AUTHORIZATION => spelling::credentials,
            HOST | ORIGIN => spelling::host,
            _ => |value| value.into(),
        };
        Ok(Self::built_in(Fault::new(Outcome::MissingKey, message), move |request| {
            let mut lines = request.headers.get_all(&name).iter();
            let value = match (lines.next(), lines.next()) {
                (Some(line), None) => line.as_bytes().trim_ascii(),
                // HTTP/2 has the host in the URI.
                (None, _) if name == HOST => request.uri.authority()?.as_str().as_bytes(),
                // Of two lines, the handler might honour the one that was not charged.
                _ => return None,
            };
            let fits = (1..=MAX_HEADER_BYTES).contains(&value.len());
            fits.then(|| std::str::from_utf8(value).ok())?.map(respell)
        }))
    }

    /// The path, which for gRPC names the method. Only the first 1,024 bytes count.
    ///
    /// Spellings that HTTP calls equal share a limit: `/a/%70lum` and `/a/b/../plum` count as
    /// `/a/plum`. A reserved character differs from its escape, so `/a%2Fplum` does not.
    pub fn path() -> Self {
        let key = Self::built_in(Fault::new(Outcome::MissingKey, ""), |request| {
            Some(match spelling::path(request.uri.path()) {
                Cow::Borrowed(path) => shortened(path).into(),
                Cow::Owned(path) => shortened(&path).to_owned().into(),
            })
        });
        key.public()
    }

    /// The pattern of the axum route, such as `/users/{id}`. Requests that match none share one key.
    #[cfg(feature = "axum")]
    pub fn route() -> Self {
        let key = Self::built_in(Fault::new(Outcome::MissingKey, ""), |request| {
            let route = request.extensions.get().map_or("", axum::extract::MatchedPath::as_str);
            Some(shortened(route).into())
        });
        key.public()
    }
}

fn shortened(text: &str) -> &str {
    let mut prefixes = (0..=text.len().min(MAX_PATH_BYTES)).filter_map(|end| text.get(..end));
    prefixes.next_back().unwrap_or_default()
}

impl<K: Clone> Key<K> {
    /// Whatever `key` returns. If that is `None`, the answer is a 400 that asks for `what`.
    ///
    /// [`Decision::key`](super::Decision::key) calls `key` again, so it should only read the request.
    pub fn from_fn(what: &str, key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        let missing = Fault::new(Outcome::MissingKey, format!("the request needs {what}"));
        Self::new(missing, Extract::Closure(Box::new(move |request| key(request).map(Cow::Owned))))
    }
}

impl<K: ToOwned + ?Sized> fmt::Debug for Key<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
