//! A history in the shape that every format is written from: files read, messages in a row
//! merged, and calls given ids, names and arguments that no server refuses.
//!
//! What an entry becomes depends only on the entries before it, so requests extend each other.

use std::borrow::Cow;
use std::hash::BuildHasher;

use oda_chat::{Entry, Reply, ToolCall};
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_json::json;

use super::files::Files;
use super::part::Part;
use crate::provider::json::is_object;
use crate::provider::replay::{Piece, Replay};
use crate::text::{MAX_NAME_BYTES, clip, portable_name};

pub(crate) enum Message<'a> {
    User(Vec<Part<'a>>),
    Assistant(Assistant<'a>),
    Result { id: Cow<'a, str>, is_error: bool, parts: Vec<Part<'a>> },
}

pub(crate) struct Assistant<'a> {
    pub(crate) reply: &'a Reply,
    /// None if another model wrote the reply.
    pub(crate) own: Option<Replay>,
    pub(crate) calls: Vec<SentCall<'a>>,
}

pub(crate) struct SentCall<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    /// A JSON object.
    pub(crate) arguments: Cow<'a, str>,
    pub(crate) replay: Option<&'a str>,
}

/// One block of a reply, with the ids and phase that its provider knows it by.
pub(crate) enum Block<'a> {
    Opaque(&'a str),
    Text { text: &'a str, id: Option<&'a str>, phase: Option<&'a str> },
    Call { call: &'a SentCall<'a>, id: Option<&'a str> },
}

/// The hashes of the ids that calls have been sent with.
pub(crate) type UsedIds = FxHashSet<u64>;

/// The messages for `entries`, which start the history or start with a reply that [`is_sent`].
pub(crate) fn of<'a>(
    entries: &'a [Entry],
    files: &'a Files,
    origin: &str,
    used_ids: &mut UsedIds,
) -> Vec<Message<'a>> {
    let mut messages = Vec::with_capacity(entries.len());
    let mut unanswered = Vec::new().into_iter();
    for entry in entries {
        match entry {
            Entry::User { .. } => match messages.last_mut() {
                Some(Message::User(parts)) => parts.extend(files.parts(entry, "(no text)")),
                _ => messages.push(Message::User(files.parts(entry, "(no text)"))),
            },
            Entry::Reply(reply) if !is_sent(reply) => {}
            Entry::Reply(reply) => {
                let own = Replay::load(reply, origin);
                let calls = reply.calls.iter().map(|c| SentCall::of(c, own.is_some(), used_ids));
                let calls: Vec<_> = calls.collect();
                unanswered = calls.iter().map(|c| c.id.clone()).collect::<Vec<_>>().into_iter();
                messages.push(Message::Assistant(Assistant { reply, own, calls }));
            }
            Entry::Result(result) => messages.extend(unanswered.next().map(|id| Message::Result {
                id,
                is_error: result.is_error(),
                parts: files.parts(entry, "(no output)"),
            })),
        }
    }
    messages
}

/// Servers refuse a message with nothing in it.
pub(crate) fn is_sent(reply: &Reply) -> bool {
    !reply.calls.is_empty() || !reply.text.trim().is_empty()
}

impl<'a> SentCall<'a> {
    fn of(call: &'a ToolCall, is_own: bool, used_ids: &mut UsedIds) -> Self {
        let given = call.provider_id.as_deref().filter(|_| is_own).map(Cow::Borrowed);
        // Nine letters and digits are the one form that every provider takes.
        let first = call.id.0.max(used_ids.len() as u64);
        let minted = (0..).map(|n| format!("c{:08x}", first.wrapping_add(n) as u32).into());
        let id =
            given.into_iter().chain(minted).find(|id| used_ids.insert(FxBuildHasher.hash_one(id)));
        Self {
            id: id.unwrap_or_default(),
            // A model can make up a name that its own server would refuse to be shown again.
            name: portable_name(
                if call.name.is_empty() { "unnamed" } else { &call.name },
                MAX_NAME_BYTES,
            ),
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

impl Assistant<'_> {
    /// The same `json` within the reply's own text, so that the history can give up its copy. It
    /// keeps one that lists files, since each request reads that list.
    fn as_stored<'s>(&'s self, json: &'s str) -> &'s str {
        let has_no_list = self.own.as_ref().is_some_and(|own| own.left_out.is_empty());
        let stored = self.reply.replay.as_deref().filter(|_| has_no_list);
        stored.and_then(|stored| stored.matches(json).next()).unwrap_or(json)
    }
    /// The blocks as the model wrote them if `as_written`, or else just its text and calls. Blank
    /// text is left out, and so is reasoning that led to nothing.
    pub(crate) fn blocks(&self, as_written: bool) -> Vec<Block<'_>> {
        let layout = self.own.as_ref().filter(|_| as_written).map_or(&[][..], |own| &own.layout);
        let (mut rest, mut calls) = (&*self.reply.text, self.calls.iter());
        let mut blocks = Vec::new();
        for piece in layout {
            match piece {
                Piece::Opaque(json) => blocks.push(Block::Opaque(self.as_stored(json.get()))),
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
