//! The time that one call has left, across look-ups, connecting and redirections.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep_until};

use super::stopwatch::{Stopwatch, patience};
use super::task::Task;

pub(super) struct Call {
    pub(super) began: Instant,
    pub(super) deadline: Instant,
    /// How much longer servers may keep the call waiting, by their [`Stopwatch`].
    pub(super) patience: Duration,
    /// Whether some of its time went in this node's own queue, which is no server's fault.
    pub(super) queued: bool,
    /// Whether its next command need not queue, because it only repeats one that did. Otherwise a
    /// lasting crowd would keep a script that the server has lost from ever being sent.
    pub(super) keeps_turn: bool,
    /// Whether it is sent even while the breaker is open.
    pub(super) is_probe: bool,
}

/// Why a wait ended without what it was for.
pub(super) enum Expired {
    /// The servers have used up the call's time.
    Waited,
    /// The task that would have read the reply is not being run.
    Unattended,
}

impl Call {
    pub(super) fn new(limit: Duration) -> Self {
        let (began, patience) = (Instant::now(), patience(limit));
        Self {
            began,
            deadline: began + limit,
            patience,
            queued: false,
            keeps_turn: false,
            is_probe: false,
        }
    }

    pub(super) fn probe(limit: Duration) -> Self {
        Self { is_probe: true, ..Self::new(limit) }
    }

    /// When the call gives up queueing. Sent any later, it might be charged and miss its answer.
    pub(super) fn last_start(&self) -> Instant {
        self.deadline - (self.deadline - self.began) / 4
    }

    pub(super) fn spend(&mut self, waited: Duration) {
        self.patience = self.patience.saturating_sub(waited);
    }

    pub(super) fn is_over(&self) -> bool {
        self.patience.is_zero() && Instant::now() >= self.deadline
    }

    /// Waits for `event`, which has been awaited since the stopwatch read `since`.
    ///
    /// The wait ends at the deadline, or later by as much as `counter` was kept from running.
    pub(super) async fn wait<T>(
        &self,
        event: impl Future<Output = T>,
        (stopwatch, counter): (&Stopwatch, &Task),
        since: Duration,
    ) -> Result<T, Expired> {
        let expiry = async {
            sleep_until(self.deadline).await;
            Box::pin(stopwatch.until(counter, |now| now >= since + self.patience)).await
        };
        match select(pin!(event), pin!(expiry)).await {
            Either::Left((output, _)) => Ok(output),
            Either::Right((true, _)) => Err(Expired::Waited),
            Either::Right((false, _)) => Err(Expired::Unattended),
        }
    }
}
