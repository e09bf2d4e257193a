//! One of a server's tools, as a [`Tool`].

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use oda_chat::{File, ToolSpec};
use rmcp::ServiceError;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, ResourceContents,
};
use serde_json::json;

use super::connection::describe;
use super::names::tool_name;
use super::supervisor::Supervised;
use crate::tool::{Tool, ToolContext, ToolError, ToolOutput, parse_arguments};

pub(super) struct McpTool {
    server: Arc<Supervised>,
    /// What the server calls it.
    name: String,
    spec: ToolSpec,
}

impl McpTool {
    pub(super) fn new(server: Arc<Supervised>, offered: rmcp::model::Tool) -> Self {
        let mut parameters = Arc::unwrap_or_clone(offered.input_schema);
        // Some providers refuse a schema that has the first of these, or lacks the others.
        parameters.remove("$schema");
        parameters.entry("type").or_insert(json!("object"));
        parameters.entry("properties").or_insert(json!({}));
        let description = offered.description.as_deref().or(offered.title.as_deref());
        let spec = ToolSpec::new(
            tool_name(&server.server().name, &offered.name),
            description.unwrap_or_default(),
            parameters.into(),
        );
        Self { server, name: offered.name.into_owned(), spec }
    }
}

/// Has the server checked if a call ends in any way but with its answer.
struct Unanswered<'a>(Option<&'a Supervised>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|server| server.doubt());
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &str, _: &ToolContext) -> Result<ToolOutput, ToolError> {
        let server = self.server.server();
        let failed = |what: String| ToolError(format!("The MCP server {} {what}", server.name));
        let request = CallToolRequestParams::new(self.name.clone())
            .with_arguments(parse_arguments::<JsonObject>(arguments)?);
        let peer = self.server.peer().map_err(|why| {
            failed(format!("is down ({why}). The call was not made. Try again in a moment."))
        })?;

        let mut unanswered = Unanswered(Some(&self.server));
        // Dropping this future tells the server to cancel the call.
        let why = match tokio::time::timeout(server.call_timeout, peer.call_tool(request)).await {
            Ok(Ok(result)) => {
                unanswered.0 = None;
                return output(result);
            }
            Ok(Err(ServiceError::McpError(refusal))) => {
                unanswered.0 = None;
                return Err(failed(format!("gave an error: {}.", server.scrub(&refusal.message))));
            }
            Ok(Err(error)) => server.scrub(&describe(&error)),
            Err(_) => format!("it took longer than {:?}", server.call_timeout),
        };
        Err(failed(format!(
            "gave no result ({why}). The call may or may not have taken effect: check before you \
             repeat it."
        )))
    }
}

fn output(result: CallToolResult) -> Result<ToolOutput, ToolError> {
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
    let has_text = result.content.iter().any(|block| matches!(block, ContentBlock::Text(_)));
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
            _ => UNKNOWN.to_owned(),
        },
        _ => UNKNOWN.to_owned(),
    });
    // A server that gives text has put its structured result there too.
    let structured = result.structured_content.filter(|_| !has_text).map(|json| json.to_string());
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

const UNKNOWN: &str = "[Content of an unknown kind is left out.]";
