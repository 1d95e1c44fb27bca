//! Work that is in flight.

use std::fmt;
use std::ops::Deref;

use super::counter::{Counter, Ending, PRIVATE, Start};

/// Work in flight under a concurrency limit. Dropping it leaves, and counts as a success.
///
/// `P` is a reference to the limiter, or an `Arc` of it for a guard that outlives the borrow. A panic
/// or a dropped future drops the guard too, so only [`mem::forget`](std::mem::forget) leaks one.
#[must_use = "dropping the guard leaves at once"]
pub struct Guard<P: Deref<Target: Counter>> {
    limiter: P,
    class: <P::Target as Counter>::Class,
    /// No limit is higher, and the guard then fits in four words.
    weight: u32,
    ending: Ending,
    /// `None` unless an adaptive limit times this call.
    start: Option<Start>,
}

impl<P: Deref<Target: Counter>> Guard<P> {
    /// The caller has added `weight` to the limiter.
    #[inline]
    pub(super) fn new(limiter: P, class: <P::Target as Counter>::Class, weight: u64) -> Self {
        let start = if weight > 0 { limiter.start(PRIVATE) } else { None };
        Self { limiter, class, weight: weight as u32, ending: Ending::Success, start }
    }

    /// How much of the limit it holds.
    pub fn weight(&self) -> u64 {
        self.weight.into()
    }

    /// Leaves, and says that the work failed from overload, as with a timeout or a 503.
    ///
    /// An adaptive limit falls when more than one call in ten ends so. A fixed one takes no notice.
    pub fn overloaded(mut self) {
        self.set_ending(Ending::Overloaded);
    }

    /// Leaves, and keeps the call out of an adaptive limit's measurements. Use it for a call that says
    /// nothing about the load, such as one that was rejected as malformed.
    pub fn ignore(mut self) {
        self.set_ending(Ending::Ignored);
    }

    /// Whether the limit adapts, and so needs a call to be in flight while it waits for the processor.
    #[allow(dead_code, reason = "only the layer asks")]
    pub(crate) fn is_adaptive(&self) -> bool {
        self.limiter.is_adaptive(PRIVATE)
    }

    /// Says that the work starts only now, having waited for the processor since it entered. Only the first
    /// call counts.
    #[allow(dead_code, reason = "only the layer tells")]
    pub(crate) fn resume(&mut self) {
        if let Some(start) = self.start.filter(|start| start.waited_seconds() == 0.0) {
            let seconds = self.limiter.elapsed(start, PRIVATE).max(f32::MIN_POSITIVE);
            self.start = Some(start.with_wait(seconds));
        }
    }

    /// Chooses what dropping the guard will count as.
    pub(crate) fn set_ending(&mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl<P: Deref<Target: Counter>> Drop for Guard<P> {
    #[inline]
    fn drop(&mut self) {
        // Before leaving, so that the wake-up there also covers a limit that this call has raised.
        if let Some(start) = self.start {
            self.limiter.learn(start, self.weight(), self.ending, PRIVATE);
        }
        if self.weight > 0 {
            self.limiter.remove(self.class, self.weight(), self.ending, PRIVATE);
        }
    }
}

impl<P: Deref<Target: Counter>> fmt::Debug for Guard<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("weight", &self.weight).finish_non_exhaustive()
    }
}
