//! The default clock is anchored again while other threads read it.

use crate::anchor::{Anchored, Sources};
use crate::race::Race;
use crate::steps::*;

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
