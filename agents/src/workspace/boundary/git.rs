//! The files through which a repository makes git run programs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What git reads its settings from. `commondir` sends it to another folder for them.
const SETTINGS: [&str; 3] = ["config", "config.worktree", "commondir"];

/// Submodules nest, and a folder's `commondir` may lead back to itself.
const MAX_DEPTH: usize = 16;

/// Whether git would take `name` for `.git` on some file system.
pub(crate) fn is_dot_git(name: &OsStr) -> bool {
    // HFS+ skips these characters when it compares names.
    let skipped = |c: &char| matches!(*c as u32, 0x200c..=0x200f | 0x202a..=0x202e | 0x206a..=0x206f | 0xfeff);
    let name = name.to_string_lossy();
    let kept = name.trim_end_matches(['.', ' ']).chars().filter(|c| !skipped(c));
    kept.map(|c| c.to_ascii_lowercase()).eq(".git".chars())
}

/// The entries by which git knows a folder of its own, whatever that is called.
pub(crate) const MARKS: [&str; 4] = ["HEAD", "commondir", "objects", "refs"];

/// Whether git would take a folder for a bare repository, given which of the [`MARKS`] it `has`.
pub(crate) fn is_bare(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// The hooks and settings of some repositories.
#[derive(Default)]
pub(crate) struct Controls {
    /// The places that must not change, with no link above them. Each may be a link itself, or
    /// may not exist yet.
    pub(crate) frozen: BTreeSet<PathBuf>,
    /// The folders that hold the hooks and settings.
    pub(crate) git_folders: BTreeSet<PathBuf>,
    /// Each `.git` or `commondir` that should name such a folder, and could not be followed.
    pub(crate) broken: BTreeSet<PathBuf>,
    /// The folders that could not be looked into, and so may hold more.
    pub(crate) unreadable: BTreeSet<PathBuf>,
}

impl Controls {
    /// Those of each of `folders` that has a `.git` or is bare. The folders' paths are canonical.
    pub(crate) fn of<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut controls = Self::default();
        for folder in folders {
            if is_bare(|mark| folder.join(mark).symlink_metadata().is_ok()) {
                controls.add_git_folder(folder, 0);
            }
            let dot_git = folder.join(".git");
            let Ok(metadata) = dot_git.symlink_metadata() else { continue };
            if metadata.is_dir() {
                controls.add_git_folder(&dot_git, 0);
                continue;
            }
            let git_folder = if dot_git.is_dir() {
                controls.frozen.insert(dot_git.clone());
                dot_git.canonicalize().ok()
            } else {
                controls.freeze(dot_git.clone());
                named_in(&dot_git, "gitdir: ", folder)
            };
            controls.follow(dot_git, git_folder, 0);
        }
        controls
    }

    fn follow(&mut self, pointer: PathBuf, git_folder: Option<PathBuf>, depth: usize) {
        match git_folder {
            Some(git_folder) => self.add_git_folder(&git_folder, depth),
            None => drop(self.broken.insert(pointer)),
        }
    }

    fn add_git_folder(&mut self, folder: &Path, depth: usize) {
        self.git_folders.insert(folder.to_owned());
        SETTINGS.iter().for_each(|name| self.freeze(folder.join(name)));
        let hooks = folder.join("hooks");
        let linked_hooks = entries(&hooks).filter(|(_, kind)| kind.is_symlink());
        self.frozen.extend(linked_hooks.filter_map(|(hook, _)| hook.canonicalize().ok()));
        self.freeze(hooks);
        if depth < MAX_DEPTH {
            let pointer = folder.join("commondir");
            if pointer.symlink_metadata().is_ok() {
                let common = named_in(&pointer, "", folder);
                self.follow(pointer, common, MAX_DEPTH);
            }
            self.add_nested(&folder.join("modules"), depth + 1);
            self.add_nested(&folder.join("worktrees"), depth + 1);
        }
    }

    /// Finds the git folders of submodules and worktrees, whose names may hold slashes.
    fn add_nested(&mut self, parent: &Path, depth: usize) {
        if parent.is_symlink() || depth > MAX_DEPTH {
            return;
        }
        if fs::read_dir(parent.join(".")).is_err_and(|e| e.kind() == ErrorKind::PermissionDenied) {
            self.unreadable.insert(parent.to_owned());
            return;
        }
        for (folder, _) in entries(parent).filter(|(_, kind)| kind.is_dir()) {
            if SETTINGS.iter().any(|name| folder.join(name).is_file()) {
                self.add_git_folder(&folder, depth);
            } else {
                self.add_nested(&folder, depth + 1);
            }
        }
    }

    fn freeze(&mut self, path: PathBuf) {
        if path.is_symlink() {
            self.frozen.extend(path.canonicalize());
        }
        self.frozen.insert(path);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = (PathBuf, fs::FileType)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}

/// The folder that `file` names after `prefix`, relative to `base`.
fn named_in(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    const LONGEST: u64 = 4096;
    let mut bytes = Vec::new();
    let file = file.is_file().then(|| File::open(file))?.ok()?;
    file.take(LONGEST).read_to_end(&mut bytes).ok().filter(|read| (*read as u64) < LONGEST)?;
    while bytes.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {}
    base.join(OsStr::from_bytes(bytes.strip_prefix(prefix.as_bytes())?)).canonicalize().ok()
}
