//! What comes out of the rules: events to commit, and effects to carry out.

use bytes::Bytes;

use crate::{CallId, ChatId, Digest, Record};

/// Events and blobs to commit together, and effects to carry out.
#[derive(Debug, Default)]
pub struct Output {
    /// Each with the log that it belongs to, in order.
    pub records: Vec<(ChatId, Record)>,
    /// Content that the events name by its hash.
    pub blobs: Vec<(Digest, Bytes)>,
    /// Each with the chat or helper whose actor carries it out, in order.
    pub effects: Vec<(ChatId, Effect)>,
}

/// Something for the actor of a chat or helper to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Start a job, if [`Tree::work`](crate::Tree::work) still wants it.
    Start(Job),
    /// Drop a job.
    Abort(Job),
    /// Stop the actor of one of its helpers, which has left the tree, and all the actors below it.
    StopHelper(ChatId),
}

impl Effect {
    /// Whether it must wait until the events before it are durable. A model request changes
    /// nothing and is simply repeated after a crash, so it need not.
    pub fn needs_commit(self) -> bool {
        matches!(self, Self::Start(job) if !matches!(job, Job::Model(_)))
    }
}

/// Numbers a request to a model or the store within a loaded tree, so that a late reply is told from the wanted one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Attempt(pub(crate) u64);

/// Names work that runs outside the rules and comes back as an [`Input`](crate::Input).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Job {
    /// A model request.
    Model(Attempt),
    /// Showing a call to the host's hook and to its tool's preview.
    Precheck(CallId),
    /// Running a call.
    Tool(CallId),
    /// Reading the finished helper that a call continues.
    Load(CallId),
    /// Reading the text of a message that has joined without it.
    ReadMessage(Attempt),
    /// Giving the host its oldest notification.
    Notify,
}
