use crate::base::Quota;
use crate::limiter::SlidingWindow;
use crate::race::Race;
use crate::steps::*;

/// One slot of a second, so a ring of three entries. A permit counts until the next slot ends.
///
/// Afterwards, it shows how many permits count in each slot.
fn window(limit: u64) -> Race<SlidingWindow> {
    Race::on(move || SlidingWindow::builder(Quota::per_second(limit)).slots(1).build().unwrap())
        .after([remaining(), advance_ms(1_000), remaining(), advance_ms(1_000), drain()])
}

#[test]
fn two_threads_rotate_at_once() {
    window(2)
        .before([take(1), advance_ms(1_000)])
        .thread([take(1)])
        .thread([take(1)])
        .bounded(3)
        .assert_atomic();
}

#[test]
fn three_threads_rotate_at_once() {
    window(3)
        .before([take(1), advance_ms(1_000)])
        .thread([take(1)])
        .thread([take(1)])
        .thread([take(1)])
        .bounded(1)
        .assert_atomic();
}

#[test]
fn a_grant_races_the_end_of_its_slot() {
    window(3)
        .before([take(1)])
        .thread([take(1)])
        .thread([advance_ms(1_000), take(2)])
        .bounded(3)
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_rotation_stalls_for_a_lap_of_the_ring() {
    let next_slot = || [advance_ms(1_000), take(1)];
    window(3)
        .before([take(1), advance_ms(1_000)])
        .thread([take(1)])
        .thread([take(1)].into_iter().chain(next_slot()).chain(next_slot()).chain(next_slot()))
        .bounded(2)
        .assert_atomic();
}

#[test]
fn a_refusal_stalls_across_rotations() {
    window(3)
        .before([take(1), advance_ms(1_000), take(1)])
        .thread([take(1)])
        .thread([advance_ms(1_000), take(1), advance_ms(1_000), take(1)])
        .bounded(2)
        .assert_atomic();
}

#[test]
fn a_refund_races_a_rotation() {
    window(2)
        .before([take_as("old", 1), advance_ms(1_000)])
        .thread([refund("old")])
        .thread([take(1)])
        .bounded(3)
        .assert_atomic();
}

#[test]
fn a_late_refund_races_the_expiry_of_its_permit() {
    window(2)
        .before([take_as("old", 1), advance_ms(1_000), take(1)])
        .thread([refund("old")])
        .thread([advance_ms(1_000), take(1), take(1)])
        .bounded(2)
        .assert_atomic();
}

#[test]
fn two_late_refunds_race() {
    window(3)
        .before([take_as("a", 1), take_as("b", 1), advance_ms(1_000), take(1)])
        .thread([refund("a")])
        .thread([refund("b")])
        .assert_atomic();
}

#[test]
fn a_late_refund_stalls_until_its_entry_is_reused() {
    let next_slot = || [advance_ms(1_000), take(1)];
    window(3)
        .before([take_as("old", 1), advance_ms(1_000), take(1)])
        .thread([refund("old")])
        .thread(next_slot().into_iter().chain(next_slot()).chain(next_slot()))
        .bounded(2)
        .assert_atomic();
}
