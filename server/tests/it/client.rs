//! An HTTP client that reads JSON and event streams.

use std::net::SocketAddr;

use axum::http::{HeaderMap, Request, Response};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Client {
    http: legacy::Client<HttpConnector, Full<Bytes>>,
    base: String,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) bytes: Bytes,
}

impl Answer {
    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }

    #[track_caller]
    pub(crate) fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        serde_json::from_slice(&self.bytes).unwrap()
    }

    /// Checks that it is this problem, and gives its detail.
    #[track_caller]
    pub(crate) fn problem(&self, status: u16, code: &str) -> String {
        let problem = self.json(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)));
        assert_eq!(self.headers.contains_key("retry-after"), [429, 503].contains(&status));
        problem["detail"].as_str().unwrap().to_owned()
    }
}

impl Client {
    pub(crate) fn new(address: SocketAddr, prefix: &str) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let http = legacy::Client::builder(TokioExecutor::new()).build(connector);
        Self { http, base: format!("http://{address}{prefix}"), headers: Vec::new() }
    }

    pub(crate) fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.push((name, value.to_string()));
        client
    }

    async fn send(&self, method: &str, path: &str, body: Bytes) -> Response<Incoming> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        let request = self.headers.iter().fold(request, |r, (name, value)| r.header(*name, value));
        self.http.request(request.body(Full::new(body)).unwrap()).await.unwrap()
    }

    pub(crate) async fn call(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Answer {
        let (head, body) = self.send(method, path, body.into()).await.into_parts();
        let bytes = body.collect().await.unwrap().to_bytes();
        Answer { status: head.status.as_u16(), headers: head.headers, bytes }
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.call("GET", path, "").await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Answer {
        self.call("POST", path, body.to_string()).await
    }

    /// Opens a chat, and gives its path.
    pub(crate) async fn open(&self) -> String {
        path_of(&self.post("/v1/chats", json!({})).await.json(201))
    }

    /// Sends a message, and gives the reply of a command.
    pub(crate) async fn say(&self, chat: &str, text: impl ToString) -> Value {
        let body = json!({ "text": text.to_string() });
        self.post(&format!("{chat}/messages"), body).await.json(200)["reply"].take()
    }

    pub(crate) async fn stream(&self, path: &str) -> Stream {
        Stream::new(self.send("GET", path, Bytes::new()).await)
    }

    pub(crate) async fn run(&self, input: &Value) -> Stream {
        Stream::new(self.send("POST", "/v1/ag-ui", input.to_string().into()).await)
    }
}

pub(crate) fn path_of(chat: &Value) -> String {
    format!("/v1/chats/{}", chat["id"].as_str().unwrap())
}

pub(crate) struct Stream {
    body: Incoming,
    buffer: Vec<u8>,
    read: usize,
}

impl Stream {
    fn new(response: Response<Incoming>) -> Self {
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { body: response.into_body(), buffer: Vec::new(), read: 0 }
    }

    /// The lines of the next event or comment.
    pub(crate) async fn block(&mut self) -> Option<&str> {
        loop {
            let start = self.read;
            if let Some(length) = memchr::memmem::find(&self.buffer[start..], b"\n\n") {
                self.read += length + 2;
                return Some(str::from_utf8(&self.buffer[start..][..length]).unwrap());
            }
            self.buffer.drain(..std::mem::take(&mut self.read));
            self.buffer.extend(self.body.frame().await?.unwrap().into_data().unwrap());
        }
    }

    /// The next event. It has an id if and only if it has a `seq`, and they are equal.
    pub(crate) async fn next(&mut self) -> Option<Value> {
        loop {
            let Some((head, data)) = self.block().await?.split_once("data: ") else { continue };
            let event: Value = serde_json::from_str(data).unwrap();
            assert_eq!(head, event.get("seq").map_or(String::new(), |seq| format!("id: {seq}\n")));
            return Some(event);
        }
    }

    /// The events up to and including the first of this type.
    pub(crate) async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|last| last["type"] != kind) {
            let next = self.next().await;
            events.push(next.unwrap_or_else(|| panic!("no {kind} came after {events:#?}")));
        }
        events
    }

    /// The next event of this type.
    pub(crate) async fn find(&mut self, kind: &str) -> Value {
        self.until(kind).await.pop().unwrap()
    }
}
