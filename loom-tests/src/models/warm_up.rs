use std::time::Duration;

use crate::base::Quota;
use crate::limiter::{Limiter, SmoothLimiter};
use crate::race::Race;
use crate::steps::*;

/// From cold, the gaps are 280, 240 and 200 ms, so a delay shows both the queue and the warmth.
fn cold() -> Race<SmoothLimiter> {
    let builder = || SmoothLimiter::builder(Quota::per_second(10)).warm_up(Duration::from_secs(1));
    Race::on(move || builder().build().unwrap()).after([reserve(1), reserve(1)])
}

/// The time in which the head's `next` wraps: 2^39 ticks of about 119 ns.
pub(super) const LAP_MS: u64 = 65_420_875;

#[test]
#[ignore = "slow: run by scripts/verify"]
fn three_threads_warm_it_up() {
    cold().thread([reserve(1)]).thread([reserve(1)]).thread([reserve(1)]).assert_atomic();
}

#[test]
fn it_cools_under_a_grant() {
    cold()
        .before([reserve(2)])
        .thread([reserve(1)])
        .thread([advance_ms(600), take(1)])
        .assert_atomic();
}

#[test]
fn a_cancellation_races_a_reservation() {
    cold()
        .before([reserve(1), reserve_as("queued", 1)])
        .thread([refund("queued")])
        .thread([reserve(1)])
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn two_threads_move_the_anchor() {
    cold()
        .before([reserve(1), advance_ms(LAP_MS)])
        .thread([reserve(1)])
        .thread([reserve(1)])
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_grant_stalls_across_an_anchor_move() {
    cold()
        .before([reserve(1), advance_ms(300)])
        .thread([take(1)])
        .thread([advance_ms(LAP_MS - 300), reserve(1)])
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_first_grant_stalls_across_an_anchor_move() {
    cold().thread([take(1)]).thread([advance_ms(LAP_MS), reserve(1)]).assert_atomic();
}

#[test]
fn a_status_races_an_anchor_move() {
    let until_cold = |limiter: &SmoothLimiter| limiter.status().reset_after().as_millis() as u64;
    cold()
        .before([reserve(3), advance_ms(LAP_MS)])
        .thread([Step::new("time until cold", until_cold)])
        .thread([reserve(1)])
        .assert_atomic();
}
