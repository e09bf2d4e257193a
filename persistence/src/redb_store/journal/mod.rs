//! `journal.redb`, the write-ahead log: the commits that the tables may not hold yet.

pub(crate) mod entry;
mod file;

use std::collections::BTreeMap;

use bytes::Bytes;
use redb::{Builder, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use self::file::JournalFile;
use super::fault::guard;
use super::files::disk::{DatabaseFile, Disk};
use super::files::inspect::inspect;
use super::memtable::Memtable;
use super::pages::checked::{Pages, Role};
use super::tables::{JournalState, Watermark};
use crate::StoreError;

/// The parts of each entry, by the entry's number and their own.
const ENTRIES: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("entries");

/// redb gives a row a power of two of pages and writes them all, so a part nearly fills 64 KiB.
/// Whole entries measured a third more bytes written for 1,000 busy chats.
const PART_BYTES: usize = (64 << 10) - 64;
const CACHE_BYTES: usize = 1 << 20;
/// The number of an empty part, which stands for its entry and all before it once they are removed.
const TRIMMED: u32 = u32::MAX;

pub(crate) struct Journal {
    database: Database,
    /// Entries up to this one have been removed.
    trimmed: u64,
}

impl Journal {
    /// Starts an empty journal. The tables must be sealed, with entries up to `checkpointed`.
    pub(crate) fn create(disk: &dyn Disk, checkpointed: u64) -> Result<Self, StoreError> {
        disk.empty_journal()?;
        let file = JournalFile::new(disk.writable(DatabaseFile::Journal)?);
        let file = Pages::new(Box::new(file), Role::Writer).backend();
        let database =
            guard(|| Ok(Builder::new().set_cache_size(CACHE_BYTES).create_with_backend(file)?))?;
        let mut journal = Self { database, trimmed: checkpointed };
        journal.commit(None, checkpointed)?;
        Ok(journal)
    }

    pub(crate) fn is_trimmed(&self, checkpointed: u64) -> bool {
        self.trimmed >= checkpointed
    }

    /// With one sync, adds an entry and removes those that the tables hold.
    pub(crate) fn commit(
        &mut self,
        entry: Option<(u64, &[u8])>,
        checkpointed: u64,
    ) -> Result<(), StoreError> {
        guard(|| {
            let transaction = self.database.begin_write()?;
            let mut entries = transaction.open_table(ENTRIES)?;
            if !self.is_trimmed(checkpointed) {
                entries.retain_in(..(checkpointed, TRIMMED), |_, _| false)?;
                entries.insert((checkpointed, TRIMMED), &[][..])?;
            }
            if let Some((number, bytes)) = entry {
                for (index, part) in (0..).zip(bytes.chunks(PART_BYTES)) {
                    entries.insert((number, index), part)?;
                }
            }
            drop(entries);
            Ok(transaction.commit()?)
        })?;
        self.trimmed = checkpointed;
        Ok(())
    }
}

/// Rebuilds the memtable from the entries past `checkpointed`, after checking every page. The file
/// is not changed.
///
/// Sealed tables need no journal. If one follows from them all the same, a damaged header has taken
/// them back by a commit.
pub(crate) fn replay(
    file: Result<Box<dyn StorageBackend>, StoreError>,
    checkpointed: Watermark,
    state: JournalState,
) -> Result<Memtable, StoreError> {
    match (file.and_then(|file| read_entries(file, checkpointed)), state) {
        (Err(_), JournalState::Sealed) => Ok(Memtable::after(checkpointed)),
        (Err(StoreError::Damaged(why)), _) => {
            Err(StoreError::Damaged(format!("in its journal, {why}")))
        }
        (replayed, _) => replayed,
    }
}

fn read_entries(
    file: Box<dyn StorageBackend>,
    checkpointed: Watermark,
) -> Result<Memtable, StoreError> {
    let (mut entries, mut is_ahead) = (BTreeMap::<u64, Vec<u8>>::new(), false);
    let mut read = |database: &Database| {
        let table = database.begin_read()?.open_table(ENTRIES)?;
        for row in table.range((checkpointed.entry + 1, 0)..)? {
            let (key, part) = row?;
            is_ahead |= key.value().1 == TRIMMED;
            entries.entry(key.value().0).or_default().extend_from_slice(part.value());
        }
        Ok(())
    };
    inspect(file, true, |database, _| guard(|| read(database)))?;
    tracing::debug!(after = checkpointed.entry, entries = entries.len(), "replaying the journal");
    let mut memtable = Memtable::after(checkpointed);
    for (number, bytes) in entries {
        if is_ahead || number != memtable.watermark.entry + 1 {
            return Err(StoreError::Damaged("the entries do not follow from its tables".into()));
        }
        entry::apply(&mut memtable, number, &Bytes::from(bytes))?;
    }
    Ok(memtable)
}
