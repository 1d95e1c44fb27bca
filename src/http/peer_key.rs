//! The key of [`per_ip`](super::RateLimitLayer::per_ip).

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::client_ip::group;

/// The top half of the words that stand for IPv4 addresses. As the start of an IPv6 address it is
/// `0:ffff::/32`, which lies in a reserved block that no peer is in.
const IPV4: u32 = 0xffff;

/// An IPv4 address or an IPv6 /64 in one word. It is cheaper to pass and to hash than an `IpAddr`,
/// which is 17 bytes with no alignment and is hashed in two pieces.
#[derive(Clone, Copy, Hash)]
pub(super) struct PeerKey(u64);

impl PeerKey {
    #[inline]
    pub(super) fn new(peer: &SocketAddr) -> Self {
        let ipv4 = |address: Ipv4Addr| Self(u64::from(IPV4) << 32 | u64::from(address.to_bits()));
        match peer {
            SocketAddr::V4(peer) => ipv4(*peer.ip()),
            SocketAddr::V6(peer) => match group(peer.ip().to_canonical(), u128::MAX << 64) {
                IpAddr::V4(address) => ipv4(address),
                IpAddr::V6(prefix) => Self((prefix.to_bits() >> 64) as u64),
            },
        }
    }
}

impl fmt::Display for PeerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 >> 32 == u64::from(IPV4) {
            Ipv4Addr::from_bits(self.0 as u32).fmt(f)
        } else {
            Ipv6Addr::from_bits(u128::from(self.0) << 64).fmt(f)
        }
    }
}
