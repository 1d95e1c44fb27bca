//! Each pair of operations on the table of keys. The table has two slots, unless a model says otherwise.
//!
//! A whole insertion or move has too many interleavings, so those have a bound here. `key_parts`,
//! `election` and `move_parts` search their steps without one.

use std::sync::Arc;
use std::time::Duration;

use super::keyed::{FREE, PRO, Table, key, pro, reset, table};
use crate::adjustable::Adjustable;
use crate::base::{Quota, Request};
use crate::keyed::{PerKeyQuotas, WhenFull};
use crate::limiter::{Limiter, TokenBucket};
use crate::race::Race;
use crate::steps::*;

type Buckets = Table<TokenBucket>;

/// `a` has used one permit, and `b` two.
fn full(when_full: WhenFull) -> Race<Buckets> {
    Race::on(move || table(TokenBucket::builder(FREE), when_full))
        .before([key("a", take_as("old", 1)), key("b", take(2))])
}

fn left(keys: [&'static str; 3]) -> [Step<Buckets>; 3] {
    keys.map(|name| key(name, remaining()))
}

#[test]
fn a_grant_races_a_grant() {
    full(WhenFull::Share).thread([key("a", take(1))]).thread([key("a", take(1))]).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_grant_races_a_reset() {
    let race = full(WhenFull::Share).thread([key("a", take(2))]).thread([reset("a")]);
    race.after([key("a", drain())]).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_refund_races_a_reset() {
    let race = full(WhenFull::Share).thread([key("a", refund("old"))]).thread([reset("a")]);
    race.after([key("a", drain())]).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_grant_races_a_move() {
    let race = full(WhenFull::Share).thread([key("a", take(1))]).thread([pro("a", take(1))]);
    race.after([pro("a", drain())]).bounded(3).assert_atomic();
}

#[test]
fn a_refund_races_a_move() {
    let race = full(WhenFull::Share).thread([key("a", refund("old"))]).thread([pro("a", take(1))]);
    race.after([pro("a", drain())]).bounded(3).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_refund_races_an_eviction() {
    full(WhenFull::Evict)
        .thread([key("a", refund("old"))])
        .thread([key("c", take(1))])
        .after(left(["a", "b", "c"]))
        .bounded(3)
        .assert_atomic();
}

#[test]
fn a_refusal_marks_a_key_while_another_thread_charges_it() {
    full(WhenFull::Evict)
        .thread([key("a", take(2))])
        .thread([key("a", take(1))])
        .after([key("a", remaining())])
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_keys_borrow_the_last_loan() {
    full(WhenFull::Share)
        .before([key("c", take(1))])
        .thread([key("d", take(1))])
        .thread([key("e", take(1))])
        .assert_atomic();
}

/// Whatever the keys got and can still get beyond their three bursts of two must have been counted.
fn forgives_only_what_it_counts(race: Race<Buckets>, used_before: u64, keys: u64) {
    let forgiven = Step::new("forgiven", |table: &Buckets| table.pressure().forgiven_permits());
    race.after([forgiven]).after(left(["a", "b", "c"])).assert_always(move |outcome| {
        let forgiven = outcome.after[0];
        used_before + outcome.total() - forgiven == 2 * keys + forgiven
    });
}

#[test]
fn a_grant_races_its_keys_eviction() {
    let race = full(WhenFull::Evict).thread([key("a", take(1))]).thread([key("c", take(1))]);
    forgives_only_what_it_counts(race.bounded(2), 3, 3);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_threads_evict_for_one_key() {
    let race = full(WhenFull::Evict).thread([key("c", take(1))]).thread([key("c", take(1))]);
    forgives_only_what_it_counts(race.bounded(2), 3, 3);
}

/// `a` was evicted just as it had earned everything back. A waiter's grant that counted from before then
/// would earn that time again, on the new slot that the other thread is making.
#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_late_waiter_races_the_return_of_its_evicted_key() {
    let late = Step::new("take 1 from 500 ms ago", |limiter: &(dyn Limiter + 'static)| {
        let request = Request { backdate_nanos: 500_000_000, ..Request::take(1) };
        limiter.decide(request).verdict.is_ok().into()
    });
    Race::on(|| table(TokenBucket::builder(FREE), WhenFull::Share))
        .before([key("a", take(2)), advance_ms(1_000), key("b", take(2)), advance_ms(1_000)])
        .before([key("c", take(1)), reset("c")])
        .thread([key("a", late)])
        .thread([key("a", take(1))])
        .after([advance_ms(500), key("a", drain())])
        .bounded(2)
        .assert_always(|outcome| (1..=2).contains(&outcome.total()));
}

/// Sixteen slots in two groups. All but `a` have used two permits.
fn two_groups() -> Race<Buckets> {
    const OTHERS: [&str; 15] =
        ["d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q", "b"];
    let builder = || TokenBucket::builder(FREE).keyed().max_keys(5).hasher(Default::default());
    Race::on(move || builder().when_full(WhenFull::Evict).build().unwrap().into())
        .before([key("a", take(1))])
        .before(OTHERS.map(|name| key(name, take(2))))
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn in_two_groups_a_key_that_two_threads_evict_for_has_one_limit() {
    two_groups()
        .thread([key("c", take(2))])
        .thread([key("c", take(1))])
        .after([key("c", drain())])
        .bounded(2)
        .assert_always(|outcome| outcome.total() == 2);
}

#[test]
fn in_two_groups_a_stalled_grant_never_charges_the_key_that_evicted_it() {
    two_groups()
        .thread([key("a", refund("none")), key("a", take(1))])
        .thread([key("c", take(1))])
        .bounded(2)
        .assert_always(|outcome| outcome.threads == [vec![0, 1], vec![1]]);
}

fn batch(keys: [&'static str; 2]) -> Step<Buckets> {
    Step::new(format!("batch of {keys:?}"), move |table: &Buckets| {
        let mut verdicts = Vec::new();
        table.try_acquire_batch(keys.map(|key| (key, 1)), &mut verdicts);
        verdicts.iter().filter(|verdict| verdict.is_ok()).count() as u64
    })
}

#[test]
fn a_batch_is_not_refused_for_its_old_time() {
    full(WhenFull::Share)
        .thread([batch(["a", "b"])])
        .thread([advance_ms(1_000), key("a", take(1))])
        .after([key("a", drain()), key("b", drain())])
        .assert_always(|outcome| outcome.threads[0][0] >= 1 && outcome.total() == 3);
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_batch_races_the_reuse_of_its_keys_slot() {
    full(WhenFull::Refuse)
        .thread([batch(["a", "a"])])
        .thread([advance_ms(1_000), key("c", take(1))])
        .after([key("a", drain())])
        .bounded(2)
        .assert_always(|outcome| outcome.threads[0][0] + outcome.after[0] <= 2);
}

type OwnQuotas = Table<PerKeyQuotas<TokenBucket>>;

fn own(quota: Quota, step: Step<dyn Limiter>) -> Step<OwnQuotas> {
    let part = move |table: &OwnQuotas| Box::new(table.key_owned("a").quota(quota).unwrap()) as _;
    step.on(&format!("at {quota}"), part)
}

fn own_quotas() -> Race<OwnQuotas> {
    let builder = || TokenBucket::builder(FREE).keyed().per_key_quotas().max_keys(1);
    Race::on(move || Arc::new(builder().hasher(Default::default()).build().unwrap()))
}

const FAST: Quota = Quota::per_second(100).burst(4);

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_grant_races_a_change_of_its_keys_quota() {
    own_quotas()
        .before([own(FREE, take(1))])
        .thread([own(FREE, take(1))])
        .thread([own(PRO, take(1))])
        .after([own(PRO, drain())])
        .bounded(3)
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_status_stalls_across_two_changes_of_its_keys_quota() {
    own_quotas()
        .before([own(FREE, take(1))])
        .thread([own(FAST, remaining())])
        .thread([own(PRO, take(1)), own(FAST, take(1))])
        .bounded(2)
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_quotas_insert_one_key() {
    own_quotas()
        .thread([own(FREE, take(1))])
        .thread([own(PRO, take(1))])
        .after([own(PRO, drain())])
        .bounded(2)
        .assert_atomic();
}

fn pause(key: &'static str, seconds: u64) -> Step<OwnQuotas> {
    let pause = move |table: &OwnQuotas| {
        table.key(key).quota(FREE).unwrap().pause_for(Duration::from_secs(seconds));
        0
    };
    Step::new(format!("pause {key}"), pause).may_wait()
}

#[test]
fn a_tables_first_pause_races_a_status() {
    own_quotas().thread([own(FREE, remaining())]).thread([pause("a", 1)]).assert_atomic();
}

/// The pause of `c` keeps lookups from skipping the entries.
#[test]
fn a_pause_that_takes_over_an_entry_does_not_hold_its_last_key() {
    own_quotas()
        .before([pause("a", 1), pause("c", 60), advance_ms(5_000)])
        .thread([own(FREE, remaining())])
        .thread([pause("b", 1)])
        .assert_atomic();
}

#[test]
fn a_pause_races_the_end_of_the_last_one_being_forgotten() {
    own_quotas()
        .before([pause("a", 1), advance_ms(5_000)])
        .thread([own(FREE, remaining())])
        .thread([pause("a", 1)])
        .after([own(FREE, remaining())])
        .assert_atomic();
}

type Changing = Table<Adjustable<TokenBucket>>;

/// Gives the limit of the named plan, or zero if there is none.
fn limit_of(plan: &'static str) -> Step<Changing> {
    Step::new(format!("limit of {plan}"), move |table: &Changing| {
        table.key("a").plan(plan).map_or(0, |key| key.status().limit())
    })
}

fn add(plan: &'static str) -> Step<Changing> {
    let add = move |table: &Changing| table.set_plan(plan, FAST).map(|()| 0).unwrap();
    Step::new(format!("add {plan}"), add).may_wait()
}

fn remove(plan: &'static str) -> Step<Changing> {
    let remove = move |table: &Changing| table.remove_plan(plan).map(|()| 0).unwrap();
    Step::new(format!("remove {plan}"), remove).may_wait()
}

/// The places for plans are all taken, and that of `pro` is free again.
fn crowded() -> Race<Changing> {
    Race::on(|| {
        let table = table(TokenBucket::builder(FREE).adjustable(), WhenFull::Share);
        (2..32).for_each(|number| table.set_plan(&number.to_string(), FREE).unwrap());
        table
    })
    .before([pro("a", take(1)), remove("pro")])
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_plan_is_added_in_a_removed_ones_place_while_it_is_looked_up() {
    crowded().thread([limit_of("new")]).thread([add("new")]).assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_plan_is_added_in_a_removed_ones_place_while_its_key_leaves() {
    crowded()
        .thread([key("a", take(1))])
        .thread([add("new")])
        .after([key("a", drain())])
        .bounded(2)
        .assert_atomic();
}

fn with_room() -> Race<Changing> {
    Race::on(|| table(TokenBucket::builder(FREE).adjustable(), WhenFull::Share))
        .before([key("a", take(1))])
}

#[test]
fn a_plan_is_added_in_an_unused_place_while_it_is_looked_up() {
    with_room().thread([limit_of("new")]).thread([add("new")]).assert_atomic();
}

#[test]
fn a_plan_is_added_in_an_unused_place_while_a_key_moves_to_it() {
    let take = Step::new("take 1 on new", |table: &Changing| {
        table.key("a").plan("new").is_ok_and(|key| key.try_acquire(1).is_ok()).into()
    });
    with_room().thread([take]).thread([add("new")]).after([key("a", drain())]).assert_atomic();
}

#[test]
fn two_plans_are_added_at_once() {
    let race = with_room().thread([add("one")]).thread([add("two")]);
    race.after([limit_of("one"), limit_of("two")]).assert_always(|outcome| outcome.after == [4, 4]);
}

#[test]
fn a_plan_is_removed_while_it_is_looked_up() {
    let exists =
        Step::new("pro exists", |table: &Changing| table.key("a").plan("pro").is_ok().into());
    with_room().thread([exists]).thread([remove("pro")]).assert_atomic();
}

/// Choosing a plan and using it are two calls. If it is removed between them, the default plan applies.
#[test]
fn a_plan_is_removed_after_it_was_chosen() {
    let race = with_room().thread([limit_of("pro")]).thread([remove("pro")]);
    race.assert_always(|outcome| [0, 2, 5].contains(&outcome.total()));
}
