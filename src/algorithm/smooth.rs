//! Guava's limiter: a meter that banks one second, or the warm-up curve.

use std::time::Duration;

use super::meter::Meter;
use super::pack::Pack;
use super::plain::{limiter, reserving};
use super::rule::{Options, Outcome, Rule};
use super::state::State;
use super::warm_up::WarmUp;
use crate::builder::Builder;
use crate::clock::Clock;
use crate::decision::Permit;
use crate::error::ConfigError;
use crate::quota::Quota;
use crate::request::Request;

limiter! {
    /// The model of Guava's `RateLimiter`: a call passes once earlier calls are paid for, and the
    /// next caller waits for its cost.
    ///
    /// It starts empty and banks at most one second of idle time, whatever the quota's burst. With a
    /// [warm-up](Builder::warm_up), idle time makes it slower instead. [`Status`](crate::Status)
    /// counts the calls of one permit that would pass at once.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tidegate::{Quota, SmoothLimiter, clock::ManualClock};
    ///
    /// let limiter = SmoothLimiter::builder(Quota::per_second(5)).clock(ManualClock::new()).build()?;
    /// assert_eq!(limiter.reserve(10, Duration::MAX)?.delay(), Duration::ZERO);
    /// assert_eq!(limiter.reserve(1, Duration::MAX)?.delay(), Duration::from_secs(2));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    SmoothLimiter(SmoothRule)
}
reserving!(SmoothLimiter);

impl<C: Clock> Builder<SmoothLimiter<C>> {
    /// Starts at a third of the rate, and reaches all of it after `period` of steady use. The same
    /// time spent idle cools it down again. Zero, the default, means no warm-up.
    ///
    /// The period can be up to a year, and can hold up to 2<sup>30</sup> permits.
    pub fn warm_up(mut self, period: Duration) -> Self {
        self.options.warm_up = period;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub enum SmoothRule {
    Banking(Meter<false>),
    Warming(WarmUp),
}

impl Pack for SmoothRule {
    fn pack(self, put: &mut impl FnMut(u64)) {
        put(matches!(self, Self::Warming(_)).into());
        match self {
            Self::Banking(meter) => meter.pack(put),
            Self::Warming(warm_up) => warm_up.pack(put),
        }
    }

    #[inline]
    fn unpack(take: &mut impl FnMut() -> u64) -> Self {
        if take() == 0 {
            Self::Banking(Pack::unpack(take))
        } else {
            Self::Warming(Pack::unpack(take))
        }
    }
}

impl Rule for SmoothRule {
    fn largest(_: Quota) -> u64 {
        u64::MAX
    }

    fn new(quota: Quota, options: &Options) -> Result<Self, ConfigError> {
        if !options.warm_up.is_zero() {
            return WarmUp::new(quota, options).map(Self::Warming);
        }
        let mut meter = Meter::new(quota, 1, options.origin_nanos)?;
        meter.slack = meter.scale.ticks_in(1_000_000_000);
        meter.size += meter.slack;
        Ok(Self::Banking(meter))
    }

    fn limit(&self) -> u64 {
        if let Self::Banking(meter) = self { meter.limit() } else { 1 }
    }

    fn ring_len(&self) -> usize {
        matches!(self, Self::Warming(_)).into()
    }

    fn first_head(&self, _: &Options) -> u64 {
        if let Self::Banking(meter) = self { meter.slack } else { 0 }
    }

    #[inline(always)]
    fn decide<S: State>(
        &self,
        state: &S,
        clock: &impl Clock,
        request: Request,
    ) -> Result<Outcome, S::Stale> {
        match self {
            Self::Banking(meter) => meter.decide(state, clock, request),
            Self::Warming(warm_up) => warm_up.decide(state, clock, request),
        }
    }

    fn credit<S: State>(
        &self,
        state: &S,
        clock: &impl Clock,
        permit: &Permit,
        n: u64,
    ) -> Result<(), S::Stale> {
        match self {
            Self::Banking(meter) => meter.credit(state, clock, permit, n),
            Self::Warming(warm_up) => warm_up.credit(state, clock, permit, n),
        }
    }

    fn outlives_change(permit: &Permit) -> bool {
        !Meter::<false>::has_turn(permit)
    }

    fn convert<S: State>(
        &self,
        old: &Self,
        state: &S,
        head: u64,
        now: u64,
    ) -> Result<u64, S::Stale> {
        match (self, old) {
            (Self::Banking(new), Self::Banking(old)) => Ok(new.convert(old, head, now)),
            (Self::Warming(new), Self::Warming(old)) => new.convert(old, state, head, now),
            _ => unreachable!("the warm-up is an option, which all of a limiter's rules share"),
        }
    }
}
