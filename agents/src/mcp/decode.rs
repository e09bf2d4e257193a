//! Decoding what a server sends, over any transport.
//!
//! rmcp's own decoder drops a message that it cannot parse, which leaves its call waiting. Here a
//! response is repaired, or else becomes an error for its call.

use rmcp::model::{
    CallToolResult, ContentBlock, ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage,
    ServerResult,
};
use serde::Deserialize;
use serde_json::{Deserializer, Value, json};

use super::numbers::wrap_structured_content;
use super::repair::repair;
use crate::json::nesting::Nesting;

pub(super) const MAX_MESSAGE_BYTES: usize = crate::lines::MAX_EVENT_BYTES;
pub(super) const TOO_LARGE: &str = "it is over the limit of 16 MiB";
pub(super) const UNKNOWN_CONTENT: &str = "[Content of an unknown kind is left out.]";
/// rmcp's types lack the task fields of revision 2025-11-25. This key stands in for them, in a
/// server's experimental capabilities and in the `_meta` of a tool that must run as a task.
pub(super) const TASK_MARK: &str = "oda/task";

/// The messages in one line, event or body. Whatever else a server prints gives none.
///
/// An error without an id means that some request will get no answer, and which is unknown.
pub(super) fn messages(bytes: &[u8]) -> Vec<ServerJsonRpcMessage> {
    let error = match serde_json::from_slice(&wrap_structured_content(bytes)) {
        Ok(Value::Array(batch)) => return batch.into_iter().filter_map(message).collect(),
        Ok(value) => return Vec::from_iter(message(value)),
        Err(error) => error,
    };
    let start = bytes.iter().position(|byte| *byte == b'{').unwrap_or(bytes.len());
    // Text before the message is a log line that lacks its line end, or one that quotes a message.
    let is_logged = bytes[..start].iter().any(|byte| byte.is_ascii_graphic() && *byte != b'[');
    let json = repair(&wrap_structured_content(&bytes[start..]));
    let values: Vec<_> = Deserializer::from_str(&json).into_iter::<Value>().collect();
    let is_valid = values.iter().all(Result::is_ok);
    let values = values.into_iter().flatten();
    let values = values.filter(|value| !is_logged || value.get("method").is_none());
    let repaired: Vec<_> = values.filter_map(message).collect();
    if !repaired.is_empty() || is_valid || is_logged {
        return repaired;
    }
    let mut outline = Outline::default();
    outline.extend(&bytes[start..]);
    Vec::from_iter(outline.failure(&error.to_string()))
}

fn message(mut value: Value) -> Option<ServerJsonRpcMessage> {
    let fields = value.as_object_mut()?;
    if fields.contains_key("method") {
        return serde_json::from_value(value).ok();
    }
    if !(fields.contains_key("jsonrpc") || fields.len() == 2 && fields.contains_key("result")) {
        return None;
    }
    // Oda's ids are numbers, which some servers echo as strings.
    let id = fields.get("id").and_then(|id| id.as_i64().or_else(|| id.as_str()?.parse().ok()));
    let id = id.map(RequestId::Number);
    if let Some(error) = fields.remove("error").filter(|error| !error.is_null()) {
        let error = ErrorData::deserialize(&error)
            .unwrap_or_else(|_| ErrorData::internal_error(error.to_string(), None));
        return Some(ServerJsonRpcMessage::error(error, id));
    }
    let id = id?;
    let Some(mut result) = fields.remove("result") else {
        return Some(unreadable(Some(id), "it has neither a result nor an error"));
    };
    adapt(&mut result);
    // rmcp would try most other kinds of result first.
    if result["content"].is_array()
        && result.get("resultType").is_none_or(|kind| kind == "complete")
        && let Ok(called) = CallToolResult::deserialize(&result)
    {
        return Some(ServerJsonRpcMessage::response(ServerResult::CallToolResult(called), id));
    }
    Some(match serde_json::from_value(result) {
        Ok(result) => ServerJsonRpcMessage::response(result, id),
        Err(error) => unreadable(Some(id), &error.to_string()),
    })
}

/// Keeps what rmcp's types would drop from a result, or refuse the whole of it for.
fn adapt(result: &mut Value) {
    for block in items(result, "content") {
        if ContentBlock::deserialize(&*block).is_err() {
            *block = json!({ "type": "text", "text": UNKNOWN_CONTENT });
        }
    }
    for tool in items(result, "tools") {
        if tool["execution"]["taskSupport"] == "required" {
            tool["_meta"] = json!({ TASK_MARK: true });
        }
    }
    if result.pointer("/capabilities/tasks/requests/tools/call").is_some_and(Value::is_object) {
        result["capabilities"]["experimental"] = json!({ TASK_MARK: {} });
    }
}

fn items<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The error that stands in for a response that cannot be read.
pub(super) fn unreadable(id: Option<RequestId>, why: &str) -> ServerJsonRpcMessage {
    let why = format!("its answer cannot be read: {why}");
    ServerJsonRpcMessage::error(ErrorData::new(UNREADABLE, why, None), id)
}

/// The code of [`unreadable`] errors. It lies outside the range that JSON-RPC reserves.
pub(super) const UNREADABLE: ErrorCode = ErrorCode(-31_700);

/// The top level of a JSON object that is broken or too large to parse, which shows whose it is.
#[derive(Default)]
pub(super) struct Outline {
    /// The text so far, without white space and nested values.
    top: String,
    nesting: Nesting,
}

impl Outline {
    const MAX_BYTES: usize = 4096;

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth = self.nesting.open_objects + self.nesting.open_arrays;
            if depth <= 1 && byte.is_ascii_graphic() && self.top.len() < Self::MAX_BYTES {
                self.top.push(byte.into());
            }
            self.nesting.push(byte);
        }
    }

    /// The error for the call that this answers, if it is a response.
    pub(super) fn failure(&self, why: &str) -> Option<ServerJsonRpcMessage> {
        let field = |name| Some(self.top.split_once(&format!("\"{name}\":"))?.1);
        let is_response =
            field("method").is_none() && field("jsonrpc").or(field("result")).is_some();
        let id = field("id").and_then(|rest| rest.split_once([',', '}']));
        let id = id.and_then(|(id, _)| id.trim_matches('"').parse().ok());
        is_response.then(|| unreadable(id.map(RequestId::Number), why))
    }
}
