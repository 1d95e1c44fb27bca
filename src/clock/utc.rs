use std::time::UNIX_EPOCH;

use crate::base::{Clock, nanos};

/// The system's calendar clock. Its zero is midnight UTC on 1 January 1970.
///
/// It follows every correction of the system's time, so it never drifts from midnight. It is slower
/// to read than [`DefaultClock`](super::DefaultClock).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct UtcClock;

impl UtcClock {
    /// The clock.
    pub const fn new() -> Self {
        Self
    }
}

impl Clock for UtcClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, nanos)
    }
}
