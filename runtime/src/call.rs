//! What a handle asks of a chat's owner, and what it gets back.

use oda_chat::{Action, ChatId, ChatView, IdempotencyKey, Pause, Text};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::Error;

/// A call on a stored chat.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) chat: ChatId,
    /// Who must own the chat. None is the host.
    pub(crate) user: Option<Text>,
    pub(crate) op: Op,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Op {
    Act(Action, Option<IdempotencyKey>),
    View,
    /// Answers once the tree has stopped working.
    Paused,
    /// Only loads the tree, which resumes it.
    Wake,
    /// With a time, deletes only a tree that has been idle since before then.
    Delete {
        idle_before_ms: Option<u64>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// With a command's reply, if it was one.
    Done(Option<Text>),
    View(Box<ChatView>),
    Pause(Pause),
    /// Nothing was done, since the node with this id holds the tree.
    Elsewhere(u64),
}

pub(crate) type Responder = oneshot::Sender<Result<Answer, Error>>;

/// An answer that is held until the events behind it are durable.
#[derive(Debug)]
pub(crate) struct Response(pub(crate) Responder, pub(crate) Result<Answer, Error>);

impl Response {
    pub(crate) fn send(self) {
        respond(self.0, self.1);
    }
}

/// A caller that has gone needs no answer.
pub(crate) fn respond(to: Responder, answer: Result<Answer, Error>) {
    let _ = to.send(answer);
}

impl Call {
    /// Whether the caller may reach a chat of `owner`. The rules check who decides a request.
    pub(crate) fn may_reach(&self, owner: &str) -> bool {
        matches!(self.op, Op::Act(Action::Decide { .. }, _))
            || self.user.as_deref().is_none_or(|user| user == owner)
    }

    /// The same whether the chat is missing or someone else's.
    pub(crate) fn not_found(&self) -> Error {
        match self.op {
            Op::Act(Action::Decide { .. }, _) => {
                crate::ErrorKind::NotFound.because("There is no such request.")
            }
            _ => Error::no_such_chat(),
        }
    }
}
