//! Each pair of operations on a sliding log's stamps, with no bound. `sliding_log` has longer races.
//!
//! Here the counts of laps and of refunds wrap at four.

use super::sliding_log::log;
use crate::limiter::SlidingLog;
use crate::race::Race;
use crate::steps::*;

/// One permit of two counts, and is half a period old.
fn half_used() -> Race<SlidingLog> {
    log(2).before([take_as("old", 1), advance_ms(500)])
}

#[test]
fn grant_and_grant() {
    half_used().thread([take(1)]).thread([take(1)]).assert_atomic();
}

#[test]
fn weighted_grant_and_grant() {
    log(3).thread([take(2)]).thread([take(1)]).assert_atomic();
}

#[test]
fn grant_and_status() {
    half_used().thread([take(1)]).thread([remaining()]).assert_atomic();
}

#[test]
fn grant_and_refusal() {
    half_used().thread([take(1)]).thread([take(2)]).assert_atomic();
}

#[test]
fn grant_and_expiry() {
    half_used().thread([take(2)]).thread([advance_ms(500)]).assert_atomic();
}

#[test]
fn refund_and_grant() {
    half_used().thread([refund("old")]).thread([take(1)]).assert_atomic();
}

#[test]
fn refund_and_status() {
    half_used().before([take(1)]).thread([refund("old")]).thread([remaining()]).assert_atomic();
}

#[test]
fn refund_and_refusal() {
    half_used().before([take(1)]).thread([refund("old")]).thread([take(2)]).assert_atomic();
}

#[test]
fn refund_and_refund() {
    let race = half_used().before([take_as("new", 1)]);
    race.thread([refund("old")]).thread([refund("new")]).assert_atomic();
}

#[test]
fn refund_and_expiry() {
    half_used().thread([refund("old")]).thread([advance_ms(500)]).assert_atomic();
}

/// The ring has four places, so the sixteenth grant brings the count of laps back to zero.
#[test]
fn two_grants_and_the_wrap_of_the_lap() {
    log(2)
        .before((0..15).flat_map(|_| [take(1), advance_ms(1_000)]))
        .thread([take(1)])
        .thread([take(1)])
        .assert_always(|outcome| outcome.threads == [[1], [1]] && outcome.after == [0, 0, 0, 0, 2]);
}

#[test]
fn a_grant_and_the_wrap_of_the_count_of_refunds() {
    half_used()
        .before((0..3).flat_map(|_| [take_as("brief", 1), refund("brief")]))
        .thread([refund("old")])
        .thread([take(1)])
        .assert_always(|outcome| outcome.threads == [[0], [1]] && outcome.after == [1, 0, 1, 0, 2]);
}
