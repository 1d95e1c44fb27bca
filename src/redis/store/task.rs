//! A background task that starts on demand and ends with its owner.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::redis::unpoisoned;

/// A runtime that does not run an empty task in this time is taken to be standing still.
const STALL: Duration = Duration::from_millis(500);
/// How far the task's runtime may lag behind the caller's.
const LEEWAY: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(super) struct Task(Mutex<Option<Running>>);

struct Running {
    task: JoinHandle<()>,
    runtime: Handle,
    /// An empty task on that runtime, and when it was spawned.
    probe: (JoinHandle<()>, Instant),
}

impl Task {
    /// Spawns the task on the caller's runtime unless it is running.
    ///
    /// A task dies with its runtime, and stands still on a single-threaded one that nobody is
    /// driving. Either way it is started again. But a task that seems to stand still may only be
    /// behind a crowd, so it is left alone unless the caller `may_restart` it.
    pub(super) fn ensure<F: Future<Output = ()> + Send + 'static>(
        &self,
        may_restart: bool,
        task: impl FnOnce() -> F,
    ) {
        let mut running = unpoisoned(self.0.lock());
        if running.as_mut().is_some_and(|running| running.is_alive(may_restart)) {
            return;
        }
        // The old task ends first, so that it cannot undo the new one's work.
        *running = None;
        let runtime = Handle::current();
        *running = Some(Running { task: runtime.spawn(task()), probe: probe(&runtime), runtime });
    }

    /// Whether the task is on a runtime that keeps up with the caller's, and so will get its turn.
    ///
    /// The two race. If they are one runtime, the task's side wins however long the queue is, since
    /// the caller's side goes through that queue too and then sleeps.
    pub(super) async fn keeps_up(&self) -> bool {
        let (own, theirs) = match &*unpoisoned(self.0.lock()) {
            Some(Running { task, runtime, .. }) if !task.is_finished() => {
                (tokio::spawn(async { sleep(LEEWAY).await }), runtime.spawn(async {}))
            }
            _ => return false,
        };
        own.await.is_ok() && theirs.is_finished()
    }
}

fn probe(runtime: &Handle) -> (JoinHandle<()>, Instant) {
    (runtime.spawn(async {}), Instant::now())
}

impl Running {
    fn is_alive(&mut self, may_restart: bool) -> bool {
        if self.probe.1.elapsed() > STALL {
            if self.probe.0.is_finished() {
                self.probe = probe(&self.runtime);
            } else if may_restart {
                return false;
            }
        }
        !self.task.is_finished()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
