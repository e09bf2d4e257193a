//! Opening a store for reading, beside the process that writes it.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use redb::backends::InMemoryBackend;
use redb::{Builder, ConcurrencyMode, DatabaseError, ReadOnlyDatabase, StorageBackend};

use crate::StoreError;
use crate::redb_store::fault::{fault, guard};
use crate::redb_store::files::folder::{self, GATE_FILE, JOURNAL_FILE, TREES_FILE, at};
use crate::redb_store::journal;
use crate::redb_store::memtable::Memtable;
use crate::redb_store::read::view::Layers;
use crate::redb_store::tables::{CACHE_BYTES, JournalState, ReadTables};
use crate::redb_store::write::writer::Writer;

const READ_ATTEMPTS: u32 = 8;

/// Opens the store as it is now, beside any process that is writing it.
pub(crate) fn open(dir: &Path) -> Result<(ReadOnlyDatabase, Layers), StoreError> {
    folder::check_format(dir)?;
    // An attempt can meet a writer that is starting, stopping or replacing its journal.
    for attempt in 1..READ_ATTEMPTS {
        match try_open(dir) {
            Err(_) => std::thread::sleep(Duration::from_millis(5 << attempt)),
            opened => return opened,
        }
    }
    try_open(dir)
}

pub(super) fn try_open(dir: &Path) -> Result<(ReadOnlyDatabase, Layers), StoreError> {
    if matches!(dir.join(TREES_FILE).try_exists(), Ok(false)) {
        return Err(folder::missing(&dir.join(TREES_FILE)));
    }
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_concurrency_mode(ConcurrencyMode::SingleWriter);
    let open = || guard(|| Ok(builder.open_read_only(dir.join(TREES_FILE))));
    let database = match open()? {
        // The last writer crashed, and none has started since.
        Err(DatabaseError::RepairAborted) => {
            Writer::in_folder(dir)?.close();
            open()?
        }
        database => database,
    };
    let database = database.map_err(fault)?;
    // The journal is copied first, so the tables hold every entry that was trimmed from the copy.
    let copied = copy_journal(dir);
    let stored = ReadTables::open(&database)?;
    let active = match stored.journal {
        JournalState::Sealed => Memtable::after(stored.watermark),
        JournalState::InUse => {
            let (copied, file) = (copied?, InMemoryBackend::new());
            file.set_len(copied.len() as u64)
                .and_then(|()| file.write(0, &copied))
                .map_err(|error| fault(redb::StorageError::from(error)))?;
            drop(copied);
            journal::replay(Box::new(file), stored.watermark)?
        }
    };
    // Read last, as a writer raises it before it commits anything that needs the new one.
    let format = folder::check_format(dir)?;
    Ok((database, Layers { active, frozen: None, stored: Ok(stored.into()), format }))
}

/// No commit starts while `gate` is locked. One that has started does not overwrite the pages of
/// the commit before it, so the copy is consistent.
fn copy_journal(dir: &Path) -> Result<Vec<u8>, StoreError> {
    let (gate, path) = (dir.join(GATE_FILE), dir.join(JOURNAL_FILE));
    let lock = File::open(&gate).map_err(at(&gate))?;
    lock.lock_shared().map_err(at(&gate))?;
    fs::read(&path).map_err(at(&path))
}
