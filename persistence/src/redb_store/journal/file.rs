//! The journal's file, which keeps a size that it has reached.
//!
//! redb shrinks a file that has emptied, and syncs each time that it grows one. A journal empties
//! twice a second, so a commit of a few pages would often wait for several syncs.

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

/// Past this size it does shrink, since a reading process copies all of it.
const KEPT_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(super) struct JournalFile {
    file: Box<dyn StorageBackend>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The length that redb has asked for.
    length: u64,
    real_length: u64,
    is_synced: bool,
}

impl JournalFile {
    /// `file` must be empty.
    pub(super) fn new(file: Box<dyn StorageBackend>) -> Self {
        Self { file, state: Mutex::default() }
    }
}

impl StorageBackend for JournalFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.state.lock().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(offset, out)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut state = self.state.lock();
        let real_length = length.max(state.real_length.min(KEPT_BYTES));
        if real_length != state.real_length {
            state.is_synced = false;
            self.file.set_len(real_length)?;
        }
        (state.length, state.real_length) = (length, real_length);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let mut state = self.state.lock();
        if !state.is_synced {
            self.file.sync_data()?;
            state.is_synced = true;
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.state.lock().is_synced = false;
        self.file.write(offset, data)
    }
}
