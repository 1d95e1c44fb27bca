//! The layer, and how it is set up.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Response, response};

use super::decision::Decision;
use super::dialect::Dialect;
use super::each::Each;
use super::key::Key;
use super::metered::MeteredLayer;
use super::peer_key::PeerKey;
use super::refusal::{CustomRefusal, DefaultRefusal};
use super::report::check_name;
use super::service::RateLimit;
use super::settings::Settings;
use super::source::{ErasedSource, GlobalLimiter, KeyedLimiter};
use crate::base::{ConfigError, Quota, ensure};
use crate::keyed::WhenFull;
use crate::limiter::TokenBucket;

/// A tower layer that limits the requests to an HTTP or gRPC service. See the [module](super).
///
/// Clones share one limit, even if their other settings are changed afterwards. A setting that is
/// given twice keeps the later value.
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitLayer<R = DefaultRefusal> {
    settings: Arc<Settings>,
    refusal: R,
}

impl RateLimitLayer {
    /// A token bucket for each peer address. Behind a proxy, use [`keyed`](Self::keyed) with a [`ClientIp`](super::ClientIp).
    ///
    /// In a flood of addresses it [forgets the lightest](WhenFull::Evict), and refuses no newcomer. That
    /// is wrong for a login, where a guesser could have its failures forgotten: use `keyed` there.
    ///
    /// # Panics
    /// If the quota is outside the documented limits, as [`TokenBucket::new`] does.
    #[track_caller]
    pub fn per_ip(quota: Quota) -> Self {
        match TokenBucket::builder(quota).keyed::<PeerKey>().when_full(WhenFull::Evict).build() {
            Ok(limiter) => Self::keyed(limiter, Key::peer()),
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

    fn over(source: ErasedSource) -> Self {
        Self { settings: Arc::new(Settings::new(source.0)), refusal: DefaultRefusal }
    }
}

impl<R> RateLimitLayer<R> {
    fn set(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        Arc::make_mut(&mut self.settings).change(change);
        self
    }

    /// Names the limit in headers and hooks. The default is `default`.
    ///
    /// # Errors
    /// Unless the name is 1 to 64 ASCII letters, digits, spaces or any of `-_.:/`.
    pub fn name(self, name: &str) -> Result<Self, ConfigError> {
        check_name(name)?;
        Ok(self.set(|settings| settings.gate.name = name.into()))
    }

    /// Chooses the headers that describe the limit.
    pub fn dialect(self, dialect: Dialect) -> Self {
        self.set(|settings| settings.dialect = dialect)
    }

    /// Sets how many permits a request takes. The default is one.
    pub fn cost(self, cost: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        let cost = move |request: &Parts| Each::Same(cost(request));
        self.set(|settings| settings.cost = Some(Arc::new(cost)))
    }

    /// Names each of [several limits](super#several-limits), and sets what a request takes from each.
    ///
    /// The request takes all of that or nothing, and the headers report each limit by its name.
    ///
    /// # Errors
    /// Unless there is one name for each limit, and they differ and are valid as a [`name`](Self::name).
    pub fn costs<const N: usize>(
        self,
        names: [&str; N],
        costs: impl Fn(&Parts) -> [u64; N] + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let limits = self.settings.source.limits();
        ensure!(
            N == limits,
            "there are {N} names and costs, but the layer's limits number {limits}; give it a \
             tuple of limiters, or a Redis limiter with several limits"
        );
        for (index, name) in names.iter().enumerate() {
            check_name(name)?;
            let is_new = !names[..index].iter().any(|other| other.eq_ignore_ascii_case(name));
            ensure!(is_new, "two limits are named {name:?}");
        }
        let costs = move |request: &Parts| costs(request).into_iter().collect();
        Ok(self.set(|settings| {
            settings.limit_names = names.map(Into::into).into();
            settings.cost = Some(Arc::new(costs));
        }))
    }

    /// Picks the limiter's plan for each request. `None` is the default plan, and an unknown name is a 500.
    pub fn plan<P: Into<Cow<'static, str>>>(
        self,
        plan: impl Fn(&Parts) -> Option<P> + Send + Sync + 'static,
    ) -> Self {
        let plan = move |request: &Parts| plan(request).map(Into::into);
        self.set(|settings| settings.plan = Some(Arc::new(plan)))
    }

    /// Gives each request's key a quota of its own, in place of a plan. With `None`, the plan counts.
    ///
    /// A key whose quota changes keeps what it has used. The answer is a 500, and nothing changes, if
    /// the quota is impossible or a limiter in memory was built without
    /// [`per_key_quotas`](crate::KeyedBuilder::per_key_quotas).
    pub fn quota(self, quota: impl Fn(&Parts) -> Option<Quota> + Send + Sync + 'static) -> Self {
        let quota = move |request: &Parts| quota(request).map(Each::Same);
        self.set(|settings| settings.quota = Some(Arc::new(quota)))
    }

    /// Like [`quota`](Self::quota), with a quota for each of [several limits](super#several-limits).
    ///
    /// # Errors
    /// Unless the layer has `N` limits.
    pub fn quotas<const N: usize>(
        self,
        quotas: impl Fn(&Parts) -> Option<[Quota; N]> + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let limits = self.settings.source.limits();
        ensure!(N == limits, "there are {N} quotas, but the layer's limits number {limits}");
        let quotas = move |request: &Parts| quotas(request).map(Each::from_iter);
        Ok(self.set(|settings| settings.quota = Some(Arc::new(quotas))))
    }

    /// Lets the chosen requests pass uncounted, with no key and no headers.
    pub fn exempt(self, exempt: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.gate.exempt = Some(Arc::new(exempt)))
    }

