//! The events that a client is sent.

use oda::{CallRef, ChatId, RequestId, Text};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Problem;
use crate::sse::Frames;

/// The id of a message of Oda's, which says where in which log the message began.
#[derive(Clone, Copy, derive_more::Display)]
#[display("{log}.{after}.{kind}")]
pub(super) struct MessageId {
    pub(super) log: ChatId,
    /// The last event before it.
    pub(super) after: u64,
    /// Tells apart the messages that begin at one place.
    pub(super) kind: char,
}

impl MessageId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (log, rest) = text.split_once('.')?;
        let (after, kind) = rest.split_once('.')?;
        Some(Self { log: log.parse().ok()?, after: after.parse().ok()?, kind: kind.parse().ok()? })
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE", rename_all_fields = "camelCase")]
pub(super) enum UiEvent<'a> {
    RunStarted { thread_id: &'a str, run_id: &'a str, protocol_version: &'a str },
    RunFinished(Finish<'a>),
    RunError { message: &'a str, code: &'a str },
    TextMessageStart { message_id: &'a str, role: &'a str },
    TextMessageContent { message_id: &'a str, delta: &'a str },
    TextMessageEnd { message_id: &'a str },
    ReasoningStart { message_id: &'a str },
    ReasoningMessageStart { message_id: &'a str, role: &'a str },
    ReasoningMessageContent { message_id: &'a str, delta: &'a str },
    ReasoningMessageEnd { message_id: &'a str },
    ReasoningEnd { message_id: &'a str },
    ToolCallStart { tool_call_id: &'a str, tool_call_name: &'a str, parent_message_id: &'a str },
    ToolCallArgs { tool_call_id: &'a str, delta: &'a str },
    ToolCallEnd { tool_call_id: &'a str },
    ToolCallResult { message_id: &'a str, tool_call_id: CallRef, content: &'a str, role: &'a str },
    StateSnapshot { snapshot: &'a Value },
    StateDelta { delta: Value },
    MessagesSnapshot { messages: Vec<Box<serde_json::value::RawValue>> },
    SubagentStarted(Subagent<'a>),
    SubagentFinished { outcome: SubagentOutcome },
    SubagentError { message: &'a str, code: &'a str },
    Custom { name: &'a str, value: Value },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Finish<'a> {
    pub(super) thread_id: &'a str,
    pub(super) run_id: &'a str,
    pub(super) outcome: RunOutcome,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(super) result: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) usage: Vec<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum RunOutcome {
    Success {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pending_tool_call_ids: Vec<CallRef>,
    },
    Interrupt {
        interrupts: Vec<Value>,
    },
    Cancelled,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Subagent<'a> {
    pub(super) name: &'a str,
    pub(super) description: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) parent_subagent_run_id: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) parent_tool_call_id: Option<CallRef>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(super) enum SubagentOutcome {
    Success,
    Suspended { interrupt_ids: Vec<RequestId> },
}

impl Frames {
    /// Adds an event of the chat itself, or of one of its helpers.
    pub(super) fn emit(&mut self, subagent: Option<&str>, event: UiEvent) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Attributed<'a> {
            #[serde(flatten)]
            event: UiEvent<'a>,
            subagent_run_id: &'a str,
        }
        match subagent {
            Some(subagent_run_id) => self.push(None, &Attributed { event, subagent_run_id }),
            None => self.push(None, &event),
        }
    }

    /// Says that the run goes on without some of its input.
    pub(super) fn warn(&mut self, message: &str) {
        self.emit(
            None,
            UiEvent::Custom { name: "oda.warning", value: json!({ "message": message }) },
        );
    }

    pub(super) fn fail(&mut self, problem: &Problem) {
        self.emit(None, UiEvent::RunError { message: &problem.detail, code: problem.code });
    }
}
