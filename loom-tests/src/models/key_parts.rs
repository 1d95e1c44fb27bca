//! Eviction and insertion against each other writer of a slot.
//!
//! As in `move_parts`, each thread makes one attempt, which must take effect whole or not at all. The table
//! has two slots, and the races are for the first. The few races that are too large even so have a bound.

use crate::adjustable::Adjustable;
use crate::base::{Clock, Quota, Receipt, Request};
use crate::keyed::plans::{Plans, Target};
use crate::keyed::store::Store;
use crate::keyed::table::{KeyHash, Layout, Phase, Table};
use crate::keyed::{PerKeyQuotas, WhenFull};
use crate::limiter::{Algorithm, Builder, TokenBucket};
use crate::race::{Outcome, Race};
use crate::rule::Rule;
use crate::steps::{Step, advance_ms};

pub(super) const OLD: KeyHash = KeyHash(1);
const NEW: KeyHash = KeyHash(2);
const OTHER: KeyHash = KeyHash(3);

const SMALL: Quota = Quota::per_second(1).burst(3);
const LARGE: Quota = Quota::per_second(10).burst(5);

/// An empty table whose plan 0 is `SMALL`.
pub(super) fn store<T: Algorithm + 'static>(builder: fn(Quota) -> Builder<T>) -> Race<Store<T>> {
    Race::on(move || {
        let plans = Plans::new(builder(SMALL), 2, 1).unwrap();
        let ring_len = plans.policy(Target::Plan(0)).rule.ring_len();
        let table = Table::new(1, Layout { ring_len, has_quota: false }).unwrap();
        Store::new(table, plans, WhenFull::Evict)
    })
}

fn set_large<T: Algorithm + 'static>(name: &'static str) -> Step<Store<T>> {
    let set = move |store: &Store<T>| {
        store.plans.set(name, LARGE, &store.table.slots).map(|()| 0).unwrap()
    };
    Step::new(format!("set {name}"), set).may_wait()
}

/// Plan 1 is `LARGE`.
fn empty() -> Race<Store<TokenBucket>> {
    store(TokenBucket::builder).before([set_large("large")])
}

/// The old key has used one permit.
fn live() -> Race<Store<TokenBucket>> {
    empty().before([take(1)])
}

fn idle() -> Race<Store<TokenBucket>> {
    live().before([advance_ms(5_000)])
}

/// A whole call for the old key.
pub(super) fn take<T: Algorithm + 'static>(n: u64) -> Step<Store<T>> {
    Step::new(format!("take {n}"), move |store: &Store<T>| {
        store.decide(OLD, Target::Plan(0), Request::take(n)).verdict.map_or(0, |_| n)
    })
}

/// Whether the old key was granted a permit, if it has a slot and the attempt went through.
fn decide<T: Algorithm>(store: &Store<T>, plan: usize) -> Option<bool> {
    let found = store.table.find(OLD)?;
    Some(store.plans.decide(found, Target::Plan(plan), Request::take(1)).ok()?.verdict.is_ok())
}

/// On plan 1, this moves the key first.
fn grant<T: Algorithm + 'static>(plan: usize) -> Step<Store<T>> {
    Step::new(format!("grant on plan {plan}"), move |store| {
        (decide(store, plan) == Some(true)).into()
    })
}

pub(super) const REFUSAL: u64 = 2;

/// Gives one for a grant, or [`REFUSAL`], or zero if it has to start again.
pub(super) fn attempt<T: Algorithm + 'static>() -> Step<Store<T>> {
    Step::new("attempt", |store| {
        decide(store, 0).map_or(0, |passed| if passed { 1 } else { REFUSAL })
    })
}

/// What the old key's slot still grants, which is nothing if it has none.
pub(super) fn left<T: Algorithm + 'static>(plan: usize) -> Step<Store<T>> {
    Step::new("left", move |store| {
        (0..8).filter(|_| decide(store, plan) == Some(true)).count() as u64
    })
}

fn refund<T: Algorithm + 'static>() -> Step<Store<T>> {
    Step::new("refund", |store: &Store<T>| {
        let credit = |(slot, tag)| store.plans.credit(slot, tag, &Receipt::new(1, 0), 1).is_ok();
        store.table.find(OLD).is_some_and(credit).into()
    })
}

/// Gives one if the key got the slot.
fn reserve(hash: KeyHash, may_forgive: bool) -> Step<Store<TokenBucket>> {
    Step::new("reserve", move |store: &Store<TokenBucket>| {
        let now_nanos = store.plans.clock.now_nanos();
        store.reserve(hash, store.table.slots.get(0), now_nanos, may_forgive).is_ok().into()
    })
}

/// Gives one if the old key got a slot and a permit.
fn insert<T: Algorithm + 'static>() -> Step<Store<T>> {
    Step::new("insert", |store: &Store<T>| {
        let decision = store.insert_and_decide(OLD, Target::Plan(0), Request::take(1));
        decision.is_ok_and(|decision| decision.verdict.is_ok()).into()
    })
}

