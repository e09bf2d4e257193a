//! What the requests to all models share: connections, and memory for their bodies.

use std::sync::{LazyLock, OnceLock};

use bytes::Bytes;
use oda_chat::Text;

use crate::model::capacity::{Budget, Lease};
use crate::model::{ModelError, Progress};

const BODY_BYTES: u64 = 256 << 20;
/// A body this small is not counted, so that it never waits behind pictures.
const FREE_BODY_BYTES: u64 = 16 << 10;

static CONNECTIONS: OnceLock<Budget> = OnceLock::new();
static BODIES: LazyLock<Budget> = LazyLock::new(|| Budget::new(BODY_BYTES, BODY_BYTES / 4));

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

/// Leave to make one request's body.
pub(crate) struct BodyRoom(Option<Lease>);

struct CountedBody {
    bytes: Vec<u8>,
    _lease: Lease,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl BodyRoom {
    /// Waits until `user` may use so many `bytes`.
    pub(crate) async fn reserve(
        user: &Text,
        bytes: u64,
        progress: &mut dyn Progress,
    ) -> Result<Self, ModelError> {
        if bytes <= FREE_BODY_BYTES {
            return Ok(Self(None));
        }
        Ok(Self(Some(BODIES.lease(user, bytes, progress).await?)))
    }

    /// The body, which keeps its part of the budget until the last of it has been sent.
    pub(crate) fn fill(self, bytes: Vec<u8>) -> Bytes {
        let Some(mut lease) = self.0 else { return bytes.into() };
        lease.settle(bytes.capacity() as u64);
        Bytes::from_owner(CountedBody { bytes, _lease: lease })
    }
}
