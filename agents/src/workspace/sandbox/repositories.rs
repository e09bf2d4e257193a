//! Finding every repository in a workspace, before each command.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::workspace::files::FileId;

const REMEMBERED_WORKSPACES: usize = 32;

/// Timestamps are coarse, so one this recent may not move at the folder's next change.
const SETTLED_SECONDS: i64 = 2;

#[derive(Default)]
pub(super) struct Found {
    /// The folders that hold a `.git`.
    pub(super) repositories: Vec<PathBuf>,
    /// The folders that could not be looked into, and so may hold one.
    pub(super) unreadable: Vec<PathBuf>,
}

/// Looks in every folder, ignored or not. One that has not changed since the last time costs a
/// single system call.
pub(super) fn find(workspace: &Path) -> Found {
    static KNOWN: Mutex<VecDeque<(PathBuf, Folder)>> = Mutex::new(VecDeque::new());
    let mut top = {
        let mut known = KNOWN.lock();
        let at = known.iter().position(|(path, _)| path == workspace);
        at.and_then(|at| known.remove(at)).map(|(_, top)| top).unwrap_or_default()
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    let mut found = Found::default();
    top.visit(&mut workspace.to_owned(), now, &mut found);

    let mut known = KNOWN.lock();
    known.push_front((workspace.to_owned(), top));
    known.truncate(REMEMBERED_WORKSPACES);
    found
}

#[derive(Default)]
struct Folder {
    /// Which folder was read, and its change time, which no program can set.
    stamp: Option<(FileId, i64, i64)>,
    is_repository: bool,
    folders: BTreeMap<OsString, Folder>,
}

impl Folder {
    fn visit(&mut self, path: &mut PathBuf, now: i64, found: &mut Found) {
        match self.refresh(path, now) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => return,
            Err(_) => return found.unreadable.push(path.clone()),
        }
        if self.is_repository {
            found.repositories.push(path.clone());
        }
        for (name, folder) in &mut self.folders {
            path.push(name);
            folder.visit(path, now, found);
            path.pop();
        }
    }

    fn refresh(&mut self, path: &Path, now: i64) -> io::Result<()> {
        let metadata = path.symlink_metadata()?;
        let stamp = Some((FileId::of(&metadata), metadata.ctime(), metadata.ctime_nsec()));
        if stamp == self.stamp {
            return Ok(());
        }
        let mut before = std::mem::take(self);
        // Going through "." fails for a folder that can be listed but not entered.
        for entry in fs::read_dir(path.join("."))? {
            let entry = entry?;
            let name = entry.file_name();
            if name.eq_ignore_ascii_case(".git") {
                self.is_repository = true;
            } else if entry.file_type()?.is_dir() {
                let known = before.folders.remove(&name).unwrap_or_default();
                self.folders.insert(name, known);
            }
        }
        self.stamp = stamp.filter(|_| now - metadata.ctime() > SETTLED_SECONDS);
        Ok(())
    }
}
