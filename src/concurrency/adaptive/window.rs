//! What the controller is told, and its sums over a stretch of calls.

use crate::concurrency::counter::Ending;

/// How many of a window's last latencies are kept.
const KEPT: usize = 256;

/// A timed call that has ended. Here and in the whole controller, times are in seconds.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// How many timed calls entered before it, and how many from it on.
    pub(crate) turn: f64,
    pub(crate) followers: f64,
    pub(crate) entered: f64,
    pub(crate) ended: f64,
    /// How long it waited for the processor. Only the layer measures that.
    pub(crate) waited: f64,
    pub(crate) ending: Ending,
    pub(crate) weight: f64,
    /// How many calls it stands for, since not all are timed.
    pub(crate) stride: f64,
    /// The weight in flight as it ended, with its own.
    pub(crate) in_flight: f64,
    /// Whether any call was refused since the last timed one ended.
    pub(crate) has_refused: bool,
}

impl Call {
    pub(super) fn latency(self) -> f64 {
        self.ended - self.entered
    }
}

/// Consecutive calls that succeeded. A failure can be quick however long the queue is.
#[derive(Default)]
pub(super) struct Window {
    pub(super) start: f64,
    pub(super) timed: usize,
    /// How many timed calls had a refusal just before them.
    pub(super) refusals: f64,
    /// The sum of their latencies.
    pub(super) latency: f64,
    /// How many calls the timed ones stand for, and the weight of all those.
    calls: f64,
    work: f64,
    peak: f64,
}

/// The latencies of a window, as a ring. Closing the window sorts them.
pub(super) struct Latencies([f32; KEPT]);

impl Latencies {
    pub(super) const NEW: Self = Self([0.0; KEPT]);

    /// Those of the window that was closed last.
    pub(super) fn sorted(&self, here: &Summary) -> &[f32] {
        &self.0[..here.timed.min(KEPT)]
    }
}

/// What a window came to.
#[derive(Clone, Copy, Default)]
pub(super) struct Summary {
    pub(super) seconds: f64,
    pub(super) timed: usize,
    pub(super) calls: f64,
    pub(super) typical: f64,
    pub(super) median: f64,
    /// The mean weight of a call, and the most weight that one saw in flight.
    pub(super) weight: f64,
    pub(super) peak: f64,
    /// The share of calls that had a refusal just before them. All those of one burst count once.
    pub(super) refusals: f64,
}

impl Window {
    pub(super) fn new(start: f64) -> Self {
        Self { start, ..Self::default() }
    }

    pub(super) fn add(&mut self, call: Call, latencies: &mut Latencies) {
        latencies.0[self.timed % KEPT] = call.latency() as f32;
        self.timed += 1;
        self.latency += call.latency();
        self.calls += call.stride;
        self.work += call.weight * call.stride;
        self.peak = self.peak.max(call.in_flight);
    }

    /// Sums up a window of at least two timed calls, and starts the next.
    pub(super) fn close(&mut self, now: f64, latencies: &mut Latencies) -> Summary {
        let Self { start, timed, refusals, calls, work, peak, .. } =
            std::mem::replace(self, Self::new(now));
        let sorted = &mut latencies.0[..timed.min(KEPT)];
        sorted.sort_unstable_by(f32::total_cmp);
        Summary {
            seconds: (now - start).max(1e-6),
            timed,
            calls,
            typical: typical(sorted),
            median: sorted[(sorted.len() - 1) / 2].into(),
            weight: work / calls,
            peak,
            refusals: refusals / timed as f64,
        }
    }
}

/// The mean of sorted latencies without the slowest eighth, which may be streams.
pub(super) fn typical(sorted: &[f32]) -> f64 {
    let part = &sorted[..7 * sorted.len() / 8];
    f64::from(part.iter().sum::<f32>()) / part.len() as f64
}
