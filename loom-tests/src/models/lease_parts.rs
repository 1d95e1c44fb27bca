//! The steps of the lease protocol, raced in pairs with no bound, without the decisions around them.
//!
//! This module mounts the protocol's files itself, so that it can call their private steps. The limit
//! is 800 on one shard, so a shard leases four permits, or one handle two.

#[allow(dead_code)]
#[path = "../../../src/sharded/leases.rs"]
mod leases;
#[allow(dead_code)]
#[path = "../../../src/sharded/pool.rs"]
mod pool;
#[path = "../../../src/sharded/shard.rs"]
mod shard;

use leases::Leases;
use pool::Holder;

use crate::base::{Clock, Permit, Quota, Request};
use crate::clock::{CheapClock, DefaultClock};
use crate::limiter::{Decide, Plain};
use crate::race::{Outcome, Race};
use crate::rule::{FixedRule, Leasing, Options, SlidingRule, TokenRule};
use crate::steps::{Step, advance_ms};

const LIMIT: u64 = 800;
/// What is left at the start. A lease always follows a grant.
const REST: u64 = LIMIT - 10;
const LATER_MS: u64 = 2_000;

fn spend<R: Leasing + 'static, C: Clock + 'static>() -> Step<Leases<R, C>> {
    Step::new("spend", |leases: &Leases<R, C>| leases.spend(1).map_or(0, |permit| permit.count()))
}

fn refill<R: Leasing + 'static, C: Clock + 'static>() -> Step<Leases<R, C>> {
    Step::new("refill", |leases: &Leases<R, C>| {
        leases.refill(leases.own_shard());
        0
    })
}

fn recall<R: Leasing + 'static, C: Clock + 'static>() -> Step<Leases<R, C>> {
    Step::new("recall", |leases: &Leases<R, C>| {
        leases.recall();
        0
    })
}

/// Takes from the shared limit alone.
fn grant<R: Leasing + 'static, C: Clock + 'static>(n: u64) -> Step<Leases<R, C>> {
    Step::new(format!("grant {n}"), move |leases: &Leases<R, C>| {
        leases.pool.ask(Request::take(n)).verdict.map_or(0, |permit| permit.count())
    })
}

/// Refunds one of the permits that were granted at zero.
fn refund<R: Leasing + 'static, C: Clock + 'static>() -> Step<Leases<R, C>> {
    Step::new("refund", |leases: &Leases<R, C>| {
        leases.pool.shared.credit(&Permit::new(1, 0), 1);
        0
    })
}

/// Gives the permits that a handle could then spend.
fn open_handle<R: Leasing + 'static, C: Clock + 'static>() -> Step<Leases<R, C>> {
    Step::new("open a handle", |Leases { pool, .. }: &Leases<R, C>| {
        let has_lease = pool.open(Holder::Handle) && pool.prepay(Holder::Handle, true).is_some();
        u64::from(has_lease) * pool.lease_size(Holder::Handle)
    })
}

/// Takes everything that the shard and the shared limit still grant.
fn drain<R: Leasing + 'static, C: Clock + 'static>() -> Step<Leases<R, C>> {
    Step::new("drain", |leases: &Leases<R, C>| {
        let leased = std::iter::from_fn(|| leases.spend(1)).count() as u64;
        leases.recall();
        let sizes = (0..10).rev().map(|power| 1 << power);
        leased + sizes.filter(|&n| leases.pool.ask(Request::take(n)).verdict.is_ok()).sum::<u64>()
    })
}

fn exactly_the_rest(outcome: &Outcome) -> bool {
    outcome.total() == REST
}

