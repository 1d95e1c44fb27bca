use crate::base::Quota;
use crate::limiter::TokenBucket;
use crate::race::Race;
use crate::steps::*;

/// Earns a permit each second.
fn bucket(burst: u64) -> Race<TokenBucket> {
    Race::on(move || TokenBucket::new(Quota::per_second(1).burst(burst)))
}

#[test]
fn three_threads_race_for_two_permits() {
    bucket(2)
        .thread([take(1)])
        .thread([take(1)])
        .thread([take(1)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn weighted_grants_race_as_time_moves() {
    bucket(3)
        .thread([take(2), take(1)])
        .thread([take(2), advance_ms(1_000), take(1)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn a_stale_time_refuses_nobody() {
    bucket(2)
        .thread([take(1)])
        .thread([advance_ms(5_000), take(1)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn the_clock_moves_under_two_grants() {
    bucket(2)
        .before([take(1)])
        .thread([take(1)])
        .thread([take(1)])
        .thread([advance_ms(5_000)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn a_refund_races_grants_and_refusals() {
    bucket(2)
        .before([take_as("early", 1)])
        .thread([refund("early")])
        .thread([take(1)])
        .thread([take(2)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn refunds_race_the_refill() {
    bucket(2)
        .before([take_as("a", 1), take_as("b", 1)])
        .thread([refund("a"), take(2)])
        .thread([advance_ms(1_000), refund("b")])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn a_cancelled_reservation_races_a_new_one() {
    bucket(1)
        .before([take(1), reserve_as("queued", 1)])
        .thread([refund("queued"), reserve(1)])
        .thread([reserve(1)])
        .after([reserve(1)])
        .assert_atomic();
}
