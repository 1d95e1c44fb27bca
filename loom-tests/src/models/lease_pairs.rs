//! Each pair of the operations on a shard's lease, with no bound: spending, refilling, recalling,
//! refunding, and the passing of time, which expires a window's lease and refills a bucket.
//!
//! These race whole calls. The pairs that are too large for that are in `lease_parts`.
//!
//! The limit is 600 on one shard, so a lease holds three.

use crate::base::Quota;
use crate::clock::CheapClock;
use crate::limiter::{FixedWindow, Limiter, SlidingWindow, TokenBucket};
use crate::race::{Outcome, Race};
use crate::steps::*;

type Sharded = Box<dyn Limiter>;

const LIMIT: u64 = 600;
const LATER_MS: u64 = 2_000;

/// The race and the drain after it got all of `left`, and no more.
fn exactly(left: u64) -> impl Fn(&Outcome) -> bool {
    move |outcome| outcome.total() == left
}

/// What counts from the later time is at most the limit, and misses at most 1% of it.
fn nearly_the_limit(outcome: &Outcome) -> bool {
    (LIMIT - LIMIT / 100..=LIMIT).contains(&outcome.total())
}

macro_rules! pairs {
    ($($algorithm:ident: $builder:expr,)*) => {$(
        mod $algorithm {
            use super::*;

            /// Four permits are taken, and the lease has one left: taking one spends it, and taking
            /// two refills it.
            fn leased() -> Race<Sharded> {
                let builder = || $builder(Quota::per_second(LIMIT)).sharded().shards(1);
                Race::on(move || Box::new(builder().build().unwrap()) as Sharded)
                    .before([take(1), take(1), take_as("leased", 2)])
                    .after([drain()])
            }

            /// Only the lease's permit and three more are left, so taking four recalls the lease.
            fn nearly_empty() -> Race<Sharded> {
                leased().before([take(LIMIT - 8)])
            }

            #[test]
            fn spend_and_spend() {
                nearly_empty().thread([take(1)]).thread([take(1)]).assert_atomic();
            }

            #[test]
            fn spend_and_refund() {
                nearly_empty().thread([take(1)]).thread([refund("leased")]).assert_atomic();
            }

            #[test]
            fn spend_and_expiry() {
                leased()
                    .thread([take(1).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS)])
                    .assert_always(nearly_the_limit);
            }

            #[test]
            fn refill_and_refund() {
                let race = leased()
                    .before([take(10)])
                    .thread([take(2)])
                    .thread([refund("leased")]);
                // A sliding window's is searched whole in `lease_parts`.
                let race = if stringify!($algorithm) == "sliding" { race.bounded(3) } else { race };
                race.assert_always(exactly(LIMIT - 12));
            }

            #[test]
            fn refill_and_expiry() {
                leased()
                    .thread([take(2).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS)])
                    .assert_always(nearly_the_limit);
            }

            #[test]
            fn recall_and_refund() {
                nearly_empty().thread([take(4)]).thread([refund("leased")]).assert_always(exactly(6));
            }

            #[test]
            fn recall_and_expiry() {
                nearly_empty()
                    .thread([take(4).counted_from_ms(LATER_MS)])
                    .thread([advance_ms(LATER_MS)])
                    .assert_always(nearly_the_limit);
            }

            #[test]
            fn refund_and_expiry() {
                leased()
                    .thread([refund("leased")])
                    .thread([advance_ms(LATER_MS)])
                    .assert_always(nearly_the_limit);
            }

        }
    )*};
}

pairs! {
    bucket: TokenBucket::builder,
    cheap_clock: |quota| TokenBucket::builder(quota).clock(CheapClock),
    fixed: FixedWindow::builder,
    sliding: |quota| SlidingWindow::builder(quota).slots(1),
}
