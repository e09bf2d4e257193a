//! One of a server's tools, as a [`Tool`].

use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::{Digest, ToolSpec};
use rmcp::model::{CallToolRequestParams, JsonObject};
use scopeguard::ScopeGuard;
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

use super::call::{CallError, call, call_as_task, requires_task};
use super::monitor::Monitor;
use super::numbers;
use super::output::output;
use crate::json::schema::visit;
use crate::text::{MAX_NAME_BYTES, portable_name};
use crate::tool::{Tool, ToolContext, ToolError, ToolOutput, parse_arguments};

pub(super) struct McpTool {
    monitor: Arc<Monitor>,
    /// The server ends with the last tool that holds this.
    _running: Arc<DropGuard>,
    /// What the server calls it.
    name: String,
    spec: ToolSpec,
    /// Whether the server runs it only as a task.
    is_task: bool,
}

impl McpTool {
    pub(super) fn new(
        monitor: &Arc<Monitor>,
        running: &Arc<DropGuard>,
        offered: rmcp::model::Tool,
    ) -> Self {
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
            tool_name(&monitor.server.name, &offered.name),
            description.unwrap_or_default(),
            parameters,
        );
        let (monitor, _running) = (monitor.clone(), running.clone());
        Self { monitor, _running, name: offered.name.into_owned(), spec, is_task }
    }
}

#[async_trait]
impl Tool for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &str, _: &ToolContext) -> Result<ToolOutput, ToolError> {
        let Monitor { server, peer, ping_wanted, .. } = &*self.monitor;
        let failed = |what: String| ToolError(format!("The MCP server {} {what}", server.name));
        let request = CallToolRequestParams::new(self.name.clone())
            .with_arguments(parse_arguments::<JsonObject>(&numbers::wrap(arguments))?);
        let peer = peer.lock().clone().map_err(|why| {
            failed(format!("is down ({why}). The call was not made. Try again in a moment."))
        })?;

        // The server is checked if the call ends in any way but with its answer.
        let unanswered = scopeguard::guard(ping_wanted, |ping| ping.notify_one());
        let calling = async {
            if self.is_task {
                call_as_task(&peer, request).await
            } else {
                call(&peer, request).await
            }
        };
        let why = match tokio::time::timeout(server.call_timeout, calling).await {
            Ok(Ok(result)) => {
                ScopeGuard::into_inner(unanswered);
                return output(result);
            }
            Ok(Err(CallError::Refused(why))) => {
                ScopeGuard::into_inner(unanswered);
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

/// `server__tool`. Where that is too long, has other characters than `[A-Za-z0-9_-]`, or could be
/// another server's, it is cut to fit and ends in a hash. It depends on no other tool's name.
fn tool_name(server: &str, tool: &str) -> String {
    const HASH_DIGITS: usize = 8;
    let plain = format!("{server}__{tool}");
    let splits_one_way = plain.find("__") == Some(server.len());
    if splits_one_way && portable_name(&plain, MAX_NAME_BYTES) == plain {
        return plain;
    }
    let kept = portable_name(&plain, MAX_NAME_BYTES - HASH_DIGITS - 1);
    let hash = Digest::of(format!("{server}\0{tool}").as_bytes()).to_string();
    format!("{kept}_{}", &hash[..HASH_DIGITS])
}
