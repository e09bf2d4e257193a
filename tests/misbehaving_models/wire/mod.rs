//! The mock model server, and what passes between it and a provider in terms that all formats share.

mod read;
mod write;

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use oda::provider::Format;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

#[derive(Debug, Default)]
pub(crate) struct Request {
    /// The schema of each tool, by its name.
    pub(crate) tools: BTreeMap<String, Value>,
    pub(crate) items: Vec<Item>,
}

/// One part of the conversation in a request.
#[derive(Debug)]
pub(crate) enum Item {
    User(String),
    Assistant,
    Call { id: String, name: String, arguments: Value },
    Result { id: String, text: String },
}

impl Request {
    pub(crate) fn is_for_summary(&self) -> bool {
        self.tools.is_empty()
    }

    pub(crate) fn is_from_helper(&self) -> bool {
        !self.is_for_summary() && !self.tools.contains_key("delegate")
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Reply {
    /// Unique within a run. The ids of the reply's parts are made from it.
    pub(crate) id: String,
    pub(crate) reasoning: Option<String>,
    pub(crate) text: String,
    pub(crate) calls: Vec<Call>,
    pub(crate) ending: Ending,
    pub(crate) splits_names: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    /// Unique within a run.
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) arguments: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Ending {
    #[default]
    Finished,
    OutputLimit,
    Refused,
    /// The stream closes after its content, with no reason for stopping.
    Closed,
    ClosedInsideEvent,
    ErrorEvent,
}

/// A server on loopback that hands each request to the test.
pub(crate) struct Server {
    pub(crate) url: String,
    format: Format,
    received: mpsc::UnboundedReceiver<(Uri, Bytes, oneshot::Sender<String>)>,
}

/// A request's open connection.
pub(crate) struct Responder(Format, oneshot::Sender<String>);

impl Server {
    pub(crate) async fn start(format: Format) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let (requests, received) = mpsc::unbounded_channel();
        let handler = async move |uri: Uri, body: Bytes| {
            let (responder, response) = oneshot::channel();
            let _ = requests.send((uri, body, responder));
            ([(CONTENT_TYPE, "text/event-stream")], response.await.unwrap_or_default())
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { url, format, received }
    }

    /// Waits for the next request, and panics if it is not valid in the server's format.
    pub(crate) async fn next(&mut self) -> (Request, Responder) {
        let (uri, body, responder) = self.received.recv().await.unwrap();
        let request = read::request(self.format, uri.path(), &body).unwrap_or_else(|rule| {
            panic!("a request breaks the rule `{rule}`: {}", String::from_utf8_lossy(&body))
        });
        (request, Responder(self.format, responder))
    }
}

impl Responder {
    pub(crate) fn send(self, reply: &Reply) {
        self.1.send(write::stream(self.0, reply)).expect("the provider waits for its reply");
    }
}
