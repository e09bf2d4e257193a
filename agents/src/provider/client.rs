//! One attempt at a reply, from the request's body to the end of the stream.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use oda_chat::{Digest, Reply, Text};
use tokio::time::{Instant, timeout, timeout_at};

use super::connect::Route;
use super::endpoint::Endpoint;
use super::files::Files;
use super::heads::Heads;
use super::stream::{Phase, ReplyStream};
use super::transport::{Response, Transport};
use super::turns::Turn;
use super::{Format, ProviderError, Settings, anthropic, chat, failure, responses, turns};
use crate::model::{ModelError, ModelErrorKind, ModelRequest, Progress};

/// How long a server may take to send its usage once it has said why the model stopped.
const USAGE_GRACE: Duration = Duration::from_secs(3);
/// How long it is worth waiting, after the last event, to keep the connection.
const CLOSE_GRACE: Duration = Duration::from_millis(100);
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_BYTES: usize = 64 << 10;
const NO_KEY: &str = " No key was sent. Name the variable that holds one with --api-key-env, or \
    with api_key_env in a team file.";

pub(super) struct Client {
    transport: Transport,
    /// The subject of its errors.
    server: String,
    secrets: Vec<String>,
    /// Whether it sends neither a key nor a header that could hold one.
    is_anonymous: bool,
    /// Marks the replies of this model at this host, which alone gets their private parts back.
    origin: Text,
    heads: Heads,
}

impl Client {
    pub(super) fn new(settings: &Settings) -> Result<Self, ProviderError> {
        check(settings)?;
        let endpoint = Endpoint::new(settings)?;
        let server = format!("The model server at {}", endpoint.authority());
        let Endpoint { uri, headers, secrets } = endpoint;
        let is_anonymous =
            settings.api_key.is_none() && !settings.is_vendor() && secrets.is_empty();
        let origin = format!("{} {} {}", settings.api, uri.host().unwrap_or(""), settings.name);
        let origin = Digest::of(origin.as_bytes()).to_string()[..8].into();
        let transport = Transport::new(Route::new(uri, settings.proxy.as_deref())?, headers);
        Ok(Self { transport, server, secrets, is_anonymous, origin, heads: Heads::default() })
    }

    pub(super) async fn reply(
        &self,
        settings: &Settings,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let mut files = Files::read(request, settings.media()).await?;
        let present = |error| failure::present(error, &self.server, &self.secrets);
        // Each further round has learnt of one more thing that the server refuses.
        loop {
            let head = self.heads.get(settings, &request.setup);
            let (body, prefix) = self.body(settings, &head.json, request, &files);
            let response = self.transport.post(body.into()).await.map_err(present)?;
            let status = response.head.status;
            if status.is_success() {
                let stream = ReplyStream::new(settings.api, request.tools(), progress);
                return self.read(response, stream, prefix).await.map_err(present);
            }
            let error = Box::pin(self.rejection(response)).await;
            let adapted = self.heads.learn(&error, &head)
                || (failure::blames_media(&error) && files.withhold_media());
            if !adapted {
                let mut error = present(error);
                if status == StatusCode::UNAUTHORIZED && self.is_anonymous {
                    error.message += NO_KEY;
                }
                return Err(error);
            }
        }
    }

    fn body(
        &self,
        settings: &Settings,
        head: &str,
        request: &ModelRequest,
        files: &Files,
    ) -> (Vec<u8>, Option<Digest>) {
        const FRAMING_BYTES: usize = 160;
        let turns: Vec<Turn> = turns::of(&request.history, files, &self.origin);
        let text: usize = request.history.iter().map(|e| e.text().len() + FRAMING_BYTES).sum();
        let mut body = Vec::with_capacity(head.len() + text + text / 2);
        body.extend(head.as_bytes());
        let mut prefix = None;
        match settings.api {
            Format::OpenAi => chat::write(&mut body, &turns, settings, &request.setup),
            Format::OpenAiResponses => responses::write(&mut body, &turns),
            Format::Anthropic => prefix = Some(anthropic::write(&mut body, &turns, &request.setup)),
        }
        body.extend(b"]}");
        (body, prefix)
    }

    async fn read(
        &self,
        mut response: Response,
        mut stream: ReplyStream<'_>,
        prefix: Option<Digest>,
    ) -> Result<Reply, ModelError> {
        let kind = response.head.headers.get(CONTENT_TYPE);
        let is_page = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        let mut deadline = None;
        let whole = loop {
            let piece = match deadline {
                None => response.next().await?,
                // The reply is complete, so a stream that now stalls or breaks loses nothing.
                Some(deadline) => match timeout_at(deadline, response.next()).await {
                    Ok(Ok(piece)) => piece,
                    _ => break false,
                },
            };
            let Some(piece) = piece else { break true };
            let before = stream.phase();
            stream.feed(&piece)?;
            match stream.phase() {
                Phase::Writing => {}
                phase if phase == before && deadline < Some(Instant::now()) => break false,
                phase if phase == before => {}
                Phase::Stopped { .. } => deadline = Some(Instant::now() + USAGE_GRACE),
                Phase::Ended => deadline = Some(Instant::now() + CLOSE_GRACE),
            }
        };
        if whole {
            self.transport.keep(response);
        }
        if is_page && stream.phase() == Phase::Writing {
            let message = "answered with a web page. Check the base URL, which includes its /v1";
            return Err(ModelError::new(ModelErrorKind::Fatal, message));
        }
        stream.finish(&self.origin, prefix)
    }

    async fn rejection(&self, mut response: Response) -> ModelError {
        let mut body = Vec::new();
        let reading = async {
            while body.len() < MAX_ERROR_BYTES {
                match response.next().await {
                    Ok(Some(piece)) => body.extend(piece),
                    end => return end.is_ok(),
                }
            }
            false
        };
        let whole = timeout(ERROR_BODY_TIMEOUT, reading).await == Ok(true);
        let error = failure::of_response(&response.head, &String::from_utf8_lossy(&body));
        if whole {
            self.transport.keep(response);
        }
        error
    }
}

fn check(settings: &Settings) -> Result<(), ProviderError> {
    let reserved = ["messages", "input", "stream"];
    let problem = if settings.name.trim().is_empty() {
        "The model has no name.".to_owned()
    } else if settings.temperature.is_some_and(|t| !t.is_finite() || t < 0.0) {
        "The temperature must be a number, 0 or more.".to_owned()
    } else if settings.max_output_tokens == Some(0) {
        "The output limit must be at least one token.".to_owned()
    } else if let Some((name, _)) = settings.body.iter().find(|(n, _)| reserved.contains(&&**n)) {
        format!("The body field {name} is Oda's to set.")
    } else {
        return Ok(());
    };
    Err(ProviderError(problem))
}
