//! Opens a database without changing its file, by keeping redb's writes in memory.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use redb::{BackendError, Builder, Database, StorageBackend};

use crate::StoreError;
use crate::redb_store::fault::guard;
use crate::redb_store::pages::checked::{Pages, Role, backend_fault};

/// Opens and repairs a database in memory, so that a file which turns out damaged is untouched,
/// and gives what `read` makes of it. With `verify`, every page is checked first.
pub(crate) fn inspect<T>(
    file: Box<dyn StorageBackend>,
    verify: bool,
    read: impl FnOnce(&Database, &Arc<Pages>) -> Result<T, StoreError>,
) -> Result<T, StoreError> {
    let length = file.len().map_err(backend_fault)?;
    if length == 0 {
        return Err(StoreError::Damaged("one of its files is empty".into()));
    }
    let changes = Mutex::new(Changes { length, unchanged: length, writes: Vec::new() });
    let mut builder = Builder::new();
    builder.set_cache_size(1 << 20).set_check_integrity_on_open(verify);
    let pages = Pages::new(Box::new(CopyOnWrite { file, changes }), Role::Writer);
    let open = || {
        let database = guard(|| Ok(builder.create_with_backend(pages.backend())?))?;
        let outcome = read(&database, &pages);
        guard(|| {
            drop(database);
            Ok(())
        })?;
        outcome
    };
    open().map_err(|error| pages.blame(error))
}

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
    /// Each offset and its bytes, oldest first. Opening and closing a database make only a few.
    writes: Vec<(u64, Vec<u8>)>,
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
        let kept = changes.unchanged.saturating_sub(offset).min(out.len() as u64) as usize;
        out[kept..].fill(0);
        if kept > 0 {
            self.file.read(offset, &mut out[..kept])?;
        }
        for (at, data) in &changes.writes {
            let source = data.get(offset.saturating_sub(*at) as usize..).unwrap_or_default();
            let target = out.iter_mut().skip(at.saturating_sub(offset) as usize);
            target.zip(source).for_each(|(target, byte)| *target = *byte);
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        changes.length = length;
        changes.unchanged = changes.unchanged.min(length);
        for (at, data) in &mut changes.writes {
            data.truncate(length.saturating_sub(*at) as usize);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.changes.lock().writes.push((offset, data.to_vec()));
        Ok(())
    }
}
