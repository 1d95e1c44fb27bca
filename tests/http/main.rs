//! The tower layer.

mod client_ip;
mod grpc;
mod headers;
mod layer;
#[cfg(feature = "redis")]
mod redis;
mod servers;
mod support;
