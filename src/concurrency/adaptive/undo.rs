//! Cuts of the limit that may have to be taken back.
//!
//! A low limit yields few samples, and so is slow to correct. Two kinds of cut are therefore undone in one
//! step: those made for failures that have since stopped, and one after which calls no longer end.

use super::window::{CALLS_PER_SAMPLE, Sample, Window};

/// Once failures have divided the limit by this, a search would take too long to bring it back.
const DEEP_CUT: u64 = 4;
/// A cut has stalled if a sample is this many round trips late, and this many times slower than before,
/// and a second late. The last keeps a pause of the whole process from counting.
const STALL_ROUND_TRIPS: f64 = 4.0;
const STALL_SAMPLES: f64 = 10.0;

/// What failures have done to the limit since it last worked well.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Failures {
    #[default]
    None,
    CutFrom(u64),
    /// The old limit has been tried again. If it fails too, it is really too high, and is not tried twice.
    Undone,
}

impl Failures {
    pub(super) fn note_cut(&mut self, from: u64) {
        if let Self::None = self {
            *self = Self::CutFrom(from);
        }
    }

    /// The limit to go back to, if the cuts were deep and calls now succeed.
    pub(super) fn undo(&mut self, sample: Sample) -> Option<u64> {
        let Self::CutFrom(from) = *self else { return None };
        (sample.limit <= from / DEEP_CUT && sample.has_succeeded()).then(|| {
            *self = Self::Undone;
            from
        })
    }
}

/// The last change of the limit, if that lowered it under load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub(super) from: u64,
    /// How long the next sample may take before the cut counts as stalled.
    pub(super) stall_nanos: u64,
}

impl Cut {
    pub(super) fn new(from: u64, before: Window) -> Self {
        let round_trips = STALL_ROUND_TRIPS / before.round_trips;
        let samples = STALL_SAMPLES * CALLS_PER_SAMPLE as f64 / before.calls;
        let seconds = (before.seconds * round_trips.max(samples)).max(1.0);
        Self { from, stall_nanos: (seconds * 1e9) as u64 }
    }
}
