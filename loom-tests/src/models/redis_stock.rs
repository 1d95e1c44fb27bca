//! A node's prepaid batches. Times are the stock's ticks, and a batch's stamp is its deadline.
//!
//! The operations are a take, a fetch (claim, fill and release), a fetch that fails, and a reading of
//! what is left. Each pair in which one writes has a model with no bound.

use crate::race::Race;
use crate::steps::Step;
use crate::stock::Stock;

/// Gives the stamp of the batch that the permits came from, or zero.
fn take(n: u64, now: u64) -> Step<Stock> {
    Step::new(format!("take {n} at {now}"), move |stock: &Stock| stock.take(n, now).unwrap_or(0))
}

/// Fetches a batch if it can claim the stock, and gives the permits that this added.
fn fetch(permits: u64, deadline: u64, now: u64) -> Step<Stock> {
    Step::new(format!("fetch {permits} until {deadline}"), move |stock: &Stock| {
        if !stock.claim(1, now) {
            return 0;
        }
        let dropped = stock.fill(permits, deadline, deadline, now);
        stock.release();
        permits - dropped
    })
}

/// Claims the stock and gives it up, as a fetch does when Redis has nothing. Gives one for a claim.
fn fail_to_fetch(now: u64) -> Step<Stock> {
    Step::new("fail to fetch".to_owned(), move |stock: &Stock| {
        u64::from(stock.claim(1, now).then(|| stock.release()).is_some())
    })
}

fn left(now: u64) -> Step<Stock> {
    Step::new(format!("left at {now}"), move |stock: &Stock| stock.left(now))
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn three_threads_share_two_batches() {
    Race::on(Stock::new)
        .before([fetch(1, 10, 0), fetch(1, 20, 0)])
        .thread([take(1, 0)])
        .thread([take(1, 0)])
        .thread([take(1, 0)])
        .after([left(0)])
        .bounded(3)
        .assert_atomic();
}

#[test]
fn two_fetchers_lose_no_batch() {
    Race::on(Stock::new)
        .thread([fetch(1, 10, 0)])
        .thread([fetch(2, 20, 0)])
        .after([left(0)])
        .assert_always(|outcome| outcome.total() == 2 * outcome.after[0] && outcome.total() > 0);
}

/// The taker read the time before the old batch ended. It may get a permit of either batch, but an
/// old permit must not carry the new stamp, or a refund would credit a window that never counted it.
#[test]
fn a_taker_stalls_while_its_batch_is_replaced() {
    Race::on(Stock::new)
        .before([fetch(1, 10, 0), fetch(1, 30, 0), take(1, 20)])
        .thread([take(1, 5)])
        .thread([fetch(3, 40, 20)])
        .after([left(20)])
        .assert_always(|outcome| {
            let (stamp, added, left) =
                (outcome.threads[0][0], outcome.threads[1][0], outcome.after[0]);
            match (added, left) {
                (3, 3) => stamp == 10,
                (2, 2) => stamp > 0,
                // The taker looked at both batches before the new one came, and asks Redis.
                (2, 3) => stamp == 0,
                _ => false,
            }
        });
}

#[test]
fn two_takers_share_the_last_permits() {
    Race::on(Stock::new)
        .before([fetch(3, 10, 0), fetch(1, 20, 0)])
        .thread([take(2, 0), take(1, 0)])
        .thread([take(2, 0), take(1, 0)])
        .after([left(0)])
        .assert_atomic();
}

#[test]
fn a_taker_after_a_deadline_leaves_that_batch_to_one_before_it() {
    Race::on(Stock::new)
        .before([fetch(1, 10, 0), fetch(1, 20, 0)])
        .thread([take(1, 9)])
        .thread([take(1, 10), take(1, 10)])
        .after([left(0)])
        .assert_atomic();
}

/// The taker may see the batch before its stamp, and then has the older stamp, which here is zero.
#[test]
fn a_taker_meets_the_first_batch() {
    Race::on(Stock::new)
        .thread([Step::new("take".to_owned(), |stock: &Stock| {
            u64::from(stock.take(1, 0).is_some())
        })])
        .thread([fetch(2, 10, 0)])
        .after([left(0)])
        .assert_atomic();
}

/// The fetch replaces the lower batch, whose one permit is either taken or dropped, and never both.
#[test]
fn a_permit_of_a_replaced_batch_is_taken_or_dropped() {
    Race::on(Stock::new)
        .before([fetch(1, 10, 0), fetch(5, 20, 0)])
        .thread([take(1, 0)])
        .thread([Step::new("replace".to_owned(), |stock: &Stock| stock.fill(3, 30, 30, 0))])
        .after([left(0)])
        .assert_always(|outcome| {
            let (taken, dropped) = (u64::from(outcome.threads[0][0] > 0), outcome.threads[1][0]);
            taken + dropped + outcome.after[0] == 9
        });
}

#[test]
fn a_fetch_that_fails_leaves_the_claim_free() {
    for rival in [fetch(1, 10, 0), fail_to_fetch(0)] {
        Race::on(Stock::new)
            .thread([fail_to_fetch(0)])
            .thread([rival])
            .after([fail_to_fetch(0)])
            .assert_always(|outcome| outcome.after[0] == 1 && outcome.total() >= 2);
    }
}

#[test]
fn a_fetch_that_fails_takes_nothing_from_a_taker() {
    Race::on(Stock::new)
        .before([fetch(1, 10, 0)])
        .thread([fail_to_fetch(0)])
        .thread([take(1, 0)])
        .after([left(0)])
        .assert_atomic();
}

#[test]
fn a_reading_races_a_take_or_a_fetch() {
    for writer in [take(1, 0), fetch(4, 20, 0), fail_to_fetch(0)] {
        Race::on(Stock::new)
            .before([fetch(2, 10, 0)])
            .thread([left(0)])
            .thread([writer])
            .after([left(0)])
            .assert_atomic();
    }
}
