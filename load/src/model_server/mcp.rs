//! The stubs as an MCP server with no sessions, which answers each request with JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use oda::{Text, Tool};
use serde_json::{Value, json};

use crate::mock::stub::Stub;

/// The name of the MCP server in the team file, which begins the name of each of its tools.
pub(super) const SERVER: &str = "load";
const PROTOCOL: &str = "2025-06-18";
const NO_SUCH_METHOD: i32 = -32_601;

type Stubs = BTreeMap<Text, Stub>;

pub(super) async fn answer(
    State(stubs): State<Arc<Stubs>>,
    Json(request): Json<Value>,
) -> Response {
    let Some(id) = request.get("id") else { return StatusCode::ACCEPTED.into_response() };
    let result = match request["method"].as_str() {
        Some("initialize") => {
            let server = json!({ "name": SERVER, "version": env!("CARGO_PKG_VERSION") });
            let offers = json!({ "tools": {} });
            json!({ "protocolVersion": PROTOCOL, "capabilities": offers, "serverInfo": server })
        }
        Some("ping") => json!({}),
        Some("tools/list") => {
            let tools = stubs.values().map(Tool::spec).map(|tool| {
                json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.parameters })
            });
            json!({ "tools": Vec::from_iter(tools) })
        }
        Some("tools/call") => call(&stubs, &request["params"]).await,
        _ => {
            let error = json!({ "code": NO_SUCH_METHOD, "message": "Method not found" });
            return Json(json!({ "jsonrpc": "2.0", "id": id, "error": error })).into_response();
        }
    };
    Json(json!({ "jsonrpc": "2.0", "id": id, "result": result })).into_response()
}

async fn call(stubs: &Stubs, call: &Value) -> Value {
    let result = match call["name"].as_str().and_then(|name| stubs.get(name)) {
        Some(stub) => stub.run(&call["arguments"]).await,
        None => Err("The scenario has no such tool.".into()),
    };
    let text = result.as_deref().unwrap_or_else(|error| error);
    json!({ "content": [{ "type": "text", "text": text }], "isError": result.is_err() })
}
