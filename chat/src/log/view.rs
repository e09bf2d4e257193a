//! What a reader is shown of a chat.

use std::sync::Arc;

use derive_more::Deref;
use serde::{Deserialize, Serialize};

use crate::{
    Access, CallId, CallRef, ChatId, Grant, HelperStatus, Mode, Request, Text, TurnEnd, Usage,
};

/// What a chat is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    /// No turn runs, though background helpers may.
    #[default]
    Idle,
    /// A turn runs.
    Running,
    /// A request waits for a person.
    Waiting,
}

/// A chat's status and modes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Standing {
    /// What it is doing.
    pub status: Status,
    /// The settled mode.
    pub mode: Mode,
    /// A switch that waits for the end of the step.
    pub pending_mode: Option<Mode>,
}

/// A chat as a list shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ChatSummary {
    /// Its id.
    pub id: ChatId,
    /// Its agent.
    pub agent: Text,
    /// The user whose chat it is.
    pub owner: Text,
    /// Its first words.
    pub title: Text,
    /// What it is doing.
    pub status: Status,
    /// The settled mode.
    pub mode: Mode,
    /// A switch that waits for the end of the step.
    pub pending_mode: Option<Mode>,
    /// The open requests, its helpers' included.
    pub requests: Vec<Arc<Request>>,
    /// The folder that it works in.
    pub workspace: Option<Text>,
    /// When it last changed, in Unix milliseconds. A list may lag while a turn runs.
    pub updated_at_ms: u64,
}

impl ChatSummary {
    /// Its status and modes.
    pub fn standing(&self) -> Standing {
        Standing { status: self.status, mode: self.mode, pending_mode: self.pending_mode }
    }
}

/// A chat in full. It has the fields of its [`ChatSummary`] too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, Deref)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ChatView {
    /// What a list shows.
    #[deref]
    #[serde(flatten)]
    pub summary: ChatSummary,
    /// The `seq` of its newest event.
    pub seq: u64,
    /// Its access mode.
    pub access: Access,
    /// Whether someone is there to answer requests.
    pub attended: bool,
    /// The model chosen with `/model`, if any.
    pub model: Option<Text>,
    /// What the host stored with it.
    pub metadata: serde_json::Value,
    /// What is always allowed.
    pub grants: Vec<Grant>,
    /// Its own helpers, oldest first. Each one's view has the next level.
    pub helpers: Vec<Helper>,
    /// What it and its helpers have used.
    pub usage: Usage,
    /// How its last turn ended.
    pub last_turn: Option<TurnEnd>,
}

/// A helper as its caller knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Helper {
    /// Its id, which opens its view and its transcript.
    pub id: ChatId,
    /// The call that first started it. Its caller's model knows it as `h` and this number.
    pub call: CallId,
    /// Its agent.
    pub agent: Text,
    /// The first words of its work.
    pub title: Text,
    /// Where it stands.
    pub status: HelperStatus,
    /// The call that waits for its report. None for a background helper.
    pub awaited_by: Option<CallId>,
    /// What it and its own helpers have used.
    pub usage: Usage,
}

/// Why a chat has stopped working.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Pause {
    /// A plan waits for its review.
    Review(Arc<Request>),
    /// A call waits for approval. More may be open.
    Approval(Arc<Request>),
    /// A question waits for its answer.
    Question(Arc<Request>),
    /// These calls wait for the host or a client to finish them.
    Deferred(Vec<CallRef>),
    /// The last turn has ended, and so have all helpers.
    Ended(TurnEnd),
    /// No turn has run yet.
    New,
}
