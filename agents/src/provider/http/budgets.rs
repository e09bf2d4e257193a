//! What the requests to all models share: connections, and memory for their bodies.

use std::sync::{LazyLock, OnceLock};

use oda_chat::Text;

use crate::model::capacity::{Budget, Lease};
use crate::model::{ModelError, Progress};

const BODY_BYTES: u64 = 256 << 20;
/// For the files that histories keep in encoded form. Past it, a file is read for each request.
const KEPT_FILE_BYTES: u64 = 128 << 20;
/// A body this small is not counted, so that it never waits behind pictures.
const FREE_BODY_BYTES: u64 = 16 << 10;

static CONNECTIONS: OnceLock<Budget> = OnceLock::new();
static BODIES: LazyLock<Budget> = LazyLock::new(|| Budget::new(BODY_BYTES, BODY_BYTES / 4));
static KEPT_FILES: LazyLock<Budget> =
    LazyLock::new(|| Budget::new(KEPT_FILE_BYTES, KEPT_FILE_BYTES / 2));

/// Sets how many connections this process may have open to all model servers together. Further
/// requests wait their turn. The default is half of the soft limit on open files.
///
/// The number is fixed by the first call or the first request. False if it was fixed already.
pub fn limit_connections(most: usize) -> bool {
    CONNECTIONS.set(connection_budget(most as u64)).is_ok()
}

fn connection_budget(most: u64) -> Budget {
    Budget::new(most.max(1), most / 8)
}

pub(crate) fn connections() -> &'static Budget {
    CONNECTIONS.get_or_init(|| connection_budget(open_file_limit().unwrap_or(u64::MAX) / 2))
}

#[cfg(unix)]
fn open_file_limit() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current
}

#[cfg(not(unix))]
fn open_file_limit() -> Option<u64> {
    None
}

/// Waits until `user` may write so many `bytes` of a request's body.
pub(crate) async fn write_body(
    user: &Text,
    bytes: u64,
    progress: &mut dyn Progress,
) -> Result<Option<Lease>, ModelError> {
    if bytes <= FREE_BODY_BYTES {
        return Ok(None);
    }
    BODIES.lease(user, bytes, progress).await.map(Some)
}

/// Room for one of `user`'s chats to keep so many `bytes` of files, if there is any.
pub(crate) fn keep_files(user: &Text, bytes: u64) -> Option<Lease> {
    KEPT_FILES.try_lease(user, bytes)
}
