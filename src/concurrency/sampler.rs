//! Measures calls for the controller, and applies its answers.
//!
//! A call that ends adds itself to a tally. Every sixteenth also reads the clock and runs the
//! controller, unless another thread is doing so, in which case the tally just grows. No call is timed,
//! and none waits. The counts here are statistics that publish nothing, so they are all relaxed.
//!
//! The limit changes only under the controller's lock, and so does the ceiling. Otherwise an answer
//! that was computed under the old ceiling could land after the new one.

use std::sync::PoisonError;

use super::adaptive::{CALLS_PER_SAMPLE, Controller, FIRST_LIMIT, Sample};
use super::counter::Ending;
use super::priority::Priority;
use super::word::{MAX_LIMIT, Word};
use crate::base::Clock;
use crate::base::sync::{AtomicU64, Mutex, Ordering::Relaxed};

const CALL_BITS: u32 = 24;
const CALL_MASK: u64 = (1 << CALL_BITS) - 1;
/// For how many samples after a refusal idle time is measured.
const WATCHED_SAMPLES: u64 = 64;
const NOT_IDLE: u64 = u64::MAX;
const NEVER: u64 = u64::MAX;

/// Since the last sample: the calls that ended, and above them the weight of those that succeeded.
#[derive(Default)]
pub(super) struct Tally(AtomicU64);

pub(super) struct Sampler {
    ceiling: AtomicU64,
    /// A refusal sets this to [`WATCHED_SAMPLES`], and each sample counts it down.
    watch: AtomicU64,
    /// One once work below the highest priority has been refused.
    has_priorities: AtomicU64,
    /// The calls since the last sample that failed from overload.
    overloads: AtomicU64,
    /// When the last call left, if nothing is in flight and idle time is being measured.
    idle_since_nanos: AtomicU64,
    /// The time of the last sample, plus the idle time since.
    start_nanos: AtomicU64,
    /// A copy of [`Controller::stall_nanos`], which refusals read without the lock.
    stall_nanos: AtomicU64,
    controller: Mutex<Controller>,
}

impl Sampler {
    pub(super) fn new(ceiling: u64, now_nanos: u64) -> Self {
        Self {
            ceiling: ceiling.min(MAX_LIMIT).into(),
            watch: 0.into(),
            has_priorities: 0.into(),
            overloads: 0.into(),
            idle_since_nanos: NOT_IDLE.into(),
            start_nanos: now_nanos.into(),
            stall_nanos: NEVER.into(),
            controller: Mutex::default(),
        }
    }

    pub(super) fn ceiling(&self) -> u64 {
        self.ceiling.load(Relaxed)
    }

    pub(super) fn set_ceiling(&self, word: &Word, ceiling: u64) {
        let _controller = self.controller.lock().unwrap_or_else(PoisonError::into_inner);
        let (ceiling, limit) = (ceiling.min(MAX_LIMIT), word.load().limit());
        self.ceiling.store(ceiling, Relaxed);
        // A ceiling of zero leaves nothing to go on from.
        word.set_limit(ceiling.min(if limit == 0 { FIRST_LIMIT } else { limit }));
    }

    /// See [`Word::raise_and_enter`]. `None` if another thread is changing the limit.
    pub(super) fn raise_and_enter(&self, word: &Word, n: u64) -> Option<bool> {
        let _controller = self.controller.try_lock().ok()?;
        Some(n <= self.ceiling() && word.raise_and_enter(n))
    }

    /// Only the first refusal of a sample writes.
    pub(super) fn note_refusal(&self, priority: Priority) {
        if priority != Priority::High && self.has_priorities.load(Relaxed) == 0 {
            self.has_priorities.store(1, Relaxed);
        }
        if self.watch.load(Relaxed) != WATCHED_SAMPLES {
            self.watch.store(WATCHED_SAMPLES, Relaxed);
        }
    }

