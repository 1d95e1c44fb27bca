//! What entrances and guards need of a limiter.

use std::num::NonZeroU64;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::busy::Busy;
use crate::base::Clock;
use crate::queue::WaitQueues;

/// How a call ended, as an adaptive limit sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Success,
    Overloaded,
    Ignored,
    /// It was cancelled or failed, for no known reason. Its latency says nothing of the queue.
    Failed,
}

/// How a timed call started. It is two words, so that it is passed in registers.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// When it entered, in a word whose lowest bits say how many calls it stands for.
    word: NonZeroU64,
    /// Its turn in the low half, and the bits of its wait in the high half.
    turn_and_wait: u64,
}

impl Start {
    pub(super) const MAX_STRIDE: u64 = 63;

    pub(super) fn new(nanos: u64, stride: u64, turn: u32) -> Option<Self> {
        let word = NonZeroU64::new(nanos & !Self::MAX_STRIDE | stride)?;
        Some(Self { word, turn_and_wait: turn.into() })
    }

    /// Rounded up, so that a call that entered just after a change never seems to be from before it.
    pub(super) fn nanos(self) -> u64 {
        self.word.get() | Self::MAX_STRIDE
    }

    pub(super) fn stride(self) -> u64 {
        self.word.get() & Self::MAX_STRIDE
    }

    /// Its place among the timed calls, in order of entry. It wraps.
    pub(super) fn turn(self) -> u32 {
        self.turn_and_wait as u32
    }

    /// How long it then waited for the processor, or zero. Only the layer measures that.
    pub(super) fn waited_seconds(self) -> f32 {
        f32::from_bits((self.turn_and_wait >> 32) as u32)
    }

    pub(super) fn with_wait(self, seconds: f32) -> Self {
        Self { turn_and_wait: u64::from(seconds.to_bits()) << 32 | u64::from(self.turn()), ..self }
    }
}

/// Counts what is in flight. It cannot be named outside the crate.
pub trait Counter {
    /// What sets one caller apart from another: its priority, or its key's hash.
    type Class: Copy + Send + Sync + Unpin;

    /// Adds `n`, or nothing. Zero always passes.
    fn add(&self, class: Self::Class, n: u64, _: Private) -> Result<(), Busy>;

    /// Takes away `n` that were added, and wakes those who wait for them. `n` is not zero.
    fn remove(&self, class: Self::Class, n: u64, ending: Ending, _: Private);

    /// The largest weight that could enter.
    fn largest(&self, _: Private) -> u64;

    fn queue(&self, class: Self::Class, _: Private) -> QueueRef<'_>;

    /// Makes sure that the next guard to leave wakes the front of the queue.
    fn request_wake(&self, _: Private);

    /// In one queue, waiters of a lower rank stand ahead.
    fn rank(_: Self::Class, _: Private) -> usize {
        0
    }

    /// Whether it learns from the calls that end.
    fn is_adaptive(&self, _: Private) -> bool {
        false
    }

    /// Starts to time a call that has entered, if the limiter wants to learn from it.
    fn start(&self, _: Private) -> Option<Start> {
        None
    }

    /// The seconds since a timed call entered.
    fn elapsed(&self, _: Start, _: Private) -> f32 {
        0.0
    }

    /// Learns from a timed call of weight `n` that is about to leave.
    fn learn(&self, _: Start, _n: u64, _: Ending, _: Private) {}
}

/// Where one class of callers waits.
#[expect(missing_debug_implementations, reason = "cannot be named outside the crate")]
pub struct QueueRef<'a> {
    pub(super) queues: &'a WaitQueues,
    pub(super) key: u64,
    pub(super) options: &'a Options,
}

/// The settings that every form of the limiter keeps.
pub(super) struct Options {
    pub(super) max_waiters: usize,
    pub(super) clock: Box<dyn Clock>,
}

// The clock is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Options {}
impl RefUnwindSafe for Options {}

/// Keeps other crates from calling a [`Counter`]'s methods through a bound that implies the trait.
#[derive(Debug)]
pub struct Private(pub(super) ());

pub(super) const PRIVATE: Private = Private(());
