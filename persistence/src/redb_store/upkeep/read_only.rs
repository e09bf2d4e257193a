//! Opening a store for reading, beside the process that writes it.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use redb::backends::{FileBackend, InMemoryBackend};
use redb::{
    Builder, ConcurrencyMode, DatabaseError, ReadOnlyDatabase, ReadableDatabase, StorageBackend,
};

use crate::StoreError;
use crate::redb_store::fault::{damaged_page, fault, guard};
use crate::redb_store::files::access::{at, missing};
use crate::redb_store::files::folder::{self, GATE_FILE, JOURNAL_FILE, TREES_FILE};
use crate::redb_store::journal;
use crate::redb_store::pages::checked::{Pages, Role, backend_fault};
use crate::redb_store::read::view::Layers;
use crate::redb_store::tables::salvage::Source;
use crate::redb_store::tables::{CACHE_BYTES, JournalState, ReadTables};
use crate::redb_store::write::engine::Engine;
use crate::redb_store::write::rebuild;
use crate::redb_store::write::writer::Writer;

const READ_ATTEMPTS: u32 = 8;

/// Opens the store as it is now, beside any process that is writing it.
pub(crate) fn open(dir: &Path) -> Result<(ReadOnlyDatabase, Engine), StoreError> {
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

fn try_open(dir: &Path) -> Result<(ReadOnlyDatabase, Engine), StoreError> {
    if matches!(dir.join(TREES_FILE).try_exists(), Ok(false)) {
        return Err(missing(&dir.join(TREES_FILE)));
    }
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_concurrency_mode(ConcurrencyMode::SingleWriter);
    let open = || {
        let path = dir.join(TREES_FILE);
        let file = FileBackend::new(File::open(&path).map_err(at(&path))?);
        let pages = Pages::new(Box::new(file), Role::Reader);
        guard(|| Ok((builder.open_read_only_with_backend(pages.backend()), pages)))
    };
    let (database, pages) = match open()? {
        // The last writer crashed, and none has started since.
        (Err(DatabaseError::RepairAborted), _) => {
            Writer::in_folder(dir)?.close();
            open()?
        }
        opened => opened,
    };
    let database = database.map_err(fault)?;
    // The journal is copied first, so the tables hold every entry that was trimmed from the copy.
    let copied = copy_journal(dir);
    // This keeps the pages from being reused even if the tables do not open.
    let _snapshot = guard(|| Ok(database.begin_read()?))?;
    let (stored, copy) = match ReadTables::open(&database, &pages) {
        Err(error) if error == damaged_page() => {
            let is_empty = copied.as_ref().map_or(true, Vec::is_empty);
            let progress = is_empty.then_some((0, JournalState::Sealed));
            let copy =
                rebuild::in_private(&Source::new(pages.clone(), pages.commit()?, progress)?)?;
            (copy.read()?, Some(copy))
        }
        stored => (stored?, None),
    };
    let active = journal::replay(copied.and_then(in_memory), stored.watermark, stored.journal)?;
    // Read last, as a writer raises it before it commits anything that needs the new one.
    let format = folder::check_format(dir)?;
    let layers = Layers { active, frozen: None, stored: Ok(stored.into()), format };
    Ok((database, Engine::read_only(layers, copy)))
}

fn in_memory(bytes: Vec<u8>) -> Result<Box<dyn StorageBackend>, StoreError> {
    let file = InMemoryBackend::new();
    file.set_len(bytes.len() as u64).and_then(|()| file.write(0, &bytes)).map_err(backend_fault)?;
    Ok(Box::new(file))
}

/// No commit starts while `gate` is locked. One that has started does not overwrite the pages of
/// the commit before it, so the copy is consistent.
fn copy_journal(dir: &Path) -> Result<Vec<u8>, StoreError> {
    let (gate, path) = (dir.join(GATE_FILE), dir.join(JOURNAL_FILE));
    let lock = File::open(&gate).map_err(at(&gate))?;
    lock.lock_shared().map_err(at(&gate))?;
    fs::read(&path).map_err(at(&path))
}
