//! What a job has to do. It holds all that the job needs, so that no job reads a chat's state.

use std::sync::Arc;

use crate::{
    Access, ApprovedPreview, Attempt, CallId, ChatId, Digest, History, Notification, PartialOutput,
    Receipts, Reply, Text, ToolCall, ToolSpec,
};

/// What a [`Job`](crate::Job) has to do.
#[derive(Debug, Clone)]
pub enum Work {
    /// Ask the model.
    Model(ModelWork),
    /// Show a call to the host's hook and to its tool's preview.
    Precheck(CallWork),
    /// Run a call, offering its output so far.
    Tool(CallWork, PartialOutput),
    /// Fold the log of the helper that this call continues.
    Load(CallId, ChatId),
    /// Read the text of the message with this `seq` from the log.
    ReadMessage(Attempt, u64),
    /// Tell the host. The number is the `seq` of the event behind it.
    Notify(u64, Notification),
}

/// One model request.
#[derive(Debug, Clone)]
pub struct ModelWork {
    /// Which request.
    pub attempt: Attempt,
    /// What it asks for.
    pub purpose: Purpose,
    /// Takes what it has written and used so far, which is kept if it is dropped.
    pub partial: PartialOutput,
    /// The conversation.
    pub history: History,
    /// The newest event that the conversation includes.
    pub seq: u64,
    /// Whether the chat is in plan mode.
    pub planning: bool,
    /// The model chosen with `/model`.
    pub model: Option<Text>,
    /// The tools that a client carries out itself.
    pub declared_tools: Option<Arc<[ToolSpec]>>,
    /// The hash of the instructions and tools behind the last reply.
    pub last_setup: Option<Digest>,
}

/// What a model request asks for.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    /// The next reply.
    Reply,
    /// A summary of the start of the history.
    Summary {
        /// How many entries it stands for.
        entries: usize,
    },
}

/// One tool call.
#[derive(Debug, Clone)]
pub struct CallWork {
    pub(crate) reply: Arc<Reply>,
    pub(crate) index: usize,
    /// The access mode of the chat or helper that calls.
    pub access: Access,
    /// What the model had seen. Empty for a tool that only reads.
    pub receipts: Receipts,
    /// The changes before it in the reply that have not been made. Empty for a tool that only reads.
    pub unmade_changes: Vec<ToolCall>,
    /// The longest result that will not be clipped.
    pub result_bytes: usize,
    /// What a person saw of the call, if they approved it.
    pub approved: Option<Arc<ApprovedPreview>>,
}

impl CallWork {
    /// The call.
    pub fn call(&self) -> &ToolCall {
        &self.reply.calls[self.index]
    }
}
