//! The state that the store's threads have in common, and every write to `trees.redb`.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::open::Open;
use super::{checkpoint, rebuild};
use crate::redb_store::fault::damaged_page;
use crate::redb_store::files::disk::{DatabaseFile, Disk};
use crate::redb_store::files::inspect::inspect;
use crate::redb_store::journal;
use crate::redb_store::memtable::Memtable;

use crate::redb_store::read::view::{Layers, View};
use crate::redb_store::tables::blobs::{self, Pin, Pins};
use crate::redb_store::tables::salvage::Source;
use crate::redb_store::tables::{
    JournalState, ReadTables, Watermark, WriteTables, sizes, transact,
};
use crate::{Digest, StoreError};

/// The least room that is set aside for deleting on a full disk.
const RESERVE_BYTES: usize = 4 << 20;

/// How long a rebuild that failed, as for lack of room, is not tried again.
const REBUILD_PAUSE: Duration = Duration::from_secs(10);

pub(crate) struct Engine {
    pub(crate) view: View,
    /// `None` if the store is open for reading only. The writer owns it, and with it the lock.
    disk: Option<Weak<dyn Disk>>,
    /// Why writes are refused.
    failure: Mutex<Option<StoreError>>,
    /// `None` until the writer opens it, and after a failure.
    pub(super) database: Mutex<Option<Open>>,
    pins: Pins,
    /// How often the tables have been rebuilt.
    rebuilds: AtomicU64,
    /// When and why that last failed.
    failed_rebuild: Mutex<Option<(Instant, StoreError)>>,
}

impl Engine {
    fn new(layers: Layers, disk: Option<Weak<dyn Disk>>, database: Option<Open>) -> Self {
        let (view, database) = (View(layers.into()), Mutex::new(database));
        let (failure, pins, rebuilds, failed_rebuild) = Default::default();
        Self { view, disk, failure, database, pins, rebuilds, failed_rebuild }
    }

    /// For a store that is only read. Its tables may be those of a private `copy`.
    pub(crate) fn read_only(layers: Layers, copy: Option<Open>) -> Self {
        Self::new(layers, None, copy)
    }

    /// Reads the journal and checks that the tables open. It writes only to rebuild those.
    pub(crate) fn load(disk: &Arc<dyn Disk>, format: u32) -> Result<Self, StoreError> {
        let progress = || {
            inspect(disk.file(DatabaseFile::Trees)?, false, |database, pages| {
                ReadTables::open(database, pages).map(|stored| (stored.journal, stored.watermark))
            })
        };
        let (state, watermark) = match progress() {
            Err(error) if error == damaged_page() => {
                rebuild::in_place(
                    &**disk,
                    rebuild::progress_if_empty(disk.file(DatabaseFile::Journal)),
                )?;
                progress()?
            }
            found => found?,
        };
        let active = journal::replay(disk.file(DatabaseFile::Journal), watermark, state)?;
        let layers = Layers { active, frozen: None, stored: Err(StoreError::closed()), format };
        Ok(Self::new(layers, Some(Arc::downgrade(disk)), None))
    }

