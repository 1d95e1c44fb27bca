//! Where a layer gets its permits, with the limiter's and the key's types erased.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::decision::Fault;
use super::each::Each;
use super::key::{Fields, Key};
use crate::base::{Denied, Permit, Quota, Status};
use crate::keyed::ForKey;

/// A limiter that all requests share. The trait is sealed.
///
/// It is any [`Limiter`](crate::Limiter), a tuple of two to six of them, or a Redis limiter.
#[diagnostic::on_unimplemented(note = "for a keyed limiter, use `RateLimitLayer::keyed`")]
pub trait GlobalLimiter {
    #[doc(hidden)]
    fn into_source(self) -> ErasedSource;
}

/// A limiter for each key of type `K`. The trait is sealed.
///
/// It is a [`Keyed`](crate::Keyed) whose key can be borrowed from `K`, an `Arc` of one, a tuple of two
/// to six of either, or a Redis limiter, which stores the key as `Display` writes it.
#[diagnostic::on_unimplemented(
    note = "build the limiter with `.keyed::<{K}>()`, to match the key; for one limit over all \
            requests, use `RateLimitLayer::new`"
)]
pub trait KeyedLimiter<K: ToOwned + ?Sized> {
    #[doc(hidden)]
    fn into_source(self, key: Key<K>) -> ErasedSource;
}

/// It cannot be named or made outside the crate, which seals the two traits.
#[expect(missing_debug_implementations, reason = "cannot be named outside the crate")]
pub struct ErasedSource(pub(super) Arc<dyn Source>);

pub(super) trait Source: Send + Sync {
    /// How many limits a request can take different costs from.
    fn limits(&self) -> usize {
        1
    }

    fn acquire(&self, request: &Parts, ask: &Ask) -> Result<Step<Answer>, Fault>;

    /// Takes one permit on the default plan, with no status. `None` means that nothing was done, and
    /// that it takes [`acquire`](Self::acquire) to decide.
    fn take_one(&self, _request: &Fields<'_>) -> Option<Result<Held, Denied>> {
        None
    }

    /// Like [`take_one`](Self::take_one), with the state that the decision left.
    fn take_one_with_status(
        &self,
        _request: &Fields<'_>,
    ) -> Option<(Result<Held, Denied>, Status)> {
        None
    }

    /// Corrects a grant to what it really cost, and gives the state after that.
    fn settle(&self, _held: Held, _actual: u64) -> Option<Status> {
        unreachable!("a source that hands out a `Held` settles it")
    }

    /// See [`Decision::key`](super::Decision::key).
    fn label(&self, _request: &Parts) -> Option<String> {
        None
    }
}

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A result that is allocated only if it has to be waited for.
pub(super) enum Step<T> {
    Now(T),
    Later(BoxFuture<T>),
}

/// What one request asks of the limiter.
pub(super) struct Ask {
    pub(super) cost: Each<u64>,
    pub(super) plan: Option<Cow<'static, str>>,
    /// The key's own quota, which replaces the plan.
    pub(super) quota: Option<Each<Quota>>,
    pub(super) max_delay: Duration,
    /// Whether each limit's status is wanted, and each limit may be settled on its own.
    pub(super) is_itemized: bool,
}

/// Whether a request that `denied` refused can be served within `time`.
pub(super) fn is_within(denied: Denied, time: Duration) -> bool {
    !time.is_zero() && denied.retry_after().is_some_and(|wait| wait <= time)
}

/// The status of each limit if the request is itemized, and otherwise that of the tightest.
pub(super) type Statuses = Option<Each<Status>>;

pub(super) struct Answer {
    pub(super) verdict: Result<Receipt, Rejection>,
    pub(super) statuses: Statuses,
    pub(super) delay: Duration,
    pub(super) degraded: bool,
}

impl Answer {
    #[inline(always)]
    pub(super) fn new(verdict: Result<Receipt, Denied>, statuses: Statuses) -> Self {
        let verdict = verdict.map_err(Rejection::Denied);
        Self { verdict, statuses, delay: Duration::ZERO, degraded: false }
    }
}

impl From<Fault> for Answer {
    fn from(fault: Fault) -> Self {
        let verdict = Err(Rejection::Fault(fault));
        Self { verdict, statuses: None, delay: Duration::ZERO, degraded: false }
    }
}

pub(super) enum Rejection {
    Denied(Denied),
    Fault(Fault),
}

/// What it takes to settle a grant.
pub(super) enum Receipt {
    Held(Held),
    Boxed(Box<dyn Settle>),
}

/// A grant of one limiter in memory. It needs no allocation, since its source does the settling.
pub(super) struct Held {
    pub(super) key: Option<ForKey<()>>,
    pub(super) permit: Permit,
}

/// A grant that knows its own limiters. `None` for a limit keeps what was charged.
pub(super) trait Settle: Send + Sync {
    /// Corrects the grant, and gives the state after that if it is known to have changed.
    fn settle(self: Box<Self>, actual: Each<Option<u64>>) -> Step<Statuses>;

    /// Corrects the grant for a caller that cannot wait.
    fn settle_detached(self: Box<Self>, actual: Each<Option<u64>>) {
        self.settle(actual);
    }
}

impl Receipt {
    pub(super) fn settle(self, source: &dyn Source, actual: Each<Option<u64>>) -> Step<Statuses> {
        match self {
            Self::Held(held) => {
                let status = actual.at(0).and_then(|actual| source.settle(held, actual));
                Step::Now(status.map(Each::Same))
            }
            Self::Boxed(grant) => grant.settle(actual),
        }
    }

    pub(super) fn settle_detached(self, source: &dyn Source, actual: Each<Option<u64>>) {
        match self {
            Self::Boxed(grant) => grant.settle_detached(actual),
            held => _ = held.settle(source, actual),
        }
    }
}
