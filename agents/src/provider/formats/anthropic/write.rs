//! Requests for messages.

use oda_chat::Digest;
use serde_json::{Value, json};

use crate::model::Setup;

use crate::provider::request::{
    Assistant, Block, Message, Part, Writer, is_text, schema, write_content,
};
use crate::provider::settings::Settings;

pub(crate) const DEFAULT_MAX_TOKENS: u64 = 16_384;
pub(crate) const CACHE_MARKER: &str = r#","cache_control":{"type":"ephemeral"}"#;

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

/// What is known of the messages written so far.
#[derive(Clone)]
pub(crate) struct Prefix {
    /// Anthropic binds a thinking block to everything before it, and refuses the request if that has
    /// changed, as it has after compaction. So a block goes back only while this hash still matches.
    hasher: blake3::Hasher,
    /// Where a [`CACHE_MARKER`] goes, in the last two of the user's messages. The last writes the
    /// cache. The one before finds what the request before wrote, which the server would miss behind
    /// more than 20 new blocks.
    pub(crate) markers: [Option<usize>; 2],
}

impl Prefix {
    pub(crate) fn new(setup: &Setup) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&setup.digest().0);
        Self { hasher, markers: [None; 2] }
    }

    /// The hash of all that the model is shown.
    pub(crate) fn hash(&self) -> Digest {
        Digest(self.hasher.finalize().into())
    }
}

pub(crate) fn write(out: &mut Writer, messages: &[Message], prefix: &mut Prefix) {
    let is_user = |message: &Message| !matches!(message, Message::Assistant(_));
    for group in messages.chunk_by(|a, b| is_user(a) && is_user(b)) {
        let start = out.json.len();
        if let [Message::Assistant(message)] = group {
            let bound_to = message.own.as_ref().and_then(|own| own.prefix);
            assistant(out, message, bound_to.is_some_and(|hash| hash == prefix.hash()));
        } else {
            out.item(r#"{"role":"user","content":["#);
            group.iter().for_each(|message| user_blocks(out, message));
            prefix.markers = [prefix.markers[1], Some(out.position() - "}".len())];
            out.raw("]}");
        }
        prefix.hasher.update(&out.json[start..]);
    }
}

fn user_blocks(out: &mut Writer, message: &Message) {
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

fn block(out: &mut Writer, part: &Part) {
    let (kind, file) = match part {
        Part::Text(text) => {
            out.item(r#"{"type":"text","text":"#).string(text).raw("}");
            return;
        }
        Part::Image(file) => ("image", file),
        Part::Pdf(file) => ("document", file),
    };
    out.item(r#"{"type":"#).string(kind).raw(r#","source":{"type":"base64","media_type":"#);
    out.string(file.media_type).raw(r#","data":""#).raw(file.base64).raw("\"}}");
}

fn assistant(out: &mut Writer, message: &Assistant, with_thinking: bool) {
    out.item(r#"{"role":"assistant","content":["#);
    for block in message.blocks(with_thinking) {
        match block {
            Block::Opaque(json) => out.item("").value(json),
            Block::Text { text, .. } => out.item(r#"{"type":"text","text":"#).string(text).raw("}"),
            Block::Call { call, .. } => {
                out.item(r#"{"type":"tool_use","id":"#).string(&call.id);
                out.raw(r#","name":"#).string(&call.name);
                out.raw(r#","input":"#).value(&call.arguments).raw("}")
            }
        };
    }
    out.raw("]}");
}
