//! The results of jobs, which go back into the rules.

use std::time::Duration;

use bytes::Bytes;

use crate::{Access, Attempt, CallId, Digest, File, Reply, State, Text, Usage, Verdict};

/// What a job brings back. One that is no longer wanted is dropped.
#[derive(Debug)]
pub enum Input {
    /// The model replied.
    Replied {
        /// Which request.
        attempt: Attempt,
        /// The instructions and tools that it was given.
        setup: SetupUsed,
        /// The reply.
        reply: Reply,
        /// For an agent with a schema: the JSON in the reply, or what is wrong with it.
        answer: Option<Result<Text, Text>>,
    },
    /// The model summarised the start of the conversation.
    Summarised(Attempt, Text, Usage),
    /// A try failed, and the next comes after the delay.
    Retrying(Attempt, ModelFailure, Duration),
    /// The model's client has a line for the person.
    ModelNotice(Attempt, Text),
    /// The conversation did not fit in the model's window.
    Overflowed(Attempt, ModelFailure),
    /// The request failed for good.
    ModelFailed(Attempt, ModelFailure),
    /// A call, or its precheck, ran past `tool_call_seconds` and was dropped.
    TimedOut(CallId),
    /// The host's hook and the tool's preview have checked a call.
    Prechecked(CallId, Box<Precheck>),
    /// A tool returned.
    CallEnded(CallId, CallEnd),
    /// The finished helper that a call continues was read from the store, or could not be.
    Loaded(CallId, Result<Box<State>, Text>),
    /// The text of a message, or why it could not be read.
    MessageRead(Attempt, Result<Text, Text>),
    /// The host took the oldest notification.
    Notified,
    /// This helper cannot go on, for the reason given.
    Abandoned(Text),
    /// The tree is about to be deleted or shut down, with its model requests in flight.
    Leaving,
    /// Nothing but time has passed, or the tree was just loaded.
    Tick,
}

/// The instructions and tools behind a reply.
#[derive(Debug, Default)]
pub struct SetupUsed {
    /// Their hash.
    pub digest: Digest,
    /// About how many tokens they take.
    pub tokens: u64,
    /// Their JSON, unless the store has it already.
    pub json: Option<Bytes>,
}

/// A try at a model request that gave no reply.
#[derive(Debug)]
pub struct ModelFailure {
    /// What went wrong.
    pub error: Text,
    /// What it used all the same.
    pub usage: Usage,
}

impl From<&str> for ModelFailure {
    fn from(error: &str) -> Self {
        Self { error: error.into(), usage: Usage::default() }
    }
}

impl Input {
    /// Whether its job has ended, and so sends nothing more.
    pub fn ends_job(&self) -> bool {
        !matches!(self, Self::Retrying(..) | Self::ModelNotice(..))
    }
}

/// How a tool returned.
#[derive(Debug)]
pub enum CallEnd {
    /// With a result, and its [receipt](crate::Receipts) if it has one.
    Done(Text, Vec<File>, Option<Text>),
    /// With an error or a panic.
    Failed(Text),
    /// The host will finish the call later.
    Deferred,
}

/// What the host's hook and the tool's preview found out about a call before it runs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Precheck {
    /// The access mode under which it was checked.
    pub access: Access,
    /// What the host says.
    pub verdict: Verdict,
    /// What a write would change.
    pub diff: Option<Text>,
    /// A danger, which makes the call ask.
    pub warning: Option<Text>,
    /// Why the tool expects the call to fail.
    pub error: Option<Text>,
}
