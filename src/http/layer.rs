//! The layer and its settings.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Response, response};

use super::client_ip::ClientIp;
use super::decision::Decision;
use super::headers::{Dialect, MAX_NAME_BYTES};
use super::key::Key;
use super::refusal::{CustomRefusal, DefaultRefusal};
use super::service::RateLimit;
use super::source::{GlobalLimiter, KeyedLimiter, Source};
use crate::base::{ConfigError, Quota, ensure};
use crate::limiter::TokenBucket;

type Read<From, To> = Option<Arc<dyn Fn(&From) -> To + Send + Sync>>;
type Hook = dyn Fn(&Parts, &Decision<'_>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) source: Arc<dyn Source>,
    pub(super) name: Box<str>,
    pub(super) dialect: Dialect,
    pub(super) max_delay: Duration,
    pub(super) shadow: bool,
    pub(super) exempt: Read<Parts, bool>,
    pub(super) cost: Read<Parts, u64>,
    pub(super) plan: Read<Parts, Option<Cow<'static, str>>>,
    pub(super) settle: Read<response::Parts, Option<u64>>,
    pub(super) hook: Option<Arc<Hook>>,
}

/// A tower layer that limits the requests to an HTTP or gRPC service. See the [module](super).
///
/// Clones share one limit, even if their other settings are changed afterwards. A setting that is
/// given twice keeps the later value.
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer<R = DefaultRefusal> {
    pub(super) settings: Arc<Settings>,
    pub(super) refusal: R,
}

impl RateLimitLayer {
    /// A token bucket for each peer address. Behind a proxy, use [`keyed`](Self::keyed) with a [`ClientIp`].
    ///
    /// # Panics
    /// If the quota is outside the documented limits, as [`TokenBucket::new`] does.
    #[track_caller]
    pub fn per_ip(quota: Quota) -> Self {
        match TokenBucket::builder(quota).keyed::<IpAddr>().build() {
            Ok(limiter) => Self::keyed(limiter, Key::ip(ClientIp::new())),
            Err(error) => panic!("invalid quota: {error}"),
        }
    }

    /// One limit for all requests.
    pub fn new(limiter: impl GlobalLimiter) -> Self {
        Self::over(limiter.into_source())
    }

    /// A limit for each key.
    pub fn keyed<K: ToOwned + ?Sized>(limiter: impl KeyedLimiter<K>, key: Key<K>) -> Self {
        Self::over(limiter.into_source(key))
    }

    fn over(source: Arc<dyn Source>) -> Self {
        let settings = Settings {
            source,
            name: "default".into(),
            dialect: Dialect::default(),
            max_delay: Duration::ZERO,
            shadow: false,
            exempt: None,
            cost: None,
            plan: None,
            settle: None,
            hook: None,
        };
        Self { settings: Arc::new(settings), refusal: DefaultRefusal }
    }
}

impl<R> RateLimitLayer<R> {
    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    /// Names the limit in headers and hooks. The default is `default`.
    ///
    /// # Errors
    /// Unless the name is 1 to 64 ASCII letters, digits, spaces or any of `-_.:/`.
    pub fn name(self, name: &str) -> Result<Self, ConfigError> {
        let len = name.len();
        ensure!((1..=MAX_NAME_BYTES).contains(&len), "a limit's name has 1 to 64 bytes, not {len}");
        ensure!(
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -_.:/".contains(&byte)),
            "the name {name:?} may hold only ASCII letters, digits, spaces and any of -_.:/"
        );
        Ok(self.set(|settings| settings.name = name.into()))
    }

    /// Chooses the headers that describe the limit.
    pub fn dialect(self, dialect: Dialect) -> Self {
        self.set(|settings| settings.dialect = dialect)
    }

    /// Sets how many permits a request takes. The default is one.
    pub fn cost(self, cost: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.cost = Some(Arc::new(cost)))
    }

    /// Picks the limiter's plan for each request. `None` is the default plan, and an unknown name is a 500.
    pub fn plan<P: Into<Cow<'static, str>>>(
        self,
        plan: impl Fn(&Parts) -> Option<P> + Send + Sync + 'static,
    ) -> Self {
        let plan = move |request: &Parts| plan(request).map(Into::into);
        self.set(|settings| settings.plan = Some(Arc::new(plan)))
    }

    /// Lets the chosen requests pass uncounted, with no key and no headers.
    pub fn exempt(self, exempt: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.exempt = Some(Arc::new(exempt)))
    }

    /// Corrects the cost once the response's head is known. `None` keeps what was charged.
    ///
    /// A request that is cancelled, or whose service returns an error, keeps its charge too.
    pub fn settle(
        self,
        actual: impl Fn(&response::Parts) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.settle = Some(Arc::new(actual)))
    }

    /// Holds a request that is over the limit for up to `max_delay`, in order of arrival.
    ///
    /// One that cannot be served in that time is refused at once, so the queue holds at most what the
    /// quota earns in `max_delay`.
    pub fn delay(self, max_delay: Duration) -> Self {
        self.set(|settings| settings.max_delay = max_delay)
    }

    /// With `true`, decides and tells [`on_decision`](Self::on_decision), but refuses and delays
    /// nothing and writes no headers. A request that would have been delayed is reported as refused.
    pub fn shadow(self, shadow: bool) -> Self {
        self.set(|settings| settings.shadow = shadow)
    }

    /// Calls `hook` once for each request, when it has been decided.
    pub fn on_decision(self, hook: impl Fn(&Parts, &Decision<'_>) + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.hook = Some(Arc::new(hook)))
    }

    /// Replaces refusals. `respond` gets the usual one, headers and all, with its explanation as the
    /// body. For gRPC that body is empty, and must stay so.
    pub fn respond<B>(
        self,
        respond: impl Fn(&Parts, &Decision<'_>, Response<String>) -> Response<B> + Send + Sync + 'static,
    ) -> RateLimitLayer<CustomRefusal<B>> {
        RateLimitLayer { settings: self.settings, refusal: CustomRefusal(Arc::new(respond)) }
    }
}

impl<S, R: Clone> tower_layer::Layer<S> for RateLimitLayer<R> {
    type Service = RateLimit<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimit { inner, layer: self.clone() }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("name", &self.name)
            .field("dialect", &self.dialect)
            .field("max_delay", &self.max_delay)
            .field("shadow", &self.shadow)
            .finish_non_exhaustive()
    }
}
