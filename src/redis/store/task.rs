//! A background task that starts on demand and ends with its owner.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::redis::unpoisoned;

/// A runtime that does not run an empty task in this time is taken to be standing still.
const STALL: Duration = Duration::from_millis(500);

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
    /// driving. Either way it is started again.
    pub(super) fn ensure<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce() -> F) {
        let mut running = unpoisoned(self.0.lock());
        if running.as_mut().is_some_and(Running::is_alive) {
            return;
        }
        // The old task ends first, so that it cannot undo the new one's work.
        *running = None;
        let runtime = Handle::current();
        *running = Some(Running { task: runtime.spawn(task()), probe: probe(&runtime), runtime });
    }
}

fn probe(runtime: &Handle) -> (JoinHandle<()>, Instant) {
    (runtime.spawn(async {}), Instant::now())
}

impl Running {
    fn is_alive(&mut self) -> bool {
        if self.probe.1.elapsed() > STALL {
            if !self.probe.0.is_finished() {
                return false;
            }
            self.probe = probe(&self.runtime);
        }
        !self.task.is_finished()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}
