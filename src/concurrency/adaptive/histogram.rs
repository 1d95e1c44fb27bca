//! Tells a growing queue from the other reasons why calls take longer.
//!
//! A queue holds up every call, in order of entry, and each a little longer than the last. So latency climbs
//! through every value, and the latencies that used to be common *vanish*. Nothing harmless does both:
//!
//! | change | why it is no queue |
//! |---|---|
//! | streams or slow routes pile up, or a cold start | quick calls go on ending, and overtake the slow ones |
//! | calls become slower at once | latency leaps, and does not climb |
//! | calls become slower and slower | the vanished latencies span less than [`GROWTH`] |
//! | a burst | what is in flight falls while latency climbs |
//!
//! Time is counted in *turns*, which number the timed calls as they enter, so that a pause in the traffic is no evidence.

use super::window::Call;

/// There are this many bins for each doubling of latency, from a microsecond to over an hour.
const OCTAVE: usize = 8;
const BINS: usize = 32 * OCTAVE;
/// The bins that must have vanished: a factor of 10.4, or of 3.1 where there will be no more evidence.
const GROWTH: usize = 27;
const LESS_GROWTH: usize = 13;
/// The bins just under a call's own may still be in use: a few if calls are alike, and more if they differ.
const MARGINS: [usize; 2] = [2, 7];
/// The climb is judged by five rungs of this many bins. A queue passes each in 0.6 of the turns of the one
/// above. The top one must take this share of the *span*, which is the turns since the third.
const RUNG: usize = 6;
const PACE: f64 = 0.1;
/// The whole climb takes no more than this many spans, and empty rungs no more than this share of one.
const STEADY: f64 = 2.2;
const BRIEF: f64 = 0.3;
/// Chance alone can queue fewer calls than this at a small pool.
pub(super) const BACKLOG_CALLS: f64 = 32.0;
/// A server is *flooded* if this many times as many calls enter as end.
const FLOOD: f64 = 4.0;
/// Chance must explain the vanishing less than once in `e` to this power, over all the calls so far.
const SURPRISE: f64 = 7.0;
/// A server that starts in overload may slow down so much that it ends few more than this many calls.
/// So less evidence will do if it is flooded, unless latency has leapt by over this factor.
const FIRST_TURNS: f64 = 80.0;
const FIRST_GROWTH: f64 = 10.0;

/// What a call that ended saw.
#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) latency: f32,
    pub(super) in_flight: f32,
    /// Of the window before it.
    pub(super) median: f32,
}

#[derive(Clone, Copy, Default)]
struct Bin {
    calls: f32,
    /// Of the last of them to enter.
    turn: f64,
    /// Of the last of them to end, and for how many calls that stood.
    sample: Sample,
    stride: f32,
}

pub(super) struct Histogram {
    bins: [Bin; BINS],
    /// The turns from which calls are counted, and at which the counts last faded.
    since: f64,
    faded: f64,
    /// When the first of them entered.
    started: f64,
}

impl Histogram {
    pub(super) fn new(turn: f64) -> Self {
        Self { bins: [Bin::default(); BINS], since: turn, faded: turn, started: f64::INFINITY }
    }

    pub(super) fn add(&mut self, call: Call, median: f64) {
        if call.turn >= self.since {
            let [latency, in_flight, median, stride] =
                [call.latency(), call.in_flight, median, call.stride].map(|figure| figure as f32);
            self.started = self.started.min(call.entered);
            let bin = &mut self.bins[bin_of(call.latency())];
            (bin.calls, bin.turn) = (bin.calls + 1.0, bin.turn.max(call.turn));
            (bin.sample, bin.stride) = (Sample { latency, in_flight, median }, stride);
        }
    }

    /// Forgets the older half of the past, so that a lasting change becomes what is usual.
    pub(super) fn fade(&mut self, turn: f64) {
        (self.since, self.faded) = (self.since.midpoint(turn), turn);
        for bin in &mut self.bins {
            bin.calls *= if bin.turn < self.since { 0.0 } else { 0.5 };
        }
    }

