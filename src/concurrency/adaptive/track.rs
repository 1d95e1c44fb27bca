//! Finds the knee, and keeps the limit just past it.
//!
//! The knee is the product of two estimates: the *service* time, which is the latency at any limit below
//! it, and the *capacity*, which is the throughput at any limit above it. Each measurement adds to one of
//! them, so noise averages out even on a server that does few calls.
//!
//! | step | limit, in knees | measures | when |
//! |---|---|---|---|
//! | `Fill` | 1.12, and more for slack | capacity | most of the time |
//! | `Dip` | about 0.8 | service | after 3 to 12 fills, and when capacity has fallen |
//! | `Dive` | 0.45 | service | again and again, while latency falls with the limit |
//! | `Climb` | 1.3 to 2.3 | capacity | again and again, while throughput rises with the limit |
//!
//! Numbers that are added to a limit are in calls, and matter only to small pools.

use super::calm::Usual;
use super::estimate::Estimate;
use super::window::Point;

const FILL: f64 = 1.12;
const DIVE: f64 = 0.45;
const CLIMB: f64 = 2.3;
/// A mild overload leaves part of the limit unused, and needs a longer queue to keep the workers busy.
/// Lower priorities leave a part unused too. A fill adds this many times that slack.
const FILL_SLACK: f64 = 1.45;
/// The fewest and the most fills between two dips.
const FILLS: f64 = 3.0;
const MOST_FILLS: f64 = 12.0;

/// In standard deviations: a measurement that agrees with its estimate, one that probably does not, and
/// one that surely does not.
const AGREES: f64 = 2.0;
const OUTLIER: f64 = 3.2;
const SURE: f64 = 4.5;
/// In log-likelihood: enough to end a dive's or a climb's measurement, and enough for fills to start a
/// climb or for dips to start a dive.
const DECISIVE: f64 = 3.25;
const TO_CLIMB: f64 = 3.0;
const TO_DIVE: f64 = 5.0;
/// A measurement that is in doubt goes on up to this many calls.
const MOST_CALLS: f64 = 256.0;

#[derive(Clone, Copy, Debug)]
enum Step {
    Fill {
        left: f64,
    },
    Dip,
    /// With `then_climbs`, no throughput has yet been seen that is known to be the capacity.
    Dive {
        then_climbs: bool,
    },
    Climb {
        factor: f64,
    },
}

const DIVE_ONLY: Step = Step::Dive { then_climbs: false };
const FULL_CLIMB: Step = Step::Climb { factor: CLIMB };

#[derive(Clone, Copy, Debug)]
pub(super) struct Track {
    pub(super) service: Estimate,
    capacity: Estimate,
    step: Step,
    /// The part of the limit that recent fills left unused.
    slack: f64,
    /// The mean weight of a call.
    weight: f64,
    /// Cumulative sums of the evidence that the knee is higher, and that it is lower.
    to_climb: f64,
    to_dive: f64,
    /// Whether the knee has moved on the word of one measurement, so that a climb should check it.
    owes_climb: bool,
    /// Rounds the fills up and down in turn, so that a small limit can be 4.4 on average.
    dither: f64,
    /// After a cut for failures, the highest limit to try, and the share by which the next fill raises it.
    /// That share doubles each time, so the limit lingers below where calls failed, and is then free.
    bound: f64,
    bound_rise: f64,
}

impl Track {
    fn new(service: Estimate, capacity: Estimate, step: Step) -> Self {
        let (slack, weight, to_climb, to_dive) = (0.0, 1.0, 0.0, 0.0);
        Self {
            service,
            capacity,
            step,
            slack,
            weight,
            to_climb,
            to_dive,
            owes_climb: false,
            dither: 0.5,
            bound: f64::INFINITY,
            bound_rise: 0.005,
        }
    }

    /// If latency has risen there is probably a queue, and the first step goes to where it would be empty.
    pub(super) fn start(here: Point, usual: Option<Usual>) -> Self {
        let (latency, both_ways) = (here.latency(), Step::Dive { then_climbs: true });
        let has_risen_over = |usual: f64| latency.value > 1.4 * usual;
        let (service, step) = match usual.filter(|usual| latency.value > 0.7 * usual.mean.value) {
            Some(Usual { mean, .. }) if has_risen_over(mean.value) => {
                (mean, if mean.is_young() { DIVE_ONLY } else { Step::Dip })
            }
            Some(Usual { mean, least }) if !has_risen_over(least) => (mean, FULL_CLIMB),
            Some(Usual { mean, .. }) => (mean, both_ways),
            None => (latency, both_ways),
        };
        Self {
            slack: here.slack(),
            weight: here.weight,
            ..Self::new(service, here.throughput(), step)
        }
    }

