//! The default clock is anchored again while other threads read it.

use crate::anchor::{Anchored, Sources, UNANCHORED};
use crate::race::Race;
use crate::steps::*;
use crate::sync::Ordering;

/// A 2 GHz counter, and a system clock that stands still during the race.
#[derive(Clone, Copy)]
struct Machine {
    count: u64,
    nanos: u64,
}

impl Sources for Machine {
    fn count(&self) -> u64 {
        self.count
    }

    fn system_nanos(&self) -> u64 {
        self.nanos
    }

    fn has_counter(&self) -> bool {
        true
    }
}

const NOW: u64 = 1_000_000_000;

/// It was last anchored at zero, and the counter has since gained this much on the system's clock.
fn two_readers(gain_nanos: i64) {
    let anchored = || Anchored {
        anchor_nanos: 0.into(),
        rate: (1 << 63).into(),
        offset_nanos: 0.into(),
        busy: 0.into(),
        sample_count: 0.into(),
        sample_nanos: 0.into(),
        sample_rate: (1 << 63).into(),
    };
    let machine = Machine { count: 2 * NOW.saturating_add_signed(gain_nanos), nanos: NOW };
    let read = || Step::new("read", move |clock: &Anchored| clock.now_nanos(machine));
    Race::on(anchored)
        .thread([read()])
        .thread([read()])
        .after([read()])
        .assert_always(|outcome| outcome.threads == [[NOW], [NOW]] && outcome.after == [NOW]);
}

#[test]
fn no_reader_pairs_a_new_anchor_with_an_old_offset() {
    two_readers(5_000);
}

#[test]
fn no_reader_is_misled_by_a_counter_that_fell_behind() {
    two_readers(-500_000_000);
}

#[test]
fn two_threads_that_measure_the_rate_in_turn_use_whole_samples() {
    let unanchored = || Anchored {
        anchor_nanos: UNANCHORED.into(),
        rate: 0.into(),
        offset_nanos: 0.into(),
        busy: 0.into(),
        sample_count: 0.into(),
        sample_nanos: 0.into(),
        sample_rate: 0.into(),
    };
    let read_at = |nanos| {
        let machine = Machine { count: 2 * nanos, nanos };
        Step::new("read", move |clock: &Anchored| clock.now_nanos(machine))
    };
    let rate = Step::new("rate", |clock: &Anchored| clock.sample_rate.load(Ordering::Relaxed));
    Race::on(unanchored)
        .thread([read_at(NOW)])
        .thread([read_at(2 * NOW)])
        .after([rate])
        .assert_always(|outcome| outcome.after == [1 << 63]);
}
