//! The output of a job that has not ended.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Usage;

#[derive(Default)]
struct Slot {
    read: Option<Box<dyn FnOnce() -> String + Send>>,
    usage: Usage,
}

/// What a running call or model request has produced so far. The job offers it, and the rules take
/// it if they stop the job. Clones share it.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("PartialOutput {{ .. }}")]
pub struct PartialOutput(Arc<Mutex<Slot>>);

impl PartialOutput {
    /// Says how to get the output. `read` runs on an actor's thread, so it must not wait.
    pub fn offer(&self, read: impl FnOnce() -> String + Send + 'static) {
        self.slot().read = Some(Box::new(read));
    }

    /// Says what a model request has used that the rules have not been told of.
    pub fn set_usage(&self, usage: Usage) {
        self.slot().usage = usage;
    }

    pub(crate) fn take_usage(&self) -> Usage {
        std::mem::take(&mut self.slot().usage)
    }

    /// The output, unless it is blank.
    pub fn take(&self) -> Option<String> {
        let read = self.slot().read.take()?;
        Some(read()).filter(|output| !output.trim().is_empty())
    }

    fn slot(&self) -> MutexGuard<'_, Slot> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
