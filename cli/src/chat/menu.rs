//! The ways to answer a request.

use oda::{Request, RequestKind, Text};

use crate::show::{Paint, Tone, safe};

/// Each choice, and the command that it stands for.
fn choices(request: &Request) -> &'static [(&'static str, &'static str)] {
    match request.kind {
        RequestKind::Review { .. } => {
            &[("Approve", "/approve"), ("Keep planning", "/keep [feedback]"), ("Close", "/close")]
        }
        RequestKind::Approval { .. } => &[
            ("Approve", "/approve"),
            ("Always in this chat", "/approve always"),
            ("Deny", "/deny [reason]"),
        ],
        _ => &[],
    }
}

/// Whether a question's options go by number. They do not if one could be taken for a number.
fn are_numbered(options: &[Text]) -> bool {
    !options.iter().any(|option| option.trim().parse::<usize>().is_ok())
}

pub(super) fn menu(request: &Request, paint: Paint) -> String {
    let number = |at: usize| paint.tone(Tone::Strong, &(at + 1).to_string());
    let mut lines = Vec::new();
    for (at, (name, command)) in choices(request).iter().enumerate() {
        lines.push(format!("  {}  {name:20} {}", number(at), paint.tone(Tone::Faint, command)));
    }
    if let RequestKind::Question { options, .. } = &request.kind {
        for (at, option) in options.iter().enumerate() {
            let mark = if are_numbered(options) { number(at) } else { "-".into() };
            lines.push(format!("  {mark}  {}", safe::line(option)));
        }
        lines.push(paint.tone(Tone::Faint, "  Type your answer, or /close to give none."));
    }
    lines.join("\n")
}

/// What a line that is no command means to a request.
pub(super) enum Meaning {
    /// The name of a command, and its argument.
    Command(&'static str, &'static str),
    Answer(Text),
    /// A number that the menu lacks.
    NoChoice,
    /// Nothing: it is a message.
    Message,
}

pub(super) fn meaning(request: &Request, line: &str) -> Meaning {
    let line = line.trim();
    let number = match (&request.kind, line.to_lowercase().as_str()) {
        (RequestKind::Approval { .. }, "y" | "yes") => Some(1),
        (RequestKind::Approval { .. }, "n" | "no") => Some(3),
        _ => line.parse::<usize>().ok(),
    };
    let at = number.map(|number| number.wrapping_sub(1));
    if let RequestKind::Question { options, .. } = &request.kind {
        let chosen = at.filter(|_| are_numbered(options)).and_then(|at| options.get(at));
        return Meaning::Answer(chosen.cloned().unwrap_or_else(|| line.into()));
    }
    match at.map(|at| choices(request).get(at)) {
        Some(Some((_, command))) => {
            let (name, argument) = command[1..].split_once(' ').unwrap_or((&command[1..], ""));
            Meaning::Command(name, if argument.starts_with('[') { "" } else { argument })
        }
        Some(None) => Meaning::NoChoice,
        None => Meaning::Message,
    }
}
