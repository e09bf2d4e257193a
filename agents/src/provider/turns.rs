//! A history in the shape that every format is written from: files read, messages in a row
//! merged, and calls given ids, names and arguments that no server refuses.
//!
//! What an entry becomes depends only on the entries before it, so requests extend each other.

use std::borrow::Cow;

use oda_chat::{Entry, Reply, ToolCall};
use rustc_hash::FxHashSet;
use serde::de::IgnoredAny;
use serde_json::json;

use super::files::Files;
use super::json::WriteJson;
use super::replay::{Piece, Replay};
use crate::line::clip;

pub(super) enum Turn<'a> {
    User(Vec<Part<'a>>),
    Assistant(Assistant<'a>),
    Result { id: Cow<'a, str>, is_error: bool, parts: Vec<Part<'a>> },
}

#[derive(Clone)]
pub(super) enum Part<'a> {
    /// Never blank.
    Text(Cow<'a, str>),
    Image(Encoded<'a>),
    Pdf(Encoded<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub(super) name: &'a str,
    pub(super) media_type: &'a str,
    pub(super) base64: &'a str,
}

pub(super) struct Assistant<'a> {
    pub(super) reply: &'a Reply,
    /// None if another model wrote the reply.
    pub(super) own: Option<Replay>,
    pub(super) calls: Vec<Call<'a>>,
}

pub(super) struct Call<'a> {
    pub(super) id: Cow<'a, str>,
    pub(super) name: Cow<'a, str>,
    /// A JSON object.
    pub(super) arguments: Cow<'a, str>,
    pub(super) replay: Option<&'a str>,
}

/// One block of a reply, with the ids and phase that its provider knows it by.
pub(super) enum Block<'a> {
    Opaque(&'a str),
    Text { text: &'a str, id: Option<&'a str>, phase: Option<&'a str> },
    Call { call: &'a Call<'a>, id: Option<&'a str> },
}

pub(super) fn of<'a>(history: &'a [Entry], files: &'a Files, origin: &str) -> Vec<Turn<'a>> {
    let mut turns = Vec::with_capacity(history.len());
    let mut used_ids = FxHashSet::default();
    let mut unanswered = Vec::new().into_iter();
    for entry in history {
        match entry {
            Entry::User { .. } => match turns.last_mut() {
                Some(Turn::User(parts)) => parts.extend(files.parts(entry, "(no text)")),
                _ => turns.push(Turn::User(files.parts(entry, "(no text)"))),
            },
            // Servers refuse a message with nothing in it.
            Entry::Reply(reply) if reply.calls.is_empty() && reply.text.trim().is_empty() => {}
            Entry::Reply(reply) => {
                let own = Replay::load(reply, origin);
                let calls = reply.calls.iter().map(|c| Call::of(c, own.is_some(), &mut used_ids));
                let calls: Vec<_> = calls.collect();
                unanswered = calls.iter().map(|c| c.id.clone()).collect::<Vec<_>>().into_iter();
                turns.push(Turn::Assistant(Assistant { reply, own, calls }));
            }
            Entry::Result(result) => turns.extend(unanswered.next().map(|id| Turn::Result {
                id,
                is_error: result.is_error(),
                parts: files.parts(entry, "(no output)"),
            })),
        }
    }
    turns
}

impl<'a> Call<'a> {
    fn of(call: &'a ToolCall, is_own: bool, used_ids: &mut FxHashSet<Cow<'a, str>>) -> Self {
        let given = call.provider_id.as_deref().filter(|_| is_own).map(Cow::Borrowed);
        // Nine letters and digits are the one form that every provider takes.
        let first = call.id.0.max(used_ids.len() as u64);
        let minted = (0..).map(|n| format!("c{:08x}", first.wrapping_add(n) as u32).into());
        let id = given.into_iter().chain(minted).find(|id| used_ids.insert(id.clone()));
        Self {
            id: id.unwrap_or_default(),
            name: valid_name(&call.name),
            arguments: valid_arguments(call),
            replay: call.replay.as_deref().filter(|_| is_own),
        }
    }
}

/// Strict servers refuse a call that is not a JSON object, yet the model must see what it wrote.
fn valid_arguments(call: &ToolCall) -> Cow<'_, str> {
    const MAX_SHOWN_BYTES: usize = 2_000;
    match &*call.arguments {
        json if !call.malformed && is_object(json) => json.into(),
        text if matches!(text.trim(), "" | "{}") => "{}".into(),
        text => json!({ "invalid_json": clip(text, MAX_SHOWN_BYTES) }).to_string().into(),
    }
}

pub(super) fn is_object(json: &str) -> bool {
    // Skipping over a string does not notice half of a surrogate pair, which servers refuse.
    json.trim_start().starts_with('{')
        && match json.contains("\\u") {
            true => serde_json::from_str::<serde_json::Value>(json).is_ok(),
            false => serde_json::from_str::<IgnoredAny>(json).is_ok(),
        }
}

/// A model can make up a name that its own server would refuse to be shown again.
fn valid_name(name: &str) -> Cow<'_, str> {
    const MAX_NAME_BYTES: usize = 64;
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    match name {
        "" => "unnamed".into(),
        _ if name.len() <= MAX_NAME_BYTES && name.chars().all(allowed) => name.into(),
        _ => name.chars().map(|c| if allowed(c) { c } else { '_' }).take(MAX_NAME_BYTES).collect(),
    }
}

impl Assistant<'_> {
    /// The blocks as the model wrote them if `as_written`, or else just its text and calls. Blank
    /// text is left out, and so is reasoning that led to nothing.
    pub(super) fn blocks(&self, as_written: bool) -> Vec<Block<'_>> {
        let layout = self.own.as_ref().filter(|_| as_written).map_or(&[][..], |own| &own.layout);
        let (mut rest, mut calls) = (&*self.reply.text, self.calls.iter());
        let mut blocks = Vec::new();
        for piece in layout {
            match piece {
                Piece::Opaque(json) => blocks.push(Block::Opaque(json.get())),
                Piece::Text { bytes, id, phase } => {
                    let text;
                    (text, rest) = rest.split_at(*bytes);
                    blocks.push(Block::Text { text, id: id.as_deref(), phase: phase.as_deref() });
                }
                Piece::Call { id } => {
                    blocks.extend(calls.next().map(|call| Block::Call { call, id: id.as_deref() }));
                }
            }
        }
        blocks.push(Block::Text { text: rest, id: None, phase: None });
        blocks.extend(calls.map(|call| Block::Call { call, id: None }));
        blocks.retain(|block| !matches!(block, Block::Text { text, .. } if text.trim().is_empty()));
        while blocks.pop_if(|block| matches!(block, Block::Opaque(_))).is_some() {}
        blocks
    }
}

/// Writes `parts` as one string if all are text, or else as a list whose items `item` writes.
pub(super) fn write_content(out: &mut Vec<u8>, parts: &[Part], item: fn(&mut Vec<u8>, &Part)) {
    if is_text(parts) {
        out.string(&joined_text(parts));
    } else {
        out.raw("[");
        parts.iter().for_each(|part| item(out, part));
        out.raw("]");
    }
}

pub(super) fn is_text(parts: &[Part]) -> bool {
    parts.iter().all(|part| part.text().is_some())
}

/// The text among `parts`, as one.
pub(super) fn joined_text<'a>(parts: &'a [Part]) -> Cow<'a, str> {
    if let [Part::Text(text)] = parts {
        return Cow::Borrowed(text);
    }
    parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n\n").into()
}

impl Part<'_> {
    fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) | Self::Pdf(_) => None,
        }
    }
}

impl Encoded<'_> {
    pub(super) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
}
