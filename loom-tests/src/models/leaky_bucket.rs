use crate::base::Quota;
use crate::limiter::LeakyBucket;
use crate::race::Race;
use crate::steps::*;

/// Lets one out each second. A reservation's delay says which turn it got.
fn shaper(queue: u64) -> Race<LeakyBucket> {
    Race::on(move || LeakyBucket::new(Quota::per_second(1).burst(queue))).after([reserve(1)])
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn three_threads_race_for_two_turns() {
    shaper(1).thread([reserve(1)]).thread([reserve(1)]).thread([reserve(1)]).assert_atomic();
}

#[test]
fn the_queue_drains_under_a_reservation() {
    shaper(1)
        .before([reserve(1), reserve(1)])
        .thread([reserve(1)])
        .thread([advance_ms(1_000), reserve(1), advance_ms(3_000), take(1)])
        .assert_atomic();
}

#[test]
fn a_cancelled_turn_is_never_given_to_two() {
    shaper(4)
        .before([reserve(1), reserve_as("queued", 1)])
        .thread([refund("queued"), reserve(1)])
        .thread([reserve(1)])
        .assert_atomic();
}

#[test]
fn two_cancellations_race_a_reservation() {
    shaper(4)
        .before([reserve(1), reserve_as("first", 1), reserve_as("second", 1)])
        .thread([refund("first")])
        .thread([refund("second")])
        .thread([reserve(1)])
        .assert_atomic();
}
