//! Where the two databases live.

use redb::{Builder, Database, StorageBackend};

use crate::StoreError;

/// The format that this version writes. Format 1 has the same layout, and fewer kinds of event.
pub(crate) const FORMAT: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) enum DatabaseFile {
    Trees,
    Journal,
}

/// A folder, or a simulation of one.
pub(crate) trait Disk: Send + Sync + 'static {
    /// A file's bytes, without any lock.
    fn file(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError>;

    /// Opens a database for writing.
    fn database(&self, file: DatabaseFile, builder: &mut Builder) -> Result<Database, StoreError>;

    /// Leaves the journal's file in place with nothing in it.
    fn empty_journal(&self) -> Result<(), StoreError>;

    /// Marks the store as being in [`FORMAT`], so that earlier versions refuse it.
    fn raise_format(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Lets another process finish copying the journal. Called before each commit to it.
    fn yield_to_readers(&self) {}
}
