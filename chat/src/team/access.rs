//! What an agent may do without asking.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Text;

/// A chat's access mode, from the least to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[strum(parse_err_ty = String, parse_err_fn = unknown_access)]
pub enum Access {
    /// Reads run; writes and commands are refused.
    ReadOnly,
    /// Reads run; writes and commands ask, and commands are sandboxed.
    #[default]
    Ask,
    /// Reads and writes run; commands run sandboxed.
    Workspace,
    /// Everything runs, and commands are unconfined.
    Full,
}

impl Access {
    /// Why `agent`, whose ceiling this is, cannot be given more.
    pub(crate) fn as_ceiling_of(self, agent: &str) -> String {
        format!(
            "The agent {agent} allows access up to {self}. To raise that, set its `access` in the \
             team file or in Rust, or start the built-in team with --access."
        )
    }
}

fn unknown_access(_: &str) -> String {
    "The access modes are read_only, ask, workspace and full.".to_owned()
}

/// A tool as a model is told of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ToolSpec {
    /// Matches `[A-Za-z0-9_-]{1,64}`.
    pub name: Text,
    /// What it does and when to use it.
    pub description: Text,
    /// The JSON Schema of its arguments.
    pub parameters: serde_json::Value,
}

impl ToolSpec {
    /// A tool whose arguments fit `parameters`, a JSON Schema.
    pub fn new(
        name: impl Into<Text>,
        description: impl Into<Text>,
        parameters: serde_json::Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), parameters }
    }
}

/// What decides whether a tool's call asks a person, runs beside others, and runs again.
///
/// The default is a write that asks as the access mode says, and is not idempotent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolTraits {
    /// What it can change.
    pub kind: ToolKind,
    /// When it asks a person.
    pub asks: Asks,
    /// Whether a call that a crash interrupted may simply run again.
    pub idempotent: bool,
}

/// What a tool can change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolKind {
    /// Nothing. Such calls run side by side.
    Read,
    /// Something. Such calls run one at a time, in the model's order.
    #[default]
    Write,
    /// Anything: it runs the program named by its `command` argument.
    Command,
}

/// When a tool asks a person before it runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Asks {
    /// As the chat's access mode says.
    #[default]
    ByAccess,
    /// In every access mode that allows it at all.
    Always,
    /// Never. A read-only chat still refuses a write.
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permission {
    Run,
    Ask,
    Refuse,
}

impl ToolTraits {
    /// The traits of a tool that can change what `kind` says and asks a person as `asks` says. If
    /// it is `idempotent`, a call that a crash interrupted runs again.
    pub const fn new(kind: ToolKind, asks: Asks, idempotent: bool) -> Self {
        Self { kind, asks, idempotent }
    }

    pub(crate) fn permission(self, access: Access) -> Permission {
        let changes = self.kind != ToolKind::Read;
        match self.asks {
            _ if changes && access == Access::ReadOnly => Permission::Refuse,
            Asks::Always => Permission::Ask,
            Asks::ByAccess if changes && access == Access::Ask => Permission::Ask,
            Asks::ByAccess | Asks::Never => Permission::Run,
        }
    }
}

/// What a person answered `always` to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Grant {
    /// The tool.
    pub tool: Text,
    /// For a tool that runs commands, the one command that is covered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Text>,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.command {
            Some(command) => write!(f, "{} {command:?}", self.tool),
            None => f.write_str(&self.tool),
        }
    }
}
