//! Requests for messages.

use oda_chat::Digest;
use serde_json::{Value, json};

use crate::model::Setup;
use crate::provider::json::WriteJson;
use crate::provider::request::{Assistant, Block, Message, Part, is_text, schema, write_content};
use crate::provider::settings::Settings;

pub(crate) const DEFAULT_MAX_TOKENS: u64 = 16_384;
const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

/// The body's own fields. Null ones are left out.
pub(crate) fn fields(settings: &Settings, setup: &Setup) -> Vec<(&'static str, Value)> {
    let mut tools: Vec<_> = (setup.tools().iter().map(schema::portable))
        .map(|t| json!({ "name": t.name, "description": t.description, "input_schema": t.parameters }))
        .collect();
    let mut system = Vec::new();
    if !setup.instructions().trim().is_empty() {
        system.push(json!({ "type": "text", "text": setup.instructions() }));
    }
    // The tools and the system prompt are cached once for all of an agent's chats.
    if let Some(last) = system.last_mut().or(tools.last_mut()) {
        last["cache_control"] = json!({ "type": "ephemeral" });
    }
    let effort = settings.reasoning_effort.as_deref();
    let thinking = effort.map(|effort| if effort == "none" { "disabled" } else { "adaptive" });
    vec![
        ("max_tokens", settings.max_output_tokens.unwrap_or(DEFAULT_MAX_TOKENS).into()),
        ("system", (!system.is_empty()).then_some(system).into()),
        ("tools", (!tools.is_empty()).then_some(tools).into()),
        ("thinking", thinking.map(|kind| json!({ "type": kind })).into()),
        ("output_config", effort.filter(|&e| e != "none").map(|e| json!({ "effort": e })).into()),
    ]
}

/// Returns the hash of all that the model is shown.
///
/// Anthropic binds a thinking block to everything before it, and refuses the request if that has
/// changed, as it has after compaction. So a block goes back only while that hash still matches.
pub(crate) fn write(out: &mut Vec<u8>, messages: &[Message], setup: &Setup) -> Digest {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&setup.digest().0);
    let mut hashed = out.len();
    let mut prefix = |out: &[u8]| {
        hasher.update(&out[std::mem::replace(&mut hashed, out.len())..]);
        Digest(hasher.finalize().into())
    };
    let mut user_ends = Vec::new();
    let is_user = |message: &Message| !matches!(message, Message::Assistant(_));
    for group in messages.chunk_by(|a, b| is_user(a) && is_user(b)) {
        if let [Message::Assistant(message)] = group {
            let bound_to = message.own.as_ref().and_then(|own| own.prefix);
            let is_valid = bound_to.is_some_and(|hash| hash == prefix(out));
            assistant(out, message, is_valid);
        } else {
            out.item(r#"{"role":"user","content":["#);
            group.iter().for_each(|message| user_blocks(out, message));
            user_ends.push(out.len() - "}".len());
            out.raw("]}");
        }
    }
    let whole = prefix(out);
    // The last marker writes the cache. The one before finds what the request before wrote, which
    // the server would miss behind more than 20 new blocks.
    for &end in user_ends.iter().rev().take(2) {
        out.splice(end..end, CACHE_MARKER.bytes());
    }
    whole
}

fn user_blocks(out: &mut Vec<u8>, message: &Message) {
    match message {
        Message::User(parts) => parts.iter().for_each(|part| block(out, part)),
        Message::Result { id, is_error, parts } => {
            out.item(r#"{"type":"tool_result","tool_use_id":"#).string(id).raw(r#","content":"#);
            write_content(out, parts, block);
            // An error's content may only be text.
            let flagged = *is_error && is_text(parts);
            out.raw(if flagged { r#","is_error":true}"# } else { "}" });
        }
        Message::Assistant(_) => {}
    }
}

fn block(out: &mut Vec<u8>, part: &Part) {
    let (kind, file) = match part {
        Part::Text(text) => {
            out.item(r#"{"type":"text","text":"#).string(text).raw("}");
            return;
        }
        Part::Image(file) => ("image", file),
        Part::Pdf(file) => ("document", file),
    };
    out.item(r#"{"type":"#).string(kind).raw(r#","source":{"type":"base64","media_type":"#);
    out.string(file.media_type).raw(r#","data":"#).string(file.base64).raw("}}");
}

fn assistant(out: &mut Vec<u8>, message: &Assistant, with_thinking: bool) {
    out.item(r#"{"role":"assistant","content":["#);
    for block in message.blocks(with_thinking) {
        match block {
            Block::Opaque(json) => out.item(json),
            Block::Text { text, .. } => out.item(r#"{"type":"text","text":"#).string(text).raw("}"),
            Block::Call { call, .. } => {
                out.item(r#"{"type":"tool_use","id":"#).string(&call.id);
                out.raw(r#","name":"#).string(&call.name);
                out.raw(r#","input":"#).raw(&call.arguments).raw("}")
            }
        };
    }
    out.raw("]}");
}
