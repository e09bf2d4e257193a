//! What nodes say to each other, as MessagePack, in which an attachment takes only its own size.

use bytes::Bytes;
use oda_agents::model::Wait;
use oda_chat::{ChatId, Error, Standing};
use oda_persistence::{NodeId, Peers};
use serde::{Deserialize, Serialize};

use super::{Operation, Response};

/// The first three are sent durably. The rest are datagrams, and may be lost.
#[derive(Serialize, Deserialize)]
pub(crate) enum NodeMessage {
    /// An operation for the holder of the lease `to`, under a number that its sender uses once.
    Operation {
        to: u64,
        number: u64,
        operation: Operation,
    },
    Response(u64, Result<Response, Error>),
    /// Nobody waits for this operation's answer any more.
    Forget(u64),

    /// The sender has just started, and knows of nobody who watches.
    Hello,
    /// The sender has subscribers to these chats.
    Watch(Vec<ChatId>),
    /// The sender relays these chats from now on. What came before is in the store.
    Watching(Vec<ChatId>),
    Unwatch(ChatId),
    /// The sender lacks part of the reply that is being written.
    Missed(ChatId),

    /// A record, as it is stored.
    Record(ChatId, Bytes),
    /// The log has reached this `seq`, with a record that is too large for a datagram.
    Tip(ChatId, u64),
    Standing(ChatId, u64, Standing),
    Piece(ReplyPiece),
    /// The tree was deleted, or one of its commits failed.
    Interrupt(ChatId),
}

/// Part of one try at a reply.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReplyPiece {
    pub(crate) chat: ChatId,
    /// The try, as its node numbers it.
    pub(crate) id: u64,
    pub(crate) after: u64,
    pub(crate) is_reasoning: bool,
    /// How many bytes of the text, or of the reasoning, come before it.
    pub(crate) at: usize,
    pub(crate) text: String,
    pub(crate) wait: Option<Wait>,
}

impl NodeMessage {
    pub(crate) fn encode(&self) -> Bytes {
        rmp_serde::to_vec_named(self).expect("messages are plain data").into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, rmp_serde::decode::Error> {
        rmp_serde::from_slice(bytes)
    }

    /// To one node, or to all the others.
    pub(crate) fn send_datagram(&self, peers: &dyn Peers, to: Option<NodeId>) {
        peers.send_datagram(to, &self.encode());
    }
}
