//! Requests to servers that may be down: whose token, which server, and when to try again.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Response, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::error::{Failure, Scope, excerpt};
use crate::report::Meter;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROBE: Duration = Duration::from_secs(5);
/// While outages are ridden out, a server that is silent for this long counts as down. A stream
/// has a comment every 15 seconds.
const SILENCE: Duration = Duration::from_secs(30);
/// Less than the time after which a server closes an idle connection.
const IDLE: Duration = Duration::from_secs(10);

/// Running servers to put under load, and the users to act as.
#[derive(Clone)]
#[must_use]
pub struct Servers {
    pub(crate) urls: Vec<String>,
    tokens: Vec<HeaderValue>,
    ride_out: Duration,
    pub(crate) real_tools: bool,
    pub(crate) keeps_chats: bool,
}

impl Servers {
    /// Servers that share a store. Each request goes to the next of `urls`, and each chat belongs
    /// to the user of the next of `tokens`.
    pub fn new(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        tokens: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        let urls = urls.into_iter().map(|url| base(url.as_ref()));
        let tokens = tokens.into_iter().zip(1..).map(|(token, nth)| bearer(token.as_ref(), nth));
        let servers = Self {
            urls: urls.collect::<Result<_, _>>()?,
            tokens: tokens.collect::<Result<_, _>>()?,
            ride_out: Duration::ZERO,
            real_tools: false,
            keeps_chats: false,
        };
        match servers.urls.is_empty() || servers.tokens.is_empty() {
            true => Err(Error::Invalid("A target needs a URL and a token.".into())),
            false => Ok(servers),
        }
    }

    /// Repeats a request that finds a server down or busy, under the same idempotency key, for up
    /// to this long. The wait counts in its latency.
    pub fn ride_out(mut self, outage: Duration) -> Self {
        self.ride_out = outage;
        self
    }

    /// Approves tool calls, so that they really run. Otherwise every approval is denied.
    pub fn real_tools(mut self) -> Self {
        self.real_tools = true;
        self
    }

    /// Leaves the chats on the server. Otherwise they are deleted at the end.
    pub fn keep_chats(mut self) -> Self {
        self.keeps_chats = true;
        self
    }
}

/// The URL is not repeated in an error, as it may hold a password.
fn base(url: &str) -> Result<String, Error> {
    let is_plain = |url: &Url| {
        let parts = [url.password(), url.query(), url.fragment()];
        ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && parts == [None; 3]
    };
    let url = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
        let form = "such as http://127.0.0.1:7420, with no password, query or fragment";
        Error::Invalid(format!("A target is an http or https URL, {form}."))
    })?;
    Ok(url.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned())
}

fn bearer(token: &str, nth: usize) -> Result<HeaderValue, Error> {
    let header = HeaderValue::try_from(format!("Bearer {}", token.trim())).ok();
    let mut header = header.filter(|_| !token.trim().is_empty()).ok_or_else(|| {
        Error::Invalid(format!(
            "Token {nth} is empty, or has a character that HTTP does not allow."
        ))
    })?;
    header.set_sensitive(true);
    Ok(header)
}

pub(super) enum Action {
    Get,
    Delete,
    /// The end of its idempotency key, and its body.
    Post(String, Value),
}

/// The state of the backoff while one request keeps failing.
#[derive(Default)]
pub(super) struct Backoff {
    since: Option<Instant>,
    pause: Duration,
}

pub(crate) struct Http {
    client: Client,
    servers: Servers,
    next_url: AtomicUsize,
    /// Begins every idempotency key. It is not seeded, or a second run would get the first's chats.
    run: u64,
    meter: Arc<Meter>,
    /// Set once no server answers, after which nothing more is tried.
    all_down: OnceLock<String>,
}

impl Http {
    pub(crate) fn new(
        servers: Servers,
        timeout: Duration,
        meter: Arc<Meter>,
    ) -> Result<Self, Error> {
        let silence = if servers.ride_out.is_zero() { timeout } else { SILENCE };
        // This fails only if the host has chosen a provider, which serves as well.
        #[allow(deprecated, reason = "the alternative, aws-lc, takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .no_proxy()
            // A redirect could take a token to a host that it was not meant for.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(SILENCE)
            .read_timeout(silence.max(SILENCE))
            .pool_idle_timeout(IDLE);
        if servers.urls.iter().all(|url| url.starts_with("http:")) {
            client = client.tls_certs_only([]);
        }
        let client =
            client.build().map_err(|error| Error::Machine(connection_failure(&error).detail))?;
        let (next_url, run, all_down) = (AtomicUsize::new(0), fastrand::u64(..), OnceLock::new());
        Ok(Self { client, servers, next_url, run, meter, all_down })
    }

