//! The state that the store's threads have in common, and every write to `trees.redb`.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Builder, Database};

use super::checkpoint;
use crate::redb_store::fault::guard;
use crate::redb_store::files::disk::{DatabaseFile, Disk};
use crate::redb_store::files::inspect::inspect;
use crate::redb_store::journal;
use crate::redb_store::memtable::Memtable;
use crate::redb_store::read::view::{Layers, View};
use crate::redb_store::tables::blobs::{self, Pin, Pins};
use crate::redb_store::tables::{
    CACHE_BYTES, JournalState, ReadTables, Watermark, WriteTables, transact,
};
use crate::{Digest, StoreError};

pub(crate) struct Engine {
    pub(crate) view: View,
    /// Why writes are refused.
    failure: Mutex<Option<StoreError>>,
    /// `None` until the writer opens it, and after a failure.
    database: Mutex<Option<Database>>,
    pins: Pins,
}

impl Engine {
    pub(crate) fn new(layers: Layers) -> Self {
        let view = View(layers.into());
        Self { view, failure: Mutex::default(), database: Mutex::default(), pins: Pins::default() }
    }

    /// Reads the journal and checks that the tables open, without writing.
    pub(crate) fn load(disk: &dyn Disk, format: u32) -> Result<Self, StoreError> {
        let (journal, watermark) = inspect(disk.file(DatabaseFile::Trees)?, false, |database| {
            ReadTables::open(database).map(|stored| (stored.journal, stored.watermark))
        })?;
        let active = match journal {
            JournalState::Sealed => Memtable::after(watermark),
            JournalState::InUse => journal::replay(disk.file(DatabaseFile::Journal)?, watermark)?,
        };
        Ok(Self::new(Layers { active, frozen: None, stored: Err(StoreError::closed()), format }))
    }

    pub(crate) fn health(&self) -> Result<(), StoreError> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Refuses writes from now on.
    pub(crate) fn fail(&self, error: &StoreError) {
        if self.failure.lock().replace(error.clone()).is_none() {
            tracing::error!(%error, "the store refuses writes");
        }
    }

    /// Passes on a read's outcome. After a failed read redb refuses everything until it is reopened,
    /// so that is a failure of the store.
    pub(crate) fn check_read<T>(&self, read: Result<T, StoreError>) -> Result<T, StoreError> {
        if let Err(error @ StoreError::Unavailable(_)) = &read
            && self.health().is_ok()
        {
            let mut slot = self.database.lock();
            if slot.is_some() {
                self.fail(error);
                self.shut(&mut slot, error.clone());
            }
        }
        read
    }

    /// Takes writes again, unless another thread has met a failure meanwhile.
    pub(crate) fn resume(&self) {
        let database = self.database.lock();
        if database.is_some() {
            *self.failure.lock() = None;
            tracing::info!("the store takes writes again");
        }
    }

    /// Opens the tables unless they are open. redb refuses all work after an I/O error until then.
    pub(crate) fn reopen(&self, disk: &dyn Disk) -> Result<(), StoreError> {
        let mut slot = self.database.lock();
        if slot.is_none() {
            let mut builder = Builder::new();
            let database =
                disk.database(DatabaseFile::Trees, builder.set_cache_size(CACHE_BYTES))?;
            let opened = ReadTables::open(slot.insert(database));
            self.publish(opened.inspect_err(|error| self.shut(&mut slot, error.clone()))?);
        }
        Ok(())
    }

    /// Shows readers newer tables, in place of the memtable that those include.
    fn publish(&self, stored: ReadTables) {
        let mut layers = self.view.0.write();
        let checkpointed = layers.frozen.take_if(|it| it.watermark.entry <= stored.watermark.entry);
        let older = std::mem::replace(&mut layers.stored, Ok(Arc::new(stored)));
        // Freeing these takes a while, so readers are let in first.
        drop(layers);
        drop((checkpointed, older));
    }

    /// Commits a change to the tables and publishes it. A failure closes them.
    fn write(
        &self,
        change: impl FnOnce(&mut WriteTables<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut slot = self.database.lock();
        let Some(database) = &*slot else { return self.health().and(Err(StoreError::closed())) };
        let outcome = transact(database, change)
            .and_then(|()| ReadTables::open(database))
            .map(|stored| self.publish(stored));
        if let Err(error) = &outcome {
            self.fail(error);
            self.shut(&mut slot, error.clone());
        }
        outcome
    }

    /// Closes the tables. Reads that need them fail with `why` until they are reopened.
    fn shut(&self, slot: &mut Option<Database>, why: StoreError) {
        let stored = std::mem::replace(&mut self.view.0.write().stored, Err(why));
        // Closing saves nothing that the next opening needs.
        let _ = guard(|| {
            drop((stored, slot.take()));
            Ok(())
        });
    }

    pub(crate) fn close(&self) {
        let mut slot = self.database.lock();
        *self.failure.lock() = Some(StoreError::closed());
        self.shut(&mut slot, StoreError::closed());
    }

    /// Sets the active memtable aside, unless it is empty or the last one is still there.
    pub(crate) fn freeze(&self) {
        let mut layers = self.view.0.write();
        if layers.frozen.is_none() && !layers.active.is_empty() {
            let next = Memtable::after(layers.active.watermark);
            layers.frozen = Some(Arc::new(std::mem::replace(&mut layers.active, next)));
        }
    }

    /// Moves the frozen memtable to the tables.
    pub(crate) fn checkpoint(&self) -> Result<(), StoreError> {
        if self.view.0.read().frozen.is_none() {
            return Ok(());
        }
        self.write(|tables| {
            let Some(frozen) = self.view.0.read().frozen.clone() else { return Ok(()) };
            tracing::debug!(
                through = frozen.watermark.entry,
                trees = frozen.trees.len(),
                bytes = frozen.entry_bytes,
                "writing a checkpoint"
            );
            checkpoint::write(tables, &frozen)?;
            blobs::collect_garbage(tables, &self.pins)?;
            tables.set_watermark(frozen.watermark, JournalState::InUse)
        })
    }

    /// Returns once no memtable is frozen.
    pub(crate) fn await_checkpoint(&self) -> Result<(), StoreError> {
        drop(self.database.lock());
        self.checkpoint()
    }

    /// Checkpoints both memtables, and records that the journal is no longer needed.
    pub(crate) fn seal(&self) -> Result<Watermark, StoreError> {
        self.checkpoint()?;
        self.freeze();
        self.checkpoint()?;
        debug_assert!(self.view.0.read().memtables().all(Memtable::is_empty));
        let watermark = self.view.0.read().active.watermark;
        self.write(|tables| {
            blobs::collect_garbage(tables, &self.pins)?;
            tables.set_watermark(watermark, JournalState::Sealed)
        })?;
        Ok(watermark)
    }

    /// Records that a new journal is in use.
    pub(crate) fn unseal(&self, watermark: Watermark) -> Result<(), StoreError> {
        self.write(|tables| tables.set_watermark(watermark, JournalState::InUse))
    }

    /// Stores large content ahead of the commit that will refer to it.
    pub(crate) fn stage(&self, contents: &[(Digest, Bytes)]) -> Result<Vec<Arc<Pin>>, StoreError> {
        let pins = contents.iter().map(|(digest, _)| self.pins.pin(*digest)).collect();
        self.write(|tables| {
            contents.iter().try_for_each(|(digest, bytes)| blobs::write(tables, digest, bytes))
        })?;
        Ok(pins)
    }
}
