//! The three wire formats, against recorded streams and servers on loopback.

mod attachments;
mod calls;
mod captures;
mod endings;
mod errors;
mod framing;
mod growing;
mod local_model;
mod reasoning;
mod refused_files;
mod requests;
mod schemas;
mod server;
mod sharing;
mod transport;

use oda_agents::internal::read_recording;
use oda_agents::model::ModelError;
use oda_agents::provider::Format;
use oda_chat::Reply;
use serde_json::{Value, json};

/// Reads `body`, and checks that the result is the same wherever the body is split.
fn read(api: Format, body: &str) -> Result<Reply, ModelError> {
    let body = body.as_bytes();
    let whole = read_recording(api, [body]);
    assert_eq!(read_recording(api, body.chunks(1)), whole);
    for at in 0..body.len() {
        assert_eq!(read_recording(api, [&body[..at], &body[at..]]), whole, "split at {at}");
    }
    whole
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn chunk(delta: Value) -> Value {
    json!({ "choices": [{ "delta": delta }] })
}

fn finish(reason: &str) -> Value {
    json!({ "choices": [{ "finish_reason": reason }] })
}

/// A stream that has brought `text` and goes no further.
fn begins(api: Format, text: &str) -> String {
    sse(&[match api {
        Format::OpenAi => chunk(json!({ "content": text })),
        Format::Anthropic => {
            json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": text } })
        }
        _ => json!({ "type": "response.output_text.delta", "delta": text }),
    }])
}

/// A whole stream that says `text`.
fn says(api: Format, text: &str) -> String {
    let end = match api {
        Format::OpenAi => "data: [DONE]\n\n".to_owned(),
        Format::Anthropic => sse(&[json!({ "type": "message_stop" })]),
        _ => sse(&[json!({ "type": "response.completed" })]),
    };
    begins(api, text) + &end
}

/// The event that counts `input` tokens, of which `written` went to the cache. Responses counts
/// only at the end, so there it ends the reply as a failure.
fn counted(api: Format, input: u64, written: u64) -> String {
    let details = json!({ "cache_write_tokens": written });
    sse(&[match api {
        Format::OpenAi => {
            json!({ "usage": { "prompt_tokens": input, "prompt_tokens_details": details } })
        }
        Format::Anthropic => {
            let usage =
                json!({ "input_tokens": input - written, "cache_creation_input_tokens": written });
            json!({ "type": "message_start", "message": { "usage": usage } })
        }
        _ => {
            let usage = json!({ "input_tokens": input, "input_tokens_details": details });
            json!({ "type": "response.failed", "response": { "usage": usage } })
        }
    }])
}

/// A whole stream that says "Hi." and is [`counted`].
fn says_at_a_cost(api: Format, input: u64, written: u64) -> String {
    let counts = counted(api, input, written);
    match api {
        Format::OpenAiResponses => begins(api, "Hi.") + &counts.replace("failed", "completed"),
        _ => counts + &says(api, "Hi."),
    }
}

/// Each call as `id name arguments`.
fn calls_of(reply: &Reply) -> Vec<String> {
    let calls = reply.calls.iter();
    calls
        .map(|c| format!("{} {} {}", c.provider_id.as_deref().unwrap_or("-"), c.name, c.arguments))
        .collect()
}

/// The messages or items of a request's body.
fn messages(body: &Value) -> &[Value] {
    body.get("messages").unwrap_or(&body["input"]).as_array().unwrap()
}
