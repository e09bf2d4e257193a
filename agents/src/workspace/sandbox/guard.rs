//! Guarding the protected places that cannot be mounted on as they are.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::disarm;
use crate::workspace::boundary::{Controls, FileId, Root};

/// The sticky bit, which tells a placeholder from an empty folder of a person's.
const PLACEHOLDER: u32 = 0o1000;

/// What one command needs kept in the workspace until it has ended.
pub(in crate::workspace) struct Guard {
    /// Changes are undone through this, so that no link can lead them out of the workspace.
    root: Root,
    /// An empty folder that stands in for a missing one, with a shared lock on it.
    reserved: Option<(PathBuf, File)>,
    watched: Vec<Watched>,
    /// The repositories that were there before the command.
    pub(super) known: Option<Controls>,
}

/// A link that must stay, or a path at which nothing may appear.
struct Watched {
    path: PathBuf,
    target: Option<PathBuf>,
    /// The folders above it, from the top down, as a command could lock them to keep its change.
    folders: Vec<(PathBuf, Permissions)>,
}

impl Watched {
    fn is_intact(&self) -> bool {
        match (self.path.read_link(), &self.target) {
            (Ok(now), Some(target)) => now == *target,
            (Err(error), None) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            }
            _ => false,
        }
    }

    /// Says what became of it, if it had been changed.
    fn restore(self, root: &Root) -> Option<String> {
        if self.is_intact() {
            return None;
        }
        for (folder, permissions) in &self.folders {
            if folder
                .symlink_metadata()
                .is_ok_and(|now| now.is_dir() && now.permissions() != *permissions)
            {
                let _ = root.set_permissions(folder, permissions.clone());
            }
        }
        if self.is_intact() {
            return None;
        }
        // Whether these worked is seen below.
        if let (Ok(folder), Some(name)) =
            (root.parent(root.relative(&self.path), false), self.path.file_name())
        {
            let _ = folder.remove_file(name).or_else(|_| folder.remove_dir_all(name));
            if let Some(target) = &self.target {
                let _ = folder.symlink_contents(target, name);
            }
        }
        let outcome = if self.is_intact() { "was undone" } else { "could not be undone" };
        Some(format!("{} is protected: its change {outcome}.", self.path.display()))
    }
}

impl Guard {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), reserved: None, watched: Vec::new(), known: None }
    }

    /// Keeps an empty folder at `path` if nothing else is there, and says whether it does.
    ///
    /// Removing a folder undoes the mounts on it in every sandbox, so commands share the folder
    /// through a lock, across processes too, and the last one removes it.
    pub(super) fn reserve(&mut self, path: &Path) -> io::Result<bool> {
        loop {
            match DirBuilder::new()
                .mode(PLACEHOLDER | 0o755)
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
            match lock_placeholder(path) {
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
        let with_permissions =
            |folder: &Path| Some((folder.to_owned(), folder.metadata().ok()?.permissions()));
        let mut folders: Vec<_> = path
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(&self.root.path))
            .filter_map(with_permissions)
            .collect();
        folders.reverse();
        self.watched.push(Watched { path, target, folders });
    }

    /// Undoes the changes to protected places, and returns a sentence on each.
    pub(in crate::workspace) fn release(mut self) -> Vec<String> {
        self.restore()
    }

    fn restore(&mut self) -> Vec<String> {
        let undone = self.watched.drain(..).filter_map(|watched| watched.restore(&self.root));
        let mut changes: Vec<_> = undone.collect();
        if let Some(known) = self.known.take() {
            changes.extend(disarm::new_repositories(&self.root, &known));
        }
        changes
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.restore();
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
fn lock_placeholder(path: &Path) -> io::Result<Option<File>> {
    if path.metadata()?.mode() & PLACEHOLDER == 0 || fs::read_dir(path)?.next().is_some() {
        return Ok(None);
    }
    let folder = File::open(path)?;
    folder.lock_shared()?;
    if is_at(&folder, path) { Ok(Some(folder)) } else { Err(ErrorKind::NotFound.into()) }
}

fn is_at(folder: &File, path: &Path) -> bool {
    folder.metadata().is_ok_and(|open| FileId::at(path) == Some(FileId::of(&open)))
}