macro_rules! parts {
    ($($algorithm:ident: $rule:ty, $clock:ident;)*) => {$(
        mod $algorithm {
            use super::*;

            fn closed() -> Race<Leases<$rule, $clock>> {
                let options = Options { slots: 1, ..Options::DEFAULT };
                let plain = move || Plain::new(Quota::per_second(LIMIT), options, $clock).unwrap();
                Race::on(move || Leases::new(plain(), 1)).before([grant(LIMIT - REST)]).after([drain()])
            }

            fn open() -> Race<Leases<$rule, $clock>> {
                closed().before([refill()])
            }

            #[test]
            fn spend_and_refill() {
                open().thread([spend()]).thread([refill()]).assert_always(exactly_the_rest);
            }

            #[test]
            fn spend_and_recall() {
                open().thread([spend()]).thread([recall()]).assert_always(exactly_the_rest);
            }

            /// A window's lease would look expired under the mark of the one before it.
            #[test]
            fn whoever_sees_a_new_lease_can_spend_it() {
                let look = Step::new("leased", |leases: &Leases<$rule, $clock>| leases.own_shard().lease().permits());
                let race = closed().before([advance_ms(LATER_MS), grant(1)]).thread([refill()]);
                race.thread([look, spend()]).assert_always(|outcome| outcome.threads[1] != [4, 0]);
            }

            #[test]
            fn refill_and_refill() {
                open().thread([refill()]).thread([refill()]).assert_always(exactly_the_rest);
            }

            #[test]
            fn opening_and_opening() {
                closed().thread([refill()]).thread([refill()]).assert_always(exactly_the_rest);
            }

            #[test]
            fn refill_and_recall() {
                open().thread([refill()]).thread([recall()]).assert_always(exactly_the_rest);
            }

            #[test]
            fn recall_and_recall() {
                open().thread([recall()]).thread([recall()]).assert_always(exactly_the_rest);
            }

            #[test]
            fn refill_and_grant() {
                open().thread([refill()]).thread([grant(REST - 2)]).assert_always(exactly_the_rest);
            }

            #[test]
            fn refill_and_refund() {
                let race = open().thread([refill()]).thread([refund()]);
                race.assert_always(|outcome| outcome.total() == REST + 1);
            }

            /// The lease is old, so none of it may be spent on top of the whole limit.
            #[test]
            fn recall_and_grant_once_the_limit_is_full_again() {
                // A window turns before the race. Its turning has models of its own.
                let first = u64::from(<$rule>::EXPIRES);
                open()
                    .before([advance_ms(LATER_MS), grant(first)])
                    .thread([spend(), recall()])
                    .thread([grant(LIMIT - first)])
                    .assert_always(move |outcome| {
                        (LIMIT - LIMIT / 100..=LIMIT).contains(&(first + outcome.total()))
                    });
            }

            /// The count of claims has two bits here, and the race's claim is the fourth.
            #[test]
            fn spend_and_the_wrap_of_the_claims() {
                open()
                    .before([refill(), refill()])
                    .thread([spend()])
                    .thread([refill()])
                    .assert_always(exactly_the_rest);
            }

            #[test]
            fn two_handles_open_in_the_last_place() {
                closed().thread([open_handle()]).thread([open_handle()]).assert_always(|outcome| {
                    outcome.total() == REST && outcome.after == [REST - 2]
                });
            }

            #[test]
            fn a_handle_and_a_shard_open() {
                closed().thread([open_handle()]).thread([refill()]).assert_always(exactly_the_rest);
            }

            #[test]
            fn a_handle_opens_during_a_recall() {
                open().thread([open_handle()]).thread([recall()]).assert_always(exactly_the_rest);
            }

            /// A bucket's lease is still good at the later time, and a window's may not be.
            #[test]
            fn a_handle_opens_as_the_limit_fills_again() {
                // Only a bucket's grant depends on what is held back.
                let n = if <$rule>::EXPIRES { 0 } else { LIMIT - 1 };
                let race = closed().thread([open_handle()]);
                race.thread([advance_ms(LATER_MS), grant(n)]).assert_always(|outcome| {
                    let expired = if <$rule>::EXPIRES { outcome.threads[0][0] } else { 0 };
                    (LIMIT - LIMIT / 100..=LIMIT + expired).contains(&outcome.total())
                });
            }
        }
    )*};
}

parts! {
    bucket: TokenRule, DefaultClock;
    cheap_clock: TokenRule, CheapClock;
    fixed: FixedRule, DefaultClock;
    sliding: SlidingRule, DefaultClock;
}
