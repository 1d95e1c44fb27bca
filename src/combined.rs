//! Several limits as one.

use std::cmp::Reverse;

use crate::decision::{Denied, Permit};
use crate::limiter::{Core, Limiter, Venue};
use crate::request::{Decision, Request};

/// Only the first limit wakes the line, so a waiter looks for changes in the others this often.
const RECHECK_NANOS: u64 = 1_000_000_000;

/// Several limits that grant together or not at all.
///
/// A refusal spends nothing in any of them. It [names](Denied::limit_index) the limit with the longest
/// wait, and gives that wait. The status is that limit's, or after a grant, that of the limit with
/// the fewest permits left. While one thread backs out of a lost race, another can be refused for the
/// permits that it briefly held.
///
/// It costs nothing to make, so it can be put together for each request. Waiters stand in the first
/// limit's line, so put a key's own limit first.
///
/// ```
/// use tidegate::{Combined, FixedWindow, Limiter, Quota, TokenBucket};
///
/// let per_minute = TokenBucket::builder(Quota::per_minute(10)).keyed::<str>().build()?;
/// let per_day = FixedWindow::builder(Quota::per_day(1_000)).keyed::<str>().build()?;
/// let global = TokenBucket::new(Quota::per_second(5_000));
///
/// let limits = Combined::new((per_minute.key("ada"), per_day.key("ada"), &global));
/// assert!(limits.try_acquire(10).is_ok());
/// assert_eq!(limits.try_acquire(1).unwrap_err().limit_index(), 0);
/// # Ok::<(), tidegate::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Combined<L>(L);

/// A tuple of two to six limiters.
pub trait Limits: Send + Sync {
    const LEN: usize;

    fn get(&self, index: usize) -> &dyn Limiter;
}

macro_rules! tuples {
    ($($len:literal: $($type:ident $index:tt)+;)+) => {$(
        impl<$($type: Limiter),+> Limits for ($($type,)+) {
            const LEN: usize = $len;

            #[inline]
            fn get(&self, index: usize) -> &dyn Limiter {
                [$(&self.$index as &dyn Limiter),+][index]
            }
        }
    )+};
}
tuples! {
    2: A 0 B 1;
    3: A 0 B 1 C 2;
    4: A 0 B 1 C 2 D 3;
    5: A 0 B 1 C 2 D 3 E 4;
    6: A 0 B 1 C 2 D 3 E 4 F 5;
}

impl<L: Limits> Combined<L> {
    /// Combines a tuple of two to six limiters, owned or borrowed.
    pub fn new(limits: L) -> Self {
        Self(limits)
    }

    /// The limiters, to read their status or change their quotas.
    pub fn limits(&self) -> &L {
        &self.0
    }

    fn ask(&self, index: usize, request: Request) -> Decision {
        let Decision { verdict, status } = self.0.get(index).decide(request);
        Decision { verdict: verdict.map_err(|denied| Denied { index, ..denied }), status }
    }

    /// Spends in the limits from `index` on, or in none of them.
    fn take_from(&self, index: usize, request: Request) -> Decision {
        let own = self.ask(index, request);
        let (Ok(permit), true) = (&own.verdict, index + 1 < L::LEN) else { return own };
        let rest = self.take_from(index + 1, request);
        if rest.verdict.is_err() {
            self.0.get(index).credit(permit, permit.count);
        }
        stricter(own, rest)
    }

    fn now_nanos(&self, index: usize) -> u64 {
        self.0.get(index).venue().clock.now_nanos()
    }
}

fn stricter(first: Decision, second: Decision) -> Decision {
    let rank = |Decision { verdict, status }: &Decision| {
        (
            verdict.as_ref().err().map(|denied| denied.wait_nanos),
            Reverse(status.remaining),
            status.reset_nanos,
        )
    };
    if rank(&second) > rank(&first) { second } else { first }
}

impl<L: Limits> Limiter for Combined<L> {}

impl<L: Limits> Core for Combined<L> {
    fn decide(&self, request: Request) -> Decision {
        // Looking first keeps the usual refusal from writing anything, and rollbacks rare.
        let look = |index| self.ask(index, request.dry_run());
        let others = (2..L::LEN).map(look).fold(look(1), stricter);
        if !request.spends() || others.verdict.is_err() && !request.is_forced() {
            return stricter(look(0), others);
        }
        let at_nanos = self.now_nanos(0);
        let Decision { verdict, status } = self.take_from(0, request);
        Decision { verdict: verdict.map(|_| Permit::new(request.n, at_nanos)), status }
    }

    /// The permit has one time, from just before the grants. Each limit is given a time at least as
    /// old on its own clock, which can only credit less.
    fn credit(&self, permit: &Permit, n: u64) {
        for index in (0..L::LEN).filter(|_| permit.is_counted()) {
            let own_now = self.now_nanos(index);
            let age = self.now_nanos(0).saturating_sub(permit.at_nanos);
            let at_nanos = if index == 0 { permit.at_nanos } else { own_now.saturating_sub(age) };
            self.0.get(index).credit(&Permit::new(permit.count, at_nanos), n);
        }
    }

    fn venue(&self) -> Venue<'_> {
        Venue { recheck_nanos: RECHECK_NANOS, ..self.0.get(0).venue() }
    }
}
