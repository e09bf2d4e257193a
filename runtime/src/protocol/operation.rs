//! What a handle asks of a chat's actor, and what it gets back.

use oda_chat::{
    Action, ChatId, ChatView, Error, IdempotencyKey, Pause, Right, Standing, Text, authorize,
};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

/// One operation on a stored chat.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Operation {
    pub(crate) chat: ChatId,
    /// Who asks. None is the host.
    pub(crate) user: Option<Text>,
    pub(crate) kind: OperationKind,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum OperationKind {
    Act(Action, Option<IdempotencyKey>),
    View,
    /// Asks how far a loaded tree has got. It loads none, and does not count as a use.
    Peek,
    /// Is answered once the tree has stopped working.
    AwaitPause,
    /// Only loads the tree, which resumes its work.
    Load,
    /// With a time, deletes only a tree that has been idle since before then.
    Delete {
        idle_before_ms: Option<u64>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    /// With a command's reply, if it was one.
    Done(Option<Text>),
    View(Box<ChatView>),
    /// The `seq` of its last event, and its standing then.
    Peeked(u64, Standing),
    Pause(Pause),
    /// Nothing was done, since the node with this id holds the tree.
    Elsewhere(u64),
}

pub(crate) type Responder = oneshot::Sender<Result<Response, Error>>;

/// An operation as a message to an actor, with where its response goes.
pub(crate) struct Envelope(pub(crate) Operation, pub(crate) Responder);

/// A handle that has stopped waiting needs no response.
pub(crate) fn respond(to: Responder, response: Result<Response, Error>) {
    let _ = to.send(response);
}

impl Operation {
    pub(crate) fn by_host(chat: ChatId, kind: OperationKind) -> Self {
        Self { chat, user: None, kind }
    }

    fn is_decision(&self) -> bool {
        matches!(self.kind, OperationKind::Act(Action::Decide { .. }, _))
    }

    /// Checks its user against the chat's `owner`. A decision is checked later, against its request.
    pub(crate) fn authorize(&self, owner: &str) -> Result<(), Error> {
        if self.is_decision() { Ok(()) } else { authorize(self.user.as_deref(), owner, Right::Use) }
    }

    /// The error for a chat that does not exist, which is the same as for someone else's.
    pub(crate) fn not_found(&self) -> Error {
        if self.is_decision() { Error::no_such_request() } else { Error::no_such_chat() }
    }
}
