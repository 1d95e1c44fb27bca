//! What a Redis limiter answers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::origin::Origin;
use crate::{ConfigError, Denied, Permit};

/// A [`Permit`] from a [`RedisLimiter`](super::RedisLimiter), which also knows who granted it.
///
/// Ignoring it is free; keep it to refund or settle it later.
#[derive(PartialEq, Eq)]
pub struct Grant {
    pub(super) permit: Permit,
    pub(super) source: Source,
    pub(super) origin: Origin,
    /// Whether the permit's delay has been slept through already.
    pub(super) waited: bool,
}

/// Where a grant was charged, and so where a refund goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Shared,
    LocalShare,
    Admitted,
}

impl Grant {
    #[inline]
    pub(super) fn new(permit: Permit, source: Source, origin: Origin) -> Self {
        Self { permit, source, origin, waited: false }
    }

    /// How many permits were granted.
    pub const fn count(&self) -> u64 {
        self.permit.count()
    }

    /// How long to wait before acting. It is zero unless the grant came from `reserve`.
    pub const fn delay(&self) -> Duration {
        if self.waited { Duration::ZERO } else { self.permit.delay() }
    }

    /// Whether the [`Outage`](super::Outage) policy granted this, because Redis did not answer.
    pub const fn is_degraded(&self) -> bool {
        !matches!(self.source, Source::Shared)
    }
}

impl fmt::Debug for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grant")
            .field("count", &self.count())
            .field("delay", &self.delay())
            .field("source", &self.source)
            .finish_non_exhaustive()
    }
}

/// Why a call to a [`RedisLimiter`](super::RedisLimiter) did not pass. Only
/// [`Denied`](Self::Denied) means that the caller is over its limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The limit refused, and nothing was spent.
    #[non_exhaustive]
    Denied {
        /// When to try again, and which limit refused.
        denied: Denied,
        /// Whether this node's local share refused, because Redis did not answer.
        degraded: bool,
    },
    /// Redis gave no answer. The call may or may not have been charged.
    Unavailable(Unavailable),
    /// The call cannot be made, as when its key is too long. Nothing was sent.
    Invalid(ConfigError),
}

impl Error {
    /// The refusal, if this is one.
    pub const fn denied(&self) -> Option<Denied> {
        match self {
            Self::Denied { denied, .. } => Some(*denied),
            _ => None,
        }
    }

    /// Whether this came of an outage: Redis was unavailable, or the local share refused.
    pub const fn is_degraded(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Denied { degraded: true, .. })
    }
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        Self::Denied { denied, degraded: false }
    }
}

impl From<Unavailable> for Error {
    fn from(cause: Unavailable) -> Self {
        Self::Unavailable(cause)
    }
}

impl From<ConfigError> for Error {
    fn from(cause: ConfigError) -> Self {
        Self::Invalid(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied { denied, .. } => denied.fmt(f),
            Self::Unavailable(cause) => cause.fmt(f),
            Self::Invalid(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// Redis could not be reached, missed the deadline or replied with an error.
///
/// The message names the server and the cause, and never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    message: Arc<str>,
    is_outage: bool,
}

impl Unavailable {
    pub(super) fn new(cause: impl fmt::Display) -> Self {
        Self { message: cause.to_string().into(), is_outage: true }
    }

    /// The call ran out of time on this node, through no fault of the server.
    pub(super) fn overload(cause: impl fmt::Display) -> Self {
        Self { is_outage: false, ..Self::new(cause) }
    }

    /// Whether the [`Outage`](super::Outage) policy applies.
    pub(super) fn is_outage(&self) -> bool {
        self.is_outage
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis is unavailable: {}", self.message)
    }
}

impl std::error::Error for Unavailable {}
