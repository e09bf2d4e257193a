//! The keys of the team file.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;

use oda_chat::{Access, Limits};
use serde::Deserialize;
use toml::Spanned;

use super::models::ModelEntry;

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
    pub(super) asks: Option<AsksEntry>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AsksEntry {
    Always,
    Never,
    ByAccess,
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
