//! Telling files apart by what they are, whatever they are called.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

/// A file's device and inode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FileId(u64, u64);

impl FileId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub(super) fn of_open(metadata: &cap_std::fs::Metadata) -> Self {
        use cap_std::fs::MetadataExt;
        Self(metadata.dev(), metadata.ino())
    }

    pub(super) fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

/// The files at or below `paths` that have a second name somewhere.
pub(super) fn hard_linked(paths: &[PathBuf]) -> Vec<FileId> {
    paths.iter().flat_map(|path| hard_links_below(path)).map(|(_, id)| id).collect()
}

/// Every name below `folder` for one of `files`.
pub(super) fn names_of(files: &[FileId], folder: &Path) -> Vec<PathBuf> {
    if files.is_empty() {
        return Vec::new();
    }
    hard_links_below(folder).filter(|(_, id)| files.contains(id)).map(|(path, _)| path).collect()
}

fn hard_links_below(path: &Path) -> impl Iterator<Item = (PathBuf, FileId)> + use<> {
    WalkBuilder::new(path).standard_filters(false).build().flatten().filter_map(|entry| {
        let metadata = entry.metadata().ok()?;
        let linked = metadata.is_file() && metadata.nlink() > 1;
        linked.then(|| (entry.into_path(), FileId::of(&metadata)))
    })
}
