//! Several limits as one.

use std::cmp::Reverse;

use crate::base::{Decision, Denied, LONGEST_DELAY_NANOS, Mode, Permit, Request};
use crate::limiter::{Decide, Limiter, WaitSite};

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
    fn take_from(&self, index: usize, request: Request, note: &mut Note) -> Decision {
        let own = self.ask(index, request);
        if let Ok(permit) = &own.verdict {
            note.record(index, L::LEN, permit);
        }
        let (Ok(permit), true) = (&own.verdict, index + 1 < L::LEN) else { return own };
        let rest = self.take_from(index + 1, request, note);
        if rest.verdict.is_err() {
            self.0.get(index).credit(permit, permit.count);
        }
        stricter(own, rest)
    }

    fn now_nanos(&self, index: usize) -> u64 {
        self.0.get(index).wait_site().clock.now_nanos()
    }
}

/// What a combined permit remembers, in place of the delay that it never has.
#[derive(Default)]
struct Note {
    /// A bit for each limit that granted without counting, and so must not be credited. Above those
    /// are the bits of limits that are themselves combined, interleaved.
    uncounted: u32,
    /// How long the grants took.
    span_nanos: u32,
}

impl Note {
    const BITS: usize = 31;

    fn pack(&self) -> u64 {
        !LONGEST_DELAY_NANOS | u64::from(self.uncounted) << 32 | u64::from(self.span_nanos)
    }

    fn of(permit: &Permit) -> Self {
        let noted = permit.delay_nanos > LONGEST_DELAY_NANOS;
        let uncounted =
            if noted { ((permit.delay_nanos & LONGEST_DELAY_NANOS) >> 32) as u32 } else { 0 };
        Self { uncounted, span_nanos: permit.delay_nanos as u32 }
    }

    /// Where the bits of limit `index` of `len` go, if it is itself combined.
    fn places(index: usize, len: usize) -> impl Iterator<Item = (usize, usize)> {
        (index + len..Self::BITS).step_by(len).enumerate()
    }

    /// A limit whose own bits do not fit is taken as uncounted, which can only credit less.
    fn record(&mut self, index: usize, len: usize, permit: &Permit) {
        let inner = Self::of(permit).uncounted;
        if inner != 0 {
            Self::places(index, len)
                .for_each(|(bit, place)| self.uncounted |= (inner >> bit & 1) << place);
        }
        let is_lost = inner != 0 && self.inner(index, len) != inner;
        self.uncounted |= u32::from(is_lost || !permit.is_counted()) << index;
    }

    fn inner(&self, index: usize, len: usize) -> u32 {
        Self::places(index, len).map(|(bit, place)| (self.uncounted >> place & 1) << bit).sum()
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

impl<L: Limits> Decide for Combined<L> {
    fn decide(&self, request: Request) -> Decision {
        // Looking first keeps the usual refusal from writing anything, and rollbacks rare.
        // Those ahead in the line are the first limit's, and may want nothing of the others.
        let ahead = if request.ahead_in_all { request.ahead() } else { 0 };
        let look = |index| self.ask(index, Request { mode: Mode::Peek { ahead }, ..request });
        let others = (2..L::LEN).map(look).fold(look(1), stricter);
        if !request.spends() || others.verdict.is_err() && !request.is_forced() {
            return stricter(self.ask(0, request.dry_run()), others);
        }
        let (at_nanos, mut note) = (self.now_nanos(0), Note::default());
        let Decision { verdict, status } = self.take_from(0, request, &mut note);
        note.span_nanos = self.now_nanos(0).saturating_sub(at_nanos).try_into().unwrap_or(u32::MAX);
        let permit = Permit { count: request.n, at_nanos, delay_nanos: note.pack() };
        Decision { verdict: verdict.map(|_| permit), status }
    }

    /// Each limit is told a span of its own clock in which its grant lay. A window goes by the start,
    /// which can only credit less. A queue goes by the end, to see whether the permit is still last.
    fn credit(&self, permit: &Permit, n: u64) {
        let note = Note::of(permit);
        for index in
            (0..L::LEN).filter(|index| permit.is_counted() && note.uncounted >> index & 1 == 0)
        {
            let [before, first, after] = [index, 0, index].map(|index| self.now_nanos(index));
            let at_nanos = before.saturating_sub(first.saturating_sub(permit.at_nanos));
            let span_nanos = after.saturating_sub(before) + u64::from(note.span_nanos);
            let delay_nanos = match note.inner(index, L::LEN) {
                0 => span_nanos,
                uncounted => {
                    Note { uncounted, span_nanos: span_nanos.try_into().unwrap_or(u32::MAX) }.pack()
                }
            };
            self.0.get(index).credit(&Permit { count: permit.count, at_nanos, delay_nanos }, n);
        }
    }

    fn wake(&self) {
        (0..L::LEN).for_each(|index| self.0.get(index).wake());
    }

    fn wait_site(&self) -> WaitSite<'_> {
        WaitSite { recheck_nanos: RECHECK_NANOS, ..self.0.get(0).wait_site() }
    }
}
