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
    /// driving. Either way it is started again. On the caller's own runtime a task that stands
    /// still may only be behind a crowd, so it is left alone unless it `is_failing` anyway.
    pub(super) fn ensure<F: Future<Output = ()> + Send + 'static>(
        &self,
        is_failing: bool,
        task: impl FnOnce() -> F,
    ) {
        let mut running = unpoisoned(self.0.lock());
        if running.as_mut().is_some_and(|running| running.is_alive(is_failing)) {
            return;
        }
        // The old task ends first, so that it cannot undo the new one's work.
        *running = None;
        let runtime = Handle::current();
        *running = Some(Running { task: runtime.spawn(task()), probe: probe(&runtime), runtime });
    }

    /// Whether the task is on the caller's runtime, and so is sure to get its turn.
    pub(super) fn runs_here(&self) -> bool {
        let running = unpoisoned(self.0.lock());
        running.as_ref().is_some_and(|running| running.is_here() && !running.task.is_finished())
    }
}

fn probe(runtime: &Handle) -> (JoinHandle<()>, Instant) {
    (runtime.spawn(async {}), Instant::now())
}

impl Running {
    fn is_here(&self) -> bool {
        self.runtime.id() == Handle::current().id()
    }

    fn is_alive(&mut self, is_failing: bool) -> bool {
        if self.probe.1.elapsed() > STALL {
            if self.probe.0.is_finished() {
                self.probe = probe(&self.runtime);
            } else if is_failing || !self.is_here() {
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
