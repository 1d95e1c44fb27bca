use crate::base::Quota;
use crate::limiter::FixedWindow;
use crate::race::Race;
use crate::steps::*;

fn window(limit: u64) -> Race<FixedWindow> {
    Race::on(move || FixedWindow::new(Quota::per_second(limit)))
}

#[test]
fn two_threads_turn_the_window_at_once() {
    window(2)
        .before([take(2), advance_ms(1_000)])
        .thread([take(1), take(1)])
        .thread([take(1)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn the_window_turns_under_two_grants() {
    window(2)
        .before([take(1)])
        .thread([take(1)])
        .thread([take(2)])
        .thread([advance_ms(1_000)])
        .after([drain()])
        .assert_atomic();
}

#[test]
fn a_thread_stalls_across_two_turns() {
    window(2)
        .before([take(1)])
        .thread([take(1)])
        .thread([advance_ms(1_000), take(1), advance_ms(1_000), take(1)])
        .after([drain()])
        .assert_atomic();
}

#[test]
#[ignore = "slow: run by scripts/verify"]
fn a_refund_races_the_turn() {
    window(2)
        .before([take_as("old", 1)])
        .thread([refund("old")])
        .thread([take(2)])
        .thread([advance_ms(1_000), take(1)])
        .after([drain()])
        .assert_atomic();
}
