//! What comes out of the rules.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Access, CallId, ChatId, Digest, PartialOutput, Record, Reply, Request, TurnEnd};

/// Events and blobs to commit together, and effects to carry out.
#[derive(Debug, Default)]
pub struct Output {
    /// Each with the log that it belongs to, in order.
    pub records: Vec<(ChatId, Record)>,
    /// Content that the events name by its hash.
    pub blobs: Vec<(Digest, Bytes)>,
    /// Each with the chat or helper whose actor carries it out, in order.
    pub effects: Vec<(ChatId, Effect)>,
    /// The chats that may be able to go on, while the rules run. It is here so that it is reused.
    pub(crate) stirred: Vec<usize>,
}

/// Something for a chat's actor to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Start a job, if [`Tree::work`](crate::Tree::work) still wants it.
    Start(Job),
    /// Drop a job.
    Abort(Job),
    /// This helper has left the tree.
    Retire,
}

impl Effect {
    /// Whether it must wait until the events before it are durable. A model request changes
    /// nothing and is simply repeated after a crash, so it need not.
    pub fn needs_commit(self) -> bool {
        matches!(self, Self::Start(job) if !matches!(job, Job::Model(_)))
    }
}

/// Numbers a model request within a loaded tree, so that a late reply is told from the wanted one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Attempt(pub(crate) u64);

/// Names work that runs outside the rules and comes back as an [`Input`](crate::Input).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Job {
    /// A model request.
    Model(Attempt),
    /// Looking a call over.
    Vet(CallId),
    /// Running a call.
    Tool(CallId),
    /// Reading the finished helper that a call continues.
    Load(CallId),
    /// Telling the host the oldest thing that it is owed.
    Notify,
}

/// What a [`Job`] has to do.
#[derive(Debug, Clone)]
pub enum Work {
    /// Ask the model for the next reply to the chat's history.
    Reply(Attempt, PartialOutput),
    /// Ask the model for a summary of this many entries of the history.
    Summarise(Attempt, usize),
    /// Show the reply's call at this index to the host and the tool.
    Vet(Arc<Reply>, usize, Access),
    /// Run the reply's call at this index.
    Tool(Arc<Reply>, usize, Access, PartialOutput),
    /// Fold this helper's log.
    Load(CallId, ChatId),
    /// Tell the host. The number is the `seq` of the event behind it.
    Notify(u64, Notification),
}

/// What the host is told at least once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Notification {
    /// A request opened.
    RequestOpened(Arc<Request>),
    /// A turn ended.
    TurnEnded(TurnEnd),
}
