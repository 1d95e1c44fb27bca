use crate::base::Quota;
use crate::limiter::SlidingLog;
use crate::race::Race;
use crate::steps::*;

/// Afterwards, it shows when the permits expire, to half a period.
pub(super) fn log(limit: u64) -> Race<SlidingLog> {
    Race::on(move || SlidingLog::new(Quota::per_second(limit))).after([
        remaining(),
        advance_ms(500),
        remaining(),
        advance_ms(500),
        drain(),
    ])
}

#[test]
fn weighted_grants_write_the_same_stamps() {
    log(3).thread([take(2)]).thread([take(1), take(1)]).bounded(3).assert_atomic();
}

#[test]
fn three_threads_race_for_two_expired_stamps() {
    log(2)
        .before([take(2), advance_ms(1_000)])
        .thread([take(1)])
        .thread([take(1)])
        .thread([take(1)])
        .bounded(2)
        .assert_atomic();
}

#[test]
fn a_grant_races_a_later_one() {
    log(2).thread([take(1)]).thread([advance_ms(500), take(1)]).assert_atomic();
}

#[test]
fn a_thread_stalls_for_a_lap_of_the_ring() {
    log(1)
        .thread([take(1)])
        .thread([take(1), advance_ms(1_000), take(1), advance_ms(1_000)])
        .bounded(3)
        .assert_atomic();
}

#[test]
fn a_refusal_stalls_while_its_stamp_is_overwritten() {
    log(2)
        .thread([take(1)])
        .thread([take(1), advance_ms(1_000), take(1), advance_ms(1_000), take(1)])
        .bounded(2)
        .assert_atomic();
}

#[test]
fn a_refund_races_a_grant() {
    log(3)
        .before([take_as("old", 1), advance_ms(500), take(1)])
        .thread([refund("old")])
        .thread([take(1)])
        .bounded(3)
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_refunds_race() {
    log(3)
        .before([take_as("a", 1), advance_ms(250), take_as("b", 1), advance_ms(250), take(1)])
        .thread([refund("a")])
        .thread([refund("b")])
        .bounded(3)
        .assert_atomic();
}

/// A refund that stalls part of the way can leave its permit with the stamp of a newer one.
#[test]
fn a_refund_races_the_expiry_of_its_permit() {
    log(2)
        .before([take_as("old", 1), advance_ms(500), take(1)])
        .thread([refund("old")])
        .thread([advance_ms(500), take(1), take(1)])
        .bounded(3)
        .assert_always(|outcome| {
            let granted: u64 = outcome.threads[1].iter().sum();
            granted + outcome.after[0] <= 1 && granted + outcome.after[2] == 2
        });
}

#[test]
fn a_grant_stalls_across_a_grant_and_its_refund() {
    log(2)
        .before([take_as("old", 1), advance_ms(500)])
        .thread([take(1)])
        .thread([take(1), refund("old")])
        .bounded(3)
        .assert_atomic();
}
