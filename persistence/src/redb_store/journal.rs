//! `journal.redb`: the commits that the tables may not hold yet.

use bytes::Bytes;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::disk::{Disk, Part, inspect};
use super::entry;
use super::fault::fault;
use super::overlay::Generation;
use super::tables::Progress;
use crate::StoreError;

/// The parts of each entry, by the entry's number and their own.
const ENTRIES: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("entries");

/// redb gives a row a power of two of pages and writes them all, so a part nearly fills 64 KiB.
const PART_BYTES: usize = (64 << 10) - 64;
const CACHE_BYTES: usize = 1 << 20;

pub(super) struct Journal {
    database: Database,
    /// Entries up to this one have been removed.
    trimmed: u64,
}

impl Journal {
    /// Starts an empty journal. The tables must be sealed, with entries up to `settled`.
    pub(super) fn create(disk: &dyn Disk, settled: u64) -> Result<Self, StoreError> {
        disk.empty_journal()?;
        let database = disk.database(Part::Journal, Builder::new().set_cache_size(CACHE_BYTES))?;
        let mut journal = Self { database, trimmed: settled };
        journal.commit(None, settled)?;
        Ok(journal)
    }

    pub(super) fn is_trimmed(&self, settled: u64) -> bool {
        self.trimmed >= settled
    }

    /// With one sync, adds an entry and removes those that the tables hold.
    pub(super) fn commit(
        &mut self,
        entry: Option<(u64, &[u8])>,
        settled: u64,
    ) -> Result<(), StoreError> {
        let transaction = self.database.begin_write().map_err(fault)?;
        let mut entries = transaction.open_table(ENTRIES).map_err(fault)?;
        if !self.is_trimmed(settled) {
            entries.retain_in(..=(settled, u32::MAX), |_, _| false).map_err(fault)?;
        }
        if let Some((number, bytes)) = entry {
            for (index, part) in (0..).zip(bytes.chunks(PART_BYTES)) {
                entries.insert((number, index), part).map_err(fault)?;
            }
        }
        drop(entries);
        transaction.commit().map_err(fault)?;
        self.trimmed = settled;
        Ok(())
    }
}

/// Folds the entries past `settled`, after checking every page. The file is not changed.
pub(super) fn replay(
    file: Box<dyn StorageBackend>,
    settled: Progress,
) -> Result<Generation, StoreError> {
    let database = inspect(file, true)?;
    let transaction = database.begin_read().map_err(fault)?;
    let entries = transaction.open_table(ENTRIES).map_err(fault)?;
    let last = entries.last().map_err(fault)?.map_or(0, |(key, _)| key.value().0);
    let mut generation = Generation::after(settled);
    for number in settled.entry + 1..=last {
        let mut bytes = Vec::new();
        for part in entries.range((number, 0)..=(number, u32::MAX)).map_err(fault)? {
            bytes.extend_from_slice(part.map_err(fault)?.1.value());
        }
        if bytes.is_empty() {
            return Err(StoreError::Damaged("its journal does not follow from its tables".into()));
        }
        entry::apply(&mut generation, number, &Bytes::from(bytes))?;
    }
    Ok(generation)
}
