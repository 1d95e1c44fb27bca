//! What a rate layer has been told, shared by its services and their requests.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::response;

use super::dialect::Dialect;
use super::each::Each;
use super::gate::Gate;
use super::source::{Ask, Source};
use crate::base::Quota;

type Read<From, To> = Option<Arc<dyn Fn(&From) -> To + Send + Sync>>;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) source: Arc<dyn Source>,
    pub(super) gate: Gate,
    /// Empty unless each limit is reported and settled on its own.
    pub(super) limit_names: Box<[Box<str>]>,
    pub(super) dialect: Dialect,
    pub(super) max_delay: Duration,
    pub(super) cost: Read<Parts, Each<u64>>,
    pub(super) plan: Read<Parts, Option<Cow<'static, str>>>,
    pub(super) quota: Read<Parts, Option<Each<Quota>>>,
    pub(super) settle: Read<response::Parts, Each<Option<u64>>>,
    pub(super) is_metered: bool,
    pub(super) has_custom_refusal: bool,
    /// Whether every request takes one permit at once, and no closure looks at it or its response.
    /// [`change`](Self::change) derives it from the rest.
    is_bare: bool,
}

impl Settings {
    pub(super) fn new(source: Arc<dyn Source>) -> Self {
        Self {
            source,
            gate: Gate::new(),
            limit_names: Box::default(),
            dialect: Dialect::default(),
            max_delay: Duration::ZERO,
            cost: None,
            plan: None,
            quota: None,
            settle: None,
            is_metered: false,
            has_custom_refusal: false,
            is_bare: true,
        }
    }

    pub(super) fn change(&mut self, change: impl FnOnce(&mut Self)) {
        change(self);
        // Every field is named, so that a new one cannot be forgotten.
        self.is_bare = matches!(
            self,
            Self {
                source: _,
                gate: Gate { name: _, grpc: _, shadow: false, exempt: None, hook: None },
                limit_names: _,
                dialect: _,
                max_delay: Duration::ZERO,
                cost: None,
                plan: None,
                quota: None,
                settle: None,
                is_metered: false,
                has_custom_refusal: false,
                is_bare: _,
            }
        );
    }

    #[inline]
    pub(super) fn is_bare(&self) -> bool {
        self.is_bare
    }

    #[inline]
    pub(super) fn writes_headers(&self) -> bool {
        self.dialect != Dialect::None && !self.gate.shadow
    }

    /// What `request` asks of the limiter.
    #[inline(always)]
    pub(super) fn ask(&self, request: &Parts) -> Ask {
        Ask {
            cost: self.cost.as_ref().map_or(Each::Same(1), |cost| cost(request)),
            plan: self.plan.as_ref().and_then(|plan| plan(request)),
            quota: self.quota.as_ref().and_then(|quota| quota(request)),
            max_delay: if self.gate.shadow { Duration::ZERO } else { self.max_delay },
            is_itemized: !self.limit_names.is_empty(),
        }
    }

    /// The name of the limit at `index`, which is the layer's own unless each limit has one.
    #[inline]
    pub(super) fn limit_name(&self, index: usize) -> &str {
        self.limit_names.get(index).unwrap_or(&self.gate.name)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("name", &self.gate.name)
            .field("dialect", &self.dialect)
            .field("max_delay", &self.max_delay)
            .field("shadow", &self.gate.shadow)
            .finish_non_exhaustive()
    }
}
