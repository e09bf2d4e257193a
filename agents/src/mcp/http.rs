//! The Streamable HTTP transport. rmcp keeps the session, and this makes its requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode};
use rmcp::model::{
    ClientJsonRpcMessage, ErrorCode, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Posted,
};
use serde_json::json;

use super::McpServer;
use super::decode::{self, MAX_MESSAGE_BYTES, TOO_LARGE};
use super::events::{self, Events};
use super::numbers;
use crate::provider::{self, BoxError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// How long an event stream is watched for a refusal, which comes at once, before rmcp gets it.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_EMPTY_EVENTS: usize = 8;
/// How much of an error page is quoted.
const QUOTED_BYTES: usize = 300;
const SESSION: &str = "mcp-session-id";

pub(super) type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

pub(super) async fn transport(
    server: &McpServer,
    url: &str,
) -> Result<StreamableHttpClientTransport<Client>, BoxError> {
    let mut headers = HashMap::new();
    for (name, value) in &server.headers {
        let invalid = || format!("its header {name} has a character that HTTP does not allow");
        let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        value.set_sensitive(true);
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        if ["accept", "last-event-id", SESSION].contains(&name.as_str()) {
            return Err(format!("its header {name} is one that the protocol sets").into());
        }
        headers.insert(name, value);
    }
    // A broken stream is resumed, but not for ever: its call has to fail if the server is gone.
    let mut resuming = ExponentialBackoff::default();
    resuming.base_duration = Duration::from_millis(100);
    resuming.max_times = Some(3);
    let mut config = StreamableHttpClientTransportConfig::with_uri(url)
        .custom_headers(headers)
        .max_concurrent_requests(256);
    config.retry_config = Arc::new(resuming);
    let mut http = reqwest::Client::builder()
        .tls_backend_preconfigured(Arc::unwrap_or_clone(provider::tls().await?))
        // A redirect would take the headers to a host that they were not meant for.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    if url.parse().is_ok_and(|uri| provider::is_local(&uri)) {
        http = http.no_proxy();
    }
    let client = Client { http: http.build()?, lost: Arc::default(), probes: Arc::default() };
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// [`HttpError::SessionExpired`] makes rmcp start a new session and post the request again, so this
/// gives that error only for a request that the server has not acted on.
#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    /// The current session, if the server has forgotten it.
    lost: Arc<Mutex<Option<Arc<str>>>>,
    probes: Arc<AtomicU64>,
}

/// An answer that refuses a request.
struct ErrorResponse {
    status: StatusCode,
    error: Option<ErrorData>,
    /// The error's message, or else the start of the body.
    words: String,
}

impl Client {
    fn post(&self, uri: &str, session: Option<&str>, headers: &Headers) -> RequestBuilder {
        let mut post = self.http.post(uri).header(ACCEPT, "application/json, text/event-stream");
        post = post.headers(headers.clone().into_iter().collect());
        if let Some(session) = session {
            post = post.header(SESSION, session);
        }
        post
    }

    /// How the server refuses a ping in this session, if it does. The status for a forgotten session
    /// should be 404, but many servers give another, such as 400 or 200, which has other causes too.
    async fn probe(&self, uri: &str, session: &str, headers: &Headers) -> Option<ErrorResponse> {
        let id = format!("probe-{}", self.probes.fetch_add(1, Relaxed));
        let ping = json!({ "jsonrpc": "2.0", "id": id, "method": "ping" });
        let ping = self.post(uri, Some(session), headers).json(&ping).timeout(PROBE_TIMEOUT);
        let response = ping.send().await.ok()?;
        if response.status().is_success() {
            let answer = answer(response, RequestId::String(id.into()), true).await.ok()?;
            return session_error(answer).await.1;
        }
        let refusal = ErrorResponse::read(response).await;
        let lacks_ping =
            refusal.error.as_ref().is_some_and(|e| e.code == ErrorCode::METHOD_NOT_FOUND);
        (!lacks_ping).then_some(refusal)
    }
}

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Posted, HttpError> {
        if session.is_none() {
            // This starts a new session, which a restarted server may give the old one's id.
            *self.lost.lock() = None;
        } else if *self.lost.lock() == session {
            return Err(HttpError::SessionExpired);
        }
        let post =
            self.post(&uri, session.as_deref(), &headers).header(CONTENT_TYPE, "application/json");
        let post = post.body(numbers::encode(&message));
        let response = post.send().await.map_err(reqwest::Error::without_url)?;
        let request = match message {
            JsonRpcMessage::Request(request) => Some(request.id),
            _ => None,
        };
        if response.status().is_success() {
            let Some(request) = request else { return Ok(Posted::Accepted) };
            let answer = answer(response, request, session.is_some()).await?;
            let Some(session) = session else { return Ok(answer) };
            let (answer, error) = session_error(answer).await;
            if let Some(error) = error
                && let Some(refusal) = self.probe(&uri, &session, &headers).await
            {
                *self.lost.lock() = Some(session);
                // Other words than a ping gets may come from a call that had begun.
                if error.words == refusal.words {
                    return Err(HttpError::SessionExpired);
                }
                return Err(error.into());
            }
            return Ok(answer);
        }
        let rejected = ErrorResponse::read(response).await;
        if let Some(session) = session.filter(|_| rejected.status != StatusCode::TOO_MANY_REQUESTS)
        {
            let is_forgotten = self.probe(&uri, &session, &headers).await.is_some();
            if is_forgotten || rejected.status == StatusCode::NOT_FOUND {
                *self.lost.lock() = Some(session);
                let is_unserved = is_forgotten && rejected.blames_session();
                return Err(if is_unserved { HttpError::SessionExpired } else { rejected.into() });
            }
        }
        rejected.answer(request)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        let events = self.http.get_stream(uri, session, last_event, token, headers).await?;
        Ok(events::decoded(events, None))
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.http.delete_session(uri, session, token, headers).await
    }
}

