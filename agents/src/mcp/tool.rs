//! One of a server's tools, as a [`Tool`].

use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::ToolSpec;
use rmcp::model::{CallToolRequestParams, JsonObject};
use serde_json::{Value, json};

use super::call::{CallError, call, call_as_task, requires_task};
use super::monitor::ServerHandle;
use super::names::tool_name;
use super::numbers;
use super::output::output;
use crate::json::schema::visit;
use crate::tool::{Tool, ToolContext, ToolError, ToolOutput, parse_arguments};

pub(super) struct McpTool {
    server: Arc<ServerHandle>,
    /// What the server calls it.
    name: String,
    spec: ToolSpec,
    /// Whether the server runs it only as a task.
    is_task: bool,
}

impl McpTool {
    pub(super) fn new(server: Arc<ServerHandle>, offered: rmcp::model::Tool) -> Self {
        let is_task = requires_task(&offered);
        let mut parameters = Arc::unwrap_or_clone(offered.input_schema);
        // Some providers refuse a schema that has the first of these, or lacks the others.
        parameters.remove("$schema");
        parameters.entry("type").or_insert(json!("object"));
        parameters.entry("properties").or_insert(json!({}));
        let mut parameters = Value::from(parameters);
        visit(&mut parameters, &mut drop_infinite_bounds);
        let description = offered.description.as_deref().or(offered.title.as_deref());
        let spec = ToolSpec::new(
            tool_name(&server.server().name, &offered.name),
            description.unwrap_or_default(),
            parameters,
        );
        Self { server, name: offered.name.into_owned(), spec, is_task }
    }
}

/// Has the server checked if a call ends in any way but with its answer.
struct Unanswered<'a>(Option<&'a ServerHandle>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(server) = self.0 {
            server.request_ping();
        }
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
            .with_arguments(parse_arguments::<JsonObject>(&numbers::wrap(arguments))?);
        let peer = self.server.peer().map_err(|why| {
            failed(format!("is down ({why}). The call was not made. Try again in a moment."))
        })?;

        let mut unanswered = Unanswered(Some(&self.server));
        let calling = async {
            if self.is_task {
                call_as_task(&peer, request).await
            } else {
                call(&peer, request).await
            }
        };
        let why = match tokio::time::timeout(server.call_timeout, calling).await {
            Ok(Ok(result)) => {
                unanswered.0 = None;
                return output(result);
            }
            Ok(Err(CallError::Refused(why))) => {
                unanswered.0 = None;
                return Err(failed(format!("gave an error: {}.", server.scrub(&why))));
            }
            Ok(Err(CallError::Unanswered(why))) => server.scrub(&why),
            Err(_) => format!("it took longer than {:?}", server.call_timeout),
        };
        Err(failed(format!(
            "gave no result ({why}). The call may or may not have taken effect: check before you \
             repeat it."
        )))
    }
}

/// Drops bounds such as `"maximum": Infinity`, which limit nothing and which providers refuse.
fn drop_infinite_bounds(schema: &mut JsonObject) {
    const BOUNDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
    schema.retain(|name, value| {
        let number = value.as_str().and_then(|word| word.parse::<f64>().ok());
        !BOUNDS.contains(&name.as_str()) || number.is_none_or(f64::is_finite)
    });
}