    /// Corrects the cost once the response's head is known. `None` keeps what was charged.
    ///
    /// A request that is cancelled, or whose service returns an error, keeps its charge too.
    /// Several limits are all corrected to this one number; see [`settle_each`](Self::settle_each).
    pub fn settle(
        self,
        actual: impl Fn(&response::Parts) -> Option<u64> + Send + Sync + 'static,
    ) -> Self {
        let actual = move |response: &response::Parts| Each::Same(actual(response));
        self.set(|settings| settings.settle = Some(Arc::new(actual)))
    }

    /// Like [`settle`](Self::settle), with an answer for each of the limits that [`costs`](Self::costs) names.
    ///
    /// # Errors
    /// Unless `costs` has named `N` limits.
    pub fn settle_each<const N: usize>(
        self,
        actual: impl Fn(&response::Parts) -> [Option<u64>; N] + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        let named = self.settings.limit_names.len();
        ensure!(
            N == named && N > 0,
            "there are {N} limits to settle, but `costs` has named {named}"
        );
        let actual = move |response: &response::Parts| actual(response).into_iter().collect();
        Ok(self.set(|settings| settings.settle = Some(Arc::new(actual))))
    }

    /// Corrects the cost when the response's body ends, to what the handler has recorded in the
    /// request's [`Usage`](super::Usage). Call it after the other settings.
    ///
    /// It settles exactly once: when the body ends or fails, the service fails, or the client hangs up.
    /// A limit for which nothing was recorded goes by [`settle`](Self::settle), or else keeps its charge.
    /// The headers leave before the body does, so they count the estimate.
    pub fn metered(self) -> MeteredLayer<R> {
        let Self { settings, refusal } = self.set(|settings| settings.is_metered = true);
        MeteredLayer { settings, refusal }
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
        self.set(|settings| settings.gate.shadow = shadow)
    }

    /// Calls `hook` once for each request, when it has been decided.
    pub fn on_decision(self, hook: impl Fn(&Parts, &Decision<'_>) + Send + Sync + 'static) -> Self {
        self.set(|settings| settings.gate.hook = Some(Arc::new(hook)))
    }

    /// With `false`, refuses gRPC calls as it does other requests. The default is `true`.
    ///
    /// gRPC's refusal has the status 200. Turn it off in a server that a proxy asks whether to let a
    /// request in, since the proxy reads only the status and the client can send a gRPC call's headers.
    pub fn grpc(self, grpc: bool) -> Self {
        self.set(|settings| settings.gate.grpc = grpc)
    }

    /// Replaces refusals. `respond` gets the usual one, headers and all, with its explanation as the
    /// body. For gRPC that body is empty, and must stay so.
    pub fn respond<B>(
        self,
        respond: impl Fn(&Parts, &Decision<'_>, Response<String>) -> Response<B> + Send + Sync + 'static,
    ) -> RateLimitLayer<CustomRefusal<B>> {
        let settings = self.set(|settings| settings.has_custom_refusal = true).settings;
        RateLimitLayer { settings, refusal: CustomRefusal(Arc::new(respond)) }
    }
}

impl<S, R: Clone> tower_layer::Layer<S> for RateLimitLayer<R> {
    type Service = RateLimit<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimit { inner, settings: self.settings.clone(), refusal: self.refusal.clone() }
    }
}
