//! Several attributes on one function, which grant together or not at all.
//!
//! Each has its own cost, and its own choice of whether to wait. A caller waits for one limit at a
//! time, holding nothing. Once served, it asks the others. If one of them refuses, it gives the
//! permit back, and waits for that one if it may.
//!
//! Two attributes can name the same limit, and then the permit that is held can be what the other
//! lacks. Giving it back would go round for ever, so such a caller keeps its permits while it waits.

use std::time::Duration;

use crate::base::{Denied, Permit, Request};
use crate::combined::decide_all;
use crate::limiter::Limiter;
use crate::wait::Wait;

/// One attribute.
#[derive(Debug)]
pub struct Part<'a> {
    pub limiter: &'a dyn Limiter,
    pub cost: u64,
    /// `None` if it refuses in place of waiting.
    pub timeout: Option<Duration>,
}

#[derive(Debug)]
pub struct Stack<'a, const N: usize>(pub [Part<'a>; N]);

impl<const N: usize> Stack<'_, N> {
    pub fn try_acquire(&self) -> Result<(), Denied> {
        self.ask(|index| Request::take(self.0[index].cost))
    }

    pub fn acquire(&self) -> Result<(), Denied> {
        let (starts, mut next) = (self.times(), self.first_to_wait_for());
        let mut held = Held { stack: self, permits: [const { None }; N], keeps: false };
        while let Some(index) = next {
            let Part { limiter, cost, .. } = self.0[index];
            let verdict = limiter.acquire_timeout(cost, self.time_left(index, starts[index])?);
            next = held.take_the_rest(index, verdict)?;
        }
        Ok(())
    }

    #[cfg(feature = "tokio")]
    pub async fn acquire_async(&self) -> Result<(), Denied> {
        let (starts, mut next) = (self.times(), self.first_to_wait_for());
        let mut held = Held { stack: self, permits: [const { None }; N], keeps: false };
        while let Some(index) = next {
            let Part { limiter, cost, .. } = self.0[index];
            let wait = limiter.acquire_timeout_async(cost, self.time_left(index, starts[index])?);
            next = held.take_the_rest(index, wait.await)?;
        }
        Ok(())
    }

    /// Asks all the limits at once. Of several refusals, it gives the first with the longest wait.
    fn ask(&self, request_for: impl Fn(usize) -> Request) -> Result<(), Denied> {
        let limits = self.0.each_ref().map(|part| part.limiter);
        let refusals =
            decide_all(&limits, request_for).filter_map(|decision| decision.verdict.err());
        refusals.reduce(|a, b| if b.wait_nanos > a.wait_nanos { b } else { a }).map_or(Ok(()), Err)
    }

    fn times(&self) -> [u64; N] {
        self.0.each_ref().map(|part| part.limiter.wait_site().clock.now_nanos())
    }

    fn first_to_wait_for(&self) -> Option<usize> {
        self.0.iter().position(|part| part.timeout.is_some())
    }

    /// How long to wait for a limit. There is no point in waiting while one that does not wait refuses,
    /// or if a cost can never fit.
    fn time_left(&self, index: usize, start_nanos: u64) -> Result<Duration, Denied> {
        if let Err(denied) = self.ask(|index| Request::peek(self.0[index].cost, 0))
            && denied.retry_after().is_none()
        {
            return Err(denied);
        }
        let cost = |part: &Part<'_>| if part.timeout.is_none() { part.cost } else { 0 };
        self.ask(|index| Request::peek(cost(&self.0[index]), 0))?;
        let Part { limiter, timeout, .. } = self.0[index];
        let waited = limiter.wait_site().clock.now_nanos().saturating_sub(start_nanos);
        Ok(timeout.unwrap_or_default().saturating_sub(Duration::from_nanos(waited)))
    }
}

/// The permits that a caller has waited for. Dropping it gives them back.
struct Held<'s, 'a, const N: usize> {
    stack: &'s Stack<'a, N>,
    permits: [Option<Permit>; N],
    /// Whether they are kept through the next wait.
    keeps: bool,
}

impl<const N: usize> Held<'_, '_, N> {
    /// After the wait for limit `served`: takes from the others, or says which to wait for next.
    fn take_the_rest(
        &mut self,
        served: usize,
        verdict: Result<Permit, Denied>,
    ) -> Result<Option<usize>, Denied> {
        let Stack(parts) = self.stack;
        self.permits[served] = Some(verdict.map_err(|denied| Denied { index: served, ..denied })?);
        let lacking =
            |index: usize| if self.permits[index].is_some() { 0 } else { parts[index].cost };
        let Err(denied) = self.stack.ask(|index| Request::take(lacking(index))) else {
            self.permits = [const { None }; N];
            return Ok(None);
        };
        let Part { limiter, cost, timeout } = parts[denied.index];
        if timeout.is_none() {
            return Err(denied);
        }
        if !self.keeps {
            self.give_back();
            self.keeps = limiter.decide(Request::peek(cost, 0)).verdict.is_ok();
            if self.keeps {
                return Ok(Some(served));
            }
        }
        Ok(Some(denied.index))
    }

    fn give_back(&mut self) {
        for (part, permit) in self.stack.0.iter().zip(&mut self.permits) {
            permit.take().into_iter().for_each(|permit| part.limiter.refund(permit));
        }
    }
}

impl<const N: usize> Drop for Held<'_, '_, N> {
    fn drop(&mut self) {
        self.give_back();
    }
}
