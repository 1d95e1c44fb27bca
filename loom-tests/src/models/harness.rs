//! The harness itself finds what it claims to.

use crate::race::Race;
use crate::steps::Step;
use crate::sync::Ordering::{self, Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, Backoff};

type Words = [AtomicU64; 2];

fn load(word: usize, order: Ordering) -> Step<Words> {
    Step::new("load", move |words: &Words| words[word].load(order))
}

fn set(word: usize, order: Ordering) -> Step<Words> {
    Step::new("set", move |words: &Words| words[word].swap(1, order))
}

/// Loom alone never runs the second thread first. An exhaustive race fails if it misses an order.
#[test]
fn a_load_is_reordered_with_a_later_load_and_write() {
    Race::on(Words::default)
        .thread([load(0, Acquire)])
        .thread([load(0, Acquire), set(0, Release)])
        .assert_atomic();
}

#[test]
#[should_panic = "wrong outcome"]
fn a_relaxed_flag_publishes_nothing() {
    Race::on(Words::default)
        .thread([set(0, Relaxed), set(1, Relaxed)])
        .thread([load(1, Relaxed), load(0, Relaxed)])
        .assert_atomic();
}

#[test]
#[should_panic = "not lock-free"]
fn a_spin_lock_is_not_lock_free() {
    let lock_and_unlock = || {
        Step::new("lock and unlock", |lock: &AtomicU64| {
            while lock.swap(1, Acquire) == 1 {
                Backoff::new().spin();
            }
            lock.swap(0, Release)
        })
    };
    Race::on(AtomicU64::default)
        .thread([lock_and_unlock()])
        .thread([lock_and_unlock()])
        .assert_atomic();
}
