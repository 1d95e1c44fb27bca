//! A slot's move to another rule against each other writer, without the lookup around them.
//!
//! A call is a loop, and carries nothing from one attempt to the next. So here each thread makes one attempt,
//! which must take effect whole or not at all. An overflow slot stands for a key's, since it is open from the start.

use crate::adjustable::Adjustable;
use crate::base::{Quota, Receipt, Request};
use crate::keyed::plans::{Plans, Target};
use crate::keyed::table::{KeyHash, Layout, Slot, Slots};
use crate::limiter::{Algorithm, Builder, TokenBucket};
use crate::race::Race;
use crate::steps::Step;

fn slot<T: Algorithm>(plans: &Plans<T>) -> Slot<'_> {
    plans.get(0).overflow_slot(KeyHash(0))
}

fn no_keys() -> Slots {
    Slots::new(0, Layout { ring_len: 0, has_quota: false }).unwrap()
}

fn take_on<T: Algorithm>(plans: &Plans<T>, plan: usize) -> u64 {
    let slot = slot(plans);
    let decision = plans.decide((slot, slot.tag()), Target::Plan(plan), Request::take(1));
    decision.is_ok_and(|decision| decision.verdict.is_ok()).into()
}

fn take<T: Algorithm + 'static>(plan: usize) -> Step<Plans<T>> {
    Step::new(format!("take 1 on plan {plan}"), move |plans| take_on(plans, plan))
}

/// Gives one if the attempt went through.
fn refund<T: Algorithm + 'static>() -> Step<Plans<T>> {
    Step::new("refund", |plans: &Plans<T>| {
        let slot = slot(plans);
        plans.credit(slot, slot.tag(), &Receipt::new(1, 0), 1).is_ok().into()
    })
}

fn drain<T: Algorithm + 'static>(plan: usize) -> Step<Plans<T>> {
    Step::new("drain", move |plans| (0..8).map(|_| take_on(plans, plan)).sum())
}

const SMALL: Quota = Quota::per_second(1).burst(3);
const LARGE: Quota = Quota::per_second(10).burst(5);

/// Plan 0 is `SMALL` and plan 1 `LARGE`. The slot has used one permit on plan 0.
fn used_once<T: Algorithm + 'static>(builder: fn(Quota) -> Builder<T>) -> Race<Plans<T>> {
    let plans = move || {
        let plans = Plans::new(builder(SMALL), 2, 1).unwrap();
        plans.set("large", LARGE, &no_keys()).unwrap();
        plans
    };
    Race::on(plans).before([take(0)])
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn move_and_grant() {
    let race = used_once(TokenBucket::builder).thread([take(1)]).thread([take(0)]);
    race.after([drain(1)]).assert_always(|outcome| outcome.total() == 4);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn move_and_move() {
    let race = used_once(TokenBucket::builder).thread([take(1)]).thread([take(1)]);
    race.after([drain(1)]).assert_always(|outcome| outcome.total() == 4);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn move_and_refund() {
    let race = used_once(TokenBucket::builder).thread([take(1)]).thread([refund()]);
    race.after([drain(1)]).assert_always(|outcome| outcome.after[0] == 3 + outcome.threads[1][0]);
}

type Changing = Plans<Adjustable<TokenBucket>>;

fn change() -> Race<Changing> {
    let set = |plans: &Changing| plans.set("default", LARGE, &no_keys()).map(|()| 0).unwrap();
    used_once(|quota| TokenBucket::builder(quota).adjustable())
        .thread([Step::new("change plan 0", set).may_wait()])
        .after([drain(0)])
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn change_and_grant() {
    change().thread([take(0)]).assert_always(|outcome| outcome.total() == 4);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn change_and_refund() {
    let race = change().thread([refund()]);
    race.assert_always(|outcome| outcome.after[0] == 4 + outcome.threads[1][0]);
}
