//! Chats as text for a person.

mod markdown;
mod paint;
pub(crate) mod request;
pub(crate) mod safe;
mod stream;
mod transcript;
mod tree;

use std::io::{self, Write};

use oda::model::Wait;
use oda::{Attachment, Author, ChatView, Event, Outcome, Stop, Usage};

pub(crate) use paint::{Paint, Tone};
pub(crate) use transcript::{Audience, Transcript};
pub(crate) use tree::HelperTree;

pub(crate) fn author(author: Author) -> &'static str {
    match author {
        Author::Person => "Person",
        Author::Caller => "Caller",
        Author::Helper => "Helper",
        Author::Host => "Host",
        _ => "Oda",
    }
}

pub(crate) fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        ..1_024 => count(bytes, "byte"),
        1_024..1_048_576 => format!("{:.1} KiB", bytes as f64 / 1_024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}

pub(crate) fn file(file: &Attachment) -> String {
    format!("{} ({})", file.name, size(file.bytes))
}

/// In the local time zone, to the minute.
pub(crate) fn time(unix_ms: u64) -> String {
    let instant = jiff::Timestamp::from_millisecond(unix_ms as i64).unwrap_or_default();
    instant.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string()
}

pub(crate) fn usage(usage: Usage) -> String {
    let Usage { input_tokens, cached_tokens, output_tokens, cost_micros, .. } = usage;
    let cached =
        if cached_tokens > 0 { format!(" ({cached_tokens} cached)") } else { String::new() };
    let cost = if cost_micros > 0 {
        format!(", costing {:.4}", cost_micros as f64 / 1e6)
    } else {
        String::new()
    };
    format!("{} in{cached} and {output_tokens} out{cost}", count(input_tokens, "token"))
}

pub(crate) fn heading(view: &ChatView) -> String {
    let kind = if view.id.is_helper() { "Helper" } else { "Chat" };
    let place = view.workspace.as_ref().map(|folder| format!(" in {folder}")).unwrap_or_default();
    let (status, mode) = (view.status, view.mode);
    format!("{kind} {}{place} ({status}, {mode} mode, access {})", view.id, view.access)
}

/// The line for an event that needs no more than one, whatever came before it.
pub(crate) fn remark(event: &Event) -> Option<(Tone, String)> {
    Some(match event {
        Event::Notice { text, .. } => (Tone::Notice, text.to_string()),
        Event::Reply(reply) if reply.stop == Stop::Stopped => {
            (Tone::Faint, "The reply was stopped here.".into())
        }
        Event::Forked { from, .. } => (Tone::Faint, format!("Forked from chat {from}.")),
        Event::Compacted { .. } => {
            (Tone::Faint, "The conversation was summarised to make room.".into())
        }
        Event::Retrying { error, delay_ms, .. } => {
            (Tone::Notice, format!("Trying again in {:.1} s: {error}", *delay_ms as f64 / 1e3))
        }
        Event::TurnEnded { error: Some(error), .. } => (Tone::Bad, error.to_string()),
        Event::TurnEnded { outcome: Outcome::Cancelled, .. } => {
            (Tone::Notice, "The turn was cancelled.".into())
        }
        _ => return None,
    })
}

/// What a chat is doing while its request to the model waits.
pub(crate) fn wait(wait: Wait) -> &'static str {
    match wait {
        Wait::RateLimit => "waiting for the model's rate limit",
        _ => "waiting for its turn at the model",
    }
}

/// Writes one line about `error` to standard error.
pub(crate) fn print_error(error: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "oda: {}", safe::line(&format!("{error:#}")));
}
