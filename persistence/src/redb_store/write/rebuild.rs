//! Replacing tables that have a damaged page with a copy of their sound rows.
//!
//! redb cannot write around such a page, and an index that has one cannot be read through. In the
//! copy the indexes are whole, and the damage is pinned on the trees that lost a row.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use redb::backends::FileBackend;
use redb::{ConcurrencyMode, StorageBackend};

use super::engine::{Engine, Open};
use crate::StoreError;
use crate::redb_store::fault::fault;
use crate::redb_store::files::disk::{DatabaseFile, Disk};
use crate::redb_store::pages::checked::{Pages, Role};
use crate::redb_store::read::view::View;
use crate::redb_store::tables::salvage::{Source, shrink};
use crate::redb_store::tables::{JournalState, transact};

/// How long a rebuild that failed, as for lack of room, is not tried again.
const PAUSE: Duration = Duration::from_secs(10);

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

impl Engine {
    /// Does `read`, and if that fails on a damaged page, rebuilds the tables and does it again.
    pub(crate) fn read<T>(
        &self,
        mut read: impl FnMut(&View) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let rebuilds = self.rebuilds.load(SeqCst);
        read(&self.view).or_else(|error| {
            if self.has_damaged_page() {
                let mut slot = self.database.lock();
                if self.has_damaged_page() {
                    // It logs its failure, and the caller is told of the damage.
                    let _ = self.rebuild(&mut slot);
                }
            }
            if self.rebuilds.load(SeqCst) == rebuilds { Err(error) } else { read(&self.view) }
        })
    }

    fn has_damaged_page(&self) -> bool {
        self.view.0.read().stored.as_ref().is_ok_and(|stored| stored.pages.is_damaged())
    }

    /// Whether this reader has had to make a copy of the tables.
    pub(crate) fn reads_a_copy(&self) -> bool {
        self.disk.is_none() && self.database.lock().is_some()
    }

    /// Reads of sound pages go on meanwhile, and so do commits until the memtable is full.
    pub(super) fn rebuild(&self, slot: &mut Option<Open>) -> Result<(), StoreError> {
        if let Some((_, error)) =
            self.failed_rebuild.lock().as_ref().filter(|it| it.0.elapsed() < PAUSE)
        {
            return Err(error.clone());
        }
        let stored = self.view.0.read().stored.clone();
        let rebuilt = match self.disk {
            None => stored.and_then(|stored| self.replace(slot, in_private(&Source::of(&stored)?))),
            Some(_) => self.disk().and_then(|disk| {
                tracing::error!("a page of the store is damaged, so its tables are being rebuilt");
                let copied =
                    in_place(&*disk, stored.ok().map(|it| (it.watermark.entry, it.journal)));
                // Even after a failure the file may be the new one, so the old is written no more.
                if let Some(old) = slot {
                    old.pages.retire();
                }
                if copied.is_err() {
                    self.shut(
                        slot,
                        StoreError::Unavailable("its tables are being reopened".into()),
                    );
                }
                let replaced = self.replace(slot, Open::writable(&*disk));
                if let Err(error) = &replaced {
                    self.fail(error);
                    self.shut(slot, error.clone());
                }
                copied.and(replaced)
            }),
        };
        rebuilt.inspect_err(|error| {
            tracing::error!(%error, "the store's tables could not be rebuilt");
            *self.failed_rebuild.lock() = Some((Instant::now(), error.clone()));
        })
    }

    fn replace(
        &self,
        slot: &mut Option<Open>,
        new: Result<Open, StoreError>,
    ) -> Result<(), StoreError> {
        // The old tables close last, so a read that fails for that sees that it must try again.
        let _old = slot.take();
        self.adopt(slot, new?)?;
        self.rebuilds.fetch_add(1, SeqCst);
        Ok(())
    }
}
