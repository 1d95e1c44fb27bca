//! The models' version of `src/clock`. All its clocks show one time, which a step can move.
//!
//! Like a processor's counter, and unlike an atomic, a reading is never stale, and equal readings order
//! no memory. No write stays hidden for a millisecond, so a thread that sees a new time also sees what
//! its mover did before.

use crate::base::Clock;
use crate::memory::Word;

#[derive(Clone, Debug)]
pub struct DefaultClock;

pub type UtcClock = DefaultClock;

impl DefaultClock {
    pub fn new() -> Self {
        Self
    }
}

impl Clock for DefaultClock {
    fn now_nanos(&self) -> u64 {
        Word::read_clock()
    }
}

/// The same time, from a clock that a sharded bucket reads at every grant.
pub(crate) struct CheapClock;

impl Clock for CheapClock {
    fn now_nanos(&self) -> u64 {
        DefaultClock.now_nanos()
    }

    fn is_cheap(&self) -> bool {
        true
    }
}
