use tokio::time::Instant;

use crate::base::{Clock, nanos};

/// Tokio's clock, which follows `tokio::time::pause` and `advance`. Its zero is when it was made.
#[derive(Clone, Copy, Debug)]
pub struct TokioClock {
    zero: Instant,
}

impl TokioClock {
    /// A clock at zero. In a test with paused time, make it inside the runtime.
    pub fn new() -> Self {
        Self { zero: Instant::now() }
    }
}

impl Default for TokioClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for TokioClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        nanos(self.zero.elapsed())
    }
}
