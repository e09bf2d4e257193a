//! The messages of a conversation, as a model reads them.

use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Attachment, CallId, Text, is_default};

/// One message of a [`History`](crate::History). A reply with calls is followed by one result for each, in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Goes to the model in the user's role.
    #[non_exhaustive]
    User {
        /// Whose words they are. Those of a helper or the host are already marked as such.
        from: Author,
        /// The words.
        text: Text,
        /// Files that came with them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
    },
    /// What the model said.
    Reply(Arc<Reply>),
    /// What a call gave.
    Result(Arc<ToolResult>),
}

impl Entry {
    /// Words in the user's role, with no files.
    pub fn user(from: Author, text: impl Into<Text>) -> Self {
        Self::User { from, text: text.into(), attachments: Vec::new() }
    }

    /// Its text, whoever wrote it.
    pub fn text(&self) -> &str {
        match self {
            Self::User { text, .. } => text,
            Self::Reply(reply) => &reply.text,
            Self::Result(result) => &result.text,
        }
    }

    /// Its files.
    pub fn attachments(&self) -> &[Attachment] {
        match self {
            Self::User { attachments, .. } => attachments,
            Self::Reply(_) => &[],
            Self::Result(result) => &result.attachments,
        }
    }

    /// Each of its texts that can be long. It stops sharing its reply or result.
    pub(super) fn texts_mut(&mut self) -> Vec<&mut Text> {
        match self {
            Self::User { text, .. } => vec![text],
            Self::Result(result) => vec![&mut Arc::make_mut(result).text],
            Self::Reply(reply) => {
                let Reply { text, reasoning, calls, replay, .. } = Arc::make_mut(reply);
                let arguments = calls.iter_mut().map(|call| &mut call.arguments);
                [text, reasoning].into_iter().chain(replay).chain(arguments).collect()
            }
        }
    }

    /// A guess at the tokens that it takes in a request.
    #[doc(hidden)]
    pub fn estimated_tokens(&self) -> u64 {
        const PICTURE_TOKENS: u64 = 1_500;
        let pictures = self.attachments().iter().filter(|file| !file.is_text()).count();
        self.text_tokens() + pictures as u64 * PICTURE_TOKENS
    }

    /// The same without its pictures and documents, which each provider counts in its own way.
    pub(crate) fn text_tokens(&self) -> u64 {
        const BYTES_PER_TOKEN: u64 = 4;
        const FRAMING_TOKENS: u64 = 4;
        let calls = match self {
            Self::Reply(reply) => reply.calls.as_slice(),
            _ => &[],
        };
        let calls: usize = calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
        let files = self.attachments().iter().filter(|file| file.is_text());
        let bytes = (self.text().len() + calls) as u64 + files.map(|file| file.bytes).sum::<u64>();
        FRAMING_TOKENS + bytes / BYTES_PER_TOKEN
    }
}

/// Who put words in the user's role.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Author {
    /// The chat's person.
    #[default]
    Person,
    /// The agent that a helper works for.
    Caller,
    /// A background helper.
    Helper,
    /// The program that embeds Oda.
    Host,
    /// Oda itself: guidance, notices and summaries.
    Runtime,
}

/// A model's whole answer to one request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Reply {
    /// What it says to the person.
    pub text: Text,
    /// Its reasoning, where the provider shows it.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: Text,
    /// The tools that it calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Why it stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Stop,
    /// What it cost.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    /// What its provider wants back in later requests. Only that provider reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Text>,
}

impl Reply {
    /// A reply that only says `text`.
    pub fn say(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply that calls one tool with `arguments`, a JSON object.
    pub fn call(tool: impl Into<Text>, arguments: impl ToString) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Adds a call.
    pub fn and_call(mut self, tool: impl Into<Text>, arguments: impl ToString) -> Self {
        self.calls.push(ToolCall::new(tool, arguments.to_string()));
        self
    }

    /// Whether it has nothing to read and nothing to run.
    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty() && crate::text::trim(&self.text).is_empty()
    }

    /// Says what it cost.
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Says why the model stopped, if it had not finished.
    pub fn with_stop(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }
}

/// Why a model stopped writing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// It had finished its answer or its calls.
    #[default]
    Finished,
    /// It reached its output limit.
    Length,
    /// It, or a filter, declined.
    Refusal,
    /// The turn was stopped while it wrote. The reply has the text so far, and no calls.
    Stopped,
    /// A reason that Oda does not know, in the provider's words.
    Other(Text),
}

/// A model's wish to run a tool.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ToolCall {
    /// Set by the runtime.
    pub id: CallId,
    /// The tool.
    pub name: Text,
    /// The arguments as the model wrote them, with values such as `"2"` put in the schema's type.
    pub arguments: Text,
    /// Set by the runtime when `arguments` is not a JSON object. Such a call is never run.
    #[serde(skip_serializing_if = "is_default")]
    pub malformed: bool,
    /// The provider's own id for the call, which is only data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<Text>,
    /// What its provider wants back with this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Text>,
}

impl ToolCall {
    /// A call of the tool `name` with `arguments`, the text of a JSON object.
    pub fn new(name: impl Into<Text>, arguments: impl Into<Text>) -> Self {
        Self { name: name.into(), arguments: arguments.into(), ..Self::default() }
    }
}

/// The one result that a call gets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call.
    pub call: CallId,
    /// How it ended.
    pub outcome: CallOutcome,
    /// What the model is told.
    pub text: Text,
    /// Pictures and documents that the tool gave.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The whole output, when `text` holds only its head and tail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole: Option<crate::Digest>,
    /// The tool's own record of what this result shows. See [`Receipts`](crate::Receipts).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub receipt: Option<Text>,
}

impl ToolResult {
    /// A result with no files, as for the history of a test.
    pub fn new(outcome: CallOutcome, text: impl Into<Text>) -> Self {
        Self { outcome, text: text.into(), ..Self::default() }
    }

    /// Whether the call did anything but succeed.
    pub fn is_error(&self) -> bool {
        self.outcome != CallOutcome::Done
    }
}

/// How a call ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallOutcome {
    /// It succeeded.
    #[default]
    Done,
    /// It failed, or could not be made.
    Failed,
    /// A person, the host or the access mode did not allow it.
    Denied,
    /// It was cancelled or withdrawn.
    Cancelled,
    /// It had started when the process died.
    Unknown,
}

/// Tokens and their cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens read, cached ones included.
    pub input_tokens: u64,
    /// Those of the input tokens that came from the provider's cache.
    #[serde(skip_serializing_if = "is_default")]
    pub cached_tokens: u64,
    /// Tokens written, reasoning included.
    pub output_tokens: u64,
    /// In millionths of the currency that prices were given in; 0 with no prices.
    #[serde(skip_serializing_if = "is_default")]
    pub cost_micros: u64,
}

impl Usage {
    /// Tokens read and written, with none cached and no cost.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Its fields in the order in which stores keep them.
    #[doc(hidden)]
    pub fn to_array(self) -> [u64; 4] {
        let Self { input_tokens, cached_tokens, output_tokens, cost_micros } = self;
        [input_tokens, cached_tokens, output_tokens, cost_micros]
    }

    #[doc(hidden)]
    pub fn from_array([input_tokens, cached_tokens, output_tokens, cost_micros]: [u64; 4]) -> Self {
        Self { input_tokens, cached_tokens, output_tokens, cost_micros }
    }

    /// Tokens read and written.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cost_micros = self.cost_micros.saturating_add(more.cost_micros);
    }
}
