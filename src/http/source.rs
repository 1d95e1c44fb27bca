//! Where a layer gets its permits, with the limiter's and the key's types erased.
#![allow(missing_debug_implementations, reason = "only the two sealed traits can be named outside")]

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::decision::Fault;
use super::key::Key;
use crate::base::{Denied, Permit, Status};
use crate::keyed::ForKey;

/// A limiter that all requests share: any [`Limiter`](crate::Limiter), or a Redis limiter. The trait is sealed.
#[diagnostic::on_unimplemented(note = "for a keyed limiter, use `RateLimitLayer::keyed`")]
pub trait GlobalLimiter {
    #[doc(hidden)]
    fn into_source(self) -> Arc<dyn Source>;
}

/// A limiter for each key of type `K`. The trait is sealed.
///
/// It is a [`Keyed`](crate::Keyed) whose key can be borrowed from `K`, an `Arc` of one, or a Redis
/// limiter, which stores the key as `Display` writes it.
#[diagnostic::on_unimplemented(
    note = "build the limiter with `.keyed::<{K}>()`, to match the key; for one limit over all \
            requests, use `RateLimitLayer::new`"
)]
pub trait KeyedLimiter<K: ToOwned + ?Sized> {
    #[doc(hidden)]
    fn into_source(self, key: Key<K>) -> Arc<dyn Source>;
}

pub trait Source: Send + Sync {
    fn acquire(&self, request: &Parts, ask: &Ask<'_>) -> Result<Step<Answer>, Fault>;

    /// Corrects a grant to what it really cost, and gives the state after that.
    fn settle(&self, receipt: Receipt, actual: u64) -> Step<Option<Status>>;
}

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A result that is allocated only if it has to be waited for.
pub enum Step<T> {
    Now(T),
    Later(BoxFuture<T>),
}

pub struct Ask<'a> {
    pub(super) cost: u64,
    pub(super) plan: Option<&'a str>,
    pub(super) max_delay: Duration,
}

pub struct Answer {
    pub(super) verdict: Result<Receipt, Rejection>,
    pub(super) status: Option<Status>,
    pub(super) delay: Duration,
    pub(super) degraded: bool,
}

pub enum Rejection {
    Denied(Denied),
    Fault(Fault),
}

/// What its source needs in order to settle a grant.
pub enum Receipt {
    Global(Permit),
    Keyed(ForKey<()>, Permit),
    #[cfg(feature = "redis")]
    Redis(Box<super::redis::RedisReceipt>),
}

impl From<Fault> for Answer {
    fn from(fault: Fault) -> Self {
        let verdict = Err(Rejection::Fault(fault));
        Self { verdict, status: None, delay: Duration::ZERO, degraded: false }
    }
}