fn reset<T: Algorithm + 'static>() -> Step<Store<T>> {
    let reset = |store: &Store<T>| {
        store.reset(OLD);
        0
    };
    Step::new("reset", reset).may_wait()
}

fn forgiven<T: Algorithm + 'static>() -> Step<Store<T>> {
    Step::new("forgiven", |store: &Store<T>| store.counters.pressure(0.0).forgiven_permits())
}

fn is_in(phase: Phase) -> Step<Store<TokenBucket>> {
    Step::new(format!("is {phase:?}"), move |store: &Store<TokenBucket>| {
        store.table.slots.get(0).tag().is(phase).into()
    })
}

/// What the one step of each thread gave.
fn pair(outcome: &Outcome) -> (u64, u64) {
    (outcome.threads[0][0], outcome.threads[1][0])
}

/// Either the key is gone and all that it `used` is counted as forgiven, or it keeps the rest of `burst`.
fn is_forgiven_or_kept(outcome: &Outcome, used: u64, burst: u64) -> bool {
    outcome.after == if pair(outcome).0 == 1 { [used, 0] } else { [0, burst - used] }
}

#[test]
fn reuse_and_grant() {
    let race = idle().thread([reserve(NEW, false)]).thread([grant(0)]).after([left(0)]);
    race.assert_always(|outcome| {
        let (reused, granted) = pair(outcome);
        outcome.after == [if reused == 1 { 0 } else { 3 - granted }] && reused + granted <= 1
    });
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn reuse_and_move() {
    let race = idle().thread([reserve(NEW, false)]).thread([grant(1)]).after([left(1)]);
    race.assert_always(|outcome| {
        let (reused, granted) = pair(outcome);
        outcome.after == [if reused == 1 { 0 } else { 5 - granted }] && reused + granted <= 1
    });
}

#[test]
fn eviction_and_grant() {
    let race = live().thread([reserve(NEW, true)]).thread([grant(0)]).after([forgiven(), left(0)]);
    race.assert_always(|outcome| is_forgiven_or_kept(outcome, 1 + pair(outcome).1, 3));
}

#[test]
fn eviction_and_refund() {
    let race = live().before([take(1)]).thread([reserve(NEW, true)]).thread([refund()]);
    race.after([forgiven(), left(0)])
        .assert_always(|outcome| is_forgiven_or_kept(outcome, 2 - pair(outcome).1, 3));
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn eviction_and_move() {
    let race = live().thread([reserve(NEW, true)]).thread([grant(1)]).after([forgiven(), left(1)]);
    race.assert_always(|outcome| is_forgiven_or_kept(outcome, 1 + pair(outcome).1, 5));
}

#[test]
fn two_keys_reserve_a_vacant_idle_or_live_slot() {
    for (race, used) in [(empty(), 0), (idle(), 0), (live(), 1)] {
        let race = race.thread([reserve(NEW, used > 0)]).thread([reserve(OTHER, used > 0)]);
        race.after([forgiven()])
            .assert_always(move |outcome| outcome.after == [used] && outcome.total() == 1 + used);
    }
}

#[test]
fn eviction_and_reset() {
    let race = live().thread([reserve(NEW, true)]).thread([reset()]);
    race.after([is_in(Phase::Reserved), is_in(Phase::Vacant)])
        .assert_always(|outcome| outcome.after == [pair(outcome).0, 1 - pair(outcome).0]);
}

#[test]
fn reset_and_reset() {
    let race = live().thread([reset()]).thread([reset()]).after([is_in(Phase::Vacant)]);
    race.assert_always(|outcome| outcome.after == [1]);
}

#[test]
fn reset_and_move() {
    let race = live().thread([reset()]).thread([grant(1)]).after([is_in(Phase::Vacant)]);
    race.assert_always(|outcome| outcome.after == [1]);
}

#[test]
fn insertion_and_grant() {
    let race = empty().thread([insert()]).thread([grant(0)]).after([left(0)]);
    race.assert_always(|outcome| pair(outcome).0 == 1 && outcome.total() == 3);
}

#[test]
fn insertion_and_move() {
    let race = empty().thread([insert()]).thread([grant(1)]).after([left(1)]);
    race.assert_always(|outcome| pair(outcome).0 == 1 && outcome.total() == 5);
}

#[test]
fn insertion_and_eviction() {
    let race = empty().thread([reserve(NEW, true)]).thread([insert()]).after([forgiven(), left(0)]);
    race.assert_always(|outcome| match pair(outcome) {
        (1, 0) => outcome.after == [0, 0],
        // The other key took the slot first, or evicted this one from it.
        (1, 1) => outcome.after == [0, 2] || outcome.after == [1, 0],
        (0, 1) => outcome.after == [0, 2],
        _ => false,
    });
}

#[test]
fn insertion_and_reset() {
    empty().thread([insert()]).thread([reset()]).after([left(0)]).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn insertion_and_insertion() {
    let race = empty().thread([insert()]).thread([insert()]).after([left(0)]);
    race.bounded(4).assert_always(|outcome| outcome.total() == 3);
}

type Changing = Store<Adjustable<TokenBucket>>;

fn changing() -> Race<Changing> {
    store(|quota| TokenBucket::builder(quota).adjustable())
}

#[test]
fn eviction_and_change() {
    // A change waits for a reserved slot, so the new key gives it up.
    let evict = Step::new("evict", |store: &Changing| {
        let slot = store.table.slots.get(0);
        store
            .reserve(NEW, slot, 0, true)
            .map(|tag| slot.set_tag(tag.abort().vacate()))
            .is_ok()
            .into()
    });
    let race = changing().before([take(1)]).thread([evict]).thread([set_large("default")]);
    race.after([forgiven(), left(0)]).assert_always(|outcome| is_forgiven_or_kept(outcome, 1, 5));
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn insertion_and_change() {
    let race = changing().thread([insert()]).thread([set_large("default")]).after([left(0)]);
    race.bounded(4).assert_always(|outcome| outcome.after == [4 * pair(outcome).0]);
}

#[test]
fn reset_and_change() {
    let race = changing().before([take(1)]).thread([reset()]);
    race.thread([set_large("default")]).after([take(5)]).assert_atomic();
}

/// The key moves to plan 1 while that plan grows from `SMALL` to `LARGE`.
#[test]
fn move_and_change() {
    let add = Step::new("add plan 1", |store: &Changing| {
        store.plans.set("other", SMALL, &store.table.slots).map(|()| 0).unwrap()
    });
    let race = changing().before([add.may_wait(), take(1)]).thread([grant(1)]);
    race.thread([set_large("other")])
        .after([left(1)])
        .assert_always(|outcome| outcome.total() == 4);
}

type OwnQuotas = Store<PerKeyQuotas<TokenBucket>>;

/// Whether an attempt under the key's own `quota` granted a permit. Without a slot, it inserts the key.
fn decide_at(store: &OwnQuotas, quota: Quota) -> bool {
    let policy = store.plans.own_policy(quota).unwrap();
    let (target, request) = (Target::Own(&policy), Request::take(1));
    let decision = match store.table.find(OLD) {
        Some(found) => store.plans.decide(found, target, request),
        None => store.insert_and_decide(OLD, target, request),
    };
    decision.is_ok_and(|decision| decision.verdict.is_ok())
}

fn grant_at(quota: Quota) -> Step<OwnQuotas> {
    Step::new(format!("grant at {quota}"), move |store| decide_at(store, quota).into())
}

/// The key has used one permit of its own quota, `SMALL`.
fn own_quota() -> Race<OwnQuotas> {
    let build = || {
        let Builder { quota, options, clock } = TokenBucket::builder(SMALL);
        let plans = Plans::new(Builder { quota, options, clock }, 1, 1).unwrap();
        let table = Table::new(1, Layout { ring_len: 0, has_quota: true }).unwrap();
        Store::new(table, plans, WhenFull::Evict)
    };
    Race::on(build).before([grant_at(SMALL)])
}

/// The first thread moves the key to `LARGE`.
fn own_move() -> Race<OwnQuotas> {
    let left = |store: &OwnQuotas| (0..8).filter(|_| decide_at(store, LARGE)).count() as u64;
    own_quota().thread([grant_at(LARGE)]).after([Step::new("left", left)])
}

/// The second move overwrites the copy of the quota that the first tag names.
#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_keys_own_quota_is_read_whole_across_two_moves() {
    const HUGE: Quota = Quota::per_second(100).burst(7);
    let is_torn = Step::new("is torn", |store: &OwnQuotas| {
        let slot = store.table.slots.get(0);
        let view = store.plans.view(slot, slot.tag());
        view.is_ok_and(|view| ![SMALL, LARGE, HUGE].contains(&view.policy.quota())).into()
    });
    let race = own_quota().thread([grant_at(LARGE), grant_at(HUGE)]).thread([is_torn]);
    race.bounded(2).assert_always(|outcome| outcome.threads == [vec![1, 1], vec![0]]);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn own_move_and_grant() {
    let grant = Step::new("grant", |store: &OwnQuotas| {
        let policy = store.plans.own_policy(SMALL).unwrap();
        let (found, clock) = (store.table.find(OLD).unwrap(), &store.plans.clock);
        let decision =
            store.plans.decide_quickly(found, Target::Own(&policy), clock, Request::take(1));
        decision.is_some_and(|decision| decision.verdict.is_ok()).into()
    });
    own_move().thread([grant]).assert_always(|outcome| outcome.total() == 4);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn own_move_and_refund() {
    let race = own_move().thread([refund()]);
    race.assert_always(|outcome| outcome.after[0] == 3 + pair(outcome).1);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn own_move_and_own_move() {
    own_move().thread([grant_at(LARGE)]).assert_always(|outcome| outcome.total() == 4);
}
