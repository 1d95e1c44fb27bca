//! How long a server has kept us waiting, leaving out the time in which we were not listening.
//!
//! Real time cannot tell a silent server from a busy runtime: behind 30,000 other tasks, a reply can
//! lie unread for longer than the deadline. So the task that reads the replies counts ticks while it
//! waits, and skips those that it misses. Tokio polls the sockets whenever it fires timers, so each
//! counted tick is a moment at which a reply would have been seen.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::task::Task;

const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(25);

/// How much of a deadline a server must use up, by the stopwatch, to be blamed for missing it. The
/// rest allows for the ticks at either end, so that the verdict is in when the deadline comes.
pub(super) fn patience(deadline: Duration) -> Duration {
    deadline / 8 * 7
}

#[derive(Clone)]
pub(super) struct Stopwatch {
    reading: watch::Sender<Duration>,
    pub(super) tick: Duration,
}

impl Stopwatch {
    pub(super) fn new(deadline: Duration) -> Self {
        let tick = (deadline / 16).clamp(SHORTEST_TICK, LONGEST_TICK);
        Self { reading: watch::Sender::new(Duration::ZERO), tick }
    }

    pub(super) fn read(&self) -> Duration {
        *self.reading.borrow()
    }

    pub(super) fn ticks(&self) -> Interval {
        let mut ticks = interval_at(Instant::now() + self.tick, self.tick);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks
    }

    pub(super) fn advance(&self) {
        self.reading.send_modify(|reading| *reading += self.tick);
    }

    /// Counts ticks until `work` is done.
    pub(super) async fn time<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut ticks) = (pin!(work), self.ticks());
        loop {
            match select(&mut work, pin!(ticks.tick())).await {
                Either::Left((output, _)) => return output,
                Either::Right(_) => self.advance(),
            }
        }
    }

    /// Waits until `holds` is true of the reading. Returns false if `counter`, the task that counts
    /// the ticks, has ended or is held up on another runtime, which may never run again.
    pub(super) async fn until(&self, counter: &Task, holds: impl Fn(Duration) -> bool) -> bool {
        let mut readings = self.reading.subscribe();
        loop {
            let reading = *readings.borrow_and_update();
            if holds(reading) {
                return true;
            }
            let is_still = timeout(2 * LONGEST_TICK, readings.changed()).await.is_err();
            if is_still && !counter.keeps_up().await {
                return false;
            }
        }
    }
}