    /// After a cut for failures to `limit`. The first fill there replaces the guess at the capacity.
    pub(super) fn below(limit: f64, throughput: f64, usual: Option<Usual>) -> Self {
        let guess = Estimate::guess;
        let service = usual.map_or(guess(limit / throughput), |usual| usual.mean);
        Self { bound: limit, ..Self::new(service, guess(throughput), fills(service)) }
    }

    fn knee(&self) -> f64 {
        self.service.value * self.capacity.value
    }

    /// The limit to measure next.
    pub(super) fn limit(&self) -> f64 {
        let (knee, call) = (self.knee(), self.weight);
        // Near full load the slack grows with the limit, and without a bound each would push the other up.
        let slack = self.slack.min(0.33 * knee + 0.3 * call);
        let limit = match self.step {
            Step::Fill { .. } => {
                (FILL * knee + FILL_SLACK * slack + (0.8 + self.dither) * call).floor()
            }
            // A deeper dip costs more work, and says more.
            Step::Dip => (0.78 + 0.07 * self.service.maturity()) * knee + 0.5 * call,
            Step::Dive { .. } => DIVE * knee + 0.95 * call,
            Step::Climb { factor } => factor * (knee + slack) + call,
        };
        limit.min(self.bound)
    }

    /// The fewest calls and round trips to measure there.
    pub(super) fn needs(&self) -> (f64, f64) {
        match self.step {
            Step::Fill { .. } => (112.0, 5.0),
            // After a cut the calls are all new, and the short ones end first. Latency is too low until
            // the long ones have built up again.
            Step::Dip => (48.0, 8.0),
            Step::Dive { .. } => (64.0, 8.0),
            Step::Climb { .. } => (64.0, 3.0),
        }
    }

    /// Whether latency is far over what the queue of a fill explains.
    pub(super) fn has_latency_jumped(&self, recent: Point) -> bool {
        let expected = self.service.value.max(recent.in_flight / self.capacity.value);
        matches!(self.step, Step::Fill { .. }) && recent.latency().value > 2.4 * expected
    }

    /// Whether to measure for longer, since noise could still decide what comes next.
    pub(super) fn is_in_doubt(&self, here: Point) -> bool {
        let slower = self.service.surprise(here.latency());
        let is_close = |evidence: f64| evidence.abs() < DECISIVE;
        here.calls < MOST_CALLS
            && match self.step {
                Step::Fill { .. } => {
                    (OUTLIER..SURE).contains(&-self.capacity.surprise(here.throughput()))
                }
                Step::Dip => self.capacity.is_young() && (1.5..SURE).contains(&slower),
                Step::Dive { .. } => {
                    self.latency_fell(here).is_some_and(is_close)
                        || (AGREES..SURE).contains(&slower)
                }
                Step::Climb { .. } => self.throughput_rose(here).is_some_and(is_close),
            }
    }

    /// The evidence that latency fell with what is in flight, unless that hardly fell.
    fn latency_fell(&self, here: Point) -> Option<f64> {
        let ratio = here.in_flight / self.knee();
        (ratio < 0.9).then(|| self.service.evidence(here.latency(), ratio))
    }

    /// The evidence that throughput rose with what is in flight, unless that hardly rose, as at the ceiling.
    fn throughput_rose(&self, here: Point) -> Option<f64> {
        let ratio = here.in_flight / self.knee();
        (ratio > 1.1).then(|| self.capacity.evidence(here.throughput(), ratio))
    }

    /// Takes in a measurement, and chooses the next step.
    pub(super) fn add(&mut self, here: Point) {
        self.weight = here.weight;
        self.step = match self.step {
            Step::Fill { left } => self.after_fill(here, left),
            Step::Dip => self.after_dip(here),
            Step::Dive { then_climbs } => self.after_dive(here, then_climbs),
            Step::Climb { .. } => self.after_climb(here),
        };
    }

