//! Admission control: what each user holds now, against the limits.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use oda::{ErrorKind, FairSemaphore, Text};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{HttpLimits, Problem};

/// The first bytes of each body are not counted, so small requests get through whatever large ones hold.
const FREE_BYTES: usize = 16 << 10;

/// A user holds at most this many streams, and requests of any kind, for each connection that is
/// free. Alone they get three quarters and seven eighths of all, and some are always left for others.
const STREAMS_PER_FREE_CONNECTION: usize = 3;
const REQUESTS_PER_FREE_CONNECTION: usize = 7;

#[derive(Default)]
struct Share {
    requests: usize,
    streams: usize,
    chunks: usize,
    bytes: usize,
}

/// What a permit is for.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Request,
    Stream,
    /// A large part of a stream, until its client has taken it.
    Chunk,
}

#[derive(Default)]
struct Held {
    users: HashMap<Text, Share>,
    bytes: usize,
}

pub(crate) struct Quotas {
    pub(crate) limits: HttpLimits,
    /// A permit for each connection. A mounted API takes none, so for it they are all free.
    connections: Arc<Semaphore>,
    held: Mutex<Held>,
    /// Reading what a response will hold, which can be counted only once it has been read.
    pub(crate) reads: FairSemaphore,
}

impl Quotas {
    pub(crate) fn new(mut limits: HttpLimits) -> Self {
        limits.connections = limits.connections.min(Semaphore::MAX_PERMITS);
        Self {
            connections: Semaphore::new(limits.connections).into(),
            limits,
            held: Mutex::default(),
            reads: FairSemaphore::new(32, 4),
        }
    }

    pub(crate) fn admit_connection(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().ok()
    }

    /// Whether so few are free that no connection should stay open once it has its answer.
    pub(crate) fn are_connections_scarce(&self) -> bool {
        self.connections.available_permits() < self.limits.connections / 8
    }

    /// Counts a chunk of one of `user`'s streams until it has been sent.
    pub(crate) fn count_chunk(
        self: &Arc<Self>,
        user: &Text,
        chunk: Vec<u8>,
    ) -> Result<Bytes, Problem> {
        if chunk.len() <= FREE_BYTES {
            return Ok(chunk.into());
        }
        self.held.lock().users.entry(user.clone()).or_default().chunks += 1;
        let (quotas, user) = (self.clone(), user.clone());
        Permit { quotas, user, holder: Holder::Chunk, free_bytes: 0, bytes: 0 }.attach(chunk.into())
    }

    /// Refuses a user who holds `held` connections, if that is over `per_free` for each free one.
    fn check_share(&self, held: usize, per_free: usize) -> Result<(), Problem> {
        let free = self.connections.available_permits();
        if free == self.limits.connections || held <= free.saturating_mul(per_free) {
            return Ok(());
        }
        let detail = "You hold your share of the server's connections (connections).";
        Err(Problem::of(ErrorKind::TooMany, detail))
    }
}

/// One request's part of its user's share, which it gives back when dropped.
pub(crate) struct Permit {
    quotas: Arc<Quotas>,
    user: Text,
    holder: Holder,
    free_bytes: usize,
    bytes: usize,
}

fn too_many(limit: usize, what: &str, name: &str) -> Problem {
    Problem::of(ErrorKind::TooMany, format!("You have reached {limit} {what} ({name})."))
}

impl Permit {
    pub(crate) fn new(quotas: &Arc<Quotas>, user: &Text) -> Result<Self, Problem> {
        let (mut held, limit) = (quotas.held.lock(), quotas.limits.user_requests);
        let share = held.users.entry(user.clone()).or_default();
        if share.requests >= limit {
            return Err(too_many(limit, "requests at once", "user_requests"));
        }
        quotas.check_share(share.requests + share.streams, REQUESTS_PER_FREE_CONNECTION)?;
        share.requests += 1;
        let (quotas, user) = (quotas.clone(), user.clone());
        Ok(Self { quotas, user, holder: Holder::Request, free_bytes: FREE_BYTES, bytes: 0 })
    }

    /// Counts the request as a stream from now on.
    pub(crate) fn become_stream(&mut self) -> Result<(), Problem> {
        debug_assert!(self.holder == Holder::Request, "a request is counted as a stream once");
        let (mut held, limit) = (self.quotas.held.lock(), self.quotas.limits.user_streams);
        let share = held.users.get_mut(&self.user).expect("a permit's user has a share");
        if share.streams >= limit {
            return Err(too_many(limit, "open streams", "user_streams"));
        }
        self.quotas.check_share(share.streams, STREAMS_PER_FREE_CONNECTION)?;
        (share.requests, share.streams) = (share.requests - 1, share.streams + 1);
        self.holder = Holder::Stream;
        Ok(())
    }

    /// Counts `bytes` more against the user's and the server's limits.
    pub(crate) fn hold_more(&mut self, bytes: usize) -> Result<(), Problem> {
        let free = bytes.min(self.free_bytes);
        self.free_bytes -= free;
        let bytes = bytes - free;
        if bytes == 0 {
            return Ok(());
        }
        let (held, limits) = (&mut *self.quotas.held.lock(), &self.quotas.limits);
        let share = held.users.get_mut(&self.user).expect("a permit's user has a share");
        // A stream could never get past an event that is larger than the limit.
        let must_pass = self.holder == Holder::Chunk && share.bytes == 0;
        if share.bytes + bytes > limits.user_body_bytes && !must_pass {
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

    /// Counts `body`, and lasts as long as it does.
    pub(crate) fn attach(mut self, body: Bytes) -> Result<Bytes, Problem> {
        struct Owner {
            body: Bytes,
            _permit: Permit,
        }
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }
        self.hold_more(body.len())?;
        Ok(Bytes::from_owner(Owner { body, _permit: self }))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let held = &mut *self.quotas.held.lock();
        let share = held.users.get_mut(&self.user).expect("a permit's user has a share");
        match self.holder {
            Holder::Request => share.requests -= 1,
            Holder::Stream => share.streams -= 1,
            Holder::Chunk => share.chunks -= 1,
        }
        share.bytes -= self.bytes;
        held.bytes -= self.bytes;
        if share.requests + share.streams + share.chunks == 0 {
            debug_assert_eq!(share.bytes, 0, "bytes are held only through permits");
            held.users.remove(&self.user);
        }
    }
}
