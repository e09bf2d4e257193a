//! Telling slash commands from plain messages.

use serde::Serialize;

/// A command as a menu shows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CommandInfo {
    /// Without the slash.
    pub name: &'static str,
    /// What it does.
    pub description: &'static str,
    /// What may follow it.
    pub hint: &'static str,
}

/// Every command that a chat takes.
pub const COMMANDS: &[CommandInfo] = &[
    CommandInfo { name: "plan", description: "Enter or leave plan mode", hint: "[off|message]" },
    CommandInfo {
        name: "access",
        description: "Show or change what the agent may do without asking",
        hint: "[read_only|ask|workspace|full]",
    },
    CommandInfo {
        name: "always",
        description: "List or revoke what is always allowed",
        hint: "[revoke NUMBER|all]",
    },
    CommandInfo { name: "model", description: "Show or change the model", hint: "[name]" },
    CommandInfo { name: "compact", description: "Summarise the conversation so far", hint: "" },
];

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// The first word in lower case and the rest, if that word is a slash and letters only.
pub(crate) fn split(text: &str) -> Option<(String, &str)> {
    let text = trim(text).strip_prefix('/')?;
    let (name, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let is_command = !name.is_empty() && name.chars().all(char::is_alphabetic);
    is_command.then(|| (name.to_lowercase(), trim(argument)))
}

/// The command that `text` would be read as, in lower case, whether or not there is one so named.
#[doc(hidden)]
pub fn command_name(text: &str) -> Option<String> {
    split(text).map(|(name, _)| name)
}
