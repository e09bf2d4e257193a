//! The stubs as an MCP server with no sessions, which answers each request with JSON.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use oda::Tool;
use serde_json::{Value, json};

use super::{SERVER, Stage};

const PROTOCOL: &str = "2025-06-18";
const NO_SUCH_METHOD: i32 = -32_601;

pub(super) async fn answer(
    State(stage): State<Arc<Stage>>,
    Json(request): Json<Value>,
) -> Response {
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let (field, value) = match request["method"].as_str() {
        Some("initialize") => {
            let server = json!({ "name": SERVER, "version": env!("CARGO_PKG_VERSION") });
            let offers = json!({ "tools": {} });
            (
                "result",
                json!({ "protocolVersion": PROTOCOL, "capabilities": offers, "serverInfo": server }),
            )
        }
        Some("ping") => ("result", json!({})),
        Some("tools/list") => {
            let tools = stage.stubs.values().map(Tool::spec).map(|tool| {
                json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.parameters })
            });
            ("result", json!({ "tools": Vec::from_iter(tools) }))
        }
        Some("tools/call") => ("result", call(&stage, &request["params"]).await),
        _ => ("error", json!({ "code": NO_SUCH_METHOD, "message": "Method not found" })),
    };
    Json(json!({ "jsonrpc": "2.0", "id": id, field: value })).into_response()
}

async fn call(stage: &Stage, call: &Value) -> Value {
    let result = match call["name"].as_str().and_then(|name| stage.stubs.get(name)) {
        Some(stub) => stub.run(&call["arguments"]).await,
        None => Err("The scenario has no such tool.".into()),
    };
    let text = result.as_deref().unwrap_or_else(|error| error);
    json!({ "content": [{ "type": "text", "text": text }], "isError": result.is_err() })
}
