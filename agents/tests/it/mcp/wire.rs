//! A server that sends the very bytes that a test gives it, over each transport.

use std::sync::Arc;
use std::time::Duration;

use oda_agents::mcp::McpServer;
use oda_agents::tool::Tool;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wire {
    Stdio,
    Json,
    /// An event stream that stays open after its answer.
    Events,
}

pub(super) const WIRES: [Wire; 3] = [Wire::Stdio, Wire::Json, Wire::Events];

pub(super) enum Reply {
    /// A message, in which `@` stands for the request's id.
    Bytes(Vec<u8>),
    Status(u16, &'static str),
    Never,
}

pub(super) fn result(result: Value) -> Reply {
    Reply::Bytes(format!(r#"{{"jsonrpc":"2.0","id":@,"result":{result}}}"#).into())
}

pub(super) fn text(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

pub(super) fn error(code: i32, message: &str) -> Reply {
    let error = json!({ "code": code, "message": message });
    Reply::Bytes(format!(r#"{{"jsonrpc":"2.0","id":@,"error":{error}}}"#).into())
}

/// Answers a request's method and parameters, or leaves it to the usual answer.
type Script = dyn Fn(&str, &Value) -> Option<Reply> + Send + Sync;

/// Its usual answers offer the tool `t`, which says "fine".
pub(super) struct Server {
    wire: Wire,
    port: u16,
    script: Box<Script>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The requests that it acted on.
    served: Vec<Value>,
    /// All that it was sent, as it was sent.
    received: String,
    session: u32,
    /// The status and body for a session other than the newest.
    refusal: (u16, &'static str),
}

impl Server {
    pub(super) async fn new(
        wire: Wire,
        script: impl Fn(&str, &Value) -> Option<Reply> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let server =
            Arc::new(Self { wire, port, script: Box::new(script), state: Mutex::default() });
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, stream) = (shared.clone(), BufReader::new(stream));
                match wire {
                    Wire::Stdio => tokio::spawn(server.serve_lines(stream)),
                    _ => tokio::spawn(server.serve_http(stream)),
                };
            }
        });
        server
    }

    pub(super) fn address(&self) -> McpServer {
        let relay = format!("exec 3<>/dev/tcp/127.0.0.1/{}; cat <&3 & cat >&3", self.port);
        let server = match self.wire {
            Wire::Stdio => McpServer::command("s", "bash").args(["-c", &relay]),
            _ => McpServer::url("s", format!("http://127.0.0.1:{}/mcp", self.port)),
        };
        // Only a test that is failing waits this long.
        server.call_timeout(Duration::from_secs(90))
    }

    pub(super) async fn tools(&self) -> Vec<Arc<dyn Tool>> {
        self.address().start().await.unwrap()
    }

    /// The parameters of each request with this method that it acted on.
    pub(super) fn served(&self, method: &str) -> Vec<Value> {
        let state = self.state.lock();
        let served = state.served.iter().filter(|request| request["method"] == method);
        served.map(|request| request["params"].clone()).collect()
    }

    pub(super) fn received(&self) -> String {
        self.state.lock().received.clone()
    }

    pub(super) fn forget_session(&self, status: u16, body: &'static str) {
        let mut state = self.state.lock();
        state.session += 1;
        state.refusal = (status, body);
    }

    fn reply(&self, request: &Value) -> Reply {
        self.state.lock().served.push(request.clone());
        let method = request["method"].as_str().unwrap();
        let reply = (self.script)(method, &request["params"]).unwrap_or_else(|| match method {
            "initialize" => result(initialized(json!({ "tools": {} }))),
            "server/discover" => result(json!({
                "resultType": "complete", "supportedVersions": ["2026-07-28"],
                "capabilities": { "tools": {} }, "ttlMs": 0, "cacheScope": "private",
            })),
            "tools/list" => result(json!({ "tools": [{ "name": "t", "inputSchema": {} }] })),
            "tools/call" => result(text("fine")),
            _ => result(json!({})),
        });
        let Reply::Bytes(bytes) = reply else { return reply };
        let parts: Vec<_> = bytes.split(|byte| *byte == b'@').collect();
        Reply::Bytes(parts.join(request["id"].to_string().as_bytes()))
    }

    async fn serve_lines(self: Arc<Self>, mut stream: BufReader<TcpStream>) -> Option<()> {
        loop {
            let mut line = String::new();
            stream.read_line(&mut line).await.ok()?;
            self.state.lock().received += &line;
            let request: Value = serde_json::from_str(&line).ok()?;
            if request.get("id").is_some()
                && let Reply::Bytes(bytes) = self.reply(&request)
            {
                stream.write_all(&[&bytes, &b"\n"[..]].concat()).await.ok()?;
            }
        }
    }

    async fn serve_http(self: Arc<Self>, mut stream: BufReader<TcpStream>) -> Option<()> {
        let mut head = String::new();
        while stream.read_line(&mut head).await.ok()? > 2 {}
        let number = |name| head.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        let mut body = vec![0; number("content-length: ").unwrap_or(0) as usize];
        stream.read_exact(&mut body).await.ok()?;
        self.state.lock().received += &String::from_utf8_lossy(&body);
        let State { session, refusal, .. } = *self.state.lock();
        let reply = match serde_json::from_slice::<Value>(&body) {
            Err(_) => Reply::Status(405, ""),
            Ok(_) if number("mcp-session-id: ").is_some_and(|given| given != session) => {
                match refusal {
                    (200, message) => Reply::Bytes(message.into()),
                    (status, body) => Reply::Status(status, body),
                }
            }
            Ok(request) if request.get("id").is_none() => Reply::Status(202, ""),
            Ok(request) => self.reply(&request),
        };
        let (status, kind, body) = match reply {
            Reply::Status(status, page) if page.starts_with('<') => {
                (status, "text/html", page.into())
            }
            Reply::Status(status, body) => (status, "application/json", body.into()),
            Reply::Bytes(bytes) if self.wire == Wire::Json => (200, "application/json", bytes),
            Reply::Bytes(bytes) => {
                let event = [b": hello\r\nid: 1\r\ndata:\r\n\r\ndata: ", &*bytes, b"\r\n\r\n"];
                (200, "text/event-stream", event.concat())
            }
            Reply::Never => std::future::pending().await,
        };
        let head = format!(
            "HTTP/1.1 {status} \r\ncontent-type: {kind}\r\nmcp-session-id: {session}\r\n\
             connection: close\r\n\r\n"
        );
        stream.write_all(&[head.as_bytes(), &body].concat()).await.ok()?;
        if kind == "text/event-stream" {
            stream.read_u8().await.ok()?;
        }
        None
    }
}

pub(super) fn initialized(capabilities: Value) -> Value {
    let server = json!({ "name": "s", "version": "1" });
    json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": server })
}
