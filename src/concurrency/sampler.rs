//! Times calls for the controller, and applies its answers.
//!
//! One call in every *stride* is timed. The stride follows the traffic so that about 2,000 calls a second
//! are, or fewer while no more than usual is in flight. The others cost one load and one store. A timed call
//! that ends runs the controller, unless another thread is doing so, in which case it is left out. So no
//! call waits. The counts here are statistics that publish nothing, so they are all relaxed.
//!
//! The limit changes only under the controller's lock, and so does the ceiling. Otherwise an answer
//! that was computed under the old ceiling could land after the new one.

use std::sync::PoisonError;

use super::adaptive::{Call, Controller};
use super::counter::{Ending, Start};
use super::priority::Priority;
use super::word::{MAX_LIMIT, Word};
use crate::base::Clock;
use crate::base::sync::{AtomicU64, Mutex, Ordering::Relaxed};

/// The stride aims to leave this long between two timed calls.
const SPACING_NANOS: u64 = 500_000;
/// It is chosen again after this long, or after this many timed calls.
const PERIOD_NANOS: u64 = 100_000_000;
const PERIOD_CALLS: u64 = 1_024;

/// The least stride of a calm server. It is prime, so that calls that take turns are all timed.
const CALM_STRIDE: u64 = 17;

pub(super) struct Sampler {
    ceiling: AtomicU64,
    stride: AtomicU64,
    /// How many timed calls have entered.
    turns: AtomicU64,
    /// A copy of [`Controller::calm`], which calls read as they enter.
    calm: AtomicU64,
    /// One if a call has been refused since the controller last ran.
    has_refused: AtomicU64,
    /// One once work below the highest priority has been refused.
    has_priorities: AtomicU64,
    /// The bits of [`Controller::deadline`], which refusals read without the lock.
    deadline: AtomicU64,
    locked: Mutex<Locked>,
}

struct Locked {
    controller: Controller,
    /// When the stride was chosen, and for how many calls those that have ended since stand.
    period_start_nanos: u64,
    period_calls: u64,
    /// For how many calls those stand that the controller has not been told of.
    untold: u64,
}

impl Sampler {
    pub(super) fn new(least: u64, ceiling: u64, now_nanos: u64) -> Self {
        let controller = Controller::new(least, ceiling, seconds(now_nanos));
        let deadline = controller.deadline.to_bits().into();
        let locked =
            Locked { controller, period_start_nanos: now_nanos, period_calls: 0, untold: 0 };
        let (ceiling, stride, locked) = (ceiling.into(), 1.into(), Mutex::new(locked));
        let (turns, calm, has_refused, has_priorities) = Default::default();
        Self { ceiling, stride, turns, calm, has_refused, has_priorities, deadline, locked }
    }

    pub(super) fn ceiling(&self) -> u64 {
        self.ceiling.load(Relaxed)
    }

    pub(super) fn set_ceiling(&self, word: &Word, ceiling: u64) {
        let mut locked = self.locked.lock().unwrap_or_else(PoisonError::into_inner);
        self.ceiling.store(ceiling.min(MAX_LIMIT), Relaxed);
        locked.controller.ceiling = self.ceiling();
        self.apply(&locked.controller, word);
    }

    /// Times a call that has entered, if it is its turn. Threads that race here count as one call, which
    /// only stretches a stride, and saves every call an atomic subtraction.
    #[inline]
    pub(super) fn start(
        &self,
        word: &Word,
        countdown: &AtomicU64,
        clock: &dyn Clock,
    ) -> Option<Start> {
        if let Some(left) = countdown.load(Relaxed).checked_sub(1) {
            countdown.store(left, Relaxed);
            return None;
        }
        self.time(word, countdown, clock)
    }

    /// Apart, so that entering stays small enough to inline.
    #[cold]
    fn time(&self, word: &Word, countdown: &AtomicU64, clock: &dyn Clock) -> Option<Start> {
        let is_calm = word.load().in_flight() <= self.calm.load(Relaxed);
        let stride = self.stride.load(Relaxed).max(if is_calm { CALM_STRIDE } else { 1 });
        countdown.store(stride - 1, Relaxed);
        Start::new(clock.now_nanos(), stride, self.turns.fetch_add(1, Relaxed) as u32)
    }

    /// Tells the controller of a timed call that is about to leave.
    pub(super) fn end(&self, word: &Word, clock: &dyn Clock, start: Start, n: u64, ending: Ending) {
        let Ok(mut locked) = self.locked.try_lock() else { return };
        let (now_nanos, stride) = (clock.now_nanos(), self.stride.load(Relaxed));
        // Calls that entered under a shorter stride are thinned out. They would outnumber the later ones,
        // and latency would seem to rise as they grew older.
        locked.untold += start.stride();
        if locked.untold < stride {
            return;
        }
        let calls = std::mem::take(&mut locked.untold);
        let turns = self.turns.load(Relaxed);
        let followers = f64::from((turns as u32).wrapping_sub(start.turn()));
        let call = Call {
            turn: turns as f64 - followers,
            followers,
            entered: seconds(start.nanos().min(now_nanos)),
            ended: seconds(now_nanos),
            waited: start.waited_seconds().into(),
            ending,
            weight: n as f64,
            stride: calls as f64,
            in_flight: word.load().in_flight() as f64,
            has_refused: self.has_refused.swap(0, Relaxed) == 1,
        };
        locked.controller.add(call, self.has_priorities.load(Relaxed) == 1);
        self.apply(&locked.controller, word);

        locked.period_calls += calls;
        let period_nanos = now_nanos.abs_diff(locked.period_start_nanos);
        if period_nanos >= PERIOD_NANOS || locked.period_calls >= PERIOD_CALLS * stride {
            let stride = locked.period_calls * SPACING_NANOS / period_nanos.max(1);
            self.stride.store(stride.clamp(1, Start::MAX_STRIDE), Relaxed);
            (locked.period_start_nanos, locked.period_calls) = (now_nanos, 0);
        }
    }

    /// Notes a refusal of `n`. Where no call may end to correct the limit, the refusal runs the controller.
    /// It then gives `true`, and the caller must wake the waiters and try again.
    pub(super) fn refuse(&self, word: &Word, clock: &dyn Clock, class: Priority, n: u64) -> bool {
        // Only the first refusal writes, so that a flood of them shares the cache line.
        let raise = |flag: &AtomicU64| {
            if flag.load(Relaxed) == 0 {
                flag.store(1, Relaxed);
            }
        };
        raise(&self.has_refused);
        if class != Priority::High {
            raise(&self.has_priorities);
        }
        let (now, in_flight) = (seconds(clock.now_nanos()), word.load().in_flight());
        if in_flight > 0 && now <= f64::from_bits(self.deadline.load(Relaxed)) {
            return false;
        }
        let Ok(mut locked) = self.locked.try_lock() else { return false };
        locked.controller.refuse(now, in_flight as f64, n as f64);
        self.apply(&locked.controller, word);
        true
    }

    fn apply(&self, controller: &Controller, word: &Word) {
        self.deadline.store(controller.deadline.to_bits(), Relaxed);
        self.calm.store(controller.calm(), Relaxed);
        if controller.limit() != word.load().limit() {
            word.set_limit(controller.limit());
        }
    }
}

fn seconds(nanos: u64) -> f64 {
    nanos as f64 * 1e-9
}