    /// Undoes a cut after which calls have stopped ending. No sample would come to do that, so a refusal
    /// does. If it gives `true`, it has held the lock, and the caller must wake the waiters.
    pub(super) fn end_stall(&self, word: &Word, clock: &dyn Clock) -> bool {
        let has_lasted =
            |nanos: u64| clock.now_nanos().saturating_sub(self.start_nanos.load(Relaxed)) > nanos;
        let stall_nanos = self.stall_nanos.load(Relaxed);
        if stall_nanos == NEVER || !has_lasted(stall_nanos) {
            return false;
        }
        let Ok(mut controller) = self.controller.try_lock() else { return false };
        // A sample may have come since the first look.
        if controller.stall_nanos().is_some_and(has_lasted)
            && let Some(limit) = controller.undo_cut(self.ceiling())
        {
            self.stall_nanos.store(NEVER, Relaxed);
            word.set_limit(limit.max(word.load().limit()));
        }
        true
    }

    /// Counts a call that is about to leave.
    #[inline]
    pub(super) fn record(
        &self,
        word: &Word,
        tally: &Tally,
        clock: &dyn Clock,
        n: u64,
        ending: Ending,
    ) {
        let work = match ending {
            Ending::Success => n,
            Ending::Failed => 0,
            Ending::Overloaded => {
                self.overloads.fetch_add(1, Relaxed);
                0
            }
            Ending::Ignored => return,
        };
        let calls = (tally.0.fetch_add(work << CALL_BITS | 1, Relaxed) & CALL_MASK) + 1;
        if calls >= CALLS_PER_SAMPLE {
            self.sample(word, tally, clock);
        }
    }

    #[cold]
    fn sample(&self, word: &Word, tally: &Tally, clock: &dyn Clock) {
        let Ok(mut controller) = self.controller.try_lock() else { return };
        let (counts, seen, now_nanos) = (tally.0.swap(0, Relaxed), word.load(), clock.now_nanos());
        let (watch, overloads) = (self.watch.load(Relaxed), self.overloads.load(Relaxed));
        if watch > 0 {
            self.watch.fetch_sub(1, Relaxed);
        }
        if overloads > 0 {
            self.overloads.fetch_sub(overloads, Relaxed);
        }
        let sample = Sample {
            limit: seen.limit(),
            ceiling: self.ceiling(),
            in_flight: seen.in_flight(),
            calls: counts & CALL_MASK,
            work: counts >> CALL_BITS,
            overloads,
            busy_nanos: now_nanos.saturating_sub(self.start_nanos.swap(now_nanos, Relaxed)),
            has_refused: watch == WATCHED_SAMPLES,
            has_priorities: self.has_priorities.load(Relaxed) == 1,
        };
        let stall_nanos = controller.stall_nanos();
        let limit = controller.update(sample);
        if controller.stall_nanos() != stall_nanos {
            self.stall_nanos.store(controller.stall_nanos().unwrap_or(NEVER), Relaxed);
        }
        if limit != seen.limit() {
            word.set_limit(limit);
        }
    }

    /// The last call in flight has left. A pause between two bursts would look like a slow server, so
    /// it is left out of the samples. That takes the clock, and only matters around refusals.
    #[inline]
    pub(super) fn begin_idle(&self, clock: &dyn Clock) {
        if self.watch.load(Relaxed) > 0 {
            self.idle_since_nanos.store(clock.now_nanos(), Relaxed);
        }
    }

    /// A call has entered with nothing else in flight. If it races the last one's leaving, a sample can
    /// count one call's time as idle, which is within the noise that the controller allows for.
    #[inline]
    pub(super) fn end_idle(&self, clock: &dyn Clock) {
        if self.idle_since_nanos.load(Relaxed) != NOT_IDLE {
            let since_nanos = self.idle_since_nanos.swap(NOT_IDLE, Relaxed);
            let since_nanos = since_nanos.max(self.start_nanos.load(Relaxed));
            self.start_nanos.fetch_add(clock.now_nanos().saturating_sub(since_nanos), Relaxed);
        }
    }
}
