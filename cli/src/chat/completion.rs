//! Completing commands and their arguments.

use reedline::{Completer, CompletionResult, Span, Suggestion};

use super::commands::{self, Listed};
use crate::show::safe;

const HINT_ROWS: usize = 6;

/// The commands that `line` may be the start of, or the one that it is.
fn matching(line: &str) -> Vec<Listed> {
    let Some(typed) = line.strip_prefix('/').map(str::to_lowercase) else { return Vec::new() };
    match typed.split_once(' ') {
        Some((typed, _)) => commands::all().filter(|(name, ..)| *name == typed).collect(),
        None => commands::all().filter(|(name, ..)| name.starts_with(&typed)).collect(),
    }
}

/// The rows that describe what is being typed, if it is a command.
pub(super) fn hints(line: &str) -> Vec<String> {
    let mut rows: Vec<_> = matching(line).into_iter().map(commands::describe).collect();
    if rows.len() > HINT_ROWS {
        rows.truncate(HINT_ROWS - 1);
        rows.push("… Tab names them all".into());
    }
    rows
}

pub(super) struct Completion;

impl Completer for Completion {
    fn complete(&mut self, line: &str, position: usize) -> CompletionResult {
        let line = &line[..position];
        let suggest = |value: String, start, append_whitespace| Suggestion {
            value,
            span: Span::new(start, position),
            append_whitespace,
            ..Suggestion::default()
        };
        let commands = matching(line).into_iter();
        let suggestions: Vec<_> = match line.split_once(' ') {
            None => commands
                .map(|(name, hint, _)| suggest(format!("/{name}"), 0, !hint.is_empty()))
                .collect(),
            Some((command, typed)) => commands
                .flat_map(|(_, hint, _)| arguments(hint, typed))
                .filter(|value| value.starts_with(typed))
                .map(|value| suggest(value, command.len() + 1, false))
                .collect(),
        };
        CompletionResult::fresh(suggestions)
    }
}

/// What may follow a command with this hint.
fn arguments(hint: &str, typed: &str) -> Vec<String> {
    if hint == "FILE" {
        return paths(typed);
    }
    let words = hint.trim_matches(['[', ']']).split('|').filter(|_| hint.contains('|'));
    let literal = words.filter(|word| *word != "message").map(|word| word.replace("NUMBER", ""));
    literal.collect()
}

fn paths(typed: &str) -> Vec<String> {
    let (folder, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let entries = commands::path(if folder.is_empty() { "." } else { folder }).read_dir();
    let path = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_shown =
            safe::line(&name) == name && (!name.starts_with('.') || start.starts_with('.'));
        is_shown.then(|| format!("{folder}{name}{}", if entry.path().is_dir() { "/" } else { "" }))
    };
    let mut paths: Vec<_> = entries.into_iter().flatten().flatten().filter_map(path).collect();
    paths.sort();
    paths
}
