//! The tower layer.

mod browsers;
mod client_ip;
mod costs;
mod decisions;
mod delays;
mod grpc;
mod headers;
mod inner_limits;
mod layer;
mod metered;
mod quotas;
#[cfg(feature = "redis")]
mod redis;
mod refusals;
mod servers;
#[cfg(feature = "redis")]
mod shared;
mod spellings;
mod support;
