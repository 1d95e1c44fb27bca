//! A background task that starts on demand and ends with its owner.

use std::sync::Mutex;

use tokio::task::JoinHandle;

use crate::redis::unpoisoned;

#[derive(Default)]
pub(super) struct Task(Mutex<Option<JoinHandle<()>>>);

impl Task {
    /// Spawns the task on the caller's runtime unless it is running. A task dies with its runtime,
    /// so this may start it more than once.
    pub(super) fn ensure<F: Future<Output = ()> + Send + 'static>(&self, task: impl FnOnce() -> F) {
        let mut handle = unpoisoned(self.0.lock());
        if handle.as_ref().is_none_or(JoinHandle::is_finished) {
            *handle = Some(tokio::spawn(task()));
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(handle) = unpoisoned(self.0.get_mut()) {
            handle.abort();
        }
    }
}
