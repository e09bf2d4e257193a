//! Requests for responses.

use serde_json::{Value, json};

use crate::model::Setup;

use crate::provider::request::{Assistant, Block, Message, Part, Writer, schema, write_content};
use crate::provider::settings::Settings;

/// The body's own fields. Null ones are left out.
pub(crate) fn fields(settings: &Settings, setup: &Setup) -> Vec<(&'static str, Value)> {
    let tools = setup.tools().iter().map(|tool| {
        let mut tool = json!(schema::portable(tool));
        tool["type"] = "function".into();
        // Strict, the default here, would make every optional argument required.
        tool["strict"] = false.into();
        tool
    });
    let instructions = Some(setup.instructions()).filter(|text| !text.trim().is_empty());
    vec![
        ("store", false.into()),
        ("include", json!(["reasoning.encrypted_content"])),
        ("cache_control", settings.gateway_cache_control()),
        ("instructions", instructions.into()),
        ("max_output_tokens", settings.max_output_tokens.into()),
        ("reasoning", settings.reasoning_effort.as_ref().map(|e| json!({ "effort": e })).into()),
        ("tools", (tools.len() > 0).then(|| Value::from_iter(tools)).into()),
    ]
}

pub(crate) fn write(out: &mut Writer, messages: &[Message]) {
    for message in messages {
        match message {
            Message::User(parts) => content(out.item(r#"{"role":"user","content":"#), parts),
            Message::Assistant(message) => assistant(out, message),
            Message::Result { id, parts, .. } => {
                out.item(r#"{"type":"function_call_output","call_id":"#).string(id);
                content(out.raw(r#","output":"#), parts);
            }
        }
    }
}

/// Writes the last field of an item, and closes the item.
fn content(out: &mut Writer, parts: &[Part]) {
    write_content(out, parts, |out, part| {
        match part {
            Part::Text(text) => out.item(r#"{"type":"input_text","text":"#).string(text),
            Part::Image(image) => {
                out.item(r#"{"type":"input_image","detail":"auto","image_url":"#);
                image.data_url(out)
            }
            Part::Pdf(pdf) => {
                out.item(r#"{"type":"input_file","filename":"#).string(pdf.name);
                pdf.data_url(out.raw(r#","file_data":"#))
            }
        }
        .raw("}");
    });
    out.raw("}");
}

fn assistant(out: &mut Writer, message: &Assistant) {
    for block in message.blocks(true) {
        match block {
            Block::Opaque(json) => out.item("").value(json),
            Block::Text { text, id, phase } => {
                out.item(r#"{"type":"message","role":"assistant","status":"completed""#);
                out.optional("id", id).optional("phase", phase);
                out.raw(r#","content":[{"type":"output_text","annotations":[],"text":"#);
                out.string(text.trim_start_matches('\n')).raw("}]}")
            }
            Block::Call { call, id } => {
                out.item(r#"{"type":"function_call","call_id":"#).string(&call.id);
                out.optional("id", id).raw(r#","name":"#).string(&call.name);
                out.raw(r#","arguments":"#).string(&call.arguments).raw("}")
            }
        };
    }
}
