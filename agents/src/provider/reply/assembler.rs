//! The reply so far, in terms that all formats share.

use std::borrow::Cow;

use oda_chat::{Digest, Reply, Stop, Text, ToolSpec, Usage};
use serde_json::value::RawValue;

use super::calls::{self, Fragment, PartialCall, Placement};
use super::stop::Ending;
use crate::model::{ModelError, ModelErrorKind, Progress};
use crate::provider::json::{Deltas, Loose};
use crate::provider::replay::{Piece, Replay};
use crate::text::one_line;

const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_CALLS: usize = 1024;
/// What each piece of a reply counts for besides its content.
const PIECE_BYTES: usize = 256;

/// How far a reply has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Writing,
    /// The server has said why the model stopped. More content may still add to `bytes`.
    Stopped {
        bytes: usize,
    },
    /// The server has sent its last event.
    Ended,
}

pub(crate) struct Assembler<'a> {
    tools: &'a [ToolSpec],
    progress: &'a mut dyn Progress,
    deltas: Deltas,
    text: String,
    reasoning: String,
    /// How much of the reasoning, and of the text, `progress` has been given.
    shown_bytes: (usize, usize),
    calls: Vec<PartialCall>,
    ending: Option<Ending>,
    ended: bool,
    bytes: usize,
    usage: Usage,
    is_identified: bool,
    /// The latest arguments came as an object. The server parsed them, and may have closed them.
    arguments_were_parsed: bool,
    /// The person is not shown this reply, so its deltas count only as signs of life.
    pub(crate) is_hidden: bool,
    /// A block of reasoning is open.
    pub(crate) is_reasoning: bool,
    pub(crate) replay: Replay,
    /// The model has declined, whatever reason for stopping comes later.
    pub(crate) refused: bool,
}

impl<'a> Assembler<'a> {
    pub(crate) fn new(tools: &'a [ToolSpec], progress: &'a mut dyn Progress) -> Self {
        Self {
            tools,
            progress,
            deltas: Deltas::default(),
            text: String::new(),
            reasoning: String::new(),
            shown_bytes: (0, 0),
            calls: Vec::new(),
            ending: None,
            ended: false,
            bytes: 0,
            usage: Usage::default(),
            is_identified: false,
            arguments_were_parsed: false,
            is_hidden: false,
            is_reasoning: false,
            replay: Replay::default(),
            refused: false,
        }
    }

    /// Starts a new block of text, which a provider may know by an id and a phase.
    pub(crate) fn open_text(&mut self, id: Option<String>, phase: Option<String>) {
        self.bytes += PIECE_BYTES + id.iter().chain(&phase).map(String::len).sum::<usize>();
        self.replay.layout.push(Piece::Text { bytes: 0, id, phase });
    }

    /// Says whether there was any text in `delta`.
    pub(crate) fn text(&mut self, delta: Loose) -> bool {
        let delta = self.deltas.decode(delta);
        self.write(&delta);
        !delta.is_empty()
    }

    /// Keeps what follows apart from the text so far.
    pub(crate) fn new_paragraph(&mut self) {
        if !self.text.is_empty() {
            self.write("\n\n");
        }
    }

    fn write(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if !matches!(self.replay.layout.last(), Some(Piece::Text { .. })) {
            self.open_text(None, None);
        }
        if let Some(Piece::Text { bytes, .. }) = self.replay.layout.last_mut() {
            *bytes += text.len();
        }
        self.bytes += text.len();
        self.is_reasoning = false;
        self.text.push_str(text);
    }

    /// Passes on what has been written since the last call. Deltas that came together go as one.
    pub(crate) fn show(&mut self) {
        let all = (self.reasoning.len(), self.text.len());
        let shown = std::mem::replace(&mut self.shown_bytes, all);
        if self.is_hidden && shown != all {
            return self.progress.alive();
        }
        if shown.0 < all.0 {
            self.progress.reasoning(&self.reasoning[shown.0..]);
        }
        if shown.1 < all.1 {
            self.progress.text(&self.text[shown.1..]);
        }
    }

