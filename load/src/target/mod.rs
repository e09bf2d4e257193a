//! What is put under load.

mod http;
mod local;
mod remote;
mod tracked;

use std::sync::Arc;

use oda::{ChatId, Decision, Event, Outcome, Record, Request, RequestId, RequestKind, Text};

use crate::error::Failure;

pub(crate) use http::Http;
pub use http::Servers;
pub(crate) use local::Local;
pub(crate) use remote::Remote;
pub(crate) use tracked::{TrackedChat, TrackedChats};

/// What a simulated person can ask of a runtime or a server.
#[trait_variant::make(Send)]
pub(crate) trait Target: Sync + 'static {
    type Stream: Stream;

    async fn open(&self, index: u32, agent: Option<&Text>) -> Result<ChatId, Failure>;

    async fn send(&self, chat: &TrackedChat, text: &Text) -> Result<(), Failure>;

    async fn decide(
        &self,
        chat: &TrackedChat,
        request: RequestId,
        decision: Decision,
    ) -> Result<(), Failure>;

    /// Follows the chat from its cursor.
    async fn watch(&self, chat: &TrackedChat) -> Result<Self::Stream, Failure>;

    /// Waits for a chat that is not watched to need its person.
    async fn paused(&self, chat: &TrackedChat) -> Result<Need, Failure>;

    /// A page of the log of the chat, or of one of its helpers.
    async fn events(&self, chat: &TrackedChat, log: ChatId, after: u64) -> Result<Page, Failure>;

    async fn cancel(&self, chat: &TrackedChat) -> Result<(), Failure>;

    async fn delete(&self, chat: &TrackedChat) -> Result<(), Failure>;

    /// The steps that it has made durable, if it can say. If not, every chat must be watched.
    async fn steps(&self) -> Option<u64>;
}

pub(crate) trait Stream: Send {
    fn next(&mut self) -> impl Future<Output = Result<StreamItem, Failure>> + Send;
}

/// Events by `seq`. One that the server hides is `None`.
pub(crate) type Page = Vec<(u64, Option<Event>)>;

/// One item of a chat's stream.
pub(crate) enum StreamItem {
    Event(Arc<Record>),
    /// An event of which the server shows only the number.
    Hidden(u64),
    Token,
}

/// What a chat needs of its person.
pub(crate) enum Need {
    Review(RequestId),
    Approval(RequestId),
    Question(RequestId),
    /// Its turn completed with this answer.
    Message(Text),
    /// Its review was closed.
    Nothing,
}

impl Need {
    pub(crate) fn decision(request: &Request) -> Self {
        match request.kind {
            RequestKind::Review { .. } => Self::Review(request.id),
            RequestKind::Question { .. } => Self::Question(request.id),
            _ => Self::Approval(request.id),
        }
    }

    pub(crate) fn ended(
        outcome: Outcome,
        answer: Text,
        error: Option<&str>,
    ) -> Result<Self, Failure> {
        let kind = match outcome {
            Outcome::Completed => return Ok(Self::Message(answer)),
            Outcome::ReviewClosed => return Ok(Self::Nothing),
            Outcome::Cancelled => "turn_cancelled",
            Outcome::Limit => "turn_limit",
            _ => "turn_failed",
        };
        Err(Failure::new(kind, error.unwrap_or("The turn did not complete.")))
    }
}
