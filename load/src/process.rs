//! What this process uses of the machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};

pub(crate) const MIB: f64 = 1024.0 * 1024.0;
/// Left for the store, the terminal and the like.
pub(crate) const SPARE_FILES: u64 = 64;

pub(crate) fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn status_mib(field: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

pub(crate) fn rss_mib() -> Option<f64> {
    status_mib("VmRSS:")
}

pub(crate) fn peak_rss_mib() -> Option<f64> {
    status_mib("VmHWM:")
}

/// The disk space that the files under `folder` take. Holes in them take none, and a store's
/// reserve holds nothing.
pub(crate) fn disk_bytes(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_bytes(&entry.path()),
        Ok(metadata) => metadata.blocks() * 512,
        Err(_) => 0,
    };
    entries.filter(|entry| entry.file_name() != "reserve").map(size).sum()
}

/// Raises the limit on open files as far as is allowed, and gives it.
pub(crate) fn raise_file_limit() -> u64 {
    let raised = rlimit::increase_nofile_limit(u64::MAX);
    raised.or_else(|_| rlimit::increase_nofile_limit(0)).unwrap_or(u64::MAX)
}
