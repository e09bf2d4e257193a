//! Identifying files by device and inode, and finding their hard links.

use std::path::{Component, Path, PathBuf};

use cap_fs_ext::MetadataExt;
use ignore::WalkBuilder;

/// A file's device and inode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    pub(crate) fn of(metadata: &impl MetadataExt) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub(crate) fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

/// The ids of `path` and of the folders between it and `base`, if it is canonical already: they all
/// exist, none is a link, and it is spelt in the one plain way.
pub(crate) fn if_canonical(base: &Path, path: &Path) -> Option<Vec<FileId>> {
    let plain =
        path.components().filter(|part| matches!(part, Component::RootDir | Component::Normal(_)));
    if !path.is_absolute() || PathBuf::from_iter(plain).as_os_str() != path.as_os_str() {
        return None;
    }
    let id = |step: &Path| step.symlink_metadata().ok().filter(|it| !it.is_symlink());
    path.ancestors()
        .take_while(|step| *step != base)
        .map(|step| Some(FileId::of(&id(step)?)))
        .collect()
}

/// The files at or below `paths` that have a second name somewhere.
pub(crate) fn hard_linked(paths: &[PathBuf]) -> Vec<FileId> {
    paths.iter().flat_map(|path| hard_links_below(path)).map(|(_, id)| id).collect()
}

/// Every name below `folder` for one of `files`.
pub(crate) fn names_of(files: &[FileId], folder: &Path) -> Vec<PathBuf> {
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
