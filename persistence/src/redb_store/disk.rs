//! Where the two databases live, and a way to open one without changing it.

use std::collections::HashMap;
use std::io;

use parking_lot::Mutex;
use redb::{BackendError, Builder, Database, StorageBackend};

use super::fault::fault;
use crate::StoreError;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Part {
    Trees,
    Journal,
}

/// A folder, or a simulation of one.
pub(crate) trait Disk: Send + Sync + 'static {
    /// A part's bytes, without any lock.
    fn file(&self, part: Part) -> Result<Box<dyn StorageBackend>, StoreError>;

    /// Opens a part for writing.
    fn database(&self, part: Part, builder: &mut Builder) -> Result<Database, StoreError>;

    /// Leaves the journal's file in place with nothing in it.
    fn empty_journal(&self) -> Result<(), StoreError>;

    /// Lets another process finish copying the journal. Called before each commit to it.
    fn yield_to_readers(&self) {}
}

/// Opens and repairs a database in memory, so that a file which turns out damaged is untouched.
pub(super) fn inspect(file: Box<dyn StorageBackend>, verify: bool) -> Result<Database, StoreError> {
    let length = file.len().map_err(|error| fault(redb::StorageError::from(error)))?;
    if length == 0 {
        return Err(StoreError::Damaged("one of its files is empty".into()));
    }
    let changes = Mutex::new(Changes { length, unchanged: length, pages: HashMap::new() });
    Builder::new()
        .set_cache_size(1 << 20)
        .set_check_integrity_on_open(verify)
        .create_with_backend(CopyOnWrite { file, changes })
        .map_err(fault)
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
fn pages(
    offset: u64,
    length: usize,
) -> impl Iterator<Item = (u64, std::ops::Range<usize>, std::ops::Range<usize>)> {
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
