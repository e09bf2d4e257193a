//! Finding every repository in a workspace, before and after each command.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::changes::{Change, Watch, Watcher};
use crate::workspace::boundary::{Controls, FileId};

const REMEMBERED_WORKSPACES: usize = 32;

/// Timestamps are coarse, so one this recent may not move at the folder's next change.
const SETTLED_SECONDS: i64 = 2;

/// Fewer folders than this are looked over so quickly that watching them is not worth it.
const WATCHED_FROM: usize = 256;

/// Looks in every folder, ignored or not. One that has not changed since the last time costs a
/// single system call, or none if it is watched.
pub(super) fn find(workspace: &Path) -> Controls {
    let tree = remembered(workspace);
    let Tree { top, folders, watcher } = &mut *tree.lock();
    match watcher {
        Some(watcher) => watcher.catch_up(),
        None if *folders >= WATCHED_FROM => *watcher = Watcher::new(workspace),
        None => {}
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    let mut scan = Scan { now, watcher: watcher.as_mut(), ..Scan::default() };
    // Nothing tells of a folder above the top being replaced.
    top.needs_check = true;
    top.visit(&mut workspace.to_owned(), None, &mut scan);
    *folders = scan.folders;

    let candidates = scan.candidates.iter().map(PathBuf::as_path);
    let mut controls = Controls::of(candidates.chain(workspace.ancestors().skip(1)));
    controls.unreadable.extend(scan.unreadable);
    controls
}

fn remembered(workspace: &Path) -> Arc<Mutex<Tree>> {
    static KNOWN: Mutex<VecDeque<(PathBuf, Arc<Mutex<Tree>>)>> = Mutex::new(VecDeque::new());
    let mut known = KNOWN.lock();
    let at = known.iter().position(|(path, _)| path == workspace);
    let tree = at.and_then(|at| known.remove(at)).map(|(_, tree)| tree).unwrap_or_default();
    known.push_front((workspace.to_owned(), tree.clone()));
    known.truncate(REMEMBERED_WORKSPACES);
    tree
}

#[derive(Default)]
struct Tree {
    top: Folder,
    folders: usize,
    watcher: Option<Watcher>,
}

#[derive(Default)]
struct Scan<'a> {
    now: i64,
    watcher: Option<&'a mut Watcher>,
    folders: usize,
    candidates: Vec<PathBuf>,
    unreadable: Vec<PathBuf>,
}

#[derive(Default)]
struct Folder {
    id: Option<FileId>,
    /// Its change time when it was read, which no program can set.
    stamp: Option<(i64, i64)>,
    watch: Option<Watch>,
    /// Whether to look at it whatever its watch has heard.
    needs_check: bool,
    /// Whether it holds a `.git` or a `HEAD`.
    is_candidate: bool,
    /// Whether it and all below it are watched, and none is a candidate.
    can_skip: bool,
    folders: BTreeMap<OsString, Folder>,
}

impl Folder {
    fn visit(&mut self, path: &mut PathBuf, parent: Option<Watch>, scan: &mut Scan) {
        scan.folders += 1;
        let heard = scan.watcher.as_ref().zip(self.watch);
        let mut change = heard.map_or(Change::Within, |(watcher, watch)| watcher.change(watch));
        if std::mem::take(&mut self.needs_check) {
            change = change.max(Change::Within);
        }
        if change == Change::Moved {
            *self = Self::default();
        }
        if change >= Change::Within
            && let Err(error) = self.refresh(path, scan)
        {
            *self = Self::default();
            scan.unreadable.extend((error.kind() != ErrorKind::NotFound).then(|| path.clone()));
            return;
        }
        if let Some((watcher, watch)) = scan.watcher.as_mut().zip(self.watch) {
            watcher.link(watch, parent);
        }
        if change == Change::None && self.can_skip {
            return;
        }
        if self.is_candidate {
            scan.candidates.push(path.clone());
        }
        self.can_skip = self.watch.is_some() && !self.is_candidate;
        for (name, folder) in &mut self.folders {
            path.push(name);
            folder.visit(path, self.watch, scan);
            path.pop();
            self.can_skip &= folder.can_skip;
        }
    }

    fn refresh(&mut self, path: &Path, scan: &mut Scan) -> io::Result<()> {
        // The watch comes first, so that no change falls between it and the reading.
        let watch = scan.watcher.as_mut().and_then(|watcher| watcher.watch(path));
        let metadata = path.symlink_metadata()?;
        let id = Some(FileId::of(&metadata));
        if id != self.id {
            *self = Self { id, ..Self::default() };
        }
        self.watch = watch.filter(|_| scan.watcher.as_ref().is_some_and(|w| w.sees(&metadata)));
        let stamp = Some((metadata.ctime(), metadata.ctime_nsec()));
        if stamp != self.stamp {
            self.read(path)?;
            self.stamp = stamp.filter(|_| scan.now - metadata.ctime() > SETTLED_SECONDS);
        }
        Ok(())
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.folders);
        self.is_candidate = false;
        // Going through "." fails for a folder that can be listed but not entered.
        for entry in fs::read_dir(path.join("."))? {
            let entry = entry?;
            let name = entry.file_name();
            let is_dot_git = name.eq_ignore_ascii_case(".git");
            self.is_candidate |= is_dot_git || name.eq_ignore_ascii_case("HEAD");
            if !is_dot_git && entry.file_type()?.is_dir() {
                let known = before.remove(&name).unwrap_or_default();
                // A folder that is open somewhere can be replaced with no word to its own watch.
                self.folders.insert(name, Self { needs_check: true, ..known });
            }
        }
        Ok(())
    }
}
