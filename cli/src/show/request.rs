//! Reviews, approvals and questions.

use oda::{Choice, Decision, Request, RequestKind};
use serde_json::Value;

use super::{Paint, Tone, markdown, safe};

pub(crate) fn title(request: &Request) -> String {
    let title = match &request.kind {
        RequestKind::Review { title, .. } => title.to_string(),
        RequestKind::Approval { tool, .. } => format!("Approval for {tool}"),
        _ => "Question".to_owned(),
    };
    match request.helper_path.join(" > ").as_str() {
        "" => title,
        path => format!("{title}, asked by the helper {path}"),
    }
}

/// How a request was closed.
pub(crate) fn outcome(decision: Option<&Decision>) -> String {
    let Some(Decision { choice, text, .. }) = decision else { return "Withdrawn".into() };
    let choice = match choice {
        Some(Choice::Approve) => "Approved",
        Some(Choice::Always) => "Approved, and always allowed in this chat",
        Some(Choice::KeepPlanning) => "Keep planning",
        Some(Choice::Deny) => "Denied",
        Some(_) => "Closed",
        None => "Answered",
    };
    text.as_ref().map_or_else(|| choice.to_owned(), |text| format!("{choice}: {text}"))
}

/// All that is asked. Each line starts with a bar, so that no content can pass for the card's end.
pub(super) fn card(request: &Request, paint: Paint) -> String {
    let mut body = Vec::new();
    let mut add = |tone, text: &str| body.extend(text.lines().map(|line| paint.tone(tone, line)));
    let question = match &request.kind {
        RequestKind::Review { question, plan, .. } => {
            body = markdown::render(plan, paint, 2);
            &**question
        }
        RequestKind::Approval { arguments, diff, warning, .. } => {
            match (diff, arguments) {
                (Some(diff), _) if !diff.trim().is_empty() => {
                    diff.lines().for_each(|line| add(diff_tone(line), line))
                }
                (_, Value::Object(fields)) => {
                    for (name, value) in fields {
                        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                        match name.as_str() {
                            "command" => add(Tone::Strong, &format!("$ {text}")),
                            name => add(Tone::Plain, &format!("{name}: {text}")),
                        }
                    }
                }
                (_, other) => add(Tone::Plain, &other.to_string()),
            }
            add(Tone::Bad, warning.as_deref().unwrap_or_default());
            "Allow this?"
        }
        _ => {
            body = markdown::render(request.subject(), paint, 2);
            "What is your answer?"
        }
    };
    let edge = |mark| paint.tone(Tone::Accent, mark);
    let strong = |text| paint.tone(Tone::Strong, &safe::line(text));
    let body: String = body.iter().map(|line| format!("{} {line}\n", edge("│"))).collect();
    format!("{} {}\n{body}{} {}\n", edge("┌"), strong(&title(request)), edge("└"), strong(question))
}

fn diff_tone(line: &str) -> Tone {
    match line.as_bytes() {
        [b'+', ..] => Tone::Good,
        [b'-', ..] => Tone::Bad,
        [b'@', ..] => Tone::Faint,
        _ => Tone::Plain,
    }
}
