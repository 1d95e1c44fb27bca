//! The layer, and how it is set up.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Response, response};

use super::service::Concurrency;
use super::settings::Settings;
use super::source::{PerKey, Source};
use crate::base::ConfigError;
use crate::concurrency::{ConcurrencyLimiter, KeyedConcurrencyLimiter, Priority};
use crate::http::decision::Decision;
use crate::http::key::Key;
use crate::http::refusal::{CustomRefusal, DefaultRefusal};
use crate::http::report::check_name;

/// A tower layer that limits how many requests an HTTP or gRPC service has in flight.
///
/// A request counts until its response's body ends, fails or is dropped. One that does not fit gets a
/// 503 or gRPC's `UNAVAILABLE`. If it is over its own key's cap, it gets a 429 or `RESOURCE_EXHAUSTED`.
///
/// ```
/// use tidegate::http::{ConcurrencyLayer, Key};
/// use tidegate::{ConcurrencyLimiter, Priority};
///
/// let caps = ConcurrencyLimiter::builder(4).keyed::<str>().build()?;
/// let each_key = ConcurrencyLayer::keyed(caps, Key::header("x-api-key")?);
///
/// let limiter = ConcurrencyLimiter::builder(10_000).adaptive().build()?;
/// let whole_server = ConcurrencyLayer::new(limiter).priority(|request| match request.uri.path() {
///     "/health" => Priority::High,
///     "/export" => Priority::Low,
///     _ => Priority::Medium,
/// });
///
/// let layers = tower::ServiceBuilder::new().layer(each_key).layer(whole_server);
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
///
/// Clones share one limit, even if their other settings are changed afterwards.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConcurrencyLayer<R = DefaultRefusal> {
    settings: Arc<Settings>,
    refusal: R,
}

impl ConcurrencyLayer {
    /// One limit for all requests. Pass an `Arc` to go on reading or changing the limiter.
    pub fn new(limiter: impl Into<Arc<ConcurrencyLimiter>>) -> Self {
        Self::over(Arc::new(limiter.into()))
    }

    /// A cap for each key. The limiter's key must be one that can be borrowed from `K`.
    pub fn keyed<Q, K>(limiter: impl Into<Arc<KeyedConcurrencyLimiter<Q>>>, key: Key<K>) -> Self
    where
        Q: Hash + ?Sized + 'static,
        K: Borrow<Q> + ToOwned + ?Sized + 'static,
    {
        Self::over(Arc::new(PerKey { limiter: limiter.into(), key }))
    }

    fn over(source: Arc<dyn Source>) -> Self {
        Self { settings: Arc::new(Settings::new(source)), refusal: DefaultRefusal }
    }
}

impl<R> ConcurrencyLayer<R> {
    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    /// Names the limit in hooks. The default is `default`.
    ///
    /// # Errors
    /// Unless the name is 1 to 64 ASCII letters, digits, spaces or any of `-_.:/`.
    pub fn name(self, name: &str) -> Result<Self, ConfigError> {
        check_name(name)?;
        Ok(self.set(|settings| settings.gate.name = name.into()))
    }

    /// Sets how much of the limit a request holds. The default is one.
    pub fn cost(self, cost: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.cost = Some(Arc::new(cost)))
    }

    /// Picks each request's priority. The default is the highest. A key's own cap is the same for all.
    pub fn priority(self, priority: impl Fn(&Parts) -> Priority + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.priority = Some(Arc::new(priority)))
    }

    /// Lets the chosen requests pass uncounted, with no key.
    pub fn exempt(self, exempt: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.gate.exempt = Some(Arc::new(exempt)))
    }

    /// Holds a request that does not fit for up to `max_delay`, in order of arrival. The limiter's
    /// [`max_waiters`](crate::ConcurrencyBuilder::max_waiters) bounds the queue.
    pub fn delay(self, max_delay: Duration) -> Self {
        self.set(|settings| settings.max_delay = max_delay)
    }

    /// Says which responses mean [overload](crate::Guard::overloaded), and so cut an adaptive limit.
    ///
    /// By default none does, or one broken route could cut the limit for all. Errors, cancelled requests,
    /// 5xx and 429 then count as time spent with no work done, and an inner layer's refusals are ignored.
    pub fn overloaded_if(
        self,
        is_overloaded: impl Fn(&response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.set(|settings| settings.is_overloaded = Some(Arc::new(is_overloaded)))
    }

    /// With `true`, decides and tells [`on_decision`](Self::on_decision), but refuses and delays nothing.
    ///
    /// A request that would have been refused passes uncounted. An adaptive limit then sees none of its
    /// changes take effect, so where it settles says little about where it would for real.
    pub fn shadow(self, shadow: bool) -> Self {
        self.set(|settings| settings.gate.shadow = shadow)
    }

    /// Calls `hook` once for each request, when it has been decided.
    pub fn on_decision(self, hook: impl Fn(&Parts, &Decision<'_>) + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.gate.hook = Some(Arc::new(hook)))
    }

    /// See [`RateLimitLayer::grpc`](crate::http::RateLimitLayer::grpc).
    pub fn grpc(self, grpc: bool) -> Self {
        self.set(|settings| settings.gate.grpc = grpc)
    }

    /// See [`RateLimitLayer::respond`](crate::http::RateLimitLayer::respond).
    pub fn respond<B>(
        self,
        respond: impl Fn(&Parts, &Decision<'_>, Response<String>) -> Response<B> + Send + Sync + 'static,
    ) -> ConcurrencyLayer<CustomRefusal<B>> {
        ConcurrencyLayer { settings: self.settings, refusal: CustomRefusal(Arc::new(respond)) }
    }
}

impl<S, R: Clone> tower_layer::Layer<S> for ConcurrencyLayer<R> {
    type Service = Concurrency<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        Concurrency { inner, settings: self.settings.clone(), refusal: self.refusal.clone() }
    }
}
