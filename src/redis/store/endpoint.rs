//! A server's address and credentials, read from a URL.

use std::fmt;

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, TlsCertificates,
};

use crate::ConfigError;
use crate::base::ensure;
use crate::redis::Unavailable;

const MAX_URL_BYTES: usize = 8192;

#[derive(Clone)]
pub(super) struct Endpoint(ConnectionInfo);

impl Endpoint {
    /// No error quotes the URL, which may hold a password.
    pub(super) fn parse(url: &str, tls: Option<&TlsCertificates>) -> Result<Self, ConfigError> {
        ensure!(url.len() <= MAX_URL_BYTES, "a Redis URL is at most {MAX_URL_BYTES} bytes long");
        let url = url.trim();
        let url = if url.contains(":/") { url.to_owned() } else { format!("redis://{url}") };
        let (scheme, rest) = url.split_once("://").unwrap_or(("unix", ""));
        // Otherwise the front of such a password is taken for the host, and shows up in errors.
        let after_host = rest.find(['/', '?', '#']).map_or("", |end| &rest[end..]);
        ensure!(
            scheme.contains("unix") || !after_host.contains('@'),
            "in the password of a Redis URL, write `/` as %2F, `?` as %3F and `#` as %23"
        );
        let info = url.into_connection_info().map_err(|error| {
            ConfigError::new(format_args!(
                "not a Redis URL such as redis://user:password@host:6379/0: {error}"
            ))
        })?;

        // Other clients take `host,password=...`, which as a host name would show up in errors.
        ensure!(
            matches!(info.addr(), ConnectionAddr::Unix(_))
                || !info.addr().to_string().contains([',', ';', '=']),
            "a Redis URL names one host and no options, as in redis://user:password@host:6379/0"
        );

        // Only under RESP3 does the client tell us that an idle connection has closed.
        let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let info = info
            .set_redis_settings(settings.set_skip_set_lib_name())
            .set_tcp_settings(TcpSettings::default().set_nodelay(true));
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // This fails if the application has chosen a provider, which is then the one used.
            #[allow(
                deprecated,
                reason = "ring lacks post-quantum key exchange, but builds anywhere"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let Some(tls) = tls else { return Ok(Self(info)) };
        let client = Client::build_with_tls(info, tls.clone()).map_err(|error| {
            ConfigError::new(format_args!("cannot use the TLS certificates: {error}"))
        })?;
        Ok(Self(client.get_connection_info().clone()))
    }

    pub(super) fn host(&self) -> &str {
        match self.0.addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
            _ => "localhost",
        }
    }

    /// Another server with the same credentials and certificates.
    pub(super) fn moved_to(&self, new_host: &str, new_port: u16) -> Self {
        let mut address = self.0.addr().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host, port, .. } => {
                (*host, *port) = (new_host.into(), new_port)
            }
            other => *other = ConnectionAddr::Tcp(new_host.into(), new_port),
        }
        Self(self.0.clone().set_addr(address))
    }

    pub(super) fn at_address_of(&self, other: &Self) -> Self {
        match other.0.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                self.moved_to(host, *port)
            }
            _ => other.clone(),
        }
    }

    pub(super) fn client(&self) -> redis::RedisResult<Client> {
        Client::open(self.0.clone())
    }

    /// Blames this server. A server can echo a command that it rejects, password and all.
    pub(super) fn failure(&self, cause: impl fmt::Display) -> Unavailable {
        let mut cause = cause.to_string();
        if let Some(password) = self.0.redis_settings().password().filter(|text| !text.is_empty()) {
            cause = cause.replace(password, "***");
        }
        if let Some(echo) = cause.find(", with args beginning with") {
            cause.truncate(echo);
        }
        Unavailable::new(format_args!("{self}: {cause}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.addr().fmt(f)
    }
}