    pub(super) fn disk(&self) -> Result<Arc<dyn Disk>, StoreError> {
        self.disk.as_ref().and_then(Weak::upgrade).ok_or_else(StoreError::closed)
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
    pub(crate) fn reopen(&self) -> Result<(), StoreError> {
        let mut slot = self.database.lock();
        if slot.is_some() {
            return Ok(());
        }
        match Open::writable(&*self.disk()?).and_then(|open| self.adopt(&mut slot, open)) {
            Err(error) if error == damaged_page() => self.rebuild(&mut slot),
            opened => opened,
        }
    }

    /// Makes `open` the tables that are read and written.
    fn adopt(&self, slot: &mut Option<Open>, open: Open) -> Result<(), StoreError> {
        self.publish(open.read()?);
        *slot = Some(open);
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

    fn write(
        &self,
        change: impl Fn(&mut WriteTables<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.write_to(&mut self.database.lock(), change)
    }

    /// Commits a change to the tables and publishes it. If it meets a damaged page they are rebuilt.
    /// Any other failure closes them.
    pub(super) fn write_to(
        &self,
        slot: &mut Option<Open>,
        change: impl Fn(&mut WriteTables<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        if slot.is_none() {
            return self.health().and(Err(StoreError::closed()));
        }
        let commit = |slot: &Option<Open>| {
            let open = slot.as_ref().ok_or_else(StoreError::closed)?;
            transact(open.database(), &change)?;
            open.pages.copy_directory();
            open.read().map(|stored| self.publish(stored))
        };
        let mut outcome = commit(slot);
        if outcome.is_err() && slot.as_ref().is_some_and(|open| open.pages.is_damaged()) {
            outcome = self.rebuild(slot).and_then(|()| commit(slot));
        }
        if let Err(error) = &outcome {
            self.fail(error);
            self.shut(slot, error.clone());
        }
        outcome
    }

    /// Closes the tables. Reads that need them fail with `why` until they are reopened.
    fn shut(&self, slot: &mut Option<Open>, why: StoreError) {
        let stored = std::mem::replace(&mut self.view.0.write().stored, Err(why));
        drop((stored, slot.take()));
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

    /// Sets aside enough room to checkpoint two memtables like the frozen one, and then to delete.
    pub(crate) fn grow_reserve(&self) {
        let frozen = self.view.0.read().frozen.as_deref().map_or(1, Memtable::weight);
        if let (Ok(()), Ok(disk)) = (self.health(), self.disk())
            && let Some(reserve) = disk.reserve()
        {
            reserve.grow((RESERVE_BYTES + 2 * frozen).next_multiple_of(RESERVE_BYTES) as u64);
        }
    }

    /// Makes the sums of stored bytes, which format 1 lacks. The memtables must be empty.
    pub(crate) fn count_stored(&self) -> Result<(), StoreError> {
        self.write(sizes::recount)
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
    pub(crate) fn stage(
        &self,
        contents: &[(Digest, Bytes)],
    ) -> Result<Vec<(Digest, Arc<Pin>)>, StoreError> {
        self.health()?;
        let pins = contents.iter().map(|(digest, _)| (*digest, self.pins.pin(*digest))).collect();
        self.write(|tables| {
            contents.iter().try_for_each(|(digest, bytes)| blobs::write(tables, digest, bytes))
        })?;
        Ok(pins)
    }
}

/// Damaged pages.
impl Engine {
    /// Does `read`, and if that fails on a damaged page, rebuilds the tables and does it again.
    pub(crate) fn read<T>(
        &self,
        mut read: impl FnMut(&View) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let rebuilds = self.rebuilds.load(SeqCst);
        read(&self.view).or_else(|error| {
            if self.has_damaged_page() {
                let mut slot = self.database.lock();
                if self.has_damaged_page() {
                    // It logs its failure, and the caller is told of the damage.
                    let _ = self.rebuild(&mut slot);
                }
            }
            if self.rebuilds.load(SeqCst) == rebuilds { Err(error) } else { read(&self.view) }
        })
    }

    fn has_damaged_page(&self) -> bool {
        self.view.0.read().stored.as_ref().is_ok_and(|stored| stored.pages.is_damaged())
    }

    /// Whether this reader has had to make a copy of the tables.
    pub(crate) fn reads_a_copy(&self) -> bool {
        self.disk.is_none() && self.database.lock().is_some()
    }

    /// Reads of sound pages go on meanwhile, and so do commits until the memtable is full.
    fn rebuild(&self, slot: &mut Option<Open>) -> Result<(), StoreError> {
        if let Some((_, error)) =
            self.failed_rebuild.lock().as_ref().filter(|it| it.0.elapsed() < REBUILD_PAUSE)
        {
            return Err(error.clone());
        }
        let stored = self.view.0.read().stored.clone();
        let rebuilt = match self.disk {
            None => stored
                .and_then(|stored| self.replace(slot, rebuild::in_private(&Source::of(&stored)?))),
            Some(_) => self.disk().and_then(|disk| {
                tracing::error!("a page of the store is damaged, so its tables are being rebuilt");
                let copied = rebuild::in_place(
                    &*disk,
                    stored.ok().map(|it| (it.watermark.entry, it.journal)),
                );
                // Even after a failure the file may be the new one, so the old is written no more.
                if let Some(old) = slot {
                    old.pages.retire();
                }
                if copied.is_err() {
                    self.shut(
                        slot,
                        StoreError::Unavailable("its tables are being reopened".into()),
                    );
                }
                let replaced = self.replace(slot, Open::writable(&*disk));
                if let Err(error) = &replaced {
                    self.fail(error);
                    self.shut(slot, error.clone());
                }
                copied.and(replaced)
            }),
        };
        rebuilt.inspect_err(|error| {
            tracing::error!(%error, "the store's tables could not be rebuilt");
            *self.failed_rebuild.lock() = Some((Instant::now(), error.clone()));
        })
    }

    fn replace(
        &self,
        slot: &mut Option<Open>,
        new: Result<Open, StoreError>,
    ) -> Result<(), StoreError> {
        // The old tables close last, so a read that fails for that sees that it must try again.
        let _old = slot.take();
        self.adopt(slot, new?)?;
        self.rebuilds.fetch_add(1, SeqCst);
        Ok(())
    }
}
