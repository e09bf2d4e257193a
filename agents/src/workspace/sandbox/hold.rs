//! Guarding the protected places that cannot be mounted on as they are.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::workspace::files::FileId;

/// The sticky bit, which tells a stand-in from an empty folder of a person's.
const STAND_IN: u32 = 0o1000;

/// What one command needs kept in the workspace until it has ended.
#[derive(Default)]
pub(in crate::workspace) struct Hold {
    /// An empty folder that stands in for a missing one, with a shared lock on it.
    reserved: Option<(PathBuf, File)>,
    /// Links with their targets, and paths at which nothing may appear.
    watched: Vec<(PathBuf, Option<PathBuf>)>,
}

impl Hold {
    /// Keeps an empty folder at `path` if nothing else is there, and says whether it does.
    ///
    /// Removing a folder undoes the mounts on it in every sandbox, so commands share the folder
    /// through a lock, across processes too, and the last one removes it.
    pub(super) fn reserve(&mut self, path: &Path) -> io::Result<bool> {
        loop {
            match DirBuilder::new()
                .mode(STAND_IN | 0o755)
                .create(path)
                .map_err(|error| error.kind())
            {
                Ok(()) => {}
                Err(ErrorKind::AlreadyExists) if path.is_symlink() || path.is_file() => {
                    return Ok(false);
                }
                Err(ErrorKind::AlreadyExists) => {}
                // A command cannot make the folder either.
                Err(ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied) => {
                    self.watch(path.to_owned());
                    return Ok(false);
                }
                Err(kind) => return Err(kind.into()),
            }
            match lock_stand_in(path) {
                Ok(Some(folder)) => {
                    self.reserved = Some((path.to_owned(), folder));
                    return Ok(true);
                }
                Ok(None) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Notes the link or the absence at `path`, to put it back afterwards.
    pub(super) fn watch(&mut self, path: PathBuf) {
        let target = path.read_link().ok();
        self.watched.push((path, target));
    }

    /// Lets go, and gives the paths that had been changed and were put back.
    pub(in crate::workspace) fn release(mut self) -> Vec<PathBuf> {
        self.put_back()
    }

    fn put_back(&mut self) -> Vec<PathBuf> {
        let mut undone = Vec::new();
        for (path, target) in self.watched.drain(..) {
            let unchanged = match &target {
                Some(target) => path.read_link().is_ok_and(|now| now == *target),
                None => path.symlink_metadata().is_err(),
            };
            let reached_by_link = path.ancestors().skip(1).any(Path::is_symlink);
            if !unchanged && !reached_by_link {
                // Nothing more can be done about a failure here; the call fails in any case.
                let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
                let _ = target.map(|target| std::os::unix::fs::symlink(target, &path));
                undone.push(path);
            }
        }
        undone
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.put_back();
        if let Some((path, folder)) = &self.reserved
            && folder.unlock().is_ok()
            && folder.try_lock().is_ok()
            && is_at(folder, path)
        {
            // This fails, as it should, if a person has put something there meanwhile.
            let _ = fs::remove_dir(path);
        }
    }
}

/// Fails with `NotFound` if another command removed the folder meanwhile.
fn lock_stand_in(path: &Path) -> io::Result<Option<File>> {
    if path.metadata()?.mode() & STAND_IN == 0 || fs::read_dir(path)?.next().is_some() {
        return Ok(None);
    }
    let folder = File::open(path)?;
    folder.lock_shared()?;
    if is_at(&folder, path) { Ok(Some(folder)) } else { Err(ErrorKind::NotFound.into()) }
}

fn is_at(folder: &File, path: &Path) -> bool {
    folder.metadata().is_ok_and(|open| FileId::at(path) == Some(FileId::of(&open)))
}
