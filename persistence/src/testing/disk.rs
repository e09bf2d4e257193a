//! A disk in memory that fails and crashes as a seed says.

use std::io;
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use redb::{BackendError, StorageBackend};

use crate::redb_store::fault::fault;
use crate::redb_store::files::disk::{DatabaseFile, Disk, FORMAT};
use crate::redb_store::tables::initialize;
use crate::redb_store::write::open::Open;
use crate::redb_store::write::writer::{MemtableSize, Writer};
use crate::{RedbStore, StoreError};

/// A write can be torn between any two sectors.
const SECTOR_BYTES: usize = 512;

/// A disk for tests, whose every choice follows from a seed. Clones are the same disk.
#[derive(Debug, Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    random: fastrand::Rng,
    files: [File; 2],
    /// Counts crashes. A store opened before the last one can no longer reach the disk.
    boot: u64,
    calls: u64,
    syncs: u64,
    crash_at: Option<u64>,
    fail_at: Option<u64>,
    failure_rate: f64,
    full: bool,
}

#[derive(Debug, Default)]
struct File {
    /// What reads see.
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Unsynced>,
}

#[derive(Debug)]
enum Unsynced {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl SimulatedDisk {
    /// A disk that holds an empty store.
    pub fn new(seed: u64) -> Self {
        let state = State { random: fastrand::Rng::with_seed(seed), ..State::default() };
        let disk = Self(Arc::new(Mutex::new(state)));
        Open::writable(&disk.mount())
            .and_then(|open| initialize(open.database()))
            .expect("no fault is set yet");
        disk
    }

    /// Opens the store on this disk. Crash the disk or close the store before opening it again.
    ///
    /// The store has no threads or timers: each call is done when it is first polled, and after a
    /// failure each write, claim or health check tries to recover. Its memtable is tiny, so that a
    /// short run goes through every path.
    pub fn open(&self) -> Result<RedbStore, StoreError> {
        self.writer().map(RedbStore::inline)
    }

    /// Opens the store with the threads and timers that it has on a real disk, so a seed no longer
    /// fixes the run.
    pub fn open_with_threads(&self) -> Result<RedbStore, StoreError> {
        RedbStore::with_threads(self.writer()?)
    }

    /// Cuts the power: each write since its file's last sync is kept, lost or torn, and every
    /// store that is open on the disk fails from now on.
    pub fn crash(&self) {
        self.0.lock().crash();
    }

    /// Cuts the power in place of the call that follows `calls` more writes, syncs and resizes.
    pub fn crash_after(&self, calls: u64) {
        let mut state = self.0.lock();
        state.crash_at = Some(state.calls + calls);
    }

    /// Fails the one call that follows `calls` more writes, syncs and resizes.
    pub fn fail_after(&self, calls: u64) {
        let mut state = self.0.lock();
        state.fail_at = Some(state.calls + calls);
    }

    /// Fails this share of all calls, reads included, from 0 for none to 1 for all.
    pub fn set_failure_rate(&self, rate: f64) {
        self.0.lock().failure_rate = rate;
    }

    /// While the disk is full, every write fails.
    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    /// Ends every fault, and calls off those that were to come.
    pub fn heal(&self) {
        let mut state = self.0.lock();
        (state.crash_at, state.fail_at, state.failure_rate, state.full) = (None, None, 0.0, false);
    }

    /// How many times the power has been cut.
    pub fn crashes(&self) -> u64 {
        self.0.lock().boot
    }

    /// How many syncs have succeeded.
    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    fn writer(&self) -> Result<Writer, StoreError> {
        let bytes = 1 << self.0.lock().random.u32(11..17);
        let size = MemtableSize { least_bytes: bytes, bytes_per_append: 0, most_bytes: bytes };
        Writer::open(Arc::new(self.mount()), FORMAT, size)
    }

