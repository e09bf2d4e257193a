//! Requests for chat completions.

use serde_json::{Value, json};

use crate::model::Setup;
use crate::provider::ReasoningField;

use crate::provider::replay::Field;
use crate::provider::request::{Assistant, Message, Part, Writer, schema, write_content};
use crate::provider::settings::Settings;

/// Some templates refuse a user's message straight after a tool's result.
const BRIDGE: &str = r#"{"role":"assistant","content":"I have the results.""#;
/// Gemini refuses a call with no signature. Google gives this one for calls made by other models.
const FOREIGN_SIGNATURE: &str =
    r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

/// The body's own fields. Null ones are left out.
pub(crate) fn fields(settings: &Settings, setup: &Setup) -> Vec<(&'static str, Value)> {
    let tools = setup.tools().iter().map(schema::portable);
    let tools = tools.map(|tool| json!({ "type": "function", "function": tool }));
    let limit = if settings.is_vendor() { "max_completion_tokens" } else { "max_tokens" };
    vec![
        ("stream_options", json!({ "include_usage": true })),
        ("cache_control", settings.gateway_cache_control()),
        (limit, settings.max_output_tokens.into()),
        ("reasoning_effort", settings.reasoning_effort.clone().into()),
        ("tools", (tools.len() > 0).then(|| Value::from_iter(tools)).into()),
    ]
}

/// The first message, which every chat of an agent shares.
pub(crate) fn system_message(setup: &Setup) -> Option<String> {
    let text = Some(setup.instructions()).filter(|text| !text.trim().is_empty())?;
    Some(format!(r#"{{"role":"system","content":{}}}"#, Value::from(text)))
}

pub(crate) fn write(
    out: &mut Writer,
    messages: &[Message],
    settings: &Settings,
    field: ReasoningField,
) {
    // A tool's message holds only text, so its images and PDFs follow in the user's role.
    let mut carried = Vec::new();
    let mut after_result = false;
    let user = |out: &mut Writer, parts: &[Part], after_result: bool| {
        if after_result && !parts.is_empty() {
            let is_needed = field == ReasoningField::ReasoningContent;
            out.item(BRIDGE).optional("reasoning_content", is_needed.then_some("")).raw("}");
        }
        user(out, parts);
    };
    for message in messages {
        match message {
            Message::User(parts) if carried.is_empty() => user(out, parts, after_result),
            Message::User(parts) => {
                carried.extend_from_slice(parts);
                user(out, &std::mem::take(&mut carried), true);
            }
            Message::Assistant(message) => {
                user(out, &std::mem::take(&mut carried), true);
                assistant(out, message, settings, field);
            }
            Message::Result { id, parts, .. } => {
                out.item(r#"{"role":"tool","tool_call_id":"#).string(id);
                out.raw(r#","content":"#).paragraphs(parts.iter().filter_map(Part::text));
                for part in parts {
                    let (Part::Image(file) | Part::Pdf(file)) = part else { continue };
                    out.extend_string(&format!("\n[The file {:?} follows.]", file.name));
                    let label = format!("[A tool gave this file, {:?}:]", file.name);
                    carried.extend([Part::Text(label.into()), part.clone()]);
                }
                out.raw("}");
            }
        }
        after_result = matches!(message, Message::Result { .. });
    }
    user(out, &carried, true);
}

fn user(out: &mut Writer, parts: &[Part]) {
    if parts.is_empty() {
        return;
    }
    write_content(out.item(r#"{"role":"user","content":"#), parts, |out, part| {
        match part {
            Part::Text(text) => out.item(r#"{"type":"text","text":"#).string(text).raw("}"),
            Part::Image(image) => {
                out.item(r#"{"type":"image_url","image_url":{"url":"#);
                image.data_url(out).raw("}}")
            }
            Part::Pdf(pdf) => {
                out.item(r#"{"type":"file","file":{"filename":"#).string(pdf.name);
                pdf.data_url(out.raw(r#","file_data":"#)).raw("}}")
            }
        };
    });
    out.raw("}");
}

fn assistant(out: &mut Writer, message: &Assistant, settings: &Settings, field: ReasoningField) {
    out.item(r#"{"role":"assistant","content":"#);
    match message.reply.text.trim() {
        "" => out.raw("null"),
        _ => out.string(&message.reply.text),
    };
    reasoning(out, message, field);
    if !message.calls.is_empty() {
        let is_foreign_to_gemini = message.own.is_none() && settings.name.contains("gemini");
        out.raw(r#","tool_calls":["#);
        for call in &message.calls {
            out.item(r#"{"id":"#).string(&call.id);
            out.raw(r#","type":"function","function":{"name":"#).string(&call.name);
            out.raw(r#","arguments":"#).string(&call.arguments).raw("}");
            if let Some(extra) = call.replay.or(is_foreign_to_gemini.then_some(FOREIGN_SIGNATURE)) {
                out.raw(r#","extra_content":"#).raw(extra);
            }
            out.raw("}");
        }
        out.raw("]");
    }
    out.raw("}");
}

fn reasoning(out: &mut Writer, message: &Assistant, setting: ReasoningField) {
    let came_as = message.own.as_ref().and_then(|own| own.field);
    let text = came_as.map(|_| &*message.reply.reasoning);
    let details =
        message.own.as_ref().map(|own| &own.details).filter(|details| !details.is_empty());
    match setting {
        ReasoningField::None => return,
        // OpenRouter's `reasoning` only repeats its details.
        ReasoningField::Auto if came_as == Some(Field::Reasoning) => {
            out.optional("reasoning", text.filter(|_| details.is_none()))
        }
        ReasoningField::Auto => out.optional("reasoning_content", text),
        ReasoningField::Reasoning => out.optional("reasoning", text),
        // A server that needs the field needs it in every reply, another model's too.
        ReasoningField::ReasoningContent => out.optional("reasoning_content", text.or(Some(""))),
    };
    if let Some(details) = details {
        out.raw(r#","reasoning_details":"#).raw(&json!(details).to_string());
    }
}
