//! What the model is shown of a call's result.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use oda_chat::File;
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::{Value, json};

use super::decode::UNKNOWN_CONTENT;
use super::numbers;
use super::repair::repair;
use crate::tool::{ToolError, ToolOutput};

pub(super) fn output(result: CallToolResult) -> Result<ToolOutput, ToolError> {
    let mut files = Vec::new();
    let mut attach = |name: &str, media_type: &str, base64: &str| {
        let Ok(content) = STANDARD.decode(base64) else {
            return format!("[{name} is left out: it is not valid base64.]");
        };
        let file = File::new(name, media_type, content);
        let described = format!("{name} ({media_type}, {} bytes)", file.attachment().bytes);
        if file.attachment().is_text() {
            String::from_utf8_lossy(file.content()).into_owned()
        } else if file.attachment().is_image() || file.attachment().is_pdf() {
            files.push(file);
            format!("[{described} is attached.]")
        } else {
            format!("[{described} is left out: models cannot read its type.]")
        }
    };
    let structured = result.structured_content.filter(|json| !repeats(&result.content, json));
    let blocks = result.content.into_iter().map(|block| match block {
        ContentBlock::Text(text) => text.text,
        ContentBlock::Image(image) => attach("image", &image.mime_type, &image.data),
        ContentBlock::Audio(audio) => attach("audio", &audio.mime_type, &audio.data),
        ContentBlock::ResourceLink(link) => format!("[{}: {}]", link.name, link.uri),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { uri, text, .. } => format!("[{uri}]\n{text}"),
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                attach(&uri, mime_type.as_deref().unwrap_or("application/octet-stream"), &blob)
            }
            _ => UNKNOWN_CONTENT.to_owned(),
        },
        _ => UNKNOWN_CONTENT.to_owned(),
    });
    let structured = structured.map(|json| numbers::unwrap(&json.to_string()));
    let text = blocks.chain(structured).collect::<Vec<_>>().join("\n");
    match result.is_error {
        Some(true) if text.is_empty() => {
            Err(ToolError::new("The tool failed, and did not say why."))
        }
        Some(true) => Err(ToolError(text)),
        _ if text.is_empty() => Ok(ToolOutput::text("Done.")),
        _ => Ok(files.into_iter().fold(ToolOutput::text(text), ToolOutput::attach)),
    }
}

/// Whether `content` already says all that `structured` does.
fn repeats(content: &[ContentBlock], structured: &Value) -> bool {
    let texts = content.iter().filter_map(|block| match block {
        ContentBlock::Text(text) => Some(&*text.text),
        _ => None,
    });
    let texts: Vec<_> = texts.collect();
    let is_in_text = |value: &Value| texts.iter().any(|text| spells(text, value));
    let only_field = structured.as_object().filter(|fields| fields.len() == 1);
    match only_field.and_then(|fields| fields.iter().next()) {
        _ if structured.is_null() || is_in_text(structured) => true,
        // Servers wrap what is not an object, and give a list as one block for each item.
        Some((name, value)) if ["result", "content", "text"].contains(&name.as_str()) => {
            let is_listed = value.as_array().is_some_and(|items| {
                !items.is_empty()
                    && items.len() == texts.len()
                    && texts.iter().zip(items).all(|(text, item)| spells(text, item))
            });
            is_listed || is_in_text(value) || !content.is_empty() && *value == json!(content)
        }
        _ => false,
    }
}

/// Whether `text` is `value`, as a plain string or as JSON in any layout.
fn spells(text: &str, value: &Value) -> bool {
    value == text
        || serde_json::from_str(&repair(numbers::wrap(text).as_bytes()))
            .is_ok_and(|json: Value| json == *value)
}
