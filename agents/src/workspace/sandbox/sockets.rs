//! Letting a command use Unix sockets of its own, and none from outside.

use std::io;
use std::os::fd::OwnedFd;

/// Which Unix sockets a command may open. No namespace confines them: one reaches any listener
/// whose path is visible, read-only or not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnixSockets {
    /// Those that it makes itself. The launcher has Landlock tell them apart, which needs Linux 7.1.
    Own,
    /// Only connected pairs, which cannot be aimed elsewhere.
    PairsOnly,
}

/// A file in memory that holds the program in `launcher/main.rs`. Each command gets its own, so
/// none can change another's.
#[cfg(target_os = "linux")]
pub(super) fn launcher() -> io::Result<OwnedFd> {
    use std::io::Write;

    use rustix::fs::{MemfdFlags, memfd_create};

    let mut file = std::fs::File::from(memfd_create("oda-launcher", MemfdFlags::CLOEXEC)?);
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/launcher")))?;
    Ok(file.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn launcher() -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
