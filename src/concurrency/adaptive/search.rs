//! Finds the knee roughly, by doubling or halving the limit.

use super::window::Point;

/// A step away from a limit that has been measured.
#[derive(Clone, Copy, Debug)]
pub(super) struct Search {
    pub(super) from: Point,
    /// The gain of the step before.
    last_gain: Option<f64>,
    /// The limit to measure next.
    pub(super) limit: f64,
}

/// What a step of the search comes to.
pub(super) enum Found {
    NotYet(Search),
    Knee(f64),
    /// A limit of one does as much as any.
    OneWorker,
}

impl Search {
    /// The first step. If latency has risen, there is probably a queue, and the step goes most of the
    /// way down to the limit that would empty it.
    pub(super) fn start(here: Point, usual_latency: Option<f64>) -> Self {
        let limit = match usual_latency {
            _ if here.limit < 2.0 => 2.0,
            Some(usual) if here.latency() < 1.3 * usual => 2.0 * here.limit,
            Some(usual) => {
                (2.5 * usual * here.throughput).clamp(here.limit / 8.0, here.limit / 2.0)
            }
            None => here.limit / 2.0,
        };
        Self { from: here, last_gain: None, limit }
    }

    /// A step up if `gain` is over a half, and else down.
    pub(super) fn step_from(from: Point, gain: f64) -> Self {
        let limit = if gain > 0.5 { from.limit * 2.0 } else { from.limit / 2.0 };
        Self { from, last_gain: Some(gain), limit }
    }

    /// Steps on for as long as the gains agree on the direction.
    pub(super) fn add(self, here: Point) -> Found {
        let Self { from, last_gain, .. } = self;
        let gain = here.gain(from);
        let rises = gain > 0.5;
        let (lower, higher) = if here.limit < from.limit { (here, from) } else { (from, here) };
        match last_gain {
            // Both gains rest on the one measurement at `from`. Unless they leave no doubt that the knee is
            // above it, the step below it is measured again, against the mean of two throughputs.
            Some(last_gain) if last_gain > 0.5 && !rises && gain + last_gain < 1.1 => {
                let throughput = (from.throughput * here.throughput).sqrt();
                Found::NotYet(Self::step_from(Point { throughput, ..from }, 0.0))
            }
            // The two steps span from half of `from` to twice it, and each gain is the part of its step
            // that lies below the knee.
            Some(last_gain) if (last_gain > 0.5) != rises => {
                let knee =
                    from.limit / 2.0 * (gain.clamp(0.0, 1.0) + last_gain.clamp(0.0, 1.0)).exp2();
                Found::Knee(knee)
            }
            _ if !rises && lower.limit < 2.0 => Found::OneWorker,
            _ if rises => Found::NotYet(Self::step_from(higher, gain)),
            _ => Found::NotYet(Self::step_from(lower, gain)),
        }
    }
}
