//! Opening the store's files, and naming them in errors.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;

use crate::StoreError;

pub(crate) fn missing(path: &Path) -> StoreError {
    StoreError::Damaged(format!("{} is missing", path.display()))
}

pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("{}: {error}", path.display()))
}

pub(super) fn private_file(path: &Path) -> Result<File, StoreError> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.read(true).write(true).create(true).truncate(false).open(path).map_err(at(path))
}

pub(super) fn sync_folder(dir: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
}
