//! What the threads of a race can do. Each step gives a number, and those are the race's outcome.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::{Clock, Permit, Request};
use crate::clock::DefaultClock;
use crate::limiter::Limiter;
use crate::memory::{LOCAL, Local, Word};

/// Permits that steps keep by name, for later steps to refund.
#[derive(Default)]
pub(crate) struct Pocket(Mutex<BTreeMap<&'static str, Permit>>);

type Action<T> = dyn Fn(&T, &Pocket) -> u64 + Send + Sync;

/// One call on a `T`.
pub(crate) struct Step<T: ?Sized> {
    pub(crate) name: String,
    pub(crate) may_wait: bool,
    action: Arc<Action<T>>,
}

impl<T: ?Sized + 'static> Step<T> {
    pub(crate) fn new(
        name: impl Into<String>,
        action: impl Fn(&T) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self::with_pocket(name.into(), move |subject, _| action(subject))
    }

    fn with_pocket(
        name: String,
        action: impl Fn(&T, &Pocket) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { name, may_wait: false, action: Arc::new(action) }
    }

    /// Lets the step take a lock or wait for another thread. Any other step that does so fails.
    pub(crate) fn may_wait(self) -> Self {
        Self { may_wait: true, ..self }
    }

    /// The same step, on a part of something larger.
    pub(crate) fn on<U: 'static>(
        self,
        name: &str,
        part: impl Fn(&U) -> Box<T> + Send + Sync + 'static,
    ) -> Step<U> {
        let Self { name: own, may_wait, action } = self;
        let action = move |whole: &U, pocket: &Pocket| action(&part(whole), pocket);
        Step { may_wait, ..Step::with_pocket(format!("{name}: {own}"), action) }
    }

    /// Before or after the race, runs the step on this thread's core. The default is thread 0.
    pub(crate) fn on_core(self, index: usize) -> Self {
        let Self { name, may_wait, action } = self;
        let action = move |subject: &T, pocket: &Pocket| {
            LOCAL.set(Local::new(index, may_wait));
            action(subject, pocket)
        };
        Self { may_wait, ..Self::with_pocket(name, action) }
    }

    /// Gives zero if the step began before this time, when it may have taken effect earlier.
    pub(crate) fn counted_from_ms(self, millis: u64) -> Self {
        let Self { name, may_wait, action } = self;
        let action = move |subject: &T, pocket: &Pocket| {
            let counts = DefaultClock.now_nanos() >= millis * 1_000_000;
            action(subject, pocket) * u64::from(counts)
        };
        Self { may_wait, ..Self::with_pocket(format!("{name} from {millis} ms"), action) }
    }

    pub(crate) fn run(&self, thread: usize, subject: &T, pocket: &Pocket) -> u64 {
        LOCAL.set(Local::new(thread, self.may_wait));
        (self.action)(subject, pocket)
    }
}

/// The outcome of a reservation that was refused.
pub(crate) const REFUSED: u64 = u64::MAX;

/// Moves the clock forward.
pub(crate) fn advance_ms<T: ?Sized + 'static>(millis: u64) -> Step<T> {
    Step::new(format!("advance {millis} ms"), move |_| {
        Word::advance_clock(millis * 1_000_000);
        0
    })
}

/// Gives the permits granted: `n` or zero.
pub(crate) fn take<L: Limiter + ?Sized + 'static>(n: u64) -> Step<L> {
    take_as("", n)
}

/// Like [`take`], and keeps the permit.
pub(crate) fn take_as<L: Limiter + ?Sized + 'static>(name: &'static str, n: u64) -> Step<L> {
    Step::with_pocket(format!("take {n}"), move |limiter: &L, pocket| {
        let Ok(permit) = limiter.try_acquire(n) else { return 0 };
        pocket.0.lock().unwrap().insert(name, permit);
        n
    })
}

/// Gives the delay in milliseconds, or [`REFUSED`], and keeps the permit.
pub(crate) fn reserve_as<L: Limiter + ?Sized + 'static>(name: &'static str, n: u64) -> Step<L> {
    Step::with_pocket(format!("reserve {n}"), move |limiter: &L, pocket| {
        let verdict = limiter.decide(Request::reserve(n, Duration::MAX)).verdict;
        let Ok(permit) = verdict else { return REFUSED };
        let delay = permit.delay().as_millis() as u64;
        pocket.0.lock().unwrap().insert(name, permit);
        delay
    })
}

pub(crate) fn reserve<L: Limiter + ?Sized + 'static>(n: u64) -> Step<L> {
    reserve_as("", n)
}

/// Refunds a permit that was kept, if it was granted.
pub(crate) fn refund<L: Limiter + ?Sized + 'static>(name: &'static str) -> Step<L> {
    Step::with_pocket(format!("refund {name}"), move |limiter: &L, pocket| {
        let permit = pocket.0.lock().unwrap().remove(name);
        permit.into_iter().for_each(|permit| limiter.refund(permit));
        0
    })
}

pub(crate) fn remaining<L: Limiter + ?Sized + 'static>() -> Step<L> {
    Step::new("remaining", |limiter: &L| limiter.status().remaining())
}

/// Takes permits until one is refused, and gives how many it got.
pub(crate) fn drain<L: Limiter + ?Sized + 'static>() -> Step<L> {
    Step::new("drain", |limiter: &L| {
        let permits = std::iter::from_fn(|| limiter.try_acquire_up_to(1_000).ok());
        permits.map(|permit| permit.count()).sum()
    })
}
