//! The MCP client, against scripted servers and against real ones.

mod real;
mod results;
mod rounds;
mod scripted;
mod sessions;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use oda_agents::ChatInfo;
use oda_agents::tool::{Tool, ToolContext, ToolOutput};
use oda_chat::{Access, CallId};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// The scripted server, to be run by `sh`.
pub(crate) const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/mcp/server.sh");

const MAY_HAVE_RUN: &str = "may or may not have taken effect";

pub(crate) async fn call(
    tools: &[Arc<dyn Tool>],
    name: &str,
    arguments: impl ToString,
) -> Result<ToolOutput, String> {
    let tool = tools.iter().find(|tool| &*tool.spec().name == name).expect(name);
    let context = ToolContext::new(ChatInfo::default(), CallId(1), Access::Full);
    tool.call(&arguments.to_string(), &context).await.map_err(|error| error.to_string())
}

async fn ask(tools: &[Arc<dyn Tool>], name: &str) -> Result<String, String> {
    call(tools, name, json!({})).await.map(|output| output.text.to_string())
}

/// Answers one JSON request with a 403, and gives the request.
pub(crate) async fn refuse_once(listener: TcpListener, body: &str) -> String {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"}") {
        assert_ne!(stream.read_buf(&mut request).await.unwrap(), 0);
    }
    let refusal = format!("HTTP/1.1 403 Forbidden\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(refusal.as_bytes()).await.unwrap();
    String::from_utf8(request).unwrap()
}

/// Tries until `attempt` gives something.
async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let trying = async {
        loop {
            match attempt().await {
                Some(done) => return done,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), trying).await.expect("it never happened")
}
