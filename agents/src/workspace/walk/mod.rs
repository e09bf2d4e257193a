//! Walking the workspace as its ignore files say, and telling what that left out.

mod glob;
pub(crate) mod near_miss;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ignore::{DirEntry, WalkBuilder};
use parking_lot::Mutex;

use super::boundary::Root;
use super::output::remark;
use crate::tool::ToolError;
use glob::Glob;

/// Ignored paths are named down to this depth. Deeper ones would take a second walk to find.
const NAMED_DEPTH: usize = 2;
/// How many paths are named for each reason to skip.
const NAMED_PATHS: usize = 5;

/// Why a path was left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub(crate) enum Skip {
    #[display("what ignore files name (set include_ignored)")]
    Ignored,
    #[display("binary files")]
    Binary,
    #[display("all but the ASCII of files that are not UTF-8")]
    NotUtf8,
    #[display("what links lead to (give one as path)")]
    Link,
    #[display("git's own files")]
    Git,
    #[display("what could not be read")]
    Unreadable,
}

/// A walk over the files that match a glob. It follows no link, and enters neither the store nor
/// `.git`.
pub(crate) struct Walk<'a> {
    root: &'a Root,
    start: PathBuf,
    honours_ignore_files: bool,
    filter: Arc<Filter>,
}

/// Judges the entries that no ignore file names, for all the threads of a walk.
#[derive(Default)]
struct Filter {
    glob: Option<Glob>,
    hidden: Vec<PathBuf>,
    /// The entries down to [`NAMED_DEPTH`], and the folders among them whose entries are there too.
    met: Mutex<(BTreeSet<PathBuf>, Vec<PathBuf>)>,
    went_deeper: AtomicBool,
    glob_refused: AtomicBool,
    /// For each reason, the first paths in order and one more.
    skipped: Mutex<BTreeMap<Skip, BTreeSet<PathBuf>>>,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(
        root: &'a Root,
        start: PathBuf,
        glob: Option<&str>,
        include_ignored: bool,
    ) -> Result<Self, ToolError> {
        let glob = glob.map(str::trim).filter(|glob| !glob.is_empty());
        let glob = glob.map(|glob| Glob::new(root, &start, glob)).transpose()?;
        let honours_ignore_files =
            !include_ignored && !start.ancestors().any(has_endless_ignore_file);
        let filter = Arc::new(Filter { glob, hidden: root.hidden().to_vec(), ..Filter::default() });
        Ok(Self { root, start, honours_ignore_files, filter })
    }

    pub(crate) fn builder(&self) -> WalkBuilder {
        let (filter, workspace) = (self.filter.clone(), &self.root.path);
        let mut walk = WalkBuilder::new(&self.start);
        walk.standard_filters(self.honours_ignore_files)
            .hidden(false)
            .current_dir(workspace)
            // In a repository, the ignore files above its top do not count.
            .require_git(workspace.ancestors().any(|folder| folder.join(".git").exists()))
            // As an override of the walk's own, a glob would bring ignored files back.
            .filter_entry(move |entry| filter.keeps(entry));
        walk
    }

    pub(crate) fn has_glob(&self) -> bool {
        self.filter.glob.is_some()
    }

    /// Notes that the caller left out what is at an absolute path.
    pub(crate) fn skip(&self, why: Skip, path: &Path) {
        self.filter.skip(why, path);
    }

    /// Notes what the walk could not enter.
    pub(crate) fn skip_failed(&self, error: &ignore::Error) {
        match error {
            ignore::Error::WithPath { path, .. } => self.skip(Skip::Unreadable, path),
            ignore::Error::WithDepth { err, .. } => self.skip_failed(err),
            _ => self.skip(Skip::Unreadable, &self.start),
        }
    }

    /// Says how a glob is read, if it is why the walk gave no file.
    pub(crate) fn remark_on_glob(&self, text: &mut String) {
        if self.filter.glob_refused.load(Relaxed) {
            let syntax = "* stays within a folder, ** crosses folders, and {a,b} is either";
            remark(text, format!("Other files do not match the glob, in which {syntax}."));
        }
    }

    /// Says what a finished walk left out, down to `depth` levels. With results, only what nobody
    /// would expect.
    pub(crate) fn remark_on_skipped(&self, text: &mut String, found: bool, depth: Option<usize>) {
        if !found && self.honours_ignore_files {
            self.find_ignored(depth);
        }
        let skipped = self.filter.skipped.lock();
        for (why, paths) in skipped.iter().filter(|(why, _)| !found || **why == Skip::Unreadable) {
            let names = paths.iter().take(NAMED_PATHS).map(|path| self.root.relative(path));
            let names: Vec<_> = names.map(Path::to_string_lossy).collect();
            let colon = if names.is_empty() { "" } else { ": " };
            let more = if paths.len() > NAMED_PATHS { " and more" } else { "" };
            remark(text, format!("Skipped {why}{colon}{}{more}.", names.join(", ")));
        }
    }

    /// The walk does not report what it ignores, so this looks for entries that it never met.
    fn find_ignored(&self, depth: Option<usize>) {
        let Filter { met, hidden, went_deeper, .. } = &*self.filter;
        let (met, entered) = &*met.lock();
        let below = if depth == Some(1) { &[][..] } else { entered };
        for folder in [&self.start].into_iter().chain(below) {
            let entries = self.root.dir.read_dir(Path::new(".").join(self.root.relative(folder)));
            for entry in entries.into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let wanted = || self.filter.glob_admits(&path, is_folder);
                if !met.contains(&path) && !hidden.contains(&path) && wanted() {
                    self.skip(Skip::Ignored, &path);
                }
            }
        }
        if went_deeper.load(Relaxed) {
            self.filter.skipped.lock().entry(Skip::Ignored).or_default();
        }
    }
}

impl Filter {
    fn keeps(&self, entry: &DirEntry) -> bool {
        let path = entry.path();
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let keeps = if self.hidden.iter().any(|hidden| hidden == path) {
            false
        } else if entry.file_name() == ".git" {
            self.skip(Skip::Git, path);
            false
        } else if !self.glob_admits(path, is_folder) {
            self.glob_refused.store(true, Relaxed);
            if entry.path_is_symlink() && path.is_dir() {
                self.skip(Skip::Link, path);
            }
            false
        } else if is_folder && has_endless_ignore_file(path) {
            self.skip(Skip::Unreadable, path);
            false
        } else {
            true
        };
        if entry.depth() <= NAMED_DEPTH {
            let (met, entered) = &mut *self.met.lock();
            met.insert(path.to_owned());
            match keeps && is_folder {
                true if entry.depth() < NAMED_DEPTH => entered.push(path.to_owned()),
                true => self.went_deeper.store(true, Relaxed),
                false => {}
            }
        }
        keeps
    }

    fn glob_admits(&self, path: &Path, is_folder: bool) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.admits(path, is_folder))
    }

    fn skip(&self, why: Skip, path: &Path) {
        let mut skipped = self.skipped.lock();
        let paths = skipped.entry(why).or_default();
        paths.insert(path.to_owned());
        if paths.len() > NAMED_PATHS + 1 {
            paths.pop_last();
        }
    }
}

/// Whether an ignore file in `folder` is a pipe or a device, on which the walk would hang.
fn has_endless_ignore_file(folder: &Path) -> bool {
    [".gitignore", ".ignore", ".git/info/exclude"].iter().any(|name| {
        folder.join(name).metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    })
}
