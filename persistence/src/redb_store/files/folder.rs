//! The store's folder: its private files, its format version and its locks.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use redb::backends::FileBackend;
use redb::{Builder, StorageBackend};

use super::access::{at, missing, private_file, sync_folder};
use super::disk::{DatabaseFile, Disk, FORMAT, Fill, write_zeros};
use super::reserve::Reserve;
use crate::StoreError;
use crate::redb_store::fault::fault;
use crate::redb_store::pages::checked::{Pages, Role};
use crate::redb_store::tables::{CACHE_BYTES, initialize};

const FORMAT_PREFIX: &str = "oda store format ";

const FORMAT_FILE: &str = "format";
/// Empty. The writing process holds its lock.
const LOCK_FILE: &str = "lock";
/// Empty. A reading process holds its lock while it copies the journal.
pub(crate) const GATE_FILE: &str = "gate";
pub(crate) const TREES_FILE: &str = "trees.redb";
pub(crate) const JOURNAL_FILE: &str = "journal.redb";
/// Tables being made for a new store or to replace the old, until they take their place.
const NEW_FILE: &str = "trees.new";
/// Tables being made by a backup.
const BACKUP_FILE: &str = "trees.backup";
/// With a number after it, damaged tables that a copy has replaced but could not take everything from.
const DAMAGED_FILE: &str = "trees.damaged-";
const RESERVE_FILE: &str = "reserve";

/// The longest that a reading process can hold commits up.
const GATE_PATIENCE: Duration = Duration::from_millis(250);
/// How long a lock may outlive its writer: a child process shares it from `fork` until `exec`.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// A folder that this process alone writes.
pub(crate) struct Folder {
    dir: PathBuf,
    _lock: File,
    gate: File,
    reserve: Reserve,
    /// The format that the folder had when it was locked.
    pub(crate) format: u32,
    /// Whether a reader has held `gate` for longer than [`GATE_PATIENCE`], and is no longer waited for.
    overstayed: AtomicBool,
}

impl Folder {
    /// Locks the store in `dir`, making an empty one if there is none.
    pub(crate) fn open(dir: &Path) -> Result<Self, StoreError> {
        let exists = |name| dir.join(name).exists();
        if exists(FORMAT_FILE) || exists(TREES_FILE) {
            check_format(dir).map(drop).or_else(|error| match error {
                // Creation was cut short before the format was written.
                StoreError::Damaged(_) if !exists(TREES_FILE) && !exists(JOURNAL_FILE) => Ok(()),
                error => Err(error),
            })?;
        }
        let mut folder = Self::lock(dir, FORMAT)?;
        if !exists(TREES_FILE) {
            // A creation that was cut short after it wrote the format has left its draft.
            let was_made = check_format(dir).is_ok() && !exists(NEW_FILE);
            if was_made || exists(JOURNAL_FILE) || exists(BACKUP_FILE) {
                return Err(missing(&dir.join(TREES_FILE)));
            }
            folder.create_trees(NEW_FILE, &mut |database| initialize(database).map(|()| false))?;
        } else if exists(NEW_FILE) {
            fs::remove_file(dir.join(NEW_FILE)).map_err(at(dir))?;
        }
        folder.format = check_format(dir)?;
        Ok(folder)
    }

    /// Makes a new store in `dir` from the tables that `fill` writes, which are in `format`.
    pub(crate) fn create(dir: &Path, format: u32, fill: &mut Fill<'_>) -> Result<(), StoreError> {
        if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
            let refusal = format!("{} is not empty; name a new folder", dir.display());
            return Err(StoreError::Unavailable(refusal));
        }
        Self::lock(dir, format)?.create_trees(BACKUP_FILE, fill)
    }

    fn lock(dir: &Path, format: u32) -> Result<Self, StoreError> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(dir).map_err(at(dir))?;
        let lock = private_file(&dir.join(LOCK_FILE))?;
        let started = Instant::now();
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock if started.elapsed() < LOCK_PATIENCE => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                TryLockError::WouldBlock => {
                    return Err(StoreError::Locked(dir.display().to_string()));
                }
                TryLockError::Error(error) => return Err(at(dir)(error)),
            }
        }
        let gate = private_file(&dir.join(GATE_FILE))?;
        let (reserve, overstayed) = (Reserve::new(dir.join(RESERVE_FILE)), AtomicBool::new(false));
        Ok(Self { dir: dir.into(), _lock: lock, gate, reserve, format, overstayed })
    }

    fn create_trees(&self, draft: &str, fill: &mut Fill<'_>) -> Result<(), StoreError> {
        self.write_draft(draft, fill)?;
        self.write_format(self.format)?;
        self.install(draft)
    }

    fn write_draft(&self, draft: &str, fill: &mut Fill<'_>) -> Result<bool, StoreError> {
        let draft = self.dir.join(draft);
        let file = private_file(&draft)?;
        file.set_len(0).map_err(at(&draft))?;
        let pages = Pages::new(Box::new(FileBackend::new(file)), Role::Writer);
        let database =
            Builder::new().set_cache_size(CACHE_BYTES).create_with_backend(pages.backend());
        let mut database = database.map_err(fault)?;
        let is_lossy = fill(&mut database)?;
        pages.copy_directory();
        database.close().map_err(fault)?;
        sync_folder(&self.dir).map_err(at(&self.dir))?;
        Ok(is_lossy)
    }

    /// Gives the tables a second name, so that replacing them destroys nothing that might be recovered.
    fn keep_damaged(&self) -> Result<(), StoreError> {
        let mut names = (1..).map(|number| self.dir.join(format!("{DAMAGED_FILE}{number}")));
        let kept = names.find(|name| !name.exists()).expect("the numbers do not end");
        let trees = self.dir.join(TREES_FILE);
        fs::hard_link(&trees, &kept)
            .or_else(|_| fs::copy(&trees, &kept).map(drop))
            .map_err(at(&kept))?;
        tracing::error!(file = %kept.display(), "the damaged tables are kept until a chat is next deleted");
        Ok(())
    }

    fn install(&self, draft: &str) -> Result<(), StoreError> {
        fs::rename(self.dir.join(draft), self.dir.join(TREES_FILE))
            .and_then(|()| sync_folder(&self.dir))
            .and_then(|()| sync_folder(&self.dir.join("..")).or(Ok(())))
            .map_err(at(&self.dir))
    }

    /// Overwrites the line in place with one write, so a crash leaves the old number or the new.
    fn write_format(&self, format: u32) -> Result<(), StoreError> {
        let line = format!("{FORMAT_PREFIX}{format}\n");
        let mut file = private_file(&self.dir.join(FORMAT_FILE))?;
        file.write_all(line.as_bytes())
            .and_then(|()| file.set_len(line.len() as u64))
            .and_then(|()| file.sync_all())
            .and_then(|()| sync_folder(&self.dir))
            .map_err(at(&self.dir))
    }

    fn path(&self, file: DatabaseFile) -> PathBuf {
        self.dir.join(match file {
            DatabaseFile::Trees => TREES_FILE,
            DatabaseFile::Journal => JOURNAL_FILE,
        })
    }
}

