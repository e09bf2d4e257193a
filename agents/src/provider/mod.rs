//! Models behind HTTP: OpenAI chat completions, OpenAI Responses and Anthropic Messages.
//!
//! Make a [`Provider`] from a [`Format`] and the model's name, and give it to an agent. It goes to
//! the vendor's own server, with the key in `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, unless
//! [`Provider::base_url`] names another. Most others, such as llama.cpp, Ollama and vLLM, speak
//! [`Format::OpenAi`].
//!
//! Needs the Cargo feature `providers`, which is on by default.

// Each format has a folder that writes its requests and reads its events. All else is shared.
// Errors are worded as predicates, such as "closed the stream"; the client adds their subject.

mod anthropic;
mod assembler;
mod blame;
mod calls;
mod chat;
mod client;
mod connect;
mod endpoint;
mod failure;
mod files;
pub(crate) mod format;
mod heads;
mod json;
mod replay;
mod responses;
mod schema;
mod search;
mod sse;
mod stop;
mod stream;
mod transport;
mod turns;

use std::fmt;
use std::sync::OnceLock;

use async_trait::async_trait;
use oda_chat::Reply;
use serde::Deserialize;
use serde_json::{Value, json};

#[cfg(feature = "mcp")]
pub(crate) use connect::{is_local, tls};
pub use format::Format;

use crate::model::{Media, Model, ModelError, ModelErrorKind, ModelRequest, Progress};
use client::Client;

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

struct Settings {
    api: Format,
    name: String,
    base_url: String,
    api_key: Option<String>,
    proxy: Option<String>,
    max_output_tokens: Option<u64>,
    temperature: Option<f64>,
    reasoning_effort: Option<String>,
    reasoning_field: ReasoningField,
    headers: Vec<(String, String)>,
    body: Vec<(String, Value)>,
    images: Option<bool>,
    pdfs: Option<bool>,
}

/// A [`Provider`]'s settings cannot work. The text names the setting and holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ProviderError(String);

/// The field in which a chat-completions server gets a model's own reasoning back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReasoningField {
    /// In the field that it came in, until the server refuses that field.
    #[default]
    Auto,
    /// Always as `reasoning_content`.
    ReasoningContent,
    /// Always as `reasoning`.
    Reasoning,
    /// Nothing goes back.
    None,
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
        endpoint::uri(&self.settings).map(drop)
    }

    fn client(&self) -> Result<&Client, ProviderError> {
        self.client.get_or_init(|| Client::new(&self.settings)).as_ref().map_err(Clone::clone)
    }
}

impl Settings {
    fn is_vendor(&self) -> bool {
        self.base_url.trim().trim_end_matches('/') == self.api.default_base_url()
    }

    /// Claude caches nothing unless it is asked to. A gateway such as OpenRouter takes this field
    /// of the body, and puts the marker on the last block.
    fn gateway_cache_control(&self) -> Value {
        self.name.contains("anthropic/").then(|| json!({ "type": "ephemeral" })).into()
    }

    fn media(&self) -> Media {
        Media {
            images: self.images.unwrap_or_else(|| self.is_vendor()),
            pdfs: self.pdfs.unwrap_or_else(|| self.is_vendor()),
            max_image_bytes: match self.api {
                Format::Anthropic => anthropic::MAX_IMAGE_BYTES,
                Format::OpenAi | Format::OpenAiResponses => Media::ALL.max_image_bytes,
            },
        }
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
        if let Ok(Client { uri, .. }) = self.client() {
            let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
            span.record("server.address", uri.host());
            span.record("server.port", i64::from(uri.port_u16().unwrap_or(usual_port)));
        }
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
