//! What a request has really used, recorded while its response is streamed.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::Extensions;
use http::request::Parts;

use super::each::Each;
use super::settings::Settings;
use super::source::{Receipt, Settle, Statuses, Step};
use crate::base::{ConfigError, ensure};

/// Records what a request has really used. A [`metered`](super::RateLimitLayer::metered) layer puts
/// one in the extensions of every request that it passes on, exempt ones too.
///
/// Clones add to the same total, from any task. What is added after the layer has settled is ignored.
/// With an estimate of 500 and one added for each word, a client that hangs up after two words gets
/// 498 back. The [manual](super#settling) has an example.
#[derive(Clone)]
pub struct Usage {
    /// A bill and the index of one of its limits, for each limit that this handle adds to. Those of
    /// the innermost layer come last.
    limits: Arc<[(Arc<Bill>, usize)]>,
}

impl Usage {
    /// Adds `n` permits to what the request has used, in every limit of every metered layer around the
    /// handler. To leave some out, use [`only`](Self::only).
    ///
    /// A request that records nothing keeps its estimate, so add zero to say that it has been free so far.
    pub fn add(&self, n: u64) {
        for (bill, index) in &*self.limits {
            let used = &mut bill.lock().used[*index];
            *used = Some(used.unwrap_or(0).saturating_add(n));
        }
    }

    /// A handle for the named limits alone, such as tokens but not requests. The names are those
    /// given to [`costs`](super::RateLimitLayer::costs), or else the layers' own.
    ///
    /// # Errors
    /// If this handle has no limit of one of the names.
    pub fn only(&self, names: &[&str]) -> Result<Self, ConfigError> {
        for name in names {
            let is_known = self.names().any(|known| known == *name);
            ensure!(is_known, "no metered limit is named {name:?}");
        }
        let chosen = self.limits.iter().zip(self.names()).filter(|(_, name)| names.contains(name));
        Ok(Self { limits: chosen.map(|(limit, _)| limit.clone()).collect() })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.limits.iter().map(|(bill, index)| bill.settings.limit_name(*index))
    }

    /// Opens a bill for a request, and puts a handle to it and to those of outer layers in `extensions`.
    pub(super) fn open(settings: &Arc<Settings>, extensions: &mut Extensions) -> Settlement {
        let count = settings.limit_names.len().max(1);
        let state = State { receipt: None, used: vec![None; count], by_head: Each::Same(None) };
        let bill = Arc::new(Bill { settings: settings.clone(), state: Mutex::new(state) });
        let outer = extensions.get::<Self>().map_or(&[][..], |outer| &outer.limits);
        let limits = outer.iter().cloned().chain((0..count).map(|index| (bill.clone(), index)));
        let usage = Self { limits: limits.collect() };
        extensions.insert(usage);
        Settlement(bill)
    }

    /// Leaves `receipt` with the bill that was opened last. Settling the receipt that it returns only
    /// takes a note.
    pub(super) fn defer(request: &Parts, receipt: Receipt) -> Receipt {
        let limit = request.extensions.get::<Self>().and_then(|usage| usage.limits.last());
        let (bill, _) = limit.expect("a metered service opens a bill before it decides");
        bill.lock().receipt = Some(receipt);
        Receipt::Boxed(Box::new(Deferred(bill.clone())))
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = self.limits.iter().map(|(bill, index)| bill.lock().used[*index]);
        f.debug_map().entries(self.names().zip(used)).finish()
    }
}

/// One request's account with one layer.
struct Bill {
    settings: Arc<Settings>,
    /// Only the tasks of this one request share the lock.
    state: Mutex<State>,
}

struct State {
    /// The grant, from the decision until it is settled.
    receipt: Option<Receipt>,
    /// What the handler has recorded for each limit.
    used: Vec<Option<u64>>,
    /// What the response's head says, which counts where the handler records nothing.
    by_head: Each<Option<u64>>,
}

impl Bill {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Deferred(Arc<Bill>);

impl Settle for Deferred {
    fn settle(self: Box<Self>, actual: Each<Option<u64>>) -> Step<Statuses> {
        self.0.lock().by_head = actual;
        Step::Now(None)
    }
}

/// Settles a bill when it is dropped. There is one for each bill, and it cannot be cloned.
pub(super) struct Settlement(Arc<Bill>);

impl Drop for Settlement {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        let Some(receipt) = state.receipt.take() else { return };
        let actual = |index: usize| state.used[index].or(state.by_head.at(index));
        let actual = match state.used.len() {
            1 => Each::Same(actual(0)),
            count => (0..count).map(actual).collect(),
        };
        drop(state);
        receipt.settle_detached(&*self.0.settings.source, actual);
    }
}
