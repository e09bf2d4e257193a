//! Backing up and compacting, which both copy every row into a new file.

use std::ops::Bound;
use std::path::Path;

use redb::{CompactionMode, Database, Durability, ReadableTable, TableDefinition};

use super::read_only;
use crate::StoreError;
use crate::redb_store::fault::guard;
use crate::redb_store::files::folder::{self, Folder};
use crate::redb_store::read::view::{Layers, View};
use crate::redb_store::tables::rows::Raw;
use crate::redb_store::tables::{JournalState, blobs, transact};
use crate::redb_store::write::checkpoint;
use crate::redb_store::write::writer::Writer;

pub(crate) fn backup(view: &View, dir: &Path) -> Result<(), StoreError> {
    let layers = view.0.read().clone();
    Folder::create(dir, layers.format, |database| copy(&layers, database))
}

pub(crate) fn compact(dir: &Path) -> Result<(), StoreError> {
    folder::check_format(dir)?;
    Writer::in_folder(dir)?.close();
    let folder = Folder::open(dir)?;
    let (_database, layers) = read_only::try_open(dir)?;
    folder.rewrite(|database| copy(&layers, database))
}

/// Writes every row and the memtables into an empty database, and seals it.
fn copy(layers: &Layers, database: &mut Database) -> Result<(), StoreError> {
    let stored = layers.stored.clone()?;
    for (name, source) in stored.tables.all() {
        guard(|| {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(Durability::None)?;
            let mut target = transaction.open_table(TableDefinition::<Raw, Raw>::new(name))?;
            let mut end = target.upper_bound_mut(Bound::<&[u8]>::Unbounded)?;
            for row in source.iter()? {
                let (key, value) = row?;
                end.insert_before(key.value(), value.value())?;
            }
            end.close()?;
            drop(target);
            Ok(transaction.commit()?)
        })?;
    }
    transact(database, |tables| {
        layers.memtables().rev().try_for_each(|memtable| checkpoint::write(tables, memtable))?;
        blobs::collect_garbage(tables, &blobs::Pins::default())?;
        tables.set_watermark(layers.active.watermark, JournalState::Sealed)
    })?;
    // The file grows by doubling, and this cuts off what was not used.
    guard(|| Ok(database.compact(CompactionMode::Balanced).map(drop)?))
}
