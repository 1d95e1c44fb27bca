//! A call stalls while its slot's tag recurs. Here the counts of moves and of keys wrap at four.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::key_parts::{self, OLD, REFUSAL, attempt, store};
use super::keyed::{FREE, Table, key, table};
use crate::base::{Quota, Request};
use crate::keyed::plans::Target;
use crate::keyed::store::Store;
use crate::keyed::{PerKeyQuotas, WhenFull};
use crate::limiter::{Algorithm, Builder, FixedWindow, Limiter, SlidingLog, TokenBucket};
use crate::race::Race;
use crate::steps::*;

/// Key `b` stays live, so four keys in turn take the other slot, and the last is `a` again. It has one
/// permit left, or none if the racing grant came after its return.
///
/// The stalled runs stop the grant once, at each of its accesses. Loom adds no disturbance here, since a
/// stale tag and a stale head are as good as [`two_stalls`].
#[test]
fn a_grant_stalls_once_while_the_generation_wraps() {
    let next_key = |name| [advance_ms(1_000), key("b", take(1)), key(name, take(1))];
    Race::on(|| table(TokenBucket::builder(FREE), WhenFull::Admit))
        .before([key("a", take(1)), key("b", take(2))])
        .thread([key("a", take(1))])
        .thread(["c", "d", "e", "a"].into_iter().flat_map(next_key))
        .after([key("a", remaining()), advance_ms(2_000), key("a", remaining())])
        .bounded(0)
        .assert_always(|outcome| {
            outcome.threads[0] == [1] && matches!(outcome.after[..], [0 | 1, 0, 2])
        });
}

fn own<T: Algorithm + 'static>(
    quota: Quota,
    step: Step<dyn Limiter>,
) -> Step<Table<PerKeyQuotas<T>>> {
    let part = move |table: &Table<PerKeyQuotas<T>>| {
        Box::new(table.key_owned("a").quota(quota).unwrap()) as _
    };
    step.on(&format!("at {quota}"), part)
}

/// Four moves bring the tag back, with another quota. Each mover refunds its permit, so that the head can
/// recur as well.
fn moves_wrap<T: Algorithm + 'static>(builder: fn(Quota) -> Builder<T>, quota: fn(u64) -> Quota) {
    let visit = |number| [own(quota(number), take(1)), own(quota(number), refund(""))];
    let builder = move || builder(quota(1)).keyed().per_key_quotas().max_keys(1);
    Race::on(move || Arc::new(builder().hasher(Default::default()).build().unwrap()))
        .before(visit(1))
        .thread([own(quota(1), take_as("kept", 1))])
        .thread((2..6).flat_map(visit))
        .after([own(quota(1), remaining())])
        .bounded(1)
        .assert_atomic();
}

#[test]
fn a_buckets_grant_stalls_while_the_count_of_moves_wraps() {
    moves_wrap(TokenBucket::builder, |number| Quota::per_second(number).burst(50));
}

#[test]
fn a_windows_grant_stalls_while_the_count_of_moves_wraps() {
    moves_wrap(FixedWindow::builder, |number| Quota::per_second(50 + number));
}

/// One attempt at a grant, against four resets and returns of its key. It takes three preemptions to load
/// the head of one generation between two loads of the tag that agree.
fn two_stalls<T: Algorithm + 'static>(builder: fn(Quota) -> Builder<T>) -> Race<Store<T>> {
    let come_back = || {
        let come_back = |store: &Store<T>| {
            store.reset(OLD);
            store.decide(OLD, Target::Plan(0), Request::take(1)).verdict.is_ok().into()
        };
        Step::new("reset and take 1", come_back).may_wait()
    };
    store(builder)
        .before([key_parts::take(1)])
        .thread([attempt()])
        .thread((0..4).map(|_| come_back()))
        .after([key_parts::left(0)])
        .bounded(3)
}

/// Three permits, less the last return's, and less the attempt's if it came after that.
fn spends_once(granted: u64, left: u64) -> bool {
    left == 2 || left == 1 && granted == 1
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_stalls_across_the_wrap_cost_a_bucket_one_false_refusal() {
    static WAS_REFUSED: AtomicBool = AtomicBool::new(false);
    two_stalls(TokenBucket::builder).assert_always(|outcome| {
        WAS_REFUSED.fetch_or(outcome.threads[0] == [REFUSAL], Relaxed);
        outcome.threads[1] == [1; 4] && spends_once(outcome.threads[0][0], outcome.after[0])
    });
    assert!(WAS_REFUSED.load(Relaxed), "the search no longer reaches the refusal");
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_stalls_across_the_wrap_keep_a_log_inside_its_ring() {
    two_stalls(|_| SlidingLog::builder(Quota::per_second(3))).assert_always(|outcome| {
        outcome.threads[1] == [1; 4] && spends_once(outcome.threads[0][0], outcome.after[0])
    });
}
