//! The output of a job that has not ended.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type ReadOutput = Box<dyn FnOnce() -> String + Send>;

/// What a running call or model request has produced so far. The job offers it, and the rules take
/// it if they stop the job. Clones share it.
#[derive(Clone, Default)]
pub struct PartialOutput(Arc<Mutex<Option<ReadOutput>>>);

impl PartialOutput {
    /// Says how to get the output. `read` runs on an actor's thread, so it must not wait.
    pub fn offer(&self, read: impl FnOnce() -> String + Send + 'static) {
        *self.slot() = Some(Box::new(read));
    }

    /// The output, unless it is blank.
    pub fn take(&self) -> Option<String> {
        let read = self.slot().take()?;
        Some(read()).filter(|output| !output.trim().is_empty())
    }

    fn slot(&self) -> MutexGuard<'_, Option<ReadOutput>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for PartialOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartialOutput").finish_non_exhaustive()
    }
}
