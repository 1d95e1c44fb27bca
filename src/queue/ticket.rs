//! A waiter's handle on its place in a queue.

use std::sync::Arc;
use std::task::Waker;

use super::fifo::{Claim, Lateness, Standing};
use super::table::Table;

/// A place in a queue. Dropping it leaves the queue, and wakes the next waiter if it was the front.
#[derive(Debug)]
pub(crate) struct Ticket {
    table: Arc<Table>,
    key: u64,
    claim: Claim,
    plan: usize,
    /// The limiter's clock when the holder last registered.
    now_nanos: u64,
    /// What the queue is to remember once the holder has left.
    pub(crate) lateness: Option<Lateness>,
    /// Whether leaving wakes a few more threads than the next, because the queue lags.
    pub(crate) wakes_extra_threads: bool,
    /// If the holder was served: how long until the same request could be served again.
    pub(crate) next_turn_in_nanos: Option<u64>,
}

impl Ticket {
    pub(super) fn new(table: Arc<Table>, key: u64, claim: Claim, plan: usize) -> Self {
        Self {
            table,
            key,
            claim,
            plan,
            now_nanos: 0,
            lateness: None,
            wakes_extra_threads: false,
            next_turn_in_nanos: None,
        }
    }

    /// Stores `waker`, skips fronts that are overdue, and says where the holder stands. A holder that
    /// is not in the queue, being new or skipped, takes its place there.
    pub(crate) fn register(&mut self, waker: &Waker, now_nanos: u64) -> Standing {
        self.now_nanos = now_nanos;
        let (waker, number) = (waker.clone(), self.claim.number);
        // Dropping a waker can drop its task, and with it another ticket, so it outlives the lock.
        let (standing, _old_waker) = self.table.with_new(self.key, |queue, to_wake| {
            let old_waker = queue.insert(self.claim, self.plan, waker);
            queue.skip_overdue(number, self.now_nanos, to_wake);
            (queue.standing(number, self.now_nanos), old_waker)
        });
        standing
    }

    /// Lets the holder be skipped unless it registers again within this time of the last.
    pub(crate) fn expect_poll_within(&self, nanos: u64) {
        self.table.with_existing(self.key, self.now_nanos, |queue, _| {
            queue.expect_poll_by(self.claim.number, self.now_nanos.saturating_add(nanos));
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let next_turn = self.next_turn_in_nanos.map(|nanos| (self.now_nanos, nanos));
        let _waker = self.table.with_existing(self.key, self.now_nanos, |queue, to_wake| {
            let waker = queue.leave(self.claim.number, next_turn, to_wake);
            queue.lateness = self.lateness.unwrap_or(queue.lateness);
            if self.wakes_extra_threads {
                queue.wake_extra_threads(to_wake);
            }
            waker
        });
    }
}
