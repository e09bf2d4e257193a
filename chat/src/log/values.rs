//! The values that events carry.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{Access, Attachment, Author, ChatId, Digest, Text, Usage, is_default};

/// Why the person is warned.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeCause {
    /// A restart dropped a `/plan` or `/plan off` that was waiting.
    SwitchDropped,
    /// The instructions and tools take most of the model's window.
    WindowFilled,
    /// The model's server counted far fewer tokens than it was sent.
    InputCut,
    /// The model's client reported something, such as a picture that it left out.
    Model,
}

/// What a chat or helper was opened with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Opening {
    /// Its agent.
    pub agent: Text,
    /// The user whose chat it is.
    pub owner: Text,
    /// Its access mode at the start.
    pub access: Access,
    /// Whether nobody is there to answer requests.
    #[serde(skip_serializing_if = "is_default")]
    pub unattended: bool,
    /// Who decides its requests, if not its owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decider: Option<Text>,
    /// The folder that its workspace tools are confined to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Text>,
    /// What the host stored with it.
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: serde_json::Value,
    /// A helper's caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<ChatId>,
    /// Whether a load test made it. No other runtime takes a step or runs a tool in it.
    #[serde(skip_serializing_if = "is_default")]
    pub load_test: bool,
}

impl Opening {
    #[doc(hidden)]
    pub fn new(agent: impl Into<Text>, owner: impl Into<Text>) -> Self {
        Self { agent: agent.into(), owner: owner.into(), ..Self::default() }
    }
}

/// Whether a chat plans or acts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    /// It works on the task.
    #[default]
    Default,
    /// It investigates and presents a plan first.
    Plan,
}

/// When a message sent to a busy chat is read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// At the next step.
    #[default]
    Steer,
    /// In a turn of its own, after this one.
    Queue,
    /// Now: the turn is cancelled first.
    Interrupt,
}

/// Words for the model, from anyone but the model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Message {
    /// Whose they are.
    pub from: Author,
    /// The helper whose report this is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helper: Option<ChatId>,
    /// The words.
    pub text: Text,
    /// The whole report, when `text` holds only its head and tail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<Digest>,
    /// Files that came with them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// Set while the chat is busy: the message waits to join, or to be returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Delivery>,
    /// Whether it came with `/plan` or while that was waiting, and so runs in plan mode or not at all.
    #[serde(skip_serializing_if = "is_default")]
    pub planned: bool,
    /// Whether the chat leaves its text in the store while it waits.
    #[serde(skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub unloaded: bool,
}

/// How a turn ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The agent gave its answer.
    Completed,
    /// Someone cancelled it.
    Cancelled,
    /// Its review was closed or withdrawn.
    ReviewClosed,
    /// It reached a limit. A new message goes on from there.
    Limit,
    /// The model failed.
    Failed,
}

/// The end of a turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TurnEnd {
    /// How it ended.
    pub outcome: Outcome,
    /// The text of its last reply.
    pub answer: Text,
    /// What went wrong, or which limit was reached.
    pub error: Option<Text>,
}

impl TurnEnd {
    /// Reads the answer of an agent that answers in a schema.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.answer)
    }
}

/// Where a helper stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum HelperStatus {
    /// It has not reported yet.
    Running,
    /// It gave its report.
    Done,
    /// It ended with an error.
    Failed,
    /// It was stopped, and cannot be continued.
    Stopped,
}

/// What counts against a tree's budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Spent {
    /// Model replies.
    pub steps: u64,
    /// Helpers started.
    #[serde(skip_serializing_if = "is_default")]
    pub helpers: u64,
    /// Tokens and their cost.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// An estimate of the tokens that the model's server did not count.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated_tokens: u64,
}

impl AddAssign for Spent {
    fn add_assign(&mut self, more: Self) {
        self.steps += more.steps;
        self.helpers += more.helpers;
        self.usage += more.usage;
        self.estimated_tokens = self.estimated_tokens.saturating_add(more.estimated_tokens);
    }
}

/// Makes a repeat of an action do nothing and get the first reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdempotencyKey {
    pub(crate) key: Digest,
    pub(crate) action: Digest,
}
