//! The files through which a repository makes git run programs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// What git reads its settings from. `commondir` sends it to another folder for them.
const SETTINGS: [&str; 3] = ["config", "config.worktree", "commondir"];

/// Submodules nest, and a folder's `commondir` may lead back to itself.
const MAX_DEPTH: usize = 16;

/// Whether git would take `name` for `.git` on some file system.
pub(super) fn is_dot_git(name: &OsStr) -> bool {
    // HFS+ skips these characters when it compares names.
    let skipped = |c: &char| matches!(*c as u32, 0x200c..=0x200f | 0x202a..=0x202e | 0x206a..=0x206f | 0xfeff);
    let name = name.to_string_lossy();
    let kept = name.trim_end_matches(['.', ' ']).chars().filter(|c| !skipped(c));
    kept.map(|c| c.to_ascii_lowercase()).eq(".git".chars())
}

/// The hooks and settings of some repositories.
#[derive(Default)]
pub(super) struct Controls {
    /// The places that must not change, with no link above them. Each may be a link itself, or
    /// may not exist yet.
    pub(super) frozen: Vec<PathBuf>,
}

impl Controls {
    /// Those of each of `folders` that has a `.git`. The folders' paths are canonical.
    pub(super) fn of<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut controls = Self::default();
        for folder in folders {
            let dot_git = folder.join(".git");
            let Ok(metadata) = dot_git.symlink_metadata() else { continue };
            if metadata.is_dir() {
                controls.add_git_folder(&dot_git, 0);
                continue;
            }
            let git_folder = if dot_git.is_dir() {
                controls.frozen.push(dot_git.clone());
                dot_git.canonicalize().ok()
            } else {
                controls.freeze(dot_git.clone());
                named_in(&dot_git, "gitdir:", folder)
            };
            git_folder.inspect(|git_folder| controls.add_git_folder(git_folder, 0));
        }
        controls.frozen.sort();
        controls.frozen.dedup();
        controls
    }

    fn add_git_folder(&mut self, folder: &Path, depth: usize) {
        SETTINGS.iter().for_each(|name| self.freeze(folder.join(name)));
        let hooks = folder.join("hooks");
        let linked_hooks = entries(&hooks).filter(|(_, kind)| kind.is_symlink());
        self.frozen.extend(linked_hooks.filter_map(|(hook, _)| hook.canonicalize().ok()));
        self.freeze(hooks);
        if depth < MAX_DEPTH {
            if let Some(common) = named_in(&folder.join("commondir"), "", folder)
                && !folder.starts_with(&common)
            {
                self.add_git_folder(&common, MAX_DEPTH);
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
            return self.frozen.push(parent.to_owned());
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
        self.frozen.push(path);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = (PathBuf, fs::FileType)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
}

/// The folder that `file` names after `prefix`, relative to `base`.
fn named_in(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let mut text = String::new();
    file.is_file().then(|| File::open(file))?.ok()?.take(4096).read_to_string(&mut text).ok()?;
    base.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
}
