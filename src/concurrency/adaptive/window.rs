//! What the controller is told, and its sums over a stretch of calls.

use super::estimate::Estimate;

pub(crate) const CALLS_PER_SAMPLE: u64 = 16;

/// What has happened since the last sample.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) limit: u64,
    pub(crate) ceiling: u64,
    /// The weight in flight as the sample's last call ended, with that call.
    pub(crate) in_flight: u64,
    /// The calls that ended, apart from ignored ones.
    pub(crate) calls: u64,
    /// The weight of those that succeeded.
    pub(crate) work: u64,
    /// How many failed from overload.
    pub(crate) overloads: u64,
    pub(crate) busy_nanos: u64,
    pub(crate) has_refused: bool,
    /// Whether work below the highest priority has ever been refused.
    pub(crate) has_priorities: bool,
}

impl Sample {
    /// Whether no call failed from overload, and most did their work.
    pub(super) fn has_succeeded(&self) -> bool {
        self.overloads == 0 && 2 * self.work > self.calls
    }
}

/// Consecutive samples, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub(super) calls: f64,
    pub(super) work: f64,
    pub(super) overloads: f64,
    pub(super) seconds: f64,
    /// How many times over the calls in flight have been replaced by new ones.
    pub(super) round_trips: f64,
    pub(super) peak_in_flight: f64,
    pub(super) has_refused: bool,
    /// Each sample's weight in flight, times its calls.
    in_flight_sum: f64,
}

impl Window {
    pub(super) fn add(&mut self, sample: Sample) {
        let (calls, in_flight) = (sample.calls as f64, sample.in_flight.max(1) as f64);
        self.calls += calls;
        self.work += sample.work as f64;
        self.overloads += sample.overloads as f64;
        self.seconds += sample.busy_nanos as f64 * 1e-9;
        self.round_trips += sample.work.max(sample.calls) as f64 / in_flight;
        self.peak_in_flight = self.peak_in_flight.max(in_flight);
        self.has_refused |= sample.has_refused;
        self.in_flight_sum += in_flight * calls;
    }

    /// The mean weight in flight.
    pub(super) fn in_flight(&self) -> f64 {
        self.in_flight_sum / self.calls
    }

    /// The mean weight of a call, or 1 if most calls failed.
    pub(super) fn weight(&self) -> f64 {
        (self.work / self.calls).max(1.0)
    }

    /// The weight that succeeded in a second. It is never zero or infinite, so it has a logarithm.
    pub(super) fn throughput(&self) -> f64 {
        self.work.max(1.0) / self.seconds.max(1e-9)
    }
}

/// What was measured at one limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub(super) limit: f64,
    /// The mean over time.
    pub(super) in_flight: f64,
    pub(super) calls: f64,
    /// The mean weight of a call.
    pub(super) weight: f64,
    throughput: f64,
}

impl Point {
    pub(super) fn new(limit: f64, window: Window) -> Self {
        let (seen, weight) = (window.in_flight(), window.weight());
        // A call that ends sees itself on top of the mean over time. At a full limit it hardly does, since
        // it has only taken another's place.
        let own_calls = if window.has_refused { 0.3 * weight / limit } else { 1.0 };
        let in_flight = (seen - weight * own_calls).max(seen / 2.0);
        Self { limit, in_flight, calls: window.calls, weight, throughput: window.throughput() }
    }

    /// The part of the limit that went unused.
    pub(super) fn slack(self) -> f64 {
        (self.limit - self.in_flight).max(0.0)
    }

    pub(super) fn throughput(self) -> Estimate {
        Estimate::new(self.throughput, self.calls)
    }

    /// The mean latency in seconds, by Little's law.
    pub(super) fn latency(self) -> Estimate {
        Estimate::new(self.in_flight / self.throughput, self.calls)
    }
}
