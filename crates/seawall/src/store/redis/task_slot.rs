//! Holds one task of upkeep that no caller waits for.

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::redis::Failure;

/// Its task ends when it is dropped. A task that fails costs only time, so nobody is told.
pub(super) struct TaskSlot {
    runtime: Handle,
    task: Mutex<Option<AbortOnDropHandle<Result<(), Failure>>>>,
}

impl TaskSlot {
    pub(super) fn new(runtime: &Handle) -> Self {
        Self {
            runtime: runtime.clone(),
            task: Mutex::new(None),
        }
    }

    /// Ends the earlier task, if that is still running.
    pub(super) fn start(&self, task: impl Future<Output = Result<(), Failure>> + Send + 'static) {
        *self.task.lock() = Some(AbortOnDropHandle::new(self.runtime.spawn(task)));
    }

    pub(super) fn start_if_idle(
        &self,
        task: impl Future<Output = Result<(), Failure>> + Send + 'static,
    ) {
        if self
            .task
            .lock()
            .as_ref()
            .is_none_or(AbortOnDropHandle::is_finished)
        {
            self.start(task);
        }
    }
}
