//! One attempt at a reply, from the request's body to the end of the stream.

use std::time::Duration;

use bytes::Buf;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use oda_chat::{Digest, Reply, Text};
use tokio::time::{Instant, timeout, timeout_at};

use super::formats::draft::{Draft, Finished};
use super::formats::preamble::Preambles;
use super::http::body::Pieces;
use super::http::budgets;
use super::http::connect::Route;
use super::http::endpoint::Endpoint;
use super::http::transport::{Response, Transport};
use super::reply::{Assembler, Phase, ReplyStream};
use super::request::Files;
use super::settings::Settings;
use super::{Format, ProviderError, failure, formats};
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
    pub(super) endpoint: Endpoint,
    transport: Transport,
    /// Whether it sends neither a key nor a header that could hold one.
    is_anonymous: bool,
    /// Identifies this model at this host. Reasoning and call ids go back only to their origin.
    origin: Text,
    preambles: Preambles,
}

impl Client {
    pub(super) fn new(settings: &Settings) -> Result<Self, ProviderError> {
        settings.check()?;
        let endpoint = Endpoint::new(settings)?;
        let Endpoint { uri, headers, secrets } = &endpoint;
        let is_anonymous =
            settings.api_key.is_none() && !settings.is_vendor() && secrets.is_empty();
        let origin = format!("{} {} {}", settings.api, uri.host().unwrap_or(""), settings.name);
        let origin = Digest::of(origin.as_bytes()).to_string()[..8].into();
        let route = Route::new(uri.clone(), settings.proxy.as_deref())?;
        let transport = Transport::new(route, headers.clone());
        Ok(Self { endpoint, transport, is_anonymous, origin, preambles: Preambles::default() })
    }

    pub(super) async fn reply(
        &self,
        settings: &Settings,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let (user, media) = (&request.chat.owner, settings.media());
        let _connection = budgets::connections().lease(user, 1, progress).await?;
        let (mut files, mut may_reuse) = (Files::default(), true);
        // The request is made again, without counting as a retry, for as long as each refusal names a
        // field or a file that it can do without.
        loop {
            let preamble = self.preambles.get(settings, &request.setup);
            let draft =
                Draft::new(settings, &preamble, &self.origin, request, !files.are_suspected());
            let mut lease = budgets::write_body(user, draft.size.peak_bytes(), progress).await?;
            files.load(request, draft.entries_with_files(), media, &self.origin).await?;
            let Finished { pieces, new_bytes, prefix, extension } =
                draft.finish(settings, &preamble, &mut files);
            lease.iter_mut().for_each(|lease| lease.settle(new_bytes as u64));
            let body = Pieces::new(pieces, lease);
            let body_bytes = body.remaining();
            let response = self.transport.post(body, may_reuse).await;
            let Some(response) = response.map_err(|error| self.present(error))? else {
                may_reuse = false;
                continue;
            };
            let status = response.head.status;
            let should_retry = failure::should_retry(&response.head.headers);
            let result = if status.is_success() {
                let mut reply = Assembler::new(request.tools(), progress);
                (reply.is_hidden, reply.replay.left_out) = (files.is_probe(), files.left_out());
                let stream = ReplyStream::new(formats::decoder(settings.api), reply);
                self.read(response, stream, prefix).await
            } else {
                Err(Box::pin(self.rejection(response)).await)
            };
            let discarded = match result {
                Ok(reply) if files.is_probe() => {
                    files.on_probe_accepted();
                    let probe = ModelError::new(ModelErrorKind::Transient, SEARCHING);
                    ModelError { usage: reply.usage, ..probe }
                }
                Ok(reply) => {
                    files.tell(progress);
                    extension.into_iter().for_each(|it| request.history.offer(it));
                    return Ok(reply);
                }
                Err(error) => {
                    let shown = self.present(error.clone());
                    let can_adapt =
                        self.preambles.learn(&error, &preamble, settings, &request.history)
                            || files.on_refused(&error, status, body_bytes, &shown.message);
                    if !can_adapt {
                        return Err(self.explain(error, settings, status, should_retry));
                    }
                    shown
                }
            };
            // Only a request that began as a success can have streamed text or used tokens.
            if status.is_success() {
                progress.retrying(&discarded, Duration::ZERO);
            } else {
                progress.alive();
            }
        }
    }

    fn present(&self, error: ModelError) -> ModelError {
        let server = format!("The model server at {}", self.endpoint.authority());
        failure::present(error, &server, &self.endpoint.secrets)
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
        let mut error = self.present(failure::with_retry_advice(error, should_retry));
        if status == StatusCode::UNAUTHORIZED && self.is_anonymous {
            error.message += NO_KEY;
        } else if needs_responses {
            error.message += USE_RESPONSES;
        }
        error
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
            let next = stream.show_while(response.next());
            let piece = match deadline {
                None => next.await.map_err(|error| stream.charge(error))?,
                // The reply is complete, so a stream that now stalls or breaks loses nothing.
                Some(deadline) => match timeout_at(deadline, next).await {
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
