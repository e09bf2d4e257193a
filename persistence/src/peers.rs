//! How nodes that share a store reach each other.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{LogId, StoreError};

/// The largest message that [`Peers::send`] and [`Peers::broadcast`] take.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The largest message that [`Peers::send_datagram`] takes.
pub const MAX_DATAGRAM_BYTES: usize = 5600;

/// One lease of one process. It is never used again: a process whose lease lapses gets another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

/// What [`Peers::receive`] gives.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum PeerEvent {
    /// Something sent or broadcast to this node, as a message or a datagram.
    Message {
        /// Where an answer goes.
        from: NodeId,
        /// What was sent.
        bytes: Bytes,
    },
    /// This node's lease has lapsed, so other nodes may hold its trees already.
    ///
    /// Stop all work on every tree and release each as usual. Every claim made before the lapse is
    /// stale, and messages to the old [`NodeId`] are gone. The store takes a new lease by itself.
    Lapsed,
}

/// How far a log has got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tip {
    /// How many records it holds.
    pub seq: u64,
    /// The summary in its tree's head.
    pub summary: Vec<u8>,
}

/// Carries opaque messages between the nodes of one store, through its database.
///
/// To reach a tree's holder: [`claim`](crate::Backend::claim) the tree, and on
/// [`Elsewhere`](crate::Claim::Elsewhere), [`send`](Self::send) to that node. The holder may
/// release the tree or die before it reads the message, so a sender that gets no answer claims
/// again, and a message must be safe to act on twice.
#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// This node. It changes after [`PeerEvent::Lapsed`].
    fn id(&self) -> NodeId;

    /// This node, if its lease is running by its own clock. Until that lease ends, no other node
    /// can claim a tree that was claimed under it.
    fn lease(&self) -> Option<NodeId>;

    /// The tip of each log, in order, or `None` where there is no such tree. One question about
    /// many logs finds what lost datagrams would have told.
    async fn tips(&self, logs: Vec<LogId>) -> Result<Vec<Option<Tip>>, StoreError>;

    /// The other nodes whose leases are running.
    async fn others(&self) -> Result<Vec<NodeId>, StoreError>;

    /// Durably leaves a message for a node, or returns `false` if its lease has ended.
    ///
    /// While its lease lasts the node receives the message exactly once, even across a restart of
    /// the database, and after those whose sending had finished before this one's began. After an
    /// error the message may or may not arrive.
    async fn send(&self, to: NodeId, bytes: Bytes) -> Result<bool, StoreError>;

    /// Sends to every other node whose lease is running.
    async fn broadcast(&self, bytes: Bytes) -> Result<(), StoreError>;

    /// Queues a message that may be lost, for one node or for all others, and never waits.
    ///
    /// Datagrams are batched and not written to disk, which suits live tokens. Those to one address
    /// keep their order among themselves, but not with sent messages. One is dropped if it is over
    /// [`MAX_DATAGRAM_BYTES`], if either side is behind, or while a connection is down.
    fn send_datagram(&self, to: Option<NodeId>, bytes: &[u8]);

    /// The next event, or `None` once the store is closed. A lapse comes ahead of any message.
    ///
    /// Call it from one task. Dropping the future loses nothing.
    async fn receive(&self) -> Option<PeerEvent>;
}
