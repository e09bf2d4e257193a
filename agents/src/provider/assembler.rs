//! The reply so far, in terms that all formats share.

use std::borrow::Cow;

use oda_chat::{Digest, Reply, Stop, Text, ToolSpec, Usage};
use serde_json::value::RawValue;

use super::calls::{self, Call, Fragment, Place};
use super::json::{Deltas, Loose};
use super::replay::{Piece, Replay};
use super::stream::{Fault, Phase};
use crate::line::one_line;
use crate::model::{ModelError, ModelErrorKind, Progress};

const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_CALLS: usize = 1024;
/// What each piece of a reply counts for besides its content.
const PIECE_BYTES: usize = 256;

pub(super) struct Assembler<'a> {
    tools: &'a [ToolSpec],
    progress: &'a mut dyn Progress,
    deltas: Deltas,
    text: String,
    reasoning: String,
    calls: Vec<Call>,
    stop: Option<Stop>,
    ended: bool,
    bytes: usize,
    pub(super) usage: Usage,
    pub(super) replay: Replay,
    /// The model has declined, whatever reason for stopping comes later.
    pub(super) refused: bool,
}

impl<'a> Assembler<'a> {
    pub(super) fn new(tools: &'a [ToolSpec], progress: &'a mut dyn Progress) -> Self {
        Self {
            tools,
            progress,
            deltas: Deltas::default(),
            text: String::new(),
            reasoning: String::new(),
            calls: Vec::new(),
            stop: None,
            ended: false,
            bytes: 0,
            usage: Usage::default(),
            replay: Replay::default(),
            refused: false,
        }
    }

    /// Starts a new block of text, which a provider may know by an id and a phase.
    pub(super) fn open_text(&mut self, id: Option<String>, phase: Option<String>) {
        self.bytes += PIECE_BYTES + id.iter().chain(&phase).map(String::len).sum::<usize>();
        self.replay.layout.push(Piece::Text { bytes: 0, id, phase });
    }

    /// Says whether there was any text in `delta`.
    pub(super) fn text(&mut self, delta: Loose) -> bool {
        let delta = self.deltas.decode(delta);
        self.write(&delta);
        !delta.is_empty()
    }

    /// Keeps what follows apart from the text so far.
    pub(super) fn new_paragraph(&mut self) {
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
        self.text.push_str(text);
        self.progress.text(text);
    }

