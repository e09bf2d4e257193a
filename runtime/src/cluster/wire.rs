//! What nodes say to each other, as MessagePack, in which an attachment takes only its own size.

use bytes::Bytes;
use oda_chat::{ChatId, Standing};
use oda_persistence::{NodeId, Peers};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::call::{Answer, Call};

/// The first three are sent durably. The rest are whispered, and may be lost.
#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// A call for the holder of the lease `to`, under a number that its sender uses once.
    Call {
        to: u64,
        number: u64,
        call: Call,
    },
    Answer(u64, Result<Answer, Error>),
    /// Nobody waits for this call's answer any more.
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
    /// The log has reached this `seq`, with a record that is too large to whisper.
    Tip(ChatId, u64),
    Standing(ChatId, u64, Standing),
    Piece(Piece),
    /// The tree was deleted, or one of its commits failed.
    Interrupt(ChatId),
}

/// Part of one try at a reply.
#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub(super) chat: ChatId,
    /// The try, as its node numbers it.
    pub(super) id: u64,
    pub(super) after: u64,
    pub(super) is_reasoning: bool,
    /// How many bytes of the text, or of the reasoning, come before it.
    pub(super) at: usize,
    pub(super) text: String,
}

impl Message {
    pub(super) fn encode(&self) -> Bytes {
        rmp_serde::to_vec_named(self).expect("messages are plain data").into()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, rmp_serde::decode::Error> {
        rmp_serde::from_slice(bytes)
    }

    /// To one node, or to all the others.
    pub(super) fn whisper(&self, peers: &dyn Peers, to: Option<NodeId>) {
        peers.whisper(to, &self.encode());
    }
}
