//! The settings that every server-side layer has, whatever it limits.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::decision::{Decision, Outcome};

type Exempt = dyn Fn(&Parts) -> bool + Send + Sync;
type Hook = dyn Fn(&Parts, &Decision<'_>) + Send + Sync;

#[derive(Clone)]
pub(super) struct Gate {
    pub(super) name: Box<str>,
    pub(super) shadow: bool,
    /// Whether gRPC calls are refused in gRPC's form.
    pub(super) grpc: bool,
    pub(super) exempt: Option<Arc<Exempt>>,
    pub(super) hook: Option<Arc<Hook>>,
}

impl Gate {
    pub(super) fn new() -> Self {
        Self { name: "default".into(), shadow: false, grpc: true, exempt: None, hook: None }
    }

    /// Whether the request is exempt, in which case the hook has now been told.
    #[inline]
    pub(super) fn exempts(&self, request: &Parts) -> bool {
        let is_exempt = self.exempt.as_ref().is_some_and(|exempt| exempt(request));
        if is_exempt {
            self.tell(request, &self.decision(Outcome::Exempt));
        }
        is_exempt
    }

    /// A decision of this layer with nothing but its outcome, for the caller to fill in.
    #[inline]
    pub(super) fn decision(&self, outcome: Outcome) -> Decision<'_> {
        Decision {
            name: &self.name,
            limit_name: &self.name,
            key: &|| None,
            plan: None,
            outcome,
            cost: 0,
            status: None,
            delay: Duration::ZERO,
            degraded: false,
            shadow: self.shadow,
            cause: None,
        }
    }

    #[inline]
    pub(super) fn tell(&self, request: &Parts, decision: &Decision<'_>) {
        if let Some(hook) = &self.hook {
            hook(request, decision);
        }
    }
}
