//! The tables' database, while it is open.

use std::sync::Arc;

use redb::{Builder, ConcurrencyMode, Database};

use crate::StoreError;
use crate::redb_store::fault::guard;
use crate::redb_store::files::disk::{DatabaseFile, Disk};
use crate::redb_store::pages::checked::{Pages, Role};
use crate::redb_store::tables::{CACHE_BYTES, ReadTables};

/// It is closed under a guard, as that reads pages too.
pub(crate) struct Open {
    database: Option<Database>,
    pub(super) pages: Arc<Pages>,
}

impl Open {
    pub(crate) fn new(pages: Arc<Pages>, mode: ConcurrencyMode) -> Result<Self, StoreError> {
        let mut builder = Builder::new();
        builder.set_cache_size(CACHE_BYTES).set_concurrency_mode(mode);
        let database = guard(|| Ok(builder.create_with_backend(pages.backend())?));
        Ok(Self { database: Some(database.map_err(|error| pages.blame(error))?), pages })
    }

    pub(crate) fn writable(disk: &dyn Disk) -> Result<Self, StoreError> {
        let pages = Pages::new(disk.writable(DatabaseFile::Trees)?, Role::Writer);
        Self::new(pages, ConcurrencyMode::SingleWriter)
    }

    pub(crate) fn database(&self) -> &Database {
        self.database.as_ref().expect("it is there until dropped")
    }

    pub(crate) fn read(&self) -> Result<ReadTables, StoreError> {
        ReadTables::open(self.database(), &self.pages)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // Closing saves nothing that the next opening needs.
        let _ = guard(|| {
            drop(self.database.take());
            Ok(())
        });
    }
}