    /// If `call` has waited in a growing queue, gives a sample from before that. `served` is the weight that
    /// ended while it was in flight. Clients that give up keep latency from growing far.
    pub(super) fn before_queue(
        &self,
        call: Call,
        served: f64,
        are_giving_up: bool,
    ) -> Option<Sample> {
        let is_first = call.turn < FIRST_TURNS && call.entered - self.started < call.latency();
        let growth = if is_first || are_giving_up { LESS_GROWTH } else { GROWTH };
        let below = &self.bins[..=bin_of(call.latency())];
        MARGINS.into_iter().find_map(|margin| {
            let before = self.vanished(call, margin, growth)?;
            let rungs = |margin| {
                let mut rungs = below[..below.len().saturating_sub(margin)].rchunks(RUNG);
                [(); 5].map(|()| rungs.next().map_or(0.0, last_turn))
            };
            let [near, middle, far, ..] = rungs(MARGINS[0]);
            // The first calls are too few to fill every rung, and clients that give up cut the climb short.
            let has_climbed = if is_first {
                let growth = call.latency() / f64::from(before.sample.latency);
                near > before.turn
                    && middle.max(far) > before.turn
                    && growth < FIRST_GROWTH
                    && call.in_flight > FLOOD * served
            } else if are_giving_up {
                [far, middle, near].is_sorted() && is_climbing(call, near, far)
            } else {
                is_steady(call, rungs(margin), before, served)
            };
            let climb = below.iter().rev().take(3 * OCTAVE).filter(|bin| bin.turn >= before.turn);
            let peak = climb.map(|bin| bin.sample.in_flight).fold(0.0, f32::max);
            let is_draining = f64::from(peak) - call.in_flight > served / 20.0 + 2.0 * call.weight;
            (has_climbed && !is_draining).then_some(before.sample)
        })
    }

    /// Gives the last of the bins to be used that lie `growth` or more under `call`'s margin, if they and all
    /// in between have vanished. Any bins further down may stay in use, as for calls that skip the queue.
    fn vanished(&self, call: Call, margin: usize, growth: usize) -> Option<Bin> {
        let top = bin_of(call.latency()).checked_sub(margin)?;
        // The last of the followers have not had the time to end in those bins.
        let top_latency = 1e-6 * ((top + 1) as f64 / OCTAVE as f64).exp2();
        let overdue = call.turn + (1.0 - top_latency / call.latency()) * call.followers;
        let enough = SURPRISE + (call.turn - self.since).max(1.0).ln();
        let (mut last_used, mut calls, mut before) = (0f64, 0.0, Bin::default());
        let bins = self.bins[..=top].iter().rev().enumerate();
        for (depth, bin) in bins.filter(|(_, bin)| bin.calls > 0.0) {
            last_used = last_used.max(bin.turn);
            if last_used > call.turn + call.followers / 20.0 {
                return None;
            } else if depth >= growth {
                calls += f64::from(bin.calls);
                before = if bin.turn >= before.turn { *bin } else { before };
                // The chance that all of them fell in the turns of use, and none in those since.
                let used = (before.turn.max(self.faded) + 1.0 - self.since).max(calls);
                if calls * ((overdue - last_used) / used).ln_1p() > enough {
                    return Some(before);
                }
            }
        }
        None
    }
}

/// Whether latency has passed the `rungs` under `call`'s own, each given as the last turn in it, at about
/// the pace of a queue that began after `before`.
fn is_steady(call: Call, rungs: [f64; 5], before: Bin, served: f64) -> bool {
    let ([near, middle, far, fourth, fifth], span) = (rungs, call.turn - rungs[2]);
    let is_paced = near - middle >= PACE * span && middle - far >= 0.6 * PACE * span;
    // A calm server has few calls timed, so the lowest rungs may be empty if they took few turns.
    let is_whole = (fourth >= before.turn && fifth > 0.0 && far - fourth >= 0.36 * PACE * span)
        || before.stride > 1.0 && far - before.turn < BRIEF * span;
    let is_recent = call.turn - before.turn < STEADY * span;
    // A server that slows with its queue climbs ever faster, and soon ends far fewer calls than arrive.
    let entered = call.in_flight.min(call.followers * call.stride * call.weight);
    let is_flooded = entered > FLOOD * served && served > BACKLOG_CALLS * call.weight;
    far >= before.turn
        && is_paced
        && (is_whole && is_recent || is_flooded)
        && is_climbing(call, near, far)
}

/// Whether latency has not stood still for longer than it climbed.
fn is_climbing(call: Call, near: f64, far: f64) -> bool {
    near - far > (call.turn - near).max(0.0) / 2.0
}

fn bin_of(latency: f64) -> usize {
    (((latency * 1e6).log2() * OCTAVE as f64) as usize).min(BINS - 1)
}

fn last_turn(bins: &[Bin]) -> f64 {
    bins.iter().map(|bin| bin.turn).fold(0.0, f64::max)
}
