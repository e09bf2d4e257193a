//! Backing up and compacting, which both copy every sound row into a new file.

use std::path::Path;

use crate::StoreError;
use crate::redb_store::files::disk::{DatabaseFile, Disk};
use crate::redb_store::files::folder::{self, Folder};
use crate::redb_store::journal;
use crate::redb_store::memtable::Memtable;
use crate::redb_store::read::view::View;
use crate::redb_store::tables::salvage::{Source, shrink};
use crate::redb_store::tables::{JournalState, Watermark, blobs, transact};
use crate::redb_store::write::writer::Writer;
use crate::redb_store::write::{checkpoint, rebuild};

pub(crate) fn backup(view: &View, dir: &Path) -> Result<(), StoreError> {
    let layers = view.0.read().clone();
    let source = Source::of(layers.stored.as_ref().map_err(Clone::clone)?)?;
    copy(&source, dir, layers.format, |_, _| layers.memtables().rev().cloned().collect())
}

/// Backs up a store that does not open. Gives the reason if its journal had to be left out.
pub(crate) fn salvage(from: &Path, dir: &Path) -> Result<Option<StoreError>, StoreError> {
    folder::check_format(from)?;
    let folder = Folder::open(from)?;
    let source =
        rebuild::source(folder.file(DatabaseFile::Trees)?, Some((0, JournalState::InUse)))?;
    let mut unread = None;
    copy(&source, dir, folder.format, |watermark, state| {
        let replayed = journal::replay(folder.file(DatabaseFile::Journal), watermark, state);
        Vec::from_iter(replayed.map_err(|error| unread = Some(error)))
    })?;
    Ok(unread)
}

pub(crate) fn compact(dir: &Path) -> Result<(), StoreError> {
    folder::check_format(dir)?;
    Writer::in_folder(dir)?.close();
    let folder = Folder::open(dir)?;
    rebuild::in_place(&folder, rebuild::progress_if_empty(folder.file(DatabaseFile::Journal)))
}

/// Makes a sealed store of `source` and of the memtables that follow it, oldest first.
fn copy(
    source: &Source,
    dir: &Path,
    format: u32,
    mut memtables: impl FnMut(Watermark, JournalState) -> Vec<Memtable>,
) -> Result<(), StoreError> {
    let mut is_unerased = false;
    Folder::create(dir, format, &mut |database| {
        source.copy_to(database)?;
        transact(database, |tables| {
            let (mut watermark, state) = tables.progress()?;
            for memtable in memtables(watermark, state) {
                checkpoint::write(tables, &memtable)?;
                watermark = memtable.watermark;
            }
            blobs::collect_garbage(tables, &blobs::Pins::default())?;
            is_unerased = tables.is_unerased()?;
            tables.set_watermark(watermark, JournalState::Sealed)
        })?;
        shrink(database).map(|()| false)
    })?;
    if is_unerased {
        Writer::in_folder(dir)?.close();
    }
    Ok(())
}
