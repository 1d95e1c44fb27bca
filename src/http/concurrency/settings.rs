//! What a concurrency layer has been told, shared by its services and their requests.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{StatusCode, response};

use super::source::{Ask, Source};
use crate::concurrency::{Ending, Priority};
use crate::http::gate::Gate;
use crate::http::grpc;
use crate::http::refusal::Refused;

type Read<From, To> = Option<Arc<dyn Fn(&From) -> To + Send + Sync>>;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) source: Arc<dyn Source>,
    pub(super) gate: Gate,
    pub(super) max_delay: Duration,
    pub(super) cost: Read<Parts, u64>,
    pub(super) priority: Read<Parts, Priority>,
    pub(super) is_overloaded: Read<response::Parts, bool>,
}

impl Settings {
    pub(super) fn new(source: Arc<dyn Source>) -> Self {
        Self {
            source,
            gate: Gate::new(),
            max_delay: Duration::ZERO,
            cost: None,
            priority: None,
            is_overloaded: None,
        }
    }

    pub(super) fn ask(&self, request: &Parts) -> Ask {
        Ask {
            cost: self.cost.as_ref().map_or(1, |cost| cost(request)),
            priority: self.priority.as_ref().map_or(Priority::High, |priority| priority(request)),
            max_delay: if self.gate.shadow { Duration::ZERO } else { self.max_delay },
        }
    }

    /// What a response tells an adaptive limit.
    pub(super) fn ending(&self, response: &response::Parts) -> Ending {
        if response.extensions.get::<Refused>().is_some() {
            Ending::Ignored
        } else if self.is_overloaded.as_ref().is_some_and(|is_overloaded| is_overloaded(response)) {
            Ending::Overloaded
        } else if response.status.is_server_error()
            || response.status == StatusCode::TOO_MANY_REQUESTS
            || grpc::is_server_failure(&response.headers)
        {
            Ending::Failed
        } else {
            Ending::Success
        }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("name", &self.gate.name)
            .field("max_delay", &self.max_delay)
            .field("shadow", &self.gate.shadow)
            .finish_non_exhaustive()
    }
}
