//! Moves the limit a little with each call, so that calls have as much company as they should.
//!
//! A call's *company* is how many calls enter while it is in flight. By Little's law its mean is the number
//! being served plus the queue. It counts only up to a bound, so streams and slow routes add next to nothing,
//! however much of the limit they hold. This is a proportional-integral controller of that mean.

use super::base::Base;
use super::window::Call;

/// Company counts up to the median call's, and this many times the queue that is wanted.
const MOST_QUEUES: f64 = 1.9;
/// That of a call that has surely waited counts up to this many times as much.
const IN_ORDER: f64 = 2.8;
/// The calls by which one call moves the limit for an error of the whole bound. A small bound halves it at
/// this many calls, since one call more or less matters there.
const GAIN: f64 = 0.33;
const SMALL_BOUND: f64 = 1.5;
/// An error that lasts adds this share of itself to the drift in a round trip, or in so many calls.
const DRIFT_GAIN: f64 = 0.02;
const DRIFT_CALLS: f64 = 34.0;
/// The mean company is of this many timed calls, or of half a round trip.
const MEAN_CALLS: f64 = 32.0;
/// At a small pool, a change of company takes up to this much more of the limit, since few calls enter while
/// all workers are held up.
const SMALL_POOL: f64 = 0.75;

#[derive(Clone, Copy, Default)]
pub(super) struct Steering {
    /// The mean company to aim at, and the bound on each call's.
    pub(super) wanted: f64,
    pub(super) most: f64,
    /// The recent mean company, and the recent time from one call's end to the next.
    pub(super) company: f64,
    spacing: f64,
    /// The latest turn of any call that has ended.
    last_turn: f64,
    /// What each call adds to the limit, to keep up with streams that open or close.
    drift: f64,
}

impl Steering {
    /// Sets the bound for a server that ends `rate` calls a second, and should have `queue` more waiting.
    pub(super) fn set_bound(&mut self, base: &Base, rate: f64, queue: f64) {
        self.most = rate * base.median() + MOST_QUEUES * queue;
    }

    /// The mean company on such a server.
    pub(super) fn expected(&self, base: &Base, rate: f64, queue: f64) -> f64 {
        base.mean(|latency| (rate * latency + queue).min(self.most))
    }

    /// The calls by which the limit must change for the company to go `from` there to what is wanted.
    pub(super) fn leap(&self, from: f64) -> f64 {
        (self.wanted - from) * (1.0 + SMALL_POOL / (1.0 + self.most / 20.0))
    }

    /// Takes in a call that ended `gap` after the one before, and gives its company.
    pub(super) fn measure(&mut self, call: Call, gap: f64) -> f64 {
        let half_round_trips = 2.0 * call.stride / self.most;
        self.spacing += (gap / call.stride - self.spacing) * half_round_trips.min(0.125);
        // Followers are counted exactly only while every call is timed.
        let company =
            if call.stride > 1.0 { call.latency() / self.spacing } else { call.followers };
        // A call that nobody has overtaken is no slow one, so it must have waited.
        let is_in_order = call.turn > self.last_turn;
        self.last_turn = self.last_turn.max(call.turn);
        let company = company.min(self.most * if is_in_order { IN_ORDER } else { 1.0 });
        self.company += (company - self.company) * half_round_trips.min(1.0 / MEAN_CALLS);
        company
    }

    /// The calls by which `call` moves the limit. While the limit refuses nothing, an error says nothing of
    /// streams, and the drift decays.
    pub(super) fn steer(&mut self, call: Call, company: f64, is_binding: bool) -> f64 {
        let (error, calls) = ((self.wanted - company) / self.most, call.stride.min(self.most));
        let lasting = if is_binding { error } else { -self.drift * self.most };
        let drift = self.drift + DRIFT_GAIN * lasting * calls / self.most.max(DRIFT_CALLS);
        self.drift = drift.clamp(-0.05, 0.1);
        (GAIN * self.most / (self.most + SMALL_BOUND) * error + self.drift) * calls
    }
}
