//! One attempt at a reply, from the request's body to the end of the stream.

use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::{StatusCode, Uri};
use oda_chat::{Digest, Reply, Text, Usage};
use tokio::time::{Instant, timeout, timeout_at};

use super::connect::Route;
use super::endpoint::Endpoint;
use super::files::Files;
use super::heads::{Head, Heads};
use super::search::Search;
use super::stream::{Phase, ReplyStream};
use super::transport::{Response, Transport};
use super::turns::Turn;
use super::{Format, ProviderError, Settings, anthropic, blame, chat, failure, responses, turns};
use crate::model::{ModelError, ModelErrorKind, ModelRequest, Progress};

/// How long a server may take to send its usage once it has said why the model stopped.
const USAGE_GRACE: Duration = Duration::from_secs(3);
/// How long it is worth waiting, after the last event, to keep the connection.
const CLOSE_GRACE: Duration = Duration::from_millis(100);
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_BYTES: usize = 64 << 10;
const NO_KEY: &str = " No key was sent. Name the variable that holds one with --api-key-env, or \
    with api_key_env in a team file.";
const USE_RESPONSES: &str = " Use the Responses API for this model: set api = \"openai-responses\" in \
    a team file, or give --model openai-responses:NAME.";
const SEARCHING: &str = "The model server refused some of this chat's files. Finding out which.";

pub(super) struct Client {
    pub(super) uri: Uri,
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
        let transport =
            Transport::new(Route::new(uri.clone(), settings.proxy.as_deref())?, headers);
        Ok(Self { uri, transport, server, secrets, is_anonymous, origin, heads: Heads::default() })
    }

    pub(super) async fn reply(
        &self,
        settings: &Settings,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let mut files = Files::read(request, settings.media(), &self.origin).await?;
        let (mut search, mut refusal) = (None::<Search>, String::new());
        // Each further round has learnt of one more thing that the server refuses.
        loop {
            let head = self.heads.get(settings, &request.setup);
            let (body, prefix) = self.body(settings, &head, request, &files);
            let is_mostly_one_file = files.largest_bytes() > body.len() as u64 / 2;
            let response = self.transport.post(body.into()).await.map_err(|e| self.present(e))?;
            let status = response.head.status;
            let should_retry = failure::should_retry(&response.head.headers);
            let is_probe = search.as_ref().is_some_and(Search::is_probe);
            let result = if status.is_success() {
                let mut unseen = Unseen(progress);
                let listener: &mut dyn Progress =
                    if is_probe { &mut unseen } else { &mut *unseen.0 };
                let mut stream = ReplyStream::new(settings.api, request.tools(), listener);
                stream.note_left_out(files.left_out());
                self.read(response, stream, prefix).await
            } else {
                Err(Box::pin(self.rejection(response)).await)
            };
            let void = match (result, &mut search) {
                (Ok(reply), Some(search)) if is_probe => {
                    search.on_accepted();
                    let probe = ModelError::new(ModelErrorKind::Transient, SEARCHING);
                    ModelError { usage: reply.usage, ..probe }
                }
                (Ok(reply), _) => {
                    files.tell(&refusal, progress);
                    return Ok(reply);
                }
                (Err(error), _) if self.heads.learn(&error, &head, settings, &request.history) => {
                    self.present(error)
                }
                (Err(error), search) => {
                    let goes_on =
                        match (blame::suspects(&error, status, is_mostly_one_file), search) {
                            (None, _) => false,
                            (Some(_), Some(search)) => search.on_refused(),
                            (Some(suspects), search) => {
                                let count = files.rank(suspects);
                                *search = Some(Search::new(count));
                                refusal = self.present(error.clone()).message;
                                count > 0
                            }
                        };
                    if !goes_on {
                        return Err(self.explain(error, settings, status, should_retry));
                    }
                    self.present(error)
                }
            };
            if let Some(search) = &search {
                files.select(&search.selection());
            }
            // Only a request that began as a success can have streamed text or used tokens.
            match status.is_success() {
                true => progress.retrying(&void, Duration::ZERO),
                false => progress.alive(),
            }
        }
    }

    fn present(&self, error: ModelError) -> ModelError {
        failure::present(error, &self.server, &self.secrets)
    }

    /// Presents the error that ends an attempt, with the way forward if one is known.
    fn explain(
        &self,
        error: ModelError,
        settings: &Settings,
        status: StatusCode,
        should_retry: Option<bool>,
    ) -> ModelError {
        let needs_responses = settings.api == Format::OpenAi && failure::asks_for_responses(&error);
        let mut error = self.present(failure::advised(error, should_retry));
        if status == StatusCode::UNAUTHORIZED && self.is_anonymous {
            error.message += NO_KEY;
        } else if needs_responses {
            error.message += USE_RESPONSES;
        }
        error
    }

    fn body(
        &self,
        settings: &Settings,
        head: &Head,
        request: &ModelRequest,
        files: &Files,
    ) -> (Vec<u8>, Option<Digest>) {
        const FRAMING_BYTES: usize = 160;
        let turns: Vec<Turn> = turns::of(&request.history, files, &self.origin);
        let text: usize = request.history.iter().map(|e| e.text().len() + FRAMING_BYTES).sum();
        let mut body = Vec::with_capacity(head.json.len() + text + text / 2);
        body.extend(head.json.as_bytes());
        let mut prefix = None;
        match settings.api {
            Format::OpenAi => {
                let field = head.reasoning_field(settings);
                chat::write(&mut body, &turns, settings, field, &request.setup);
            }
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
                None => response.next().await.map_err(|error| stream.charge(error))?,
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

/// Hears a probe, whose words the person is not shown.
struct Unseen<'a>(&'a mut dyn Progress);

impl Progress for Unseen<'_> {
    fn text(&mut self, _: &str) {
        self.0.alive();
    }

    fn reasoning(&mut self, _: &str) {
        self.0.alive();
    }

    fn alive(&mut self) {
        self.0.alive();
    }

    fn still_reasoning(&mut self) {
        self.0.still_reasoning();
    }

    fn used(&mut self, usage: Usage) {
        self.0.used(usage);
    }

    fn wrote_cache(&mut self, tokens: u64) {
        self.0.wrote_cache(tokens);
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
