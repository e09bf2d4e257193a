//! Room that is set aside on the disk. Deleting has to write before it frees anything, so on a full
//! disk it borrows this.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use parking_lot::Mutex;

use super::access::{at, private_file};
use crate::StoreError;

/// It is taken back in steps of this size, so that it gets what there is even if that is not all.
const STEP_BYTES: u64 = 256 << 10;

pub(crate) struct Reserve {
    path: PathBuf,
    /// Its size when none of it is lent.
    bytes: Mutex<u64>,
}

impl Reserve {
    pub(super) fn new(path: PathBuf) -> Self {
        let bytes = fs::metadata(&path).map_or(0, |file| file.len());
        Self { path, bytes: Mutex::new(bytes) }
    }

    /// Grows to `wanted` bytes, if there is room for all of them.
    pub(crate) fn grow(&self, wanted: u64) {
        let mut bytes = self.bytes.lock();
        if wanted > *bytes && private_file(&self.path).is_ok_and(|it| extend(&it, wanted).is_ok()) {
            *bytes = wanted;
        }
    }

    /// Gives its room to the file system, and says whether it had any.
    pub(crate) fn lend(&self) -> bool {
        let bytes = self.bytes.lock();
        *bytes > 0 && private_file(&self.path).is_ok_and(|file| file.set_len(0).is_ok())
    }

    /// Takes back as much as it can, and fails unless that is all.
    pub(crate) fn take_back(&self) -> Result<(), StoreError> {
        let bytes = self.bytes.lock();
        if *bytes == 0 {
            return Ok(());
        }
        let file = private_file(&self.path)?;
        let mut steps = (1..=bytes.div_ceil(STEP_BYTES)).map(|step| step * STEP_BYTES);
        steps.try_for_each(|length| extend(&file, length)).map_err(at(&self.path))
    }

    pub(crate) fn remove_if_larger(&self, than: u64) {
        let mut bytes = self.bytes.lock();
        if *bytes > than && fs::remove_file(&self.path).is_ok() {
            *bytes = 0;
        }
    }
}

/// Makes a file at least `length` bytes long with no holes, or leaves it as it was.
fn extend(mut file: &File, length: u64) -> io::Result<()> {
    let before = file.seek(SeekFrom::End(0))?;
    let Some(more @ 1..) = length.checked_sub(before) else { return Ok(()) };
    let mut allocate = || {
        #[cfg(target_os = "linux")]
        match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), before, more) {
            Err(rustix::io::Errno::OPNOTSUPP) => {}
            allocated => return Ok(allocated?),
        }
        let zeros = vec![0; STEP_BYTES as usize];
        (0..more.div_ceil(STEP_BYTES)).try_for_each(|_| file.write_all(&zeros))
    };
    allocate().inspect_err(|_: &io::Error| drop(file.set_len(before)))
}
