//! The limits on what clients can hold.

pub(crate) mod quotas;

use std::time::Duration;

const MIB: usize = 1 << 20;

/// The limits of the HTTP API, besides the runtime's own [`Limits`](oda::Limits). A refusal names
/// the field that it ran into.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpLimits {
    /// Requests of one user that are being answered, streams aside.
    pub user_requests: usize,
    /// Open streams of one user.
    pub user_streams: usize,
    /// Request and response bodies in memory.
    pub body_bytes: usize,
    /// One user's part of those.
    pub user_body_bytes: usize,
    /// How long a request's body may stall. It must also average 16 KiB a second after this time.
    pub body_timeout: Duration,
    /// How long a stream is silent before a comment is sent on it.
    pub keep_alive: Duration,
    /// Open connections, of which one user never gets all. Only [`Api::serve`](crate::Api::serve)
    /// applies this and the next two.
    pub connections: usize,
    /// How long a connection may take to send a request's headers, or stay idle.
    pub header_timeout: Duration,
    /// How long a client may read nothing of what it is sent. It needs Linux.
    pub write_timeout: Duration,
}

impl Default for HttpLimits {
    fn default() -> Self {
        Self {
            user_requests: 10_000,
            user_streams: 16_384,
            body_bytes: 512 * MIB,
            user_body_bytes: 128 * MIB,
            body_timeout: Duration::from_secs(10),
            keep_alive: Duration::from_secs(15),
            connections: 65_536,
            header_timeout: Duration::from_secs(20),
            write_timeout: Duration::from_secs(120),
        }
    }
}
