//! Replacing tables that have a damaged page with a copy of their sound rows.
//!
//! redb cannot write around such a page, and an index that has one cannot be read through. In the
//! copy the indexes are whole, and the damage is pinned on the trees that lost a row.

use redb::backends::FileBackend;
use redb::{ConcurrencyMode, StorageBackend};

use super::open::Open;
use crate::StoreError;
use crate::redb_store::fault::fault;
use crate::redb_store::files::disk::{DatabaseFile, Disk};
use crate::redb_store::pages::checked::{Pages, Role};

use crate::redb_store::tables::salvage::{Source, shrink};
use crate::redb_store::tables::{JournalState, transact};

/// Beside an empty journal, tables that have lost their watermark can start again from 0.
pub(crate) fn progress_if_empty(
    journal: Result<Box<dyn StorageBackend>, StoreError>,
) -> Option<(u64, JournalState)> {
    let is_empty = journal.map_or(true, |file| file.len().is_ok_and(|length| length == 0));
    is_empty.then_some((0, JournalState::Sealed))
}

/// The last commit of tables that nothing is writing.
pub(crate) fn source(
    file: Box<dyn StorageBackend>,
    progress: Option<(u64, JournalState)>,
) -> Result<Source, StoreError> {
    let pages = Pages::new(file, Role::Writer);
    let commit = pages.read_commit()?;
    Source::new(pages, commit, progress)
}

pub(crate) fn in_place(
    disk: &dyn Disk,
    progress: Option<(u64, JournalState)>,
) -> Result<(), StoreError> {
    let source = source(disk.file(DatabaseFile::Trees)?, progress)?;
    disk.rewrite(&mut |database| {
        let is_lossy = source.copy_to(database)?;
        shrink(database).map(|()| is_lossy)
    })
}

/// For a reader, which must leave the store as it is. The copy is a temporary file with no name.
pub(crate) fn in_private(source: &Source) -> Result<Open, StoreError> {
    let file = FileBackend::new(tempfile::tempfile().map_err(fault)?);
    let open =
        Open::new(Pages::new(Box::new(file), Role::Writer), ConcurrencyMode::ExclusiveWriter)?;
    source.copy_to(open.database())?;
    // Only a durable commit shows in the header, from which a backup reads.
    transact(open.database(), |_| Ok(()))?;
    Ok(open)
}
