//! Learning from inotify which folders have changed.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a sandbox"))]

use std::fs::{self, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

/// The watches that this process holds.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// A user's watches are limited, and their editor needs some too.
static ALLOWED: LazyLock<usize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    limit.trim().parse().unwrap_or(0) / 4
});

/// The file systems that nothing changes behind this kernel's back: ext4, XFS, Btrfs, tmpfs,
/// overlayfs, ZFS and F2FS.
const LOCAL: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];

/// Names one watched folder.
pub(super) type Watch = i32;

/// What may have become of a folder.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    None,
    /// Only folders below it may differ.
    Below,
    /// Its entries or permissions may differ.
    Within,
    /// It may have been moved or removed, so nothing below it is known.
    Moved,
}

pub(super) struct Watcher {
    inotify: Arc<OwnedFd>,
    device: u64,
    /// The table of mounts, as a watch does not hear of one that covers its folder.
    mounts: Vec<u8>,
    /// Each watch, with that of the folder above it.
    watches: FxHashMap<Watch, Option<Watch>>,
    changes: FxHashMap<Watch, Change>,
    /// What may have become of every folder.
    everywhere: Change,
}

impl Watcher {
    /// What became of a folder between the last two calls of [`Watcher::catch_up`].
    pub(super) fn change(&self, watch: Watch) -> Change {
        self.changes.get(&watch).map_or(self.everywhere, |change| self.everywhere.max(*change))
    }

    /// Has the changes at or below `watch` count as below `parent`.
    pub(super) fn link(&mut self, watch: Watch, parent: Option<Watch>) {
        self.watches.entry(watch).and_modify(|above| *above = parent);
    }

    fn note(&mut self, mut watch: Watch, mut change: Change) {
        loop {
            let noted = self.changes.entry(watch).or_insert(Change::None);
            let before = std::mem::replace(noted, change.max(*noted));
            match self.watches.get(&watch) {
                Some(&Some(parent)) if before == Change::None => watch = parent,
                _ => return,
            }
            change = Change::Below;
        }
    }

    /// Whether a watch on this folder hears of every change.
    pub(super) fn sees(&self, folder: &Metadata) -> bool {
        folder.dev() == self.device
    }
}

#[cfg(target_os = "linux")]
impl Watcher {
    /// There is none if the workspace is not on a local file system, or the user has too many.
    pub(super) fn new(workspace: &Path) -> Option<Self> {
        use rustix::fs::inotify::{CreateFlags, init};
        let kind = rustix::fs::statfs(workspace).ok()?.f_type as u32;
        let flags =
            LOCAL.contains(&kind).then_some(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Some(Self {
            inotify: init(flags).ok()?.into(),
            device: workspace.metadata().ok()?.dev(),
            mounts: mounts(),
            watches: FxHashMap::default(),
            changes: FxHashMap::default(),
            everywhere: Change::None,
        })
    }

    pub(super) fn watch(&mut self, folder: &Path) -> Option<Watch> {
        use rustix::fs::inotify::{WatchFlags as On, add_watch};
        if HELD.load(Relaxed) >= *ALLOWED {
            return None;
        }
        let within = On::CREATE | On::DELETE | On::MOVE | On::ATTRIB;
        let flags = within | On::MOVE_SELF | On::DELETE_SELF | On::ONLYDIR | On::DONT_FOLLOW;
        let watch = add_watch(&self.inotify, folder, flags).ok()?;
        self.watches.entry(watch).or_insert_with(|| {
            HELD.fetch_add(1, Relaxed);
            None
        });
        Some(watch)
    }

    /// Takes in what has happened since the last call.
    pub(super) fn catch_up(&mut self) {
        use rustix::fs::inotify::{ReadFlags as Heard, Reader};
        /// A running command could keep the queue from ever being empty.
        const MAX_EVENTS: usize = 100_000;

        let before = std::mem::replace(&mut self.mounts, mounts());
        let same_mounts = before == self.mounts && !before.is_empty();
        self.everywhere = if same_mounts { Change::None } else { Change::Within };
        self.changes.clear();
        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
        let inotify = self.inotify.clone();
        let mut reader = Reader::new(inotify, &mut buffer);
        for _ in 0..MAX_EVENTS {
            let (watch, heard) = match reader.next() {
                Ok(event) => (event.wd(), event.events()),
                Err(rustix::io::Errno::AGAIN) => return,
                Err(_) => break,
            };
            if heard.contains(Heard::QUEUE_OVERFLOW) {
                self.everywhere = Change::Moved;
            } else if heard.intersects(Heard::MOVE_SELF | Heard::DELETE_SELF | Heard::IGNORED) {
                self.note(watch, Change::Moved);
            } else {
                self.note(watch, Change::Within);
            }
            if heard.contains(Heard::IGNORED) {
                HELD.fetch_sub(self.watches.remove(&watch).is_some().into(), Relaxed);
            }
        }
        self.everywhere = Change::Moved;
    }
}

#[cfg(not(target_os = "linux"))]
impl Watcher {
    pub(super) fn new(_: &Path) -> Option<Self> {
        None
    }

    pub(super) fn watch(&mut self, _: &Path) -> Option<Watch> {
        None
    }

    pub(super) fn catch_up(&mut self) {}
}

impl Drop for Watcher {
    fn drop(&mut self) {
        HELD.fetch_sub(self.watches.len(), Relaxed);
    }
}

fn mounts() -> Vec<u8> {
    fs::read("/proc/self/mountinfo").unwrap_or_default()
}
