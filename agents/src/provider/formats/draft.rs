//! A request's body: the preamble, the JSON that the history has kept, and the entries after that.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use oda_chat::{Digest, Encoded, Entry, Extension, Text};

use super::anthropic::{self, CACHE_MARKER, Prefix};
use super::preamble::Preamble;
use super::{chat, responses};
use crate::model::capacity::Lease;
use crate::model::{Media, ModelRequest};
use crate::provider::http::budgets;
use crate::provider::request::messages::{self, UsedIds};
use crate::provider::request::{Files, Size, Writer, refused};
use crate::provider::settings::Settings;
use crate::provider::{Format, ReasoningField};

/// Less JSON than this is quicker to write again than to keep.
const KEPT_BYTES: usize = 8 << 10;

/// All that the JSON of a history depends on, besides its entries.
#[derive(Clone, PartialEq)]
struct Inputs {
    origin: Text,
    setup: Digest,
    reasoning_field: ReasoningField,
    media: Media,
    refused_files: Vec<[u8; 32]>,
}

/// Where writing stands after some entries. It is kept with their JSON.
#[derive(Clone)]
struct Progress {
    inputs: Inputs,
    used_ids: UsedIds,
    /// No entry before this one has a file.
    first_file: usize,
    prefix: Option<Box<Prefix>>,
    /// For the files in the JSON.
    leases: Vec<Arc<Lease>>,
}

/// A request whose files have yet to be read.
pub(crate) struct Draft<'a> {
    request: &'a ModelRequest,
    /// The JSON that it goes on from.
    before: Option<&'a Encoded>,
    progress: Box<Progress>,
    pub(crate) size: Size,
}

pub(crate) struct Finished {
    pub(crate) pieces: Vec<Bytes>,
    /// The memory that they take besides what was held already.
    pub(crate) new_bytes: usize,
    /// The hash of the request, if the format binds reasoning to that.
    pub(crate) prefix: Option<Digest>,
    /// What the history may keep, once the server has taken the request.
    pub(crate) extension: Option<Box<Extension>>,
}

impl<'a> Draft<'a> {
    /// Goes on from the history's JSON if that still holds, and the request `may_resume`.
    pub(crate) fn new(
        settings: &Settings,
        preamble: &Preamble,
        origin: &Text,
        request: &'a ModelRequest,
        may_resume: bool,
    ) -> Self {
        let (outline, encoded) = (request.history.outline(), request.history.encoded());
        let kept = encoded.and_then(|it| Some((it, it.writer.downcast_ref::<Progress>()?)));
        let searched = kept.map_or(0, |(_, progress)| progress.first_file);
        let without = outline[searched..].iter().take_while(|entry| entry.attachments().is_empty());
        let first_file = searched + without.count();
        let inputs = Inputs {
            origin: origin.clone(),
            setup: request.setup.digest(),
            reasoning_field: preamble.reasoning_field(settings),
            media: settings.media(),
            refused_files: refused(&outline[first_file..], origin),
        };
        // Any other entry could change the message before it.
        let starts_a_message =
            |entry: &Entry| matches!(entry, Entry::Reply(it) if messages::is_sent(it));
        let kept = kept.filter(|(encoded, progress)| {
            may_resume && progress.inputs == inputs && starts_a_message(&outline[encoded.entries])
        });
        let (size, progress) = match kept {
            Some((encoded, progress)) => (
                Size::of(&outline[encoded.entries..], 0, inputs.media),
                Progress { first_file, ..progress.clone() },
            ),
            None => {
                let is_bound = settings.api == Format::Anthropic;
                let prefix = is_bound.then(|| Box::new(Prefix::new(&request.setup)));
                let (used_ids, leases) = Default::default();
                (
                    Size::of(outline, encoded.map_or(0, Encoded::bytes), inputs.media),
                    Progress { inputs, used_ids, first_file, prefix, leases },
                )
            }
        };
        Self {
            request,
            before: kept.map(|(encoded, _)| encoded),
            progress: Box::new(progress),
            size,
        }
    }

    /// The entries from the first that has a file, and how many of those are written already.
    pub(crate) fn entries_with_files(&self) -> (&'a [Entry], usize) {
        let (first, written) = (self.progress.first_file, self.before.map_or(0, |it| it.entries));
        (&self.request.history.outline()[first..], written.saturating_sub(first))
    }

    pub(crate) fn finish(
        self,
        settings: &Settings,
        preamble: &Preamble,
        files: &mut Files,
    ) -> Finished {
        let Self { request, before, mut progress, size } = self;
        let entries = match before {
            Some(encoded) => Cow::Borrowed(&request.history.outline()[encoded.entries..]),
            None => request.history.entries(),
        };
        let start = before.map_or(0, Encoded::bytes);
        let out =
            &mut Writer::new(start, start == 0 && preamble.json.ends_with(b"["), size.json_bytes());
        let Progress { inputs, used_ids, prefix, .. } = &mut *progress;
        let messages = messages::of(&entries, files, &inputs.origin, used_ids);
        match prefix {
            Some(prefix) => anthropic::write(out, &messages, prefix),
            None if settings.api == Format::OpenAiResponses => responses::write(out, &messages),
            None => chat::write(out, &messages, settings, inputs.reasoning_field),
        }
        drop(messages);
        files.unload();

        let (hash, markers) = prefix.as_ref().map(|it| (it.hash(), it.markers)).unzip();
        let mut is_kept = out.position() >= KEPT_BYTES && !files.are_suspected();
        if is_kept && size.file_bytes > 0 {
            let lease = budgets::keep_files(&request.chat.owner, size.file_bytes as u64);
            is_kept = lease.is_some();
            progress.leases.extend(lease.map(Arc::new));
        }
        let (json, written) = (std::mem::take(&mut out.json), std::mem::take(&mut out.written));
        let new_bytes = json.len();
        let extension =
            is_kept.then(|| Box::new(Extension::new(before, &entries, &json, written, progress)));
        let kept =
            extension.as_ref().map(|it| &it.encoded).or(before).map_or(&[][..], |it| &it.pieces);
        let messages = kept.iter().cloned().chain((!is_kept).then(|| json.into()));
        let pieces = body(preamble, messages, markers.unwrap_or_default().into_iter().flatten());
        Finished { pieces, new_bytes, prefix: hash, extension }
    }
}

/// Puts the messages in their list, with a cache marker at each of the offsets `markers`.
fn body(
    preamble: &Preamble,
    messages: impl Iterator<Item = Bytes>,
    markers: impl Iterator<Item = usize>,
) -> Vec<Bytes> {
    let mut pieces = Vec::with_capacity(messages.size_hint().0 + 6);
    pieces.push(preamble.json.clone());
    let (mut markers, mut end) = (markers.peekable(), 0);
    for mut piece in messages {
        end += piece.len();
        while let Some(at) = markers.next_if(|at| *at < end) {
            pieces.extend([piece.split_to(piece.len() + at - end), CACHE_MARKER.into()]);
        }
        pieces.push(piece);
    }
    pieces.push("]}".into());
    pieces
}