    /// Returns the reasoning that was in `delta`.
    pub(crate) fn reasoning<'d>(&mut self, delta: Loose<'d>) -> Cow<'d, str> {
        let delta = self.deltas.decode(delta);
        self.think(&delta);
        delta
    }

    /// Keeps what follows apart from the reasoning so far.
    pub(crate) fn new_thought(&mut self) {
        if !self.reasoning.is_empty() && !self.reasoning.ends_with("\n\n") {
            self.think("\n\n");
        }
    }

    fn think(&mut self, text: &str) {
        if !text.is_empty() {
            self.bytes += text.len();
            self.is_reasoning = true;
            self.reasoning.push_str(text);
        }
    }

    /// Keeps a block that only its provider can read, to be sent back in its place.
    pub(crate) fn opaque(&mut self, block: Box<RawValue>) {
        self.count(PIECE_BYTES + block.get().len());
        self.replay.layout.push(Piece::Opaque(block));
    }

    /// Counts content that is kept elsewhere, and that shows the model to be at work.
    pub(crate) fn count(&mut self, bytes: usize) {
        if bytes > 0 {
            self.bytes += bytes;
            self.progress.alive();
        }
    }

    /// Notes that bytes arrived, which may be no more than a keep-alive.
    pub(crate) fn keep_alive(&mut self) {
        if self.is_reasoning {
            self.progress.still_reasoning();
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        self.usage
    }

    /// Takes the server's latest counts in place of its earlier ones.
    pub(crate) fn set_usage(&mut self, usage: Usage, cache_written_tokens: u64) {
        if usage.tokens() > 0 {
            self.usage = usage;
            self.progress.used(usage);
            self.progress.wrote_cache(cache_written_tokens);
        }
    }

    /// Notes the server's id for the reply and its name for the model, the first time that they come.
    pub(crate) fn identify(&mut self, id: Loose, model: Loose) {
        const MAX_CHARACTERS: usize = 200;
        if !(self.is_identified || id.tag().is_empty() && model.tag().is_empty()) {
            self.is_identified = true;
            let [id, model] = [id, model]
                .map(|text| one_line(&text.string().unwrap_or_default(), MAX_CHARACTERS));
            self.progress.identified(&id, &model);
        }
    }

    /// Arguments as text, whether they came as a string or as the object itself.
    pub(crate) fn arguments<'d>(&mut self, arguments: Loose<'d>) -> Cow<'d, str> {
        if arguments.raw().is_some() {
            self.arguments_were_parsed = arguments.escaped().is_none();
        }
        match arguments.escaped() {
            Some(_) => self.deltas.decode(arguments),
            None => arguments.raw().map_or("", RawValue::get).into(),
        }
    }

    /// Adds `fragment` to the call that it seems to belong to.
    pub(crate) fn fragment(&mut self, fragment: &Fragment) {
        let Fragment { id, name, arguments, replay, .. } = fragment;
        let is_empty = id.is_empty() && name.is_empty() && arguments.is_empty() && replay.is_none();
        if is_empty || self.calls.len() > MAX_CALLS {
            return;
        }
        let at = match calls::place(&mut self.calls, fragment, self.tools) {
            Placement::At(at) => at,
            Placement::New => self.open_call(None),
            Placement::SameToolAs(other) => {
                let at = self.open_call(None);
                self.calls[at] = self.calls[other].to_same_tool();
                self.bytes += self.calls[at].bytes();
                at
            }
            Placement::Repeat => return,
        };
        self.add_to_call(at, fragment);
    }

    /// Starts a call, which a provider may know by the id of an item, and returns its position.
    pub(crate) fn open_call(&mut self, item: Option<String>) -> usize {
        self.count(PIECE_BYTES + item.as_ref().map_or(0, String::len));
        self.replay.layout.push(Piece::Call { id: item });
        self.is_reasoning = false;
        self.calls.push(PartialCall::default());
        self.calls.len() - 1
    }

    pub(crate) fn add_to_call(&mut self, at: usize, fragment: &Fragment) {
        let gained = self.calls[at].add(fragment);
        self.count(gained);
    }

    /// Takes `arguments`, unless they are empty, in place of those that came in pieces.
    pub(crate) fn replace_arguments(&mut self, at: usize, arguments: &str) {
        if !arguments.is_empty() {
            self.bytes -= self.calls[at].clear_arguments();
            self.add_to_call(at, &Fragment { arguments, ..Fragment::default() });
        }
    }

    /// Notes that the server calls a call incomplete.
    pub(crate) fn cut_call(&mut self, at: usize) {
        self.calls[at].is_cut = true;
    }

    /// Notes why the model stopped. A failure waits for the end, as its usage may be yet to come.
    pub(crate) fn stop(&mut self, ending: Option<Ending>) {
        if ending.as_ref().map(Ending::severity) > self.ending.as_ref().map(Ending::severity) {
            (self.ending, self.is_reasoning) = (ending, false);
        }
    }

    /// Notes the stream's last event.
    pub(crate) fn end(&mut self) {
        self.ended = true;
    }

    /// Whether no content has come yet.
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(crate) fn phase(&self) -> Phase {
        match self.ending {
            _ if self.ended => Phase::Ended,
            Some(_) => Phase::Stopped { bytes: self.bytes },
            None => Phase::Writing,
        }
    }

    pub(crate) fn check_size(&self) -> Result<(), ModelError> {
        let message = if self.bytes > MAX_REPLY_BYTES {
            format!("sent a reply of more than {} MiB", MAX_REPLY_BYTES >> 20)
        } else if self.calls.len() > MAX_CALLS {
            format!("sent more than {MAX_CALLS} calls in one reply")
        } else {
            return Ok(());
        };
        Err(ModelError::new(ModelErrorKind::Fatal, message))
    }

    pub(crate) fn finish(
        mut self,
        origin: &Text,
        prefix: Option<Digest>,
    ) -> Result<Reply, ModelError> {
        self.show();
        let failed = |message| Err(ModelError::new(ModelErrorKind::Transient, message));
        let stop = match self.ending {
            None if !self.ended => {
                return failed("closed the stream before the reply was complete");
            }
            None if self.text.is_empty() && self.calls.is_empty() => {
                return failed("ended the stream with no reply");
            }
            _ if self.refused => Stop::Refusal,
            None => Stop::Finished,
            Some(Ending::Stop(stop)) => stop,
            Some(Ending::Failure(error)) => return Err(error),
        };
        // A server that parses arguments hands over a cut call as a smaller object, or an empty one.
        if stop == Stop::Length
            && matches!(self.replay.layout.last(), Some(Piece::Call { .. }))
            && let Some(last) = self.calls.last_mut()
        {
            last.is_cut |= self.arguments_were_parsed || last.has_empty_object();
        }
        // Calls can be written side by side, so any of them may be the one that was cut short.
        let calls = self.calls.into_iter().filter_map(|call| call.finish(stop == Stop::Finished));
        let calls: Vec<_> = calls.collect();
        let mut reply = Reply::say(self.text).with_stop(stop).with_usage(self.usage);
        reply.replay = self.replay.store(origin, prefix, !calls.is_empty());
        (reply.reasoning, reply.calls) = (self.reasoning.into(), calls);
        Ok(reply)
    }
}
