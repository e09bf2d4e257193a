//! Reads a response's body into a reply: an event stream, or plain JSON from a server that
//! does not stream.

use oda_chat::{Digest, Reply, Text, ToolSpec};

use super::assembler::Assembler;
use super::replay::LeftOut;
use super::sse::{self, Line, Lines};
use super::{Format, anthropic, chat, failure, responses};
use crate::model::{ModelError, ModelErrorKind, Progress};

/// The most objects and arrays in an event. Each takes far more memory once it is read.
const MAX_EVENT_VALUES: usize = 200_000;

/// How far a reply has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Writing,
    /// The server has said why the model stopped. More content may still add to `bytes`.
    Stopped {
        bytes: usize,
    },
    /// The server has sent its last event.
    Ended,
}

/// Reads the events of one format.
pub(super) trait Decoder: Send {
    /// Reads one JSON object. It changes nothing if the JSON is not whole.
    fn event(&mut self, json: &str, reply: &mut Assembler) -> Result<(), Fault>;
}

pub(super) enum Fault {
    Json(serde_json::Error),
    Server(ModelError),
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error)
    }
}

impl Fault {
    /// The server's own error, as JSON or text.
    pub(super) fn reported(error: &str) -> Self {
        Self::Server(failure::in_stream(error))
    }

    fn into_error(self) -> ModelError {
        let message = match self {
            Self::Server(error) => return error,
            Self::Json(error) if error.is_eof() => "broke off in the middle of an event",
            Self::Json(_) => "sent an event that is not the JSON of this API",
        };
        ModelError::new(ModelErrorKind::Transient, message)
    }
}

pub(super) struct ReplyStream<'a> {
    lines: Lines,
    events: Events<'a>,
}

struct Events<'a> {
    format: Box<dyn Decoder>,
    reply: Assembler<'a>,
    name: Name,
    /// JSON that began on an earlier line.
    unfinished: String,
    /// Whether that JSON is outside any event, where a blank line does not end it.
    bare: bool,
}

/// What the `event` field says of the data that follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Name {
    Unnamed,
    Error,
    Other,
}

impl<'a> ReplyStream<'a> {
    pub(super) fn new(api: Format, tools: &'a [ToolSpec], progress: &'a mut dyn Progress) -> Self {
        let format: Box<dyn Decoder> = match api {
            Format::OpenAi => Box::new(chat::Reader),
            Format::OpenAiResponses => Box::<responses::Reader>::default(),
            Format::Anthropic => Box::<anthropic::Reader>::default(),
        };
        let reply = Assembler::new(tools, progress);
        let events =
            Events { format, reply, name: Name::Unnamed, unfinished: String::new(), bare: false };
        Self { lines: Lines::default(), events }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<(), ModelError> {
        let fed = self.lines.feed(bytes, |line| self.events.line(line).map_err(Fault::into_error));
        self.events.reply.keep_alive();
        fed.map_err(|error| self.charge(error))
    }

    /// Gives `error` what the server has said that the reply used.
    pub(super) fn charge(&self, error: ModelError) -> ModelError {
        ModelError { usage: self.events.reply.usage(), ..error }
    }

    /// Keeps with the reply which files its request was the first to leave out.
    pub(super) fn note_left_out(&mut self, files: Vec<LeftOut>) {
        self.events.reply.replay.left_out = files;
    }

    pub(super) fn phase(&self) -> Phase {
        self.events.reply.phase()
    }

    /// Ends the body. `prefix` is the hash of the request, if reasoning is bound to it.
    pub(super) fn finish(
        mut self,
        origin: &Text,
        prefix: Option<Digest>,
    ) -> Result<Reply, ModelError> {
        let had_stopped = self.phase() != Phase::Writing;
        match self.events.line(&self.lines.rest()).and_then(|()| self.events.flush()) {
            Err(Fault::Json(_)) if had_stopped => {}
            last => last.map_err(|fault| self.charge(fault.into_error()))?,
        }
        let usage = self.events.reply.usage();
        self.events.reply.finish(origin, prefix).map_err(|error| ModelError { usage, ..error })
    }
}

impl Events<'_> {
    /// An event is read as soon as its JSON is whole, as not every server ends it with a blank line.
    fn line(&mut self, line: &str) -> Result<(), Fault> {
        if self.reply.phase() == Phase::Ended {
            return Ok(());
        }
        let continues = !self.unfinished.is_empty();
        match Line::parse(line) {
            Line::Blank if continues && self.bare => {}
            Line::Blank => {
                self.flush()?;
                self.name = Name::Unnamed;
            }
            Line::Event("error") => self.name = Name::Error,
            Line::Event("message" | "") => self.name = Name::Unnamed,
            Line::Event(_) => self.name = Name::Other,
            Line::Error(error) => return Err(Fault::reported(error)),
            Line::Data(more) | Line::Bare(more) if continues => {
                if self.unfinished.len() + more.len() > sse::MAX_EVENT_BYTES {
                    return Err(Fault::Server(sse::too_large()));
                }
                self.unfinished.extend(["\n", more]);
            }
            Line::Data(data) => self.begin(data, false)?,
            Line::Bare(json) if json.starts_with(['{', '[']) => self.begin(json, true)?,
            Line::Bare(_) | Line::Skipped => {}
        }
        Ok(())
    }

    fn begin(&mut self, data: &str, bare: bool) -> Result<(), Fault> {
        match self.data(data, bare) {
            Err(Fault::Json(error)) if error.is_eof() => {
                (self.unfinished, self.bare) = (data.to_owned(), bare);
                Ok(())
            }
            read => read,
        }
    }

    fn flush(&mut self) -> Result<(), Fault> {
        match std::mem::take(&mut self.unfinished) {
            data if data.is_empty() => Ok(()),
            data => self.data(&data, self.bare),
        }
    }

    fn data(&mut self, data: &str, bare: bool) -> Result<(), Fault> {
        if data.len() > MAX_EVENT_VALUES
            && memchr::memchr2_iter(b'{', b'[', data.as_bytes()).count() > MAX_EVENT_VALUES
        {
            let message = "sent an event with too many parts";
            return Err(Fault::Server(ModelError::new(ModelErrorKind::Fatal, message)));
        }
        let is_object = data.starts_with('{');
        if data == "[DONE]" {
            self.reply.end();
        } else if self.name == Name::Error || (bare && !is_object) {
            if is_object || bare {
                serde_json::from_str::<serde::de::IgnoredAny>(data)?;
            }
            return Err(Fault::reported(data));
        } else if is_object {
            self.format.event(data, &mut self.reply)?;
            self.reply.check_size().map_err(Fault::Server)?;
        } else if self.name == Name::Unnamed && data.contains('}') {
            // A word is a keep-alive, but this is the remains of content.
            return Err(Fault::Json(serde::de::Error::custom("not an object")));
        }
        Ok(())
    }
}
