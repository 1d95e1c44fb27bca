//! What a layer made of one request.

use std::sync::Arc;
use std::time::Duration;

use crate::base::{Denied, Status};

/// How a request fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was within the limit.
    Granted,
    /// It was exempt, and was not counted.
    Exempt,
    /// It was over the limit: 429, or gRPC's `RESOURCE_EXHAUSTED`.
    Refused(Denied),
    /// It lacked a usable key: 400, or `INVALID_ARGUMENT`.
    MissingKey,
    /// The server is set up wrongly, as with an unknown plan or no peer address: 500, or `INTERNAL`.
    Misconfigured,
    /// Redis gave no answer, and its outage policy is to refuse: 503, or `UNAVAILABLE`.
    Unavailable,
}

impl Outcome {
    /// The variant's name in snake case, for a metric's label.
    pub const fn as_str(&self) -> &'static str {
        match self {
            Self::Granted => "granted",
            Self::Exempt => "exempt",
            Self::Refused(_) => "refused",
            Self::MissingKey => "missing_key",
            Self::Misconfigured => "misconfigured",
            Self::Unavailable => "unavailable",
        }
    }
}

/// Why no limit could be applied.
#[derive(Clone, Debug)]
pub struct Fault {
    pub(super) outcome: Outcome,
    pub(super) message: Arc<str>,
}

impl Fault {
    pub(super) fn misconfigured(cause: impl ToString) -> Self {
        Self { outcome: Outcome::Misconfigured, message: cause.to_string().into() }
    }
}

/// What a layer made of one request, as its hooks see it.
#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub(super) name: &'a str,
    pub(super) outcome: Outcome,
    pub(super) cost: u64,
    pub(super) status: Option<&'a Status>,
    pub(super) delay: Duration,
    pub(super) degraded: bool,
    pub(super) shadow: bool,
    pub(super) error: Option<&'a str>,
}

impl<'a> Decision<'a> {
    /// The layer's [`name`](super::RateLimitLayer::name).
    pub const fn name(&self) -> &'a str {
        self.name
    }

    /// How the request fared, or in shadow mode would have.
    pub const fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The permits that it asked for.
    pub const fn cost(&self) -> u64 {
        self.cost
    }

    /// The state of the limit after the decision, if the limiter was reached.
    pub fn status(&self) -> Option<Status> {
        self.status.copied()
    }

    /// How long it was held in [`delay`](super::RateLimitLayer::delay) mode.
    pub const fn delay(&self) -> Duration {
        self.delay
    }

    /// Whether Redis did not answer, so that its outage policy decided.
    pub const fn is_degraded(&self) -> bool {
        self.degraded
    }

    /// Whether the layer is in [`shadow`](super::RateLimitLayer::shadow) mode, and lets it pass regardless.
    pub const fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// The cause of a missing key, a misconfiguration or an outage, for the server's log.
    pub const fn error(&self) -> Option<&'a str> {
        self.error
    }
}
