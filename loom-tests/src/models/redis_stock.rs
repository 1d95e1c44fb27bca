//! A node's prepaid batches. Times are the stock's ticks, and a batch's stamp is its deadline.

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

fn left(now: u64) -> Step<Stock> {
    Step::new(format!("left at {now}"), move |stock: &Stock| stock.left(now))
}

#[test]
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
        .bounded(3)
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
        .bounded(3)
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
