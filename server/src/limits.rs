//! The bounds on what clients can hold, and each user's share of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use oda::{ErrorKind, Text};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Problem;
use crate::api::App;

const MIB: usize = 1 << 20;

/// So much of each body is not counted, so small requests get through whatever large ones hold.
const FREE_BYTES: usize = 16 << 10;

/// A user holds at most so many streams, and requests of any kind, for each connection that is
/// free. Alone they get three quarters and seven eighths of all, and some are always left for others.
const STREAMS_PER_FREE_CONNECTION: usize = 3;
const REQUESTS_PER_FREE_CONNECTION: usize = 7;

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

/// The places for connections. A mounted API takes none, so for it they are all free.
pub(crate) struct Connections {
    places: Arc<Semaphore>,
    limit: usize,
}

impl Connections {
    pub(crate) fn new(limit: usize) -> Self {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Self { places: Arc::new(Semaphore::new(limit)), limit }
    }

    pub(crate) fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_owned().ok()
    }

    /// Whether so few are free that no connection should stay open once it has its answer.
    pub(crate) fn are_scarce(&self) -> bool {
        self.places.available_permits() < self.limit / 8
    }

    /// Refuses a user who holds `held` of them, if that is over `per_free` for each free one.
    fn check_share(&self, held: usize, per_free: usize) -> Result<(), Problem> {
        let free = self.places.available_permits();
        if free == self.limit || held <= free.saturating_mul(per_free) {
            return Ok(());
        }
        let detail = "You hold your share of the server's connections (connections).";
        Err(Problem::of(ErrorKind::TooMany, detail))
    }
}

#[derive(Default)]
struct Share {
    requests: usize,
    streams: usize,
    bytes: usize,
}

#[derive(Default)]
struct Held {
    users: HashMap<Text, Share>,
    bytes: usize,
}

/// What each user holds now.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<Held>);

/// One request's part of its user's share, which it gives back when dropped.
pub(crate) struct Permit {
    pub(crate) app: Arc<App>,
    user: Text,
    is_stream: bool,
    free_bytes: usize,
    bytes: usize,
}

fn too_many(limit: usize, what: &str, name: &str) -> Problem {
    Problem::of(ErrorKind::TooMany, format!("You have reached {limit} {what} ({name})."))
}

impl Permit {
    pub(crate) fn new(app: &Arc<App>, user: &Text) -> Result<Self, Problem> {
        let (mut held, limit) = (app.quotas.0.lock(), app.limits.user_requests);
        let share = held.users.entry(user.clone()).or_default();
        if share.requests >= limit {
            return Err(too_many(limit, "requests at once", "user_requests"));
        }
        app.connections
            .check_share(share.requests + share.streams, REQUESTS_PER_FREE_CONNECTION)?;
        share.requests += 1;
        Ok(Self {
            app: app.clone(),
            user: user.clone(),
            is_stream: false,
            free_bytes: FREE_BYTES,
            bytes: 0,
        })
    }

    /// Counts the request as a stream from now on.
    pub(crate) fn become_stream(&mut self) -> Result<(), Problem> {
        let (mut held, limit) = (self.app.quotas.0.lock(), self.app.limits.user_streams);
        let share = held.users.get_mut(&self.user).expect("a permit's user has a share");
        if share.streams >= limit {
            return Err(too_many(limit, "open streams", "user_streams"));
        }
        self.app.connections.check_share(share.streams, STREAMS_PER_FREE_CONNECTION)?;
        (share.requests, share.streams) = (share.requests - 1, share.streams + 1);
        self.is_stream = true;
        Ok(())
    }

    /// Says that the request holds so many more bytes.
    pub(crate) fn hold_more(&mut self, bytes: usize) -> Result<(), Problem> {
        let free = bytes.min(self.free_bytes);
        self.free_bytes -= free;
        let bytes = bytes - free;
        if bytes == 0 {
            return Ok(());
        }
        let (held, limits) = (&mut *self.app.quotas.0.lock(), &self.app.limits);
        let share = held.users.get_mut(&self.user).expect("a permit's user has a share");
        if share.bytes + bytes > limits.user_body_bytes {
            return Err(too_many(limits.user_body_bytes, "bytes under way", "user_body_bytes"));
        }
        if held.bytes + bytes > limits.body_bytes {
            let detail = "The server holds as many large bodies as it can (body_bytes).";
            return Err(Problem::of(ErrorKind::Overloaded, detail));
        }
        share.bytes += bytes;
        held.bytes += bytes;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let held = &mut *self.app.quotas.0.lock();
        let share = held.users.get_mut(&self.user).expect("a permit's user has a share");
        *if self.is_stream { &mut share.streams } else { &mut share.requests } -= 1;
        share.bytes -= self.bytes;
        held.bytes -= self.bytes;
        if share.requests + share.streams == 0 {
            held.users.remove(&self.user);
        }
    }
}