    /// Returns the reasoning that was in `delta`.
    pub(super) fn reasoning<'d>(&mut self, delta: Loose<'d>) -> Cow<'d, str> {
        let delta = self.deltas.decode(delta);
        self.think(&delta);
        delta
    }

    /// Keeps what follows apart from the reasoning so far.
    pub(super) fn new_thought(&mut self) {
        if !self.reasoning.is_empty() && !self.reasoning.ends_with("\n\n") {
            self.think("\n\n");
        }
    }

    fn think(&mut self, text: &str) {
        if !text.is_empty() {
            self.bytes += text.len();
            self.reasoning.push_str(text);
            self.progress.reasoning(text);
        }
    }

    /// Keeps a block that only its provider can read, to be sent back in its place.
    pub(super) fn opaque(&mut self, block: Box<RawValue>) {
        self.count(PIECE_BYTES + block.get().len());
        self.replay.layout.push(Piece::Opaque(block));
    }

    /// Counts content that is kept elsewhere, and that shows the model to be at work.
    pub(super) fn count(&mut self, bytes: usize) {
        if bytes > 0 {
            self.bytes += bytes;
            self.progress.alive();
        }
    }

    pub(super) fn wrote_cache(&mut self, tokens: u64) {
        self.progress.wrote_cache(tokens);
    }

    /// Arguments as text, whether they came as a string or as the object itself.
    pub(super) fn arguments<'d>(&mut self, arguments: Loose<'d>) -> Cow<'d, str> {
        match arguments.escaped() {
            Some(_) => self.deltas.decode(arguments),
            None => arguments.raw().map_or("", RawValue::get).into(),
        }
    }

    /// Adds `fragment` to the call that it seems to belong to.
    pub(super) fn fragment(&mut self, fragment: &Fragment) {
        let Fragment { id, name, arguments, replay, .. } = fragment;
        let is_empty = id.is_empty() && name.is_empty() && arguments.is_empty() && replay.is_none();
        if is_empty || self.calls.len() > MAX_CALLS {
            return;
        }
        let at = match calls::place(&mut self.calls, fragment, self.tools) {
            Place::At(at) => at,
            Place::New => self.open_call(None),
            Place::Twin(other) => {
                let at = self.open_call(None);
                self.calls[at] = self.calls[other].twin();
                self.bytes += self.calls[at].bytes();
                at
            }
            Place::Nowhere => return,
        };
        self.add_to_call(at, fragment);
    }

    /// Starts a call, which a provider may know by the id of an item, and returns its position.
    pub(super) fn open_call(&mut self, item: Option<String>) -> usize {
        self.count(PIECE_BYTES + item.as_ref().map_or(0, String::len));
        self.replay.layout.push(Piece::Call { id: item });
        self.calls.push(Call::default());
        self.calls.len() - 1
    }

    pub(super) fn add_to_call(&mut self, at: usize, fragment: &Fragment) {
        let gained = self.calls[at].add(fragment);
        self.count(gained);
    }

    /// Takes `arguments`, unless they are empty, in place of those that came in pieces.
    pub(super) fn replace_arguments(&mut self, at: usize, arguments: &str) {
        if !arguments.is_empty() {
            self.bytes -= self.calls[at].clear_arguments();
            self.add_to_call(at, &Fragment { arguments, ..Fragment::default() });
        }
    }

    /// Notes why the model stopped, in any provider's words.
    pub(super) fn stop(&mut self, reason: &str) -> Result<(), Fault> {
        const MAX_REASON_CHARACTERS: usize = 60;
        let stop = match &*reason.to_ascii_lowercase() {
            "" | "null" => return Ok(()),
            "stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "stop_sequence"
            | "eos" | "eos_token" | "completed" => Stop::Finished,
            "length"
            | "max_tokens"
            | "max_output_tokens"
            | "model_length"
            | "model_context_window_exceeded" => Stop::Length,
            "content_filter" | "refusal" | "safety" | "sensitive" => Stop::Refusal,
            "error" | "network_error" | "insufficient_system_resource" => {
                return Err(Fault::reported(&format!("the reply ended with {reason}")));
            }
            _ => Stop::Other(one_line(reason, MAX_REASON_CHARACTERS).into()),
        };
        if matches!(self.stop, None | Some(Stop::Finished)) {
            self.stop = Some(stop);
        }
        Ok(())
    }

    /// Notes the stream's last event.
    pub(super) fn end(&mut self) {
        self.ended = true;
    }

    /// Whether no content has come yet.
    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(super) fn phase(&self) -> Phase {
        match self.stop {
            _ if self.ended => Phase::Ended,
            Some(_) => Phase::Stopped { bytes: self.bytes },
            None => Phase::Writing,
        }
    }

    pub(super) fn check_size(&self) -> Result<(), ModelError> {
        let message = if self.bytes > MAX_REPLY_BYTES {
            format!("sent a reply of more than {} MiB", MAX_REPLY_BYTES >> 20)
        } else if self.calls.len() > MAX_CALLS {
            format!("sent more than {MAX_CALLS} calls in one reply")
        } else {
            return Ok(());
        };
        Err(ModelError::new(ModelErrorKind::Fatal, message))
    }

    pub(super) fn finish(self, origin: &Text, prefix: Option<Digest>) -> Result<Reply, ModelError> {
        let failed = |message| Err(ModelError::new(ModelErrorKind::Transient, message));
        let stop = match self.stop {
            None if !self.ended => {
                return failed("closed the stream before the reply was complete");
            }
            None if self.text.is_empty() && self.calls.is_empty() => {
                return failed("ended the stream with no reply");
            }
            _ if self.refused => Stop::Refusal,
            stop => stop.unwrap_or_default(),
        };
        // Calls can be written side by side, so any of them may be the one that was cut short.
        let calls = self.calls.into_iter().filter_map(|call| call.finish(stop == Stop::Finished));
        let calls: Vec<_> = calls.collect();
        let mut reply = Reply::say(self.text).with_stop(stop).with_usage(self.usage);
        reply.replay = self.replay.store(origin, prefix, !calls.is_empty());
        (reply.reasoning, reply.calls) = (self.reasoning.into(), calls);
        Ok(reply)
    }
}