impl Disk for Folder {
    fn file(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError> {
        let path = self.path(file);
        match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(&path)),
            file => Ok(Box::new(FileBackend::new(file.map_err(at(&path))?))),
        }
    }

    fn writable(&self, file: DatabaseFile) -> Result<Box<dyn StorageBackend>, StoreError> {
        Ok(Box::new(FileBackend::new(private_file(&self.path(file))?)))
    }

    fn rewrite(&self, fill: &mut Fill<'_>) -> Result<(), StoreError> {
        self.write_draft(NEW_FILE, fill)
            .and_then(|is_lossy| if is_lossy { self.keep_damaged() } else { Ok(()) })
            .and_then(|()| self.install(NEW_FILE))
            .inspect_err(|_| drop(fs::remove_file(self.dir.join(NEW_FILE))))
    }

    /// Where it can, it punches holes, which also gives the space back.
    fn erase(&self, spans: &[Range<u64>]) -> Result<(), StoreError> {
        for entry in fs::read_dir(&self.dir).map_err(at(&self.dir))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(DAMAGED_FILE) {
                fs::remove_file(entry.path()).map_err(at(&entry.path()))?;
            }
        }
        let path = self.path(DatabaseFile::Trees);
        let file = private_file(&path)?;
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            if spans.iter().all(|it| fallocate(&file, hole, it.start, it.end - it.start).is_ok()) {
                return file.sync_all().map_err(at(&path));
            }
        }
        write_zeros(&FileBackend::new(file), spans)
    }

    fn reserve(&self) -> Option<&Reserve> {
        Some(&self.reserve)
    }

    fn empty_journal(&self) -> Result<(), StoreError> {
        let path = self.path(DatabaseFile::Journal);
        let file = private_file(&path)?;
        file.set_len(0)
            .and_then(|()| file.sync_all())
            .and_then(|()| sync_folder(&self.dir))
            .map_err(at(&path))
    }

    fn raise_format(&self) -> Result<(), StoreError> {
        self.write_format(FORMAT)
    }

    fn yield_to_readers(&self) {
        let started = Instant::now();
        while matches!(self.gate.try_lock(), Err(TryLockError::WouldBlock)) {
            if self.overstayed.load(Ordering::Relaxed) || started.elapsed() > GATE_PATIENCE {
                self.overstayed.store(true, Ordering::Relaxed);
                return;
            }
            std::thread::sleep(Duration::from_micros(500));
        }
        self.overstayed.store(false, Ordering::Relaxed);
        let _ = self.gate.unlock();
    }
}

/// Gives the folder's format, or refuses a folder that holds no store that this version reads.
pub(crate) fn check_format(dir: &Path) -> Result<u32, StoreError> {
    let path = dir.join(FORMAT_FILE);
    let mut text = Vec::new();
    match File::open(&path).and_then(|file| file.take(256).read_to_end(&mut text)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(match dir.join(TREES_FILE).exists() {
                true => missing(&path),
                false => StoreError::Unavailable(format!("{} holds no store", dir.display())),
            });
        }
        read => read.map_err(at(&path))?,
    };
    let text = String::from_utf8_lossy(&text);
    let line = text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default();
    match line.strip_prefix(FORMAT_PREFIX).and_then(|number| number.trim().parse().ok()) {
        Some(found @ 1..=FORMAT) => Ok(found),
        Some(found) if found > FORMAT => Err(StoreError::NewerFormat { found, supported: FORMAT }),
        _ => Err(StoreError::Damaged(format!("{} names no format", path.display()))),
    }
}
