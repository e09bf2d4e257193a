//! Telling slash commands from plain messages.

use serde::Serialize;

use crate::text::{is_invisible, trim};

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

/// Whether `rest`, which follows a command's name in the same word, makes that word a path, as in
/// `/plan.md`, `/plan/notes` or `/model-cache`.
fn continues_a_path(rest: &str) -> bool {
    let name_goes_on = rest.strip_prefix(['.', '-', '_']).unwrap_or(rest);
    (rest.starts_with('/') && !rest.trim_start_matches('/').is_empty())
        || name_goes_on.starts_with(char::is_alphanumeric)
}

/// The first word in lower case and the rest, if that word is meant as a command: a slash and
/// letters only, or a name that `is_known` with punctuation, an invisible character or a wide slash. Those stay in
/// the word, which thus names no command and is refused.
fn split_among(text: &str, is_known: impl Fn(&str) -> bool) -> Option<(String, &str)> {
    let (word, argument) = trim(text).split_once(char::is_whitespace).unwrap_or((trim(text), ""));
    let visible: String = word.chars().filter(|c| !is_invisible(*c)).collect();
    let typed = visible.strip_prefix(['/', '／'])?;
    let (name, rest) =
        typed.split_at(typed.find(|c: char| !c.is_alphabetic()).unwrap_or(typed.len()));
    let is_command = match rest {
        "" if word.strip_prefix('/') == Some(name) => !name.is_empty(),
        _ => is_known(&name.to_lowercase()) && !continues_a_path(rest),
    };
    is_command.then(|| (word.strip_prefix('/').unwrap_or(word).to_lowercase(), trim(argument)))
}

pub(crate) fn is_known(name: &str) -> bool {
    COMMANDS.iter().any(|command| command.name == name)
}

/// The command that `text` would be read as, in lower case, and its argument.
pub(crate) fn split(text: &str) -> Option<(String, &str)> {
    split_among(text, is_known)
}

/// The command that `text` would be read as, in lower case, whether or not there is one so named.
#[doc(hidden)]
pub fn command_name(text: &str) -> Option<String> {
    command_name_among(text, is_known)
}

/// [`command_name`] for a client that has commands of its own.
#[doc(hidden)]
pub fn command_name_among(text: &str, is_known: impl Fn(&str) -> bool) -> Option<String> {
    split_among(text, is_known).map(|(name, _)| name)
}
