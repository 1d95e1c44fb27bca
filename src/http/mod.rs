#![doc = include_str!("../../docs/http.md")]

mod client_ip;
mod decision;
mod forwarded;
mod headers;
mod key;
mod layer;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod refusal;
mod service;
mod source;

pub use client_ip::ClientIp;
pub use decision::{Decision, Outcome};
pub use headers::Dialect;
pub use key::Key;
pub use layer::RateLimitLayer;
pub use refusal::{CustomRefusal, DefaultRefusal, Respond};
pub use service::{RateLimit, ResponseFuture};
pub use source::{GlobalLimiter, KeyedLimiter};
