//! The keys of the team file.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use oda_chat::{Access, Asks, Limits};
use serde::Deserialize;
use toml::Spanned;

use crate::provider::format::FORMATS;
use crate::provider::{Format, ReasoningField};

/// The agent that chats open with.
pub(super) const MAIN: &str = "main";

/// The runtime answers this tool itself.
pub(super) const ASK_USER: &str = "ask_user";

/// A name that knows where in the file it stands.
pub(super) type Name = Spanned<String>;

/// A value that stands in no file.
pub(super) fn unplaced<T>(value: impl Into<T>) -> Spanned<T> {
    Spanned::new(0..0, value.into())
}

/// Applies a builder's `set` if there is a value for it.
pub(super) fn set<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TeamFile {
    pub(super) models: BTreeMap<Name, ModelEntry>,
    pub(super) agents: BTreeMap<Name, AgentEntry>,
    pub(super) mcp: BTreeMap<Name, ServerEntry>,
    pub(super) tools: BTreeMap<Name, ToolEntry>,
    pub(super) shell: ShellEntry,
    pub(super) users: BTreeMap<Name, UserEntry>,
    pub(super) limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentEntry {
    pub(super) model: Name,
    #[serde(default)]
    pub(super) description: String,
    #[serde(default)]
    pub(super) instructions: String,
    pub(super) plan_guidance: Option<String>,
    #[serde(default)]
    pub(super) tools: Vec<Name>,
    #[serde(default)]
    pub(super) helpers: Vec<Name>,
    pub(super) access: Option<Access>,
    #[serde(default)]
    pub(super) public: bool,
    pub(super) answer_schema: Option<Spanned<serde_json::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerEntry {
    pub(super) command: Option<Spanned<PathBuf>>,
    pub(super) args: Vec<String>,
    pub(super) cwd: Option<Spanned<PathBuf>>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) pass_env: Vec<Name>,
    pub(super) url: Option<Spanned<String>>,
    pub(super) token_env: Option<Name>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) headers_env: BTreeMap<String, Name>,
    pub(super) only: Option<Vec<String>>,
    pub(super) except: Vec<String>,
    pub(super) optional: bool,
    pub(super) start_timeout_seconds: Option<NonZeroU64>,
    pub(super) call_timeout_seconds: Option<NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolEntry {
    pub(super) read_only: Option<bool>,
    pub(super) idempotent: Option<bool>,
    pub(super) asks: Option<Asks>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ShellEntry {
    pub(super) network: bool,
    pub(super) readable: Vec<PathBuf>,
    pub(super) pass_env: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UserEntry {
    pub(super) token_env: Name,
}

pub(super) const DEMO: &str = "demo";

/// A wire format, or none for the demo model.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct ApiEntry(pub(super) Option<Format>);

impl TryFrom<String> for ApiEntry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names = FORMATS.map(Format::name).join(", ");
        let unknown = |_| format!("unknown api `{text}`. The apis are: {names}, {DEMO}");
        (text != DEMO).then(|| text.parse().map_err(unknown)).transpose().map(Self)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModelEntry {
    pub(super) api: ApiEntry,
    pub(super) name: Option<String>,
    pub(super) base_url: Option<Spanned<String>>,
    pub(super) api_key_env: Option<Name>,
    pub(super) proxy: Option<String>,
    #[serde(default)]
    pub(super) headers: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) headers_env: BTreeMap<String, Name>,
    #[serde(default)]
    pub(super) body: BTreeMap<String, serde_json::Value>,
    pub(super) max_output_tokens: Option<NonZeroU64>,
    pub(super) temperature: Option<f64>,
    pub(super) reasoning_effort: Option<String>,
    pub(super) reasoning_field: Option<ReasoningField>,
    pub(super) images: Option<bool>,
    pub(super) pdfs: Option<bool>,
    pub(super) context_tokens: Option<NonZeroU64>,
    pub(super) concurrent_requests: Option<u32>,
    pub(super) requests_per_minute: Option<u32>,
    pub(super) tokens_per_minute: Option<u64>,
    #[serde(default)]
    pub(super) retry: RetryEntry,
    pub(super) prices: Option<PricesEntry>,
    pub(super) fallback: Option<Name>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RetryEntry {
    pub(super) attempts: Option<NonZeroU32>,
    pub(super) first_delay_ms: Option<u32>,
    pub(super) max_delay_ms: Option<u32>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PricesEntry {
    pub(super) input: Spanned<f64>,
    pub(super) cached_input: Option<Spanned<f64>>,
    pub(super) cache_write: Option<Spanned<f64>>,
    pub(super) output: Spanned<f64>,
}
