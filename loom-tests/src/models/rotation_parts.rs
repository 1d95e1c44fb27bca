//! A sliding window's rotation against the other writers.
//!
//! A decision is a loop, and carries nothing from one pass to the next. So here a decision makes one
//! pass, which rotates, grants, or does both. Whatever it leaves half done, the steps after the race finish.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::base::{Clock, Instant, Quota, Receipt, Request};
use crate::clock::DefaultClock;
use crate::limiter::Plain;
use crate::race::Race;
use crate::rule::{Options, Rule, SlidingRule, State};
use crate::steps::Step;

type Window = Plain<SlidingRule, DefaultClock>;

const LIMIT: u64 = 5;
const SECOND: u64 = 1_000_000_000;

/// The window's words at one time. They go stale in a second pass, which reads that time again, or loads the
/// head for a third time.
struct OnePass<'a> {
    window: &'a Window,
    now_nanos: u64,
    readings: AtomicU8,
    head_loads: AtomicU8,
}

impl<'a> OnePass<'a> {
    fn at(second: u64, window: &'a Window) -> Self {
        Self { window, now_nanos: second * SECOND, readings: 0.into(), head_loads: 0.into() }
    }
}

impl Clock for OnePass<'_> {
    fn now_nanos(&self) -> u64 {
        self.readings.fetch_add(1, Relaxed);
        self.now_nanos
    }
}

impl State for OnePass<'_> {
    type Stale = ();

    fn head(&self) -> Result<u64, ()> {
        if self.head_loads.fetch_add(1, Relaxed) >= 2 {
            return Err(());
        }
        self.window.words.head().map_err(drop)
    }

    fn swap_head(&self, old: u64, new: u64) -> bool {
        self.window.words.swap_head(old, new)
    }

    fn ring(&self, index: usize) -> Result<u64, ()> {
        if self.readings.load(Relaxed) > 1 {
            return Err(());
        }
        self.window.words.ring(index).map_err(drop)
    }

    fn swap_ring(&self, index: usize, old: u64, new: u64) -> bool {
        self.window.words.swap_ring(index, old, new)
    }
}

/// Gives one if the pass granted a permit.
fn pass_at(second: u64) -> Step<Window> {
    Step::new(format!("a pass at {second} s"), move |window: &Window| {
        let pass = OnePass::at(second, window);
        matches!(window.policy.rule.decide(&pass, &pass, Request::take(1)), Ok((Ok(_), _))).into()
    })
}

/// Gives one if it got as far as refunding the permit that was taken at zero.
fn refund_at(second: u64) -> Step<Window> {
    Step::new(format!("refund at {second} s"), move |window: &Window| {
        let pass = OnePass::at(second, window);
        window.policy.rule.credit(&pass, &pass, &Receipt::new(1, 0), 1).is_ok().into()
    })
}

/// Takes `n` in a whole decision, and gives how many permits count after it.
fn counted_at(second: u64, n: u64) -> Step<Window> {
    Step::new(format!("take {n} at {second} s"), move |window: &Window| {
        let request = Request::take(n).reporting(true);
        let Ok(decision) = window.policy.decide(&window.words, &Instant(second * SECOND), request);
        LIMIT - decision.status.remaining
    })
}

/// One slot of a second. A permit was taken at zero, and counts until 2 s.
fn window() -> Race<Window> {
    let options = Options { slots: 1, ..Options::DEFAULT };
    Race::on(move || Plain::new(Quota::per_second(LIMIT), options, DefaultClock).unwrap())
        .before([counted_at(0, 1)])
}

/// Takes one more at `second`, and shows what counts then and in the next two slots.
fn count_from(second: u64) -> [Step<Window>; 3] {
    [counted_at(second, 1), counted_at(second + 1, 0), counted_at(second + 2, 0)]
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn rotation_and_rotation() {
    window().thread([pass_at(1)]).thread([pass_at(1)]).after(count_from(1)).assert_always(
        |outcome| {
            let granted = outcome.threads[0][0] + outcome.threads[1][0];
            outcome.after == [2 + granted, 1 + granted, 0]
        },
    );
}

/// The grant is recorded in the old slot or the new one, and is never lost.
#[test]
#[ignore = "slow: run by scripts/verify"]
fn rotation_and_grant() {
    window().thread([pass_at(1)]).thread([pass_at(0)]).after(count_from(1)).assert_always(
        |outcome| {
            let (new, either) = (1 + outcome.threads[0][0], outcome.threads[1][0]);
            [new, new + either].iter().any(|&later| outcome.after == [1 + new + either, later, 0])
        },
    );
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn rotation_and_refund() {
    window().thread([pass_at(1)]).thread([refund_at(1)]).after(count_from(1)).assert_always(
        |outcome| {
            let (granted, refunded) = (outcome.threads[0][0], outcome.threads[1][0]);
            outcome.after == [2 + granted - refunded, 1 + granted, 0]
        },
    );
}

/// The rotation reuses the entry into which the refund moves its permit.
#[test]
#[ignore = "slow: run by scripts/verify"]
fn rotation_and_late_refund() {
    window()
        .before([counted_at(1, 1)])
        .thread([pass_at(2)])
        .thread([refund_at(2)])
        .after(count_from(2))
        .assert_always(|outcome| {
            let granted = outcome.threads[0][0];
            outcome.after == [2 + granted, 1 + granted, 0]
        });
}

/// The lap has only four bits, so this runs it to its real wrap: the 48th rotation of three entries.
#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_grant_and_the_wrap_of_the_lap() {
    window()
        .before((1..47).map(|second| counted_at(second, 1)))
        .thread([pass_at(47)])
        .thread([pass_at(46)])
        .after(count_from(47))
        .assert_always(|outcome| {
            let (new, either) = (1 + outcome.threads[0][0], outcome.threads[1][0]);
            [new, new + either].iter().any(|&later| outcome.after == [1 + new + either, later, 0])
        });
}
