//! The scripted model as OpenAI's chat completions, streamed or whole.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use oda::{Reply, ToolCall};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::mcp::SERVER;
use crate::Behaviour;
use crate::mock::model::{
    BYTES_PER_TOKEN, Fault, MockModel, RATE_LIMITED, SERVER_ERROR, SUMMARY, pieces, sleep_until_due,
};
use crate::mock::script::{CallEnd, Message};

const ENVELOPE: &str =
    r#""id":"chatcmpl-load","object":"chat.completion.chunk","created":1,"model":"scripted""#;

/// This format has no mark for how a call ended, so Oda's own words for it are the only sign.
const OUTCOMES: [(&str, CallEnd); 4] = [
    ("The runtime stopped while this call was running", CallEnd::Unknown),
    ("The user denied this call", CallEnd::NotRun),
    ("The application did not allow this call", CallEnd::NotRun),
    ("The review was closed without a decision", CallEnd::NotRun),
];

/// This one follows the tool's name.
const READ_ONLY: &str = "was not run, because this chat's access mode is read_only.";

fn call_end(result: &str) -> CallEnd {
    match OUTCOMES.iter().find(|(words, _)| result.starts_with(words)) {
        Some((_, end)) => *end,
        None if result.split_once(' ').is_some_and(|(_, rest)| rest == READ_ONLY) => {
            CallEnd::NotRun
        }
        None => CallEnd::Done,
    }
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    model: String,
    messages: Vec<WireMessage>,
    tools: Option<Vec<Value>>,
    stream: Option<bool>,
}

#[derive(Deserialize)]
struct WireMessage {
    role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<Value>>,
}

impl WireMessage {
    fn for_script(&self) -> Option<Message<'_>> {
        let text = self.content.as_str().or(self.content[0]["text"].as_str()).unwrap_or_default();
        match (&*self.role, self.tool_calls.as_deref()) {
            ("user", _) => Some(Message::User(text)),
            ("assistant", Some([call, ..])) => Some(Message::Calls(call["id"].as_str()?)),
            ("assistant", _) => Some(Message::Answer),
            ("tool", _) => Some(Message::Result(call_end(text), text)),
            _ => None,
        }
    }
}

pub(super) async fn answer(State(model): State<Arc<MockModel>>, body: Bytes) -> Response {
    let request = serde_json::from_slice::<Request>(&body).map_err(|error| error.to_string());
    let (reply, request) = match request.and_then(|asked| Ok((reply(&model, &asked)?, asked))) {
        Ok(answered) => answered,
        Err(problem) => return refusal(StatusCode::BAD_REQUEST, &problem),
    };
    let ((fault, start), behaviour) = (model.draw(), model.behaviour);
    if fault == Some(Fault::RateLimited) {
        return refusal(StatusCode::TOO_MANY_REQUESTS, RATE_LIMITED);
    }
    sleep_until_due(start).await;
    let written =
        reply.text.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>();
    let [input, output] = [body.len(), written].map(|bytes| bytes.div_ceil(BYTES_PER_TOKEN));
    let usage = json!({ "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output });
    match (fault, request.stream) {
        (None | Some(Fault::CutStream), Some(true)) => {
            streamed(&reply, &usage, fault, behaviour, start)
        }
        (None, _) => {
            sleep_until_due(start + behaviour.writing(written)).await;
            whole(&reply, &usage)
        }
        _ => refusal(StatusCode::INTERNAL_SERVER_ERROR, SERVER_ERROR),
    }
}

fn reply(model: &MockModel, request: &Request) -> Result<Reply, String> {
    let Request { model: name, messages, tools, .. } = request;
    let (script, tools) = (&model.script, tools.as_deref().unwrap_or_default());
    let agent = script.roles.iter().map(|role| &*role.agent).find(|agent| agent == name);
    let history = messages.iter().rev().filter_map(WireMessage::for_script);
    let mut reply = match script.reply(agent, messages.len(), history) {
        // A step always comes with tools, and a request for a summary never does.
        Err(_) if tools.is_empty() => Reply::say(SUMMARY),
        reply => reply?,
    };
    for call in &mut reply.calls {
        let names = [Cow::from(&*call.name), format!("{SERVER}__{}", call.name).into()];
        let offered =
            names.iter().find(|name| tools.iter().any(|tool| tool["function"]["name"] == ***name));
        let advice = "The team file of `oda load --serve-model --write-team FILE` has it.";
        let name =
            offered.ok_or_else(|| format!("The agent has no tool {}. {advice}", call.name))?;
        call.name = (**name).into();
    }
    Ok(reply)
}

fn refusal(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "error": { "message": message } }))).into_response()
}

fn finish_reason(reply: &Reply) -> &'static str {
    if reply.calls.is_empty() { "stop" } else { "tool_calls" }
}

fn call_json(index: usize, call: &ToolCall, arguments: &str) -> Value {
    let function = json!({ "name": call.name, "arguments": arguments });
    json!({ "index": index, "id": call.provider_id, "type": "function", "function": function })
}

fn whole(reply: &Reply, usage: &Value) -> Response {
    let mut message = json!({ "role": "assistant", "content": reply.text });
    if !reply.calls.is_empty() {
        let calls = reply.calls.iter().enumerate();
        message["tool_calls"] =
            calls.map(|(nth, call)| call_json(nth, call, &call.arguments)).collect();
    }
    let choices =
        json!([{ "index": 0, "message": message, "finish_reason": finish_reason(reply) }]);
    let answer = json!({
        "id": "chatcmpl-load", "object": "chat.completion", "created": 1, "model": "scripted",
        "choices": choices, "usage": usage,
    });
    Json(answer).into_response()
}

fn streamed(
    reply: &Reply,
    usage: &Value,
    fault: Option<Fault>,
    behaviour: Behaviour,
    start: Instant,
) -> Response {
    let event = |delta: &str, finish: &str| {
        let choice = format!(r#"{{"index":0,"delta":{{{delta}}},"finish_reason":{finish}}}"#);
        format!("data: {{{ENVELOPE},\"choices\":[{choice}]}}\n\n")
    };
    // Each event, and how many bytes of the reply it holds.
    let mut events = vec![(event(r#""role":"assistant""#, "null"), 0)];
    for piece in pieces(&reply.text) {
        events.push((event(&format!(r#""content":{}"#, json!(piece)), "null"), piece.len()));
    }
    for (nth, call) in reply.calls.iter().enumerate() {
        events.push((event(&format!(r#""tool_calls":[{}]"#, call_json(nth, call, "")), "null"), 0));
        for piece in pieces(&call.arguments) {
            let more = format!(r#"{{"index":{nth},"function":{{"arguments":{}}}}}"#, json!(piece));
            events.push((event(&format!(r#""tool_calls":[{more}]"#), "null"), piece.len()));
        }
    }
    if fault == Some(Fault::CutStream) {
        events.truncate(events.len().div_ceil(2));
    } else {
        events.push((event("", &json!(finish_reason(reply)).to_string()), 0));
        let end =
            format!("data: {{{ENVELOPE},\"choices\":[],\"usage\":{usage}}}\n\ndata: [DONE]\n\n");
        events.push((end, 0));
    }
    let body = if behaviour.tokens_per_second == 0 {
        Body::from(events.into_iter().map(|(event, _)| event).collect::<String>())
    } else {
        let mut written = 0;
        Body::from_stream(stream::iter(events).then(move |(event, bytes)| {
            let due = start + behaviour.writing(written);
            written += bytes;
            async move {
                sleep_until_due(due).await;
                Ok::<_, Infallible>(event)
            }
        }))
    };
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}