    fn mount(&self) -> Mount {
        Mount { disk: self.clone(), boot: self.crashes() }
    }
}

impl State {
    fn crash(&mut self) {
        for file in &mut self.files {
            let kept = [0.0, 0.5, 0.9, 1.0][self.random.usize(..4)];
            file.flush(|| self.random.f64() < kept);
            file.cached.clone_from(&file.durable);
        }
        self.boot += 1;
        self.crash_at = None;
    }
}

impl File {
    /// Makes durable the unsynced sectors that `keep` chooses. Changes of length always last.
    fn flush(&mut self, mut keep: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            match change {
                Unsynced::Resize(length) => resize(&mut self.durable, length),
                Unsynced::Write(offset, data) => {
                    let tears = !keep();
                    for (index, sector) in data.chunks(SECTOR_BYTES).enumerate() {
                        if !tears || keep() {
                            let start = offset + index * SECTOR_BYTES;
                            self.durable[start..][..sector.len()].copy_from_slice(sector);
                        }
                    }
                }
            }
        }
    }
}

/// [`Vec::resize`], but quick in an unoptimised build.
fn resize(bytes: &mut Vec<u8>, length: usize) {
    bytes.truncate(length);
    bytes.extend_from_slice(&vec![0; length - bytes.len()]);
}

/// The disk as one boot sees it.
#[derive(Debug, Clone)]
struct Mount {
    disk: SimulatedDisk,
    boot: u64,
}

impl Disk for Mount {
    fn file(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError> {
        Ok(Box::new(Handle(self.clone(), file)))
    }

    fn writable(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError> {
        self.file(file)
    }

    fn empty_journal(&self) -> Result<(), StoreError> {
        let file = Handle(self.clone(), DatabaseFile::Journal);
        let emptied = file.set_len(0).and_then(|()| file.sync_data());
        emptied.map_err(|error| fault(redb::StorageError::from(error)))
    }
}

#[derive(Debug)]
struct Handle(Mount, DatabaseFile);

impl Handle {
    /// Decides whether a call goes through.
    fn enter(&self, changes: bool) -> Result<MutexGuard<'_, State>, io::Error> {
        let mut state = self.0.disk.0.lock();
        let mut fails = false;
        if changes && state.boot == self.0.boot {
            let call = Some(state.calls);
            state.calls += 1;
            fails = state.fail_at == call;
            if state.crash_at == call {
                state.crash();
            }
        }
        if state.boot != self.0.boot {
            return Err(io::Error::other("the power was cut"));
        }
        if fails || (state.failure_rate > 0.0 && state.random.f64() < state.failure_rate) {
            return Err(io::Error::other("the disk failed"));
        }
        Ok(state)
    }
}

/// No other process uses the disk, so every lock is granted.
macro_rules! locks {
    ($($name:ident -> $type:ty = $answer:expr;)*) => {
        $(fn $name(&self, _: Bound<u64>, _: Bound<u64>) -> Result<$type, BackendError> {
            Ok($answer)
        })*
    };
}

impl StorageBackend for Handle {
    locks! {
        try_lock_range -> bool = true;
        try_lock_shared_range -> bool = true;
        lock_range -> () = ();
        lock_shared_range -> () = ();
        unlock_range -> () = ();
        query_lock_range -> bool = false;
    }

    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.enter(false)?.files[self.1 as usize].cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let state = self.enter(false)?;
        let span = offset as usize..offset as usize + out.len();
        let bytes = state.files[self.1 as usize].cached.get(span);
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        let file = &mut self.enter(true)?.files[self.1 as usize];
        resize(&mut file.cached, length as usize);
        file.unsynced.push(Unsynced::Resize(length as usize));
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        let failure = match self.enter(true) {
            Ok(mut state) => {
                state.files[self.1 as usize].flush(|| true);
                state.syncs += 1;
                return Ok(());
            }
            Err(failure) => failure,
        };
        // As on Linux, what a failed sync did not write stays readable, and is never written.
        let State { random, files, boot, .. } = &mut *self.0.disk.0.lock();
        if *boot == self.0.boot {
            files[self.1 as usize].flush(|| random.bool());
        }
        Err(failure.into())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let mut state = self.enter(true)?;
        if state.full {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        let file = &mut state.files[self.1 as usize];
        let span = file.cached.get_mut(offset as usize..offset as usize + data.len());
        span.ok_or(io::Error::from(io::ErrorKind::InvalidInput))?.copy_from_slice(data);
        file.unsynced.push(Unsynced::Write(offset as usize, data.to_vec()));
        Ok(())
    }
}