    /// Tries every server and every token, so that a wrong one is an error and not a result.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        let Servers { urls, tokens, .. } = &self.servers;
        for nth in 0..urls.len().max(tokens.len()) {
            let (url, token) = (&urls[nth % urls.len()], nth % tokens.len() + 1);
            let answer = self.call(nth as u32, "/v1/commands", Action::Get).await;
            let problem = match answer.and_then(|json| parse::<Map<_, _>>(&json)) {
                Ok(answer) if answer.contains_key("commands") => continue,
                Ok(_) => format!("{url} is not an Oda server."),
                Err(failure) if failure.scope == Scope::Run => failure.detail,
                Err(failure) if failure.kind == "unauthorized" => {
                    format!("{url} refuses token {token}.")
                }
                Err(failure) => {
                    format!("{url} does not answer as an Oda server. {}", failure.detail)
                }
            };
            return Err(Error::Target(problem));
        }
        self.meter.drain();
        Ok(())
    }

    /// Makes a request for the chat numbered `index`, and reads the whole answer.
    pub(super) async fn call(
        &self,
        index: u32,
        path: &str,
        action: Action,
    ) -> Result<Bytes, Failure> {
        let mut backoff = Backoff::default();
        loop {
            match self.send(index, path, &action, &mut backoff).await?.bytes().await {
                Ok(answer) => return Ok(answer),
                Err(error) => self.back_off(&mut backoff, connection_failure(&error)).await?,
            }
        }
    }

    /// Repeats a request until a server takes it.
    pub(super) async fn send(
        &self,
        index: u32,
        path: &str,
        action: &Action,
        backoff: &mut Backoff,
    ) -> Result<Response, Failure> {
        loop {
            match self.attempt(index, path, action).await {
                Err(failure) => self.back_off(backoff, failure).await?,
                done => return done,
            }
        }
    }

    /// Waits before another attempt, or returns the error if there is to be none.
    pub(super) async fn back_off(
        &self,
        backoff: &mut Backoff,
        failure: Failure,
    ) -> Result<(), Failure> {
        if failure.scope != Scope::Request || failure.exhaustion().is_some() {
            return Err(failure);
        }
        if backoff.since.get_or_insert_with(Instant::now).elapsed() < self.servers.ride_out {
            self.meter.error(&failure.retried());
            sleep(backoff.pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff.pause = (backoff.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            return Ok(());
        }
        if failure.kind == "connection" && self.all_down.get().is_none() && !self.is_any_up().await
        {
            let urls = self.servers.urls.join(" or ");
            let _ = self.all_down.set(format!("Nothing answers at {urls}. {}", failure.detail));
        }
        self.check_alive().and(Err(failure))
    }

    fn check_alive(&self) -> Result<(), Failure> {
        let Some(why) = self.all_down.get() else { return Ok(()) };
        Err(Failure { scope: Scope::Run, ..Failure::new("connection", why) })
    }

    async fn is_any_up(&self) -> bool {
        let probe = |url| self.client.get(format!("{url}/healthz")).timeout(PROBE).send();
        let answers = join_all(self.servers.urls.iter().map(probe)).await;
        answers.iter().any(|answer| {
            answer.as_ref().err().is_none_or(|e| connection_failure(e).exhaustion().is_some())
        })
    }

    /// Makes the request once, at the next server.
    async fn attempt(&self, index: u32, path: &str, action: &Action) -> Result<Response, Failure> {
        self.check_alive()?;
        let Servers { urls, tokens, .. } = &self.servers;
        let url = format!("{}{path}", urls[self.next_url.fetch_add(1, Relaxed) % urls.len()]);
        let request = match action {
            Action::Get => self.client.get(url),
            Action::Delete => self.client.delete(url),
            Action::Post(key, body) => {
                let key = format!("load-{:016x}-{index}-{key}", self.run);
                let request = self.client.post(url).header("idempotency-key", key);
                request.header(CONTENT_TYPE, "application/json").body(body.to_string())
            }
        };
        let request = request.header(AUTHORIZATION, &tokens[index as usize % tokens.len()]);
        let response = request.send().await.map_err(|error| connection_failure(&error))?;
        if response.status().is_success() { Ok(response) } else { Err(refusal(response).await) }
    }
}

async fn refusal(response: Response) -> Failure {
    #[derive(Deserialize)]
    struct Problem {
        code: String,
        detail: String,
    }
    let status = response.status();
    let problem = parse::<Problem>(&response.bytes().await.unwrap_or_default()).ok();
    let is_code =
        |code: &str| code.len() <= 32 && code.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    let failure = match problem.filter(|problem| is_code(&problem.code)) {
        Some(Problem { code, detail }) => Failure::new(code, detail),
        None => {
            Failure::new(format!("http_{}", status.as_u16()), format!("The answer was {status}."))
        }
    };
    match status.as_u16() {
        408 | 429 | 502..=504 => Failure { scope: Scope::Request, ..failure },
        _ => failure,
    }
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(json).map_err(|_| {
        let answer = excerpt(&String::from_utf8_lossy(json));
        Failure::new("bad_answer", format!("The answer {answer} is not what the API gives."))
    })
}

/// A failure with the innermost cause of `error`.
pub(super) fn connection_failure(error: &dyn std::error::Error) -> Failure {
    match error.source() {
        Some(cause) => connection_failure(cause),
        None => Failure::transient("connection", format!("The connection failed: {error}.")),
    }
}
