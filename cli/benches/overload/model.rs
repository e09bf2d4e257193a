//! A model in OpenAI's format that takes 200 ms, and does what a mark in the conversation says.

use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use serde_json::{Value, json};

pub(crate) const STALL: &str = "[stall]";
pub(crate) const FAN_OUT: &str = "[fan out]";
pub(crate) const PLAN: &str = "[plan]";
pub(crate) const ASK: &str = "[ask]";

fn calls(name: &str, arguments: &Value, count: usize) -> Value {
    let function = json!({ "name": name, "arguments": arguments.to_string() });
    let call = |index| json!({ "index": index, "id": format!("c{index}"), "function": function });
    json!({ "tool_calls": (0..count).map(call).collect::<Vec<_>>() })
}

async fn reply(body: Bytes) -> ([(&'static str, &'static str); 1], String) {
    // The marks come in the first message, and what follows it can be very large.
    let mark = [STALL, FAN_OUT, PLAN, ASK].into_iter().find(|mark| {
        memchr::memmem::find(&body[..body.len().min(16 << 10)], mark.as_bytes()).is_some()
    });
    drop(body);
    tokio::time::sleep(Duration::from_millis(200)).await;
    let delta = match mark {
        Some(STALL) => std::future::pending().await,
        Some(FAN_OUT) => calls("delegate", &json!({ "task": STALL }), 16),
        Some(PLAN) => calls("exit_plan_mode", &json!({ "plan": "# Plan ".repeat(35_700) }), 1),
        Some(ASK) => calls("ask_user", &json!({ "question": "Which?" }), 1),
        _ => json!({ "content": "Done." }),
    };
    let chunk = json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": "stop" }] });
    ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}

/// Starts it, and gives its base URL.
pub(crate) async fn start() -> String {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4_096).unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let routes = Router::new().route("/v1/chat/completions", post(reply));
    tokio::spawn(axum::serve(listener, routes.layer(DefaultBodyLimit::disable())).into_future());
    url
}
