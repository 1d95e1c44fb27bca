//! With 400 permits for each shard, a lease holds two. Two quick calls on a core open one.

use crate::base::Quota;
use crate::clock::CheapClock;
use crate::limiter::{Builder, FixedWindow, Limiter, SlidingWindow, TokenBucket};
use crate::race::{Outcome, Race};
use crate::sharded::Shardable;
use crate::steps::*;

type Sharded = Box<dyn Limiter>;

/// Long enough for any permit to be earned back, or to expire.
const LATER_MS: u64 = 2_000;

fn sharded<T: Shardable + 'static>(builder: Builder<T>, shards: u64) -> Sharded {
    Box::new(builder.sharded().shards(shards as usize).build().unwrap())
}

/// Thread 0 has taken two permits, and its shard has leased two more.
fn leased(build: fn(Quota, u64) -> Sharded, shards: u64) -> Race<Sharded> {
    Race::on(move || build(Quota::per_second(400 * shards), shards)).before([take(1), take(1)])
}

/// The race and the drain after it got all of `left`, and no more.
fn exactly(left: u64) -> impl Fn(&Outcome) -> bool {
    move |outcome| outcome.total() == left
}

/// They got no more than `limit`, and missed at most 1% of it.
fn nearly(limit: u64) -> impl Fn(&Outcome) -> bool {
    move |outcome| (limit - limit / 100..=limit).contains(&outcome.total())
}

macro_rules! lease_models {
    ($($algorithm:ident: $builder:expr,)*) => {$(
        mod $algorithm {
            use super::*;

            fn leased(shards: u64) -> Race<Sharded> {
                super::leased(|quota, shards| sharded($builder(quota), shards), shards)
            }

            #[test]
            fn two_threads_refill_one_shard() {
                leased(1)
                    .before([take(2)])
                    .thread([take(1)])
                    .thread([take(1)])
                    .after([drain()])
                    .bounded(2)
                    .assert_always(exactly(396));
            }

            #[test]
            fn a_recall_races_spending() {
                leased(2)
                    .before([take(796)])
                    .thread([take(1)])
                    .thread([take(1)])
                    .after([drain()])
                    .bounded(3)
                    .assert_always(|outcome| outcome.threads[1] == [1] && outcome.total() == 2);
            }

            #[test]
            fn two_recalls_race_spending() {
                leased(1)
                    .before([take(395)])
                    .thread([take(1)])
                    .thread([take(3)])
                    .thread([take(3)])
                    .after([drain()])
                    .bounded(1)
                    .assert_always(exactly(3));
            }

            #[test]
            fn a_recall_races_a_refill() {
                leased(1)
                    .before([take(2)])
                    .thread([take(1), take(1)])
                    .thread([take(395)])
                    .after([drain()])
                    .bounded(2)
                    .assert_always(exactly(396));
            }

            #[test]
            fn a_leased_permit_is_refunded_during_a_recall() {
                leased(1)
                    .before([take_as("leased", 1), take(396)])
                    .thread([refund("leased")])
                    .thread([take(2)])
                    .after([drain()])
                    .bounded(3)
                    .assert_always(exactly(2));
            }

            #[test]
            fn an_old_lease_adds_nothing_to_a_full_limiter() {
                leased(2)
                    .thread([take(1).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS), take(800)])
                    .after([drain()])
                    .bounded(2)
                    .assert_always(nearly(800));
            }

            #[test]
            fn a_refill_stalls_until_the_limiter_is_full() {
                leased(1)
                    .before([take(2)])
                    .thread([take(1).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS), take(398)])
                    .after([drain()])
                    .bounded(2)
                    .assert_always(nearly(400));
            }

            #[test]
            fn a_first_lease_stalls_until_the_limiter_is_full() {
                leased(2)
                    .before([take(1).on_core(1)])
                    .thread([advance_ms(LATER_MS), take(797)])
                    .thread([take(1).counted_from_ms(LATER_MS)])
                    .after([drain().on_core(1)])
                    .bounded(2)
                    .assert_always(nearly(800));
            }
        }
    )*};
}

lease_models! {
    bucket: TokenBucket::builder,
    cheap_clock: |quota| TokenBucket::builder(quota).clock(CheapClock),
    fixed: FixedWindow::builder,
    sliding: |quota| SlidingWindow::builder(quota).slots(1),
}