/// What a successful `response` says to `request`.
async fn answer(
    response: Response,
    request: RequestId,
    has_session: bool,
) -> Result<Posted, HttpError> {
    // The result may then come on the session's own stream.
    if response.status() == StatusCode::ACCEPTED && has_session {
        return Ok(Posted::Accepted);
    }
    let session = header(&response, SESSION).map(str::to_owned);
    if has_type(&response, "text/event-stream") {
        return Ok(Posted::Sse(events::read(response, request), session));
    }
    let Some(body) = body(response).await? else {
        return Ok(Posted::Json(decode::unreadable(Some(request), TOO_LARGE), session));
    };
    let answer = decode::messages(&body).into_iter().find_map(|message| match message {
        JsonRpcMessage::Response(ref response) if response.id == request => Some(message),
        JsonRpcMessage::Error(error) => {
            Some(ServerJsonRpcMessage::error(error.error, Some(request.clone())))
        }
        _ => None,
    });
    let missing = || decode::unreadable(Some(request), "it is not an MCP response to the request");
    Ok(Posted::Json(answer.unwrap_or_else(missing), session))
}

/// Gives `answer` back, with the JSON-RPC error that it starts with if that mentions the session.
async fn session_error(answer: Posted) -> (Posted, Option<ErrorResponse>) {
    let error_in = |message: &ServerJsonRpcMessage| match message {
        JsonRpcMessage::Error(error) if mentions_session(&error.error.message) => {
            let words = error.error.message.to_string();
            Some(ErrorResponse { status: StatusCode::OK, error: None, words })
        }
        _ => None,
    };
    match answer {
        Posted::Json(ref message, _) => {
            let error = error_in(message);
            (answer, error)
        }
        Posted::Sse(mut events, session) => {
            let mut read = Vec::new();
            let first_data = async {
                while read.len() < MAX_EMPTY_EVENTS {
                    read.push(events.next().await?);
                    if let Some(data) = &read.last()?.as_ref().ok()?.data {
                        return error_in(&serde_json::from_str(data).ok()?);
                    }
                }
                None
            };
            let error = tokio::time::timeout(REFUSAL_TIMEOUT, first_data).await.ok().flatten();
            (Posted::Sse(stream::iter(read).chain(events).boxed(), session), error)
        }
        answer => (answer, None),
    }
}

fn mentions_session(words: &str) -> bool {
    let words = words.to_lowercase();
    words.contains("session") || words.contains("initializ")
}

impl ErrorResponse {
    async fn read(response: Response) -> Self {
        let (status, is_page) = (response.status(), has_type(&response, "text/html"));
        let body = body(response).await.ok().flatten().unwrap_or_default();
        let error = decode::messages(&body).into_iter().find_map(|message| match message {
            JsonRpcMessage::Error(error) => Some(error.error),
            _ => None,
        });
        let words = match &error {
            Some(error) => error.message.to_string(),
            None if is_page && body.trim_ascii_start().starts_with(b"<") => String::new(),
            None => whole_words(&String::from_utf8_lossy(&body)),
        };
        Self { status, error, words }
    }

    /// Whether it says that the request was turned away for its session.
    fn blames_session(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
            || self.status.is_client_error() && mentions_session(&self.words)
    }

    fn answer(self, request: Option<RequestId>) -> Result<Posted, HttpError> {
        match (self.status.as_u16(), &self.error) {
            // For these the status says more than the server's error does.
            (401 | 403 | 429, _) => Err(self.into()),
            (400..500, Some(error)) if request.is_some() => {
                Ok(Posted::Json(ServerJsonRpcMessage::error(error.clone(), request), None))
            }
            _ => Err(self.into()),
        }
    }
}

impl From<ErrorResponse> for HttpError {
    fn from(ErrorResponse { status, words, .. }: ErrorResponse) -> Self {
        let colon = if words.is_empty() { "" } else { ": " };
        Self::UnexpectedServerResponse(format!("HTTP {status}{colon}{words}").into())
    }
}

/// The start of `text`. A word that was cut could be part of a secret, and not be recognised.
fn whole_words(text: &str) -> String {
    let mut bytes = 0;
    let words = text.split_whitespace().take_while(|word| {
        bytes += word.len() + 1;
        bytes <= QUOTED_BYTES
    });
    words.collect::<Vec<_>>().join(" ")
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn has_type(response: &Response, media_type: &str) -> bool {
    let given = header(response, CONTENT_TYPE.as_str()).and_then(|value| value.split(';').next());
    given.is_some_and(|given| given.trim().eq_ignore_ascii_case(media_type))
}

/// `None` if it is too large.
async fn body(mut response: Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Ok(None);
        }
        body.extend(chunk);
    }
    Ok(Some(body))
}
