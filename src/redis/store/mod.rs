//! The way to Redis: connections, routing, the deadline and the breaker.

mod endpoint;
mod node;
mod router;
mod task;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{ClientTlsConfig, Cmd, TlsCertificates, Value};
use tokio::time::Instant;

use self::endpoint::Endpoint;
use self::router::{Router, Topology};
use super::{Unavailable, key, unpoisoned};
use crate::ConfigError;
use crate::base::ensure;

const MAX_DEADLINE: Duration = Duration::from_secs(3600);

/// A Redis or Valkey deployment that limiters keep their state in.
///
/// It connects on first use, keeps one connection to each server, and reconnects by itself. Clones
/// share those connections, so one store serves every limiter of a program.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    router: Router,
    deadline: Duration,
    prefix: String,
    last_failure: Mutex<Option<Unavailable>>,
}

impl Store {
    /// A store at `url` with the default settings. See [`builder`](Self::builder).
    pub fn open(url: &str) -> Result<Self, ConfigError> {
        Self::builder(url).build()
    }

    /// Starts on a store at `url`, which is a single server or any server of a Cluster.
    ///
    /// The forms are `redis://user:password@host:6379/0`, `rediss://` for TLS, `unix:///path` and a
    /// bare `host:port`. All but the host is optional.
    pub fn builder(url: &str) -> StoreBuilder {
        StoreBuilder {
            url: url.into(),
            cluster_nodes: None,
            sentinels: None,
            tls: None,
            deadline: Duration::from_millis(100),
            prefix: "tidegate".into(),
        }
    }

    /// Connects, and checks that each known primary runs scripts for this user.
    ///
    /// Call it at start-up, to learn of a wrong address or password at once and to spare the first
    /// request the handshake. It waits for up to two seconds longer than the deadline.
    pub async fn check(&self) -> Result<(), Unavailable> {
        let deadline = Instant::now() + self.0.deadline + 2 * node::CONNECT_TIMEOUT;
        let mut probe = redis::cmd("EVAL");
        probe.arg("return redis.call('TIME')").arg(0);
        for slot in self.0.router.sample_slots(deadline).await? {
            self.0.router.send(slot, deadline, |_| probe.clone()).await?;
        }
        Ok(())
    }

    /// Why a limiter's call last went without an answer, however long ago. This is the cause to log
    /// when a decision [is degraded](super::Grant::is_degraded).
    pub fn last_failure(&self) -> Option<Unavailable> {
        unpoisoned(self.0.last_failure.lock()).clone()
    }

    pub(super) fn prefix(&self) -> &str {
        &self.0.prefix
    }

    /// Runs a command within the deadline; see [`Router::send`].
    pub(super) async fn send(
        &self,
        slot: u16,
        command: impl Fn(bool) -> Cmd,
    ) -> Result<Value, Unavailable> {
        let reply = self.0.router.send(slot, Instant::now() + self.0.deadline, command).await;
        reply.inspect_err(|cause| *unpoisoned(self.0.last_failure.lock()) = Some(cause.clone()))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("address", &format_args!("{}", self.0.router.primary()))
            .field("prefix", &self.0.prefix)
            .field("deadline", &self.0.deadline)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Store`].
#[derive(Clone)]
#[must_use]
pub struct StoreBuilder {
    url: String,
    cluster_nodes: Option<Vec<String>>,
    sentinels: Option<Vec<String>>,
    tls: Option<TlsCertificates>,
    deadline: Duration,
    prefix: String,
}

impl StoreBuilder {
    /// Sets how long one call may take, with connecting and redirections. The default is 100 ms.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sets the text that every Redis key starts with. The default is `tidegate`.
    pub fn prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Names more servers of a Cluster, so that the program can start while the first is down.
    /// They are reached with the first URL's credentials.
    pub fn cluster_nodes(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { cluster_nodes: Some(owned(urls)), ..self }
    }

    /// Finds the primary through these Sentinels, whose URLs carry their own credentials.
    ///
    /// The host in the store's URL is then the name of the service: `redis://:password@mymaster`.
    pub fn sentinels(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { sentinels: Some(owned(urls)), ..self }
    }

    /// Trusts these PEM certificates for `rediss://`, instead of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls().root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and private key to servers that ask for one.
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.tls().client_tls =
            Some(ClientTlsConfig { client_cert: chain.into(), client_key: key.into() });
        self
    }

    fn tls(&mut self) -> &mut TlsCertificates {
        self.tls.get_or_insert(TlsCertificates { client_tls: None, root_cert: None })
    }

    /// Checks the settings. It does not connect, and needs no runtime.
    pub fn build(self) -> Result<Store, ConfigError> {
        let Self { url, cluster_nodes, sentinels, tls, deadline, prefix } = self;
        ensure!(
            !deadline.is_zero() && deadline <= MAX_DEADLINE,
            "the deadline must be above zero and at most an hour, not {deadline:?}"
        );
        key::check_label("prefix", &prefix)?;
        let parse = |url: &String| Endpoint::parse(url, tls.as_ref());
        let primary = parse(&url)?;
        let topology = match (cluster_nodes, sentinels) {
            (None, None) => Topology::Single,
            (Some(urls), None) => Topology::Cluster(
                urls.iter()
                    .map(|url| Ok(primary.at_address_of(&Endpoint::parse(url, None)?)))
                    .collect::<Result<_, ConfigError>>()?,
            ),
            (None, Some(urls)) => {
                ensure!(!urls.is_empty(), "the list of Sentinels is empty");
                Topology::Sentinel(urls.iter().map(parse).collect::<Result<_, _>>()?)
            }
            _ => return Err(ConfigError::new("a store has cluster nodes or Sentinels, not both")),
        };
        let router = Router::new(primary, topology);
        Ok(Store(Arc::new(Inner { router, deadline, prefix, last_failure: Mutex::default() })))
    }
}

impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder")
            .field("prefix", &self.prefix)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}

fn owned(urls: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    urls.into_iter().map(|url| url.as_ref().to_owned()).collect()
}