    fn after_fill(&mut self, here: Point, left: f64) -> Step {
        let (throughput, ratio) = (here.throughput(), here.in_flight / self.knee());
        // Steps of the golden ratio spread evenly between 0 and 1.
        self.dither = (self.dither + 0.618).fract();
        self.bound *= 1.0 + self.bound_rise;
        self.bound_rise *= 2.0;
        self.slack += 0.2 * (here.slack() - self.slack);
        let evidence = self.capacity.evidence(throughput, ratio.clamp(1.0, 1.35));
        self.to_climb = (self.to_climb + evidence).max(0.0);
        // There are fewer workers, or calls are slower. A dip tells which.
        if self.capacity.surprise(throughput) < -OUTLIER {
            self.capacity = throughput;
            return Step::Dip;
        }
        self.capacity.merge(throughput);
        if self.to_climb > TO_CLIMB {
            self.to_climb = 0.0;
        } else if left > 1.5 {
            return Step::Fill { left: left - 1.0 };
        } else if !std::mem::take(&mut self.owes_climb) {
            return if self.service.is_guess() { DIVE_ONLY } else { Step::Dip };
        }
        // The more calls a measurement has, the smaller the rise that it can show.
        Step::Climb { factor: (1.0 + 12.0 / here.calls.sqrt()).clamp(1.3, CLIMB) }
    }

    fn after_dip(&mut self, here: Point) -> Step {
        let (latency, ratio) = (here.latency(), here.in_flight / self.knee());
        let surprise = self.service.surprise(latency);
        let to_dive =
            std::mem::take(&mut self.to_dive) + self.service.evidence(latency, ratio.min(1.0));
        // Throughput has just fallen, and emptying the queue did not bring latency back.
        if self.capacity.is_young() && surprise > AGREES && latency.value > 1.9 * self.service.value
        {
            return self.accept_slower_calls(here);
        }
        if to_dive > TO_DIVE || surprise.abs() > OUTLIER {
            return DIVE_ONLY;
        }
        self.to_dive = to_dive.max(0.0);
        self.service.merge(latency);
        fills(self.service)
    }

    fn after_dive(&mut self, here: Point, then_climbs: bool) -> Step {
        let (latency, throughput) = (here.latency(), here.throughput());
        // It takes more to overturn a service time that rests on many calls.
        if self.latency_fell(here).is_some_and(|evidence| evidence > self.service.maturity()) {
            (self.service, self.owes_climb) = (latency, true);
            // A server that slows as its queue grows does more now than before.
            if throughput.value > self.capacity.value {
                self.add_capacity(throughput);
            }
            return DIVE_ONLY;
        }
        if self.service.surprise(latency) > AGREES {
            return self.accept_slower_calls(here);
        }
        self.service.merge(latency);
        if then_climbs { FULL_CLIMB } else { fills(self.service) }
    }

    fn after_climb(&mut self, here: Point) -> Step {
        let (throughput, evidence) = (here.throughput(), self.throughput_rose(here));
        if evidence.is_some_and(|evidence| evidence > 0.0) {
            (self.capacity, self.slack, self.owes_climb) = (throughput, here.slack(), true);
            return FULL_CLIMB;
        }
        // The long queue itself may have cost this throughput, so the fills are left to judge it.
        if self.capacity.surprise(throughput) < -AGREES {
            return Step::Fill { left: FILLS };
        }
        self.add_capacity(throughput);
        if self.service.is_young() && evidence.is_some() {
            DIVE_ONLY
        } else {
            Step::Fill { left: FILLS }
        }
    }

    fn add_capacity(&mut self, throughput: Estimate) {
        if self.capacity.surprise(throughput) > AGREES {
            self.capacity = throughput;
        } else {
            self.capacity.merge(throughput);
        }
    }

    /// A queue after a loss of capacity can look the same. So the climb trusts the old capacity only up
    /// to three times the throughput here, or the limit could run away.
    fn accept_slower_calls(&mut self, here: Point) -> Step {
        let capacity = self.capacity.value.min(3.0 * here.throughput().value);
        (self.service, self.capacity) = (here.latency(), Estimate::new(capacity, here.calls));
        self.owes_climb = true;
        FULL_CLIMB
    }
}

/// Dips cost work, so they grow rarer as the service time becomes known.
fn fills(service: Estimate) -> Step {
    Step::Fill { left: FILLS + (MOST_FILLS - FILLS) * service.maturity() }
}
