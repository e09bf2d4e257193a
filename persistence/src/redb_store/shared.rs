//! What the store's threads share, and every write to `trees.redb`.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use redb::{Builder, Database};

use super::blobs::{self, Pin, Pins};
use super::disk::{Disk, Part, inspect};
use super::fault::{contain, fault};
use super::journal;
use super::overlay::Generation;
use super::settle::settle;
use super::tables::{Progress, Stored, Table, Tables};
use super::view::{Layers, View};
use crate::{Digest, StoreError};

pub(super) const CACHE_BYTES: usize = 4 << 20;

pub(super) struct Shared {
    pub(super) view: View,
    /// Why writes are refused.
    failure: Mutex<Option<StoreError>>,
    /// `None` until the writer opens it, and after a failure.
    database: Mutex<Option<Database>>,
    pins: Pins,
}

/// One durable transaction on the tables. It saves redb's allocator too, so that opening after a
/// crash does not walk the file.
pub(super) fn transact(
    database: &Database,
    change: impl FnOnce(&mut Tables<Table<'_>>) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut transaction = database.begin_write().map_err(fault)?;
    transaction.set_quick_repair(true);
    change(&mut Tables::write(&transaction)?)?;
    transaction.commit().map_err(fault)
}

/// Makes a new database a store with no trees.
pub(crate) fn initialize(database: &Database) -> Result<(), StoreError> {
    transact(database, |tables| Progress::default().save(&mut tables.meta, true))
}

impl Shared {
    pub(super) fn new(view: View) -> Self {
        Self { view, failure: Mutex::default(), database: Mutex::default(), pins: Pins::default() }
    }

    /// Reads the journal and checks that the tables open, without writing.
    pub(super) fn load(disk: &dyn Disk) -> Result<Self, StoreError> {
        let active = contain(|| {
            let database = inspect(disk.file(Part::Trees)?, false)?;
            match Stored::read(&database)? {
                Stored { sealed: true, progress, .. } => Ok(Generation::after(progress)),
                Stored { progress, .. } => journal::replay(disk.file(Part::Journal)?, progress),
            }
        })?;
        Ok(Self::new(View(
            Layers { active, frozen: None, stored: Err(StoreError::closed()) }.into(),
        )))
    }

    pub(super) fn health(&self) -> Result<(), StoreError> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Refuses writes from now on.
    pub(super) fn fail(&self, error: &StoreError) {
        if self.failure.lock().replace(error.clone()).is_none() {
            tracing::error!(%error, "the store refuses writes");
        }
    }

    /// Passes on a read's outcome. After a failed read redb refuses everything until it is reopened,
    /// so that is a failure of the store.
    pub(super) fn noting<T>(&self, read: Result<T, StoreError>) -> Result<T, StoreError> {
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
    pub(super) fn resume(&self) {
        let database = self.database.lock();
        if database.is_some() {
            *self.failure.lock() = None;
            tracing::info!("the store takes writes again");
        }
    }

    /// Opens the tables unless they are open. redb refuses all work after an I/O error until then.
    pub(super) fn reopen(&self, disk: &dyn Disk) -> Result<(), StoreError> {
        let mut slot = self.database.lock();
        if slot.is_none() {
            *slot = Some(contain(|| {
                let mut builder = Builder::new();
                let database = disk.database(Part::Trees, builder.set_cache_size(CACHE_BYTES))?;
                self.publish(Stored::read(&database)?);
                Ok(database)
            })?);
        }
        Ok(())
    }

    /// Shows readers newer tables, in place of the generation that those include.
    fn publish(&self, stored: Stored) {
        let mut layers = self.view.0.write();
        let settled = layers.frozen.take_if(|it| it.progress.entry <= stored.progress.entry);
        let older = std::mem::replace(&mut layers.stored, Ok(Arc::new(stored)));
        drop(layers);
        drop((settled, older));
    }

    fn write(
        &self,
        change: impl FnOnce(&mut Tables<Table<'_>>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut slot = self.database.lock();
        let Some(database) = &*slot else { return self.health().and(Err(StoreError::closed())) };
        let outcome = contain(|| {
            transact(database, change)?;
            Stored::read(database).map(|stored| self.publish(stored))
        });
        if let Err(error) = &outcome {
            self.fail(error);
            self.shut(&mut slot, error.clone());
        }
        outcome
    }

    fn shut(&self, slot: &mut Option<Database>, why: StoreError) {
        let stored = std::mem::replace(&mut self.view.0.write().stored, Err(why));
        // Closing saves nothing that the next opening needs.
        let _ = contain(|| {
            drop((stored, slot.take()));
            Ok(())
        });
    }

    pub(super) fn close(&self) {
        let mut slot = self.database.lock();
        *self.failure.lock() = Some(StoreError::closed());
        self.shut(&mut slot, StoreError::closed());
    }

    /// Sets the active generation aside, unless it is empty or the last one is still there.
    pub(super) fn freeze(&self) {
        let mut layers = self.view.0.write();
        if layers.frozen.is_none() && !layers.active.is_empty() {
            let mut next = Generation::after(layers.active.progress);
            next.trees.reserve(layers.active.trees.len());
            layers.frozen = Some(Arc::new(std::mem::replace(&mut layers.active, next)));
        }
    }

    /// Moves the frozen generation to the tables.
    pub(super) fn settle_frozen(&self) -> Result<(), StoreError> {
        if self.view.0.read().frozen.is_none() {
            return Ok(());
        }
        self.write(|tables| {
            let Some(frozen) = self.view.0.read().frozen.clone() else { return Ok(()) };
            settle(tables, &frozen)?;
            blobs::collect(tables, &self.pins)?;
            frozen.progress.save(&mut tables.meta, false)
        })
    }

    /// Returns once no generation is frozen.
    pub(super) fn await_tables(&self) -> Result<(), StoreError> {
        drop(self.database.lock());
        self.settle_frozen()
    }

    /// Moves the whole overlay to the tables, and marks the journal as spent.
    pub(super) fn seal(&self) -> Result<Progress, StoreError> {
        self.settle_frozen()?;
        self.freeze();
        self.settle_frozen()?;
        let progress = self.view.0.read().active.progress;
        self.write(|tables| {
            blobs::collect(tables, &self.pins)?;
            progress.save(&mut tables.meta, true)
        })?;
        Ok(progress)
    }

    pub(super) fn unseal(&self, progress: Progress) -> Result<(), StoreError> {
        self.write(|tables| progress.save(&mut tables.meta, false))
    }

    /// Stores large content ahead of the commit that will refer to it.
    pub(super) fn stage(&self, contents: &[(Digest, Bytes)]) -> Result<Vec<Arc<Pin>>, StoreError> {
        let pins = contents.iter().map(|(digest, _)| self.pins.pin(*digest)).collect();
        self.write(|tables| {
            contents.iter().try_for_each(|(digest, bytes)| blobs::write(tables, digest, bytes))
        })?;
        Ok(pins)
    }
}
