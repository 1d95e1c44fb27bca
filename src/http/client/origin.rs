//! One spelling for all the ways to write a request's host.

use std::net::{IpAddr, Ipv6Addr};

use http::Request;
use http::header::HOST;
use http::uri::Authority;

/// A host and its port. The default stands for every request that names no host.
#[derive(Default, Hash)]
pub(super) struct Origin {
    name: String,
    /// `None` for the ports of `http` and `https`, which nearly always lead to one server.
    port: Option<u16>,
}

impl Origin {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        let from_header = || Authority::try_from(request.headers().get(HOST)?.as_bytes()).ok();
        let Some(authority) = request.uri().authority().cloned().or_else(from_header) else {
            return Self::default();
        };
        let host = authority.host();
        let name = match host.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            Ok(address) => IpAddr::V6(address).to_canonical().to_string(),
            Err(_) => host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase(),
        };
        Self { name, port: authority.port_u16().filter(|port| ![80, 443].contains(port)) }
    }
}
