//! Opens a database without changing its file, by keeping redb's writes in memory.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use parking_lot::Mutex;
use redb::{BackendError, Builder, Database, StorageBackend};

use crate::StoreError;
use crate::redb_store::fault::{fault, guard};

/// Opens and repairs a database in memory, so that a file which turns out damaged is untouched,
/// and gives what `read` makes of it. With `verify`, every page is checked first.
pub(crate) fn inspect<T>(
    file: Box<dyn StorageBackend>,
    verify: bool,
    read: impl FnOnce(&Database) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let length = file.len().map_err(|error| fault(redb::StorageError::from(error)))?;
    if length == 0 {
        return Err(StoreError::Damaged("one of its files is empty".into()));
    }
    let changes = Mutex::new(Changes { length, unchanged: length, pages: HashMap::new() });
    let mut builder = Builder::new();
    builder.set_cache_size(1 << 20).set_check_integrity_on_open(verify);
    let database = guard(|| Ok(builder.create_with_backend(CopyOnWrite { file, changes })?))?;
    let outcome = read(&database);
    guard(|| {
        drop(database);
        Ok(())
    })?;
    outcome
}

const PAGE_BYTES: u64 = 4096;

#[derive(Debug)]
struct CopyOnWrite {
    file: Box<dyn StorageBackend>,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    length: u64,
    /// How much of the file has never been cut off.
    unchanged: u64,
    pages: HashMap<u64, Vec<u8>>,
}

impl CopyOnWrite {
    fn original(&self, unchanged: u64, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let kept = unchanged.saturating_sub(offset).min(out.len() as u64);
        let (kept, cut) = out.split_at_mut(kept as usize);
        cut.fill(0);
        if kept.is_empty() { Ok(()) } else { self.file.read(offset, kept) }
    }
}

/// Each page that a span touches: its number, and the overlap as a range of it and of the span.
fn pages(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + length as u64;
    (offset / PAGE_BYTES..end.div_ceil(PAGE_BYTES)).map(move |page| {
        let base = page * PAGE_BYTES;
        let (from, to) = (offset.max(base), end.min(base + PAGE_BYTES));
        let within = |start| (from - start) as usize..(to - start) as usize;
        (page, within(base), within(offset))
    })
}

impl StorageBackend for CopyOnWrite {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes.lock().length)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let changes = self.changes.lock();
        if offset.saturating_add(out.len() as u64) > changes.length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        self.original(changes.unchanged, offset, out)?;
        for (page, in_page, in_span) in pages(offset, out.len()) {
            if let Some(bytes) = changes.pages.get(&page) {
                out[in_span].copy_from_slice(&bytes[in_page]);
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        changes.length = length;
        changes.unchanged = changes.unchanged.min(length);
        changes.pages.retain(|page, _| page * PAGE_BYTES < length);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        for (page, in_page, in_span) in pages(offset, data.len()) {
            let mut bytes = changes.pages.remove(&page).unwrap_or_default();
            if bytes.is_empty() {
                bytes.resize(PAGE_BYTES as usize, 0);
                self.original(changes.unchanged, page * PAGE_BYTES, &mut bytes)?;
            }
            bytes[in_page].copy_from_slice(&data[in_span]);
            changes.pages.insert(page, bytes);
        }
        Ok(())
    }
}
