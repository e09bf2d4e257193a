//! Where the two databases live.

use std::ops::Range;

use redb::{Database, StorageBackend};

use super::reserve::Reserve;
use crate::StoreError;
use crate::redb_store::pages::checked::{backend_fault, is_zero};

/// The format that this version writes. Format 1 has the same layout, but fewer kinds of event,
/// and no sums of stored bytes.
pub(crate) const FORMAT: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) enum DatabaseFile {
    Trees,
    Journal,
}

/// Fills an empty database, and says whether the file that it replaces has damaged rows that it lacks.
pub(crate) type Fill<'a> = dyn FnMut(&mut Database) -> Result<bool, StoreError> + 'a;

/// A folder, or a simulation of one.
pub(crate) trait Disk: Send + Sync + 'static {
    /// A file's bytes, without any lock.
    fn file(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError>;

    /// The same for writing. It is made if it is missing.
    fn writable(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError>;

    /// Replaces the tables' file with one that `fill` writes.
    fn rewrite(&self, _fill: &mut Fill<'_>) -> Result<(), StoreError> {
        Err(StoreError::Unavailable("its tables cannot be replaced".into()))
    }

    /// Makes parts of the tables' file read as zeros, durably, and removes any older copy of it.
    fn erase(&self, spans: &[Range<u64>]) -> Result<(), StoreError> {
        write_zeros(&*self.writable(DatabaseFile::Trees)?, spans)
    }

    /// The room that is set aside for deleting on a full disk.
    fn reserve(&self) -> Option<&Reserve> {
        None
    }

    /// Leaves the journal's file in place with nothing in it.
    fn empty_journal(&self) -> Result<(), StoreError>;

    /// Marks the store as being in [`FORMAT`], so that earlier versions refuse it.
    fn raise_format(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Lets another process finish copying the journal. Called before each commit to it.
    fn yield_to_readers(&self) {}
}

/// It reads first, so that it fills no hole in a sparse file.
pub(super) fn write_zeros(
    file: &dyn StorageBackend,
    spans: &[Range<u64>],
) -> Result<(), StoreError> {
    let mut page = [0; 4096];
    for offset in spans.iter().flat_map(|span| span.clone().step_by(4096)) {
        file.read(offset, &mut page).map_err(backend_fault)?;
        if !is_zero(&page) {
            file.write(offset, &[0; 4096]).map_err(backend_fault)?;
        }
    }
    file.sync_data().map_err(backend_fault)
}
