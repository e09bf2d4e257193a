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

use super::{SERVER, Stage};
use crate::Behaviour;
use crate::model::{BROKEN, BYTES_PER_TOKEN, Fate, RATE_LIMITED, SUMMARY, pieces, reach};
use crate::script::{Heard, Seen};

const ENVELOPE: &str =
    r#""id":"chatcmpl-load","object":"chat.completion.chunk","created":1,"model":"scripted""#;

/// This format has no mark for how a call ended, so Oda's own words for it are the only sign.
const OUTCOMES: [(&str, Heard); 4] = [
    ("The runtime stopped while this call was running", Heard::Unknown),
    ("The user denied this call", Heard::NotRun),
    ("The application did not allow this call", Heard::NotRun),
    ("The review was closed without a decision", Heard::NotRun),
];

/// This one follows the tool's name.
const READ_ONLY: &str = "was not run, because this chat's access mode is read_only.";

fn heard(result: &str) -> Heard {
    match OUTCOMES.iter().find(|(words, _)| result.starts_with(words)) {
        Some((_, heard)) => *heard,
        None if result.split_once(' ').is_some_and(|(_, rest)| rest == READ_ONLY) => Heard::NotRun,
        None => Heard::Done,
    }
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    model: String,
    messages: Vec<Message>,
    tools: Option<Vec<Offered>>,
    stream: Option<bool>,
}

#[derive(Deserialize)]
struct Offered {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<Called>>,
}

#[derive(Deserialize)]
struct Called {
    id: String,
}

impl Message {
    fn seen(&self) -> Option<Seen<'_>> {
        let text = self.content.as_str().or(self.content[0]["text"].as_str()).unwrap_or_default();
        match (&*self.role, self.tool_calls.as_deref()) {
            ("user", _) => Some(Seen::User(text)),
            ("assistant", Some([call, ..])) => Some(Seen::Called(&call.id)),
            ("assistant", _) => Some(Seen::Said),
            ("tool", _) => Some(Seen::Result(heard(text), text)),
            _ => None,
        }
    }
}

pub(super) async fn answer(State(stage): State<Arc<Stage>>, body: Bytes) -> Response {
    let request = serde_json::from_slice::<Request>(&body).map_err(|error| error.to_string());
    let (reply, request) = match request.and_then(|asked| Ok((reply(&stage, &asked)?, asked))) {
        Ok(answered) => answered,
        Err(problem) => return refusal(StatusCode::BAD_REQUEST, &problem),
    };
    let ((fate, start), behaviour) = (stage.performer.draw(), stage.performer.behaviour);
    if fate == Fate::RateLimited {
        return refusal(StatusCode::TOO_MANY_REQUESTS, RATE_LIMITED);
    }
    reach(start).await;
    let written =
        reply.text.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>();
    let [input, output] = [body.len(), written].map(|bytes| bytes.div_ceil(BYTES_PER_TOKEN));
    let usage = json!({ "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output });
    match (fate, request.stream) {
        (Fate::Whole | Fate::Cut, Some(true)) => streamed(&reply, &usage, fate, behaviour, start),
        (Fate::Whole, _) => {
            reach(start + behaviour.writing(written)).await;
            whole(&reply, &usage)
        }
        _ => refusal(StatusCode::INTERNAL_SERVER_ERROR, BROKEN),
    }
}

fn reply(stage: &Stage, request: &Request) -> Result<Reply, String> {
    let Request { model, messages, tools, .. } = request;
    let (script, tools) = (&stage.performer.script, tools.as_deref().unwrap_or_default());
    let agent = script.parts.iter().map(|part| &*part.agent).find(|agent| agent == model);
    let seen = messages.iter().rev().filter_map(Message::seen);
    let mut reply = match script.reply(agent, messages.len(), seen) {
        // A step always comes with tools, and a request for a summary never does.
        Err(_) if tools.is_empty() => Reply::say(SUMMARY),
        reply => reply?,
    };
    for call in &mut reply.calls {
        let names = [Cow::from(&*call.name), format!("{SERVER}__{}", call.name).into()];
        let offered =
            names.iter().find(|name| tools.iter().any(|tool| tool.function.name == **name));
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
    fate: Fate,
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
    if fate == Fate::Cut {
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
                reach(due).await;
                Ok::<_, Infallible>(event)
            }
        }))
    };
    ([(header::CONTENT_TYPE, "text/event-stream")], body).into_response()
}
