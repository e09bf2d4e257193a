//! Models behind HTTP: OpenAI chat completions, OpenAI Responses and Anthropic Messages.
//!
//! Make a [`Provider`] from a [`Format`] and the model's name, and give it to an agent. It goes to
//! the vendor's own server, with the key in `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, unless
//! [`Provider::base_url`] names another. Most others, such as llama.cpp, Ollama and vLLM, speak
//! [`Format::OpenAi`].
//!
//! Needs the Cargo feature `providers`, which is on by default.

// `request` puts a history in a common shape, `formats` writes it and decodes the events that come
// back, and `reply` assembles those. `client` runs the exchange over `http`.
// Errors are worded without a subject, as in "closed the stream"; the client adds the server's name.

mod client;
mod error;
mod failure;
pub(crate) mod format;
pub(crate) mod formats;
mod http;
mod json;
mod replay;
mod reply;
mod request;
mod settings;

use std::fmt;
use std::sync::OnceLock;

use async_trait::async_trait;
use oda_chat::{Digest, Reply};
use serde_json::Value;

use crate::model::{Media, Model, ModelError, ModelErrorKind, ModelRequest, Progress};
use client::Client;
use formats::anthropic;
use settings::Settings;

pub use error::ProviderError;
pub use format::Format;
pub use http::budgets::limit_connections;
#[cfg(feature = "mcp")]
pub(crate) use http::connect::{BoxError, is_local, tls};
pub use settings::ReasoningField;

/// A model on a server. It converts into a [`SharedModel`](crate::model::SharedModel), which adds
/// retries and limits, and is the one to clone.
///
/// ```
/// # use oda_agents as oda;
/// use oda::model::SharedModel;
/// use oda::provider::{Format, Provider};
///
/// let provider = Provider::new(Format::OpenAi, "qwen3").base_url("http://127.0.0.1:11434/v1");
/// provider.check()?;
/// let model = SharedModel::new(provider).context_tokens(32_000);
/// # Ok::<(), oda::provider::ProviderError>(())
/// ```
#[must_use]
pub struct Provider {
    settings: Settings,
    client: OnceLock<Result<Client, ProviderError>>,
}

impl Provider {
    /// The model called `name` at the vendor of `format`.
    pub fn new(format: Format, name: impl Into<String>) -> Self {
        let settings = Settings {
            api: format,
            name: name.into(),
            base_url: format.default_base_url().to_owned(),
            api_key: None,
            proxy: None,
            max_output_tokens: None,
            temperature: None,
            reasoning_effort: None,
            reasoning_field: ReasoningField::Auto,
            headers: Vec::new(),
            body: Vec::new(),
            images: None,
            pdfs: None,
        };
        Self { settings, client: OnceLock::new() }
    }

    /// Points it at another server. The URL includes its `/v1`, and may have a query.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        self.with(|settings| settings.base_url = url.into())
    }

    /// Sets the key. Without one, the vendor's own server gets that of `OPENAI_API_KEY` or
    /// `ANTHROPIC_API_KEY`, and any other server gets none.
    pub fn api_key(self, key: impl Into<String>) -> Self {
        self.with(|settings| settings.api_key = Some(key.into()))
    }

    /// Goes through this HTTP proxy, whatever `HTTPS_PROXY` and its like say.
    pub fn proxy(self, url: impl Into<String>) -> Self {
        self.with(|settings| settings.proxy = Some(url.into()))
    }

    /// Limits the length of a reply. Anthropic needs a limit, and gets 16,384 by default.
    pub fn max_output_tokens(self, tokens: u64) -> Self {
        self.with(|settings| settings.max_output_tokens = Some(tokens))
    }

    /// Sets the sampling temperature.
    pub fn temperature(self, temperature: f64) -> Self {
        self.with(|settings| settings.temperature = Some(temperature))
    }

    /// Sets how hard the model thinks, in the provider's words, such as `low` or `high`.
    pub fn reasoning_effort(self, effort: impl Into<String>) -> Self {
        self.with(|settings| settings.reasoning_effort = Some(effort.into()))
    }

    /// Sets how reasoning goes back to a chat-completions server.
    pub fn reasoning_field(self, field: ReasoningField) -> Self {
        self.with(|settings| settings.reasoning_field = field)
    }

    /// Adds a header to every request, or replaces one. Its value is treated as a secret.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|settings| settings.headers.push((name.into(), value.into())))
    }

    /// Sets a field of every request's body. An object is merged with Oda's, and null removes it.
    pub fn body_field(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.with(|settings| settings.body.push((name.into(), value.into())))
    }

    /// Says whether the model reads images. By default only the vendor's own server is sent any.
    pub fn images(self, reads: bool) -> Self {
        self.with(|settings| settings.images = Some(reads))
    }

    /// Says whether the model reads PDFs. By default only the vendor's own server is sent any.
    pub fn pdfs(self, reads: bool) -> Self {
        self.with(|settings| settings.pdfs = Some(reads))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self.client.take();
        self
    }

    /// Finds now, with no request, what would otherwise fail the first: a bad setting or no key.
    pub fn check(&self) -> Result<(), ProviderError> {
        self.client().map(drop)
    }

    #[cfg(feature = "team-file")]
    pub(crate) fn check_base_url(&self) -> Result<(), ProviderError> {
        http::endpoint::uri(&self.settings).map(drop)
    }

    fn client(&self) -> Result<&Client, ProviderError> {
        self.client.get_or_init(|| Client::new(&self.settings)).as_ref().map_err(Clone::clone)
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { api, name, .. } = &self.settings;
        f.debug_struct("Provider").field("api", api).field("name", name).finish_non_exhaustive()
    }
}

#[async_trait]
impl Model for Provider {
    fn name(&self) -> &str {
        &self.settings.name
    }

    fn provider(&self) -> &str {
        match self.settings.api {
            Format::OpenAi | Format::OpenAiResponses => "openai",
            Format::Anthropic => "anthropic",
        }
    }

    fn describe(&self, span: &tracing::Span) {
        let Settings { api, max_output_tokens, temperature, .. } = self.settings;
        let by_default = (api == Format::Anthropic).then_some(anthropic::DEFAULT_MAX_TOKENS);
        let max_tokens = max_output_tokens.or(by_default).and_then(|n| i64::try_from(n).ok());
        span.record("gen_ai.request.max_tokens", max_tokens);
        span.record("gen_ai.request.temperature", temperature);
        span.record("gen_ai.request.stream", true);
        if let Ok(uri) = self.client().map(|client| &client.endpoint.uri) {
            let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
            span.record("server.address", uri.host());
            span.record("server.port", i64::from(uri.port_u16().unwrap_or(usual_port)));
        }
    }

    fn capacity_key(&self) -> Option<Digest> {
        let Settings { base_url, api_key, headers, name, .. } = &self.settings;
        let server = base_url.trim().trim_end_matches('/');
        Some(Digest::of(format!("{:?}", (server, api_key, headers, name)).as_bytes()))
    }

    fn media(&self) -> Media {
        self.settings.media()
    }

    async fn reply(
        &self,
        request: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let client = self.client().map_err(|why| ModelError::new(ModelErrorKind::Fatal, why.0))?;
        client.reply(&self.settings, request, progress).await
    }
}
