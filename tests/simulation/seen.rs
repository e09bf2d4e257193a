//! What the world outside the process can notice. It is all that the checkers are told.

use std::ops::RangeInclusive;

use oda_chat::{CallId, CallRef, ChatId, Decision, Delivery, History, Record, RequestId, Text};

/// One call to the runtime.
#[derive(Debug, Clone)]
pub(crate) struct Order {
    pub(crate) chat: ChatId,
    pub(crate) wish: Wish,
    /// An order with a key is sent again until it is answered, and sometimes after that.
    pub(crate) key: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum Wish {
    /// Opens or forks the chat.
    Create,
    /// A message, which comes with `/plan` if it is `planned`. Each has words of its own.
    Send {
        words: String,
        planned: bool,
        delivery: Delivery,
        file_bytes: Option<usize>,
    },
    Command(&'static str),
    AddContext(String),
    Cancel,
    Decide(RequestId, Decision),
    FinishCall(CallId),
    DeclareTools,
}

#[derive(Debug)]
pub(crate) enum Seen {
    Sent(Order),
    /// An order that the chat took within this time succeeded, with this reply.
    Acknowledged(Order, RangeInclusive<u64>, Option<Text>),
    Published(ChatId, Record),
    ToolRan(CallRef),
    /// A model was asked to continue a log whose newest event has this `seq` and time.
    ModelAsked {
        chat: ChatId,
        seq: u64,
        /// None for an event that a chat was created with.
        at_ms: Option<u64>,
        history: History,
    },
    /// The host was told of the event with this `seq`.
    HostTold(ChatId, u64),
    /// A crash, a panic, a shutdown or a failed commit took the chat out of memory at this time.
    Dropped(ChatId, u64),
    DeleteSent(ChatId),
    Deleted(ChatId),
}
