//! The host's say in tool calls, and what it is told.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use oda_agents::ChatInfo;
use oda_agents::tool::{ToolContext, ToolError, ToolOutput, parse_arguments};
use oda_chat::{Request, Text, TurnEnd, Verdict};
use serde::de::DeserializeOwned;

/// A call of one of an agent's own tools. The built-in ones, such as `delegate`, are not shown.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ToolUse {
    /// The tool.
    pub tool: Text,
    /// Its arguments, a JSON object.
    pub arguments: Text,
    /// Who calls.
    pub context: ToolContext,
}

impl ToolUse {
    /// Reads the arguments as a `T`. The error names the one that does not fit, for the model.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ToolError> {
        parse_arguments(&self.arguments)
    }
}

/// A request has opened. The chat's id and `seq` together tell a repeat from a new one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RequestNotification {
    /// The chat.
    pub chat: Arc<ChatInfo>,
    /// The event behind this.
    pub seq: u64,
    /// The request. It may have been decided by now.
    pub request: Arc<Request>,
}

/// A chat's turn has ended. The chat's id and `seq` together tell a repeat from a new one.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TurnNotification {
    /// The chat.
    pub chat: Arc<ChatInfo>,
    /// The event behind this.
    pub seq: u64,
    /// How it ended.
    pub end: TurnEnd,
}

pub(crate) type ToolReturn = Result<ToolOutput, ToolError>;
type Hook<In, Out> = Option<Box<dyn Fn(In) -> BoxFuture<'static, Out> + Send + Sync>>;

#[derive(Default)]
pub(crate) struct Hooks {
    pub(crate) before_tool: Hook<ToolUse, Verdict>,
    pub(crate) after_tool: Hook<(ToolUse, ToolReturn), ToolReturn>,
    pub(crate) request_opened: Hook<RequestNotification, Result<(), String>>,
    pub(crate) turn_ended: Hook<TurnNotification, Result<(), String>>,
    #[cfg(feature = "testing")]
    pub(crate) in_actor: Option<Box<InActor>>,
}

#[cfg(feature = "testing")]
type InActor = dyn Fn(oda_chat::ChatId, &oda_chat::Record) + Send + Sync;
