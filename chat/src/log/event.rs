//! What a chat's log holds. These types' names and fields are the stored format and the HTTP API's.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Access, Attachment, CallId, ChatId, Decision, Digest, Grant, HelperStatus, History, Message,
    Mode, NoticeCause, Opening, Outcome, Reply, Request, RequestId, Spent, Text, ToolResult,
    ToolSpec, Usage, is_default,
};

/// An event at its place in a log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Record {
    /// Counts from 1, with no gap.
    pub seq: u64,
    /// When it happened, in Unix milliseconds.
    pub at_ms: u64,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    #[doc(hidden)]
    pub fn new(seq: u64, at_ms: u64, event: Event) -> Self {
        Self { seq, at_ms, event }
    }
}

/// One fact in the life of a chat or helper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The first event of every log.
    Opened(Arc<Opening>),
    /// The events before this one were copied from another chat.
    #[non_exhaustive]
    Forked {
        /// That chat.
        from: ChatId,
    },
    /// A helper starts from its caller's conversation.
    #[non_exhaustive]
    HistoryCopied {
        /// The conversation.
        history: History,
    },
    /// The next reply was written with other instructions or tools than the last.
    #[non_exhaustive]
    Configured {
        /// The hash under which they are stored.
        setup: Digest,
        /// About how many tokens they take in each request.
        #[serde(default)]
        tokens: u64,
    },
    /// A slash command and its one line of reply. Neither goes to the model.
    #[non_exhaustive]
    Command {
        /// The command, without any message that it carried.
        text: Text,
        /// The reply.
        reply: Text,
    },
    /// A mode took effect.
    #[non_exhaustive]
    ModeChanged {
        /// The settled mode.
        mode: Mode,
        /// What the model is told.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        guidance: Option<Text>,
    },
    /// The access mode changed.
    #[non_exhaustive]
    AccessChanged {
        /// The new one.
        access: Access,
    },
    /// The chat uses another of the team's models.
    #[non_exhaustive]
    ModelChanged {
        /// Its name.
        model: Text,
    },
    /// What is always allowed changed.
    #[non_exhaustive]
    GrantsChanged {
        /// All that is allowed now.
        grants: Vec<Grant>,
    },
    /// A client declared the tools that it carries out itself.
    #[non_exhaustive]
    ToolsDeclared {
        /// All of them.
        tools: Arc<[ToolSpec]>,
    },
    /// A line for the person. The model sees it too, unless it has a `cause`.
    #[non_exhaustive]
    Notice {
        /// The line.
        text: Text,
        /// What went wrong, if it is a warning.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<NoticeCause>,
    },
    /// A message. It joins the conversation now, unless it is `waiting`.
    Message(Message),
    /// A waiting message joined the conversation.
    #[non_exhaustive]
    MessageJoined {
        /// The `seq` of its event.
        message: u64,
    },
    /// The text of a message that had waited in the store was read back for the model.
    #[non_exhaustive]
    MessageLoaded {
        /// The `seq` of its event.
        message: u64,
        /// Its text.
        text: Text,
    },
    /// A waiting message was handed back, and the model never saw it.
    #[non_exhaustive]
    MessageReturned {
        /// The `seq` of its event.
        message: u64,
        /// Its text.
        text: Text,
        /// Its files.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
    },
    /// The agent started to work.
    TurnStarted,
    /// A model request failed and will be made again. What it had streamed is void.
    #[non_exhaustive]
    Retrying {
        /// What went wrong.
        error: Text,
        /// How long until the next try.
        delay_ms: u64,
    },
    /// A model request used tokens and gave no reply.
    #[non_exhaustive]
    UsageCounted {
        /// The tokens and their cost.
        usage: Usage,
    },
    /// The model replied.
    Reply(Arc<Reply>),
    /// A call is about to run.
    #[non_exhaustive]
    CallStarted {
        /// The call.
        call: CallId,
    },
    /// A call waits for the host or a client to finish it.
    #[non_exhaustive]
    CallDeferred {
        /// The call.
        call: CallId,
    },
    /// A call got its result.
    CallFinished(Arc<ToolResult>),
    /// Something waits for a person. A helper's request is in its log and in the chat's.
    #[non_exhaustive]
    RequestOpened {
        /// The request.
        request: Arc<Request>,
        /// Whether the host is owed a notification.
        #[serde(default, skip_serializing_if = "is_default")]
        #[doc(hidden)]
        notify: bool,
    },
    /// A request no longer waits.
    #[non_exhaustive]
    RequestClosed {
        /// The request.
        request: RequestId,
        /// None if it was withdrawn or expired.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        decision: Option<Decision>,
        /// The user who decided, unless the host did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Text>,
    },
    /// A helper started, or was given more to do after it had finished.
    #[non_exhaustive]
    HelperStarted {
        /// Its id, which opens its own log.
        helper: ChatId,
        /// The call that gave it the work.
        call: CallId,
        /// Its agent.
        agent: Text,
        /// The first words of the work.
        title: Text,
        /// Whether the call returned without waiting.
        #[serde(default, skip_serializing_if = "is_default")]
        background: bool,
    },
    /// A helper ended. Its report follows, as a call's result or as a message.
    #[non_exhaustive]
    HelperEnded {
        /// Its id.
        helper: ChatId,
        /// How it ended.
        status: HelperStatus,
        /// What it and its own helpers used.
        spent: Spent,
    },
    /// This helper has answered to its caller.
    Reported,
    /// The person asked for a summary before the next step.
    CompactionRequested,
    /// Old tool output no longer goes to the model.
    #[non_exhaustive]
    Trimmed {
        /// How many entries of the conversation count as old.
        entries: usize,
    },
    /// A summary replaced the start of the conversation. The log keeps it all.
    #[non_exhaustive]
    Compacted {
        /// How many entries it replaced.
        entries: usize,
        /// The summary.
        summary: Text,
        /// The approved plan and the planning guidance, where they apply.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        restated: Vec<Text>,
        /// What summarising cost.
        usage: Usage,
    },
    /// The agent stopped working.
    #[non_exhaustive]
    TurnEnded {
        /// How.
        outcome: Outcome,
        /// What went wrong, or which limit was reached.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<Text>,
        /// The JSON of an agent that answers in a schema.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        answer: Option<Text>,
        /// Whether the host is owed a notification.
        #[serde(default, skip_serializing_if = "is_default")]
        #[doc(hidden)]
        notify: bool,
    },
    /// The host took the oldest notification that it was owed.
    Notified,
    /// An action came with an idempotency key, and a repeat gets the same reply.
    #[non_exhaustive]
    KeyUsed {
        /// The hash of the key and of who sent it.
        key: Digest,
        /// The hash of the action.
        action: Digest,
        /// The reply, if the action was a command.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reply: Option<Text>,
    },
}

impl Event {
    /// Whether it returns a message whose text was not in memory. A reader of the log fills that in.
    #[doc(hidden)]
    pub fn lacks_text(&self) -> bool {
        matches!(self, Self::MessageReturned { text, .. } if text.is_empty())
    }

    /// The tokens that it adds to the totals of the chat's owner.
    #[doc(hidden)]
    pub fn usage(&self) -> Option<Usage> {
        match self {
            Self::Reply(reply) => Some(reply.usage),
            Self::Compacted { usage, .. } | Self::UsageCounted { usage } => Some(*usage),
            _ => None,
        }
    }

    /// The hashes of the content that it keeps outside the log.
    #[doc(hidden)]
    pub fn digests(&self) -> Vec<Digest> {
        let files = |files: &[Attachment]| files.iter().map(|file| file.digest).collect::<Vec<_>>();
        match self {
            Self::Configured { setup, .. } => vec![*setup],
            Self::Message(message) => {
                [files(&message.attachments), Vec::from_iter(message.whole)].concat()
            }
            Self::CallFinished(result) => {
                [files(&result.attachments), Vec::from_iter(result.whole)].concat()
            }
            _ => Vec::new(),
        }
    }
}
