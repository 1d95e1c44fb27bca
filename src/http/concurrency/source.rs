//! A layer's limiter, without its types.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use crate::concurrency::{
    Busy, ConcurrencyLimiter, Ending, Guard, KeyedConcurrencyLimiter, Priority,
};
use crate::http::decision::{Fault, Outcome};
use crate::http::key::Key;
use crate::http::source::Step;

/// What one request asks of the limiter.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub(super) cost: u64,
    pub(super) priority: Priority,
    pub(super) max_delay: Duration,
}

/// A request's guard.
pub(super) enum Held {
    Global(Guard<Arc<ConcurrencyLimiter>>),
    Keyed { _guard: Box<dyn Send + Sync> },
}

impl Held {
    /// A cap for each key is never adaptive, and so has no use for the ending.
    pub(super) fn set_ending(&mut self, ending: Ending) {
        if let Self::Global(guard) = self {
            guard.set_ending(ending);
        }
    }
}

pub(super) type Answer = Result<Held, Outcome>;

pub(super) trait Source: Send + Sync {
    fn enter(&self, request: &Parts, ask: Ask) -> Result<Step<Answer>, Fault>;

    /// The request's key as hooks see it.
    fn label(&self, _request: &Parts) -> Option<String> {
        None
    }
}

/// Enters by `$entrance` now, or else waits if the request may. `$answer` makes an [`Answer`] of either.
/// It is a macro because the bound on an entrance's limiter is private to that module.
macro_rules! enter {
    ($entrance:expr, $ask:expr, $answer:expr) => {{
        let (entrance, Ask { cost, max_delay, .. }) = ($entrance, $ask);
        if max_delay.is_zero() {
            Step::Now($answer(entrance.try_enter(cost)))
        } else {
            // With no time to wait this never blocks, and unlike `try_enter` it passes no waiter.
            match entrance.clone().enter(cost, Duration::ZERO) {
                Err(Busy::Full) => Step::Later(Box::pin(async move {
                    $answer(entrance.enter_async(cost, max_delay).await)
                })),
                entered => Step::Now($answer(entered)),
            }
        }
    }};
}

impl Source for Arc<ConcurrencyLimiter> {
    fn enter(&self, _: &Parts, ask: Ask) -> Result<Step<Answer>, Fault> {
        let answer = |entered: Result<_, _>| entered.map(Held::Global).map_err(Outcome::Shed);
        Ok(enter!(self.priority_owned(ask.priority), ask, answer))
    }
}

pub(super) struct PerKey<Q: ?Sized, K: ToOwned + ?Sized> {
    pub(super) limiter: Arc<KeyedConcurrencyLimiter<Q>>,
    pub(super) key: Key<K>,
}

impl<Q, K> Source for PerKey<Q, K>
where
    Q: Hash + ?Sized + 'static,
    K: Borrow<Q> + ToOwned + ?Sized,
{
    fn enter(&self, request: &Parts, ask: Ask) -> Result<Step<Answer>, Fault> {
        let answer = |entered: Result<Guard<Arc<KeyedConcurrencyLimiter<Q>>>, Busy>| match entered {
            Ok(guard) => Ok(Held::Keyed { _guard: Box::new(guard) }),
            // The other keys are the cause, so this client is not told to slow down.
            Err(Busy::TooManyKeys) => Err(Outcome::Shed(Busy::TooManyKeys)),
            Err(busy) => Err(Outcome::Capped(busy)),
        };
        let key = self.key.of(request)?;
        Ok(enter!(self.limiter.key_owned(K::borrow(&key)), ask, answer))
    }

    fn label(&self, request: &Parts) -> Option<String> {
        self.key.label_as::<Q>(request)
    }
}
