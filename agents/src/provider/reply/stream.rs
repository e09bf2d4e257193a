//! Reads a response's body into a reply: an event stream, or plain JSON from a server that
//! does not stream.

use std::future::poll_fn;
use std::pin::pin;

use oda_chat::{Digest, Reply, Text};

use super::assembler::{Assembler, Phase};
use crate::lines::{Lines, MAX_EVENT_BYTES, TooLarge};
use crate::model::{ModelError, ModelErrorKind};
use crate::provider::failure;

/// The most objects and arrays in an event. Each takes far more memory once it is read.
const MAX_EVENT_VALUES: usize = 200_000;

/// Reads the events of one format.
pub(crate) trait Decoder: Send {
    /// Reads one JSON object. It changes nothing if the JSON is not whole.
    fn event(&mut self, json: &str, reply: &mut Assembler) -> Result<(), DecodeError>;
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) enum DecodeError {
    Json(#[from] serde_json::Error),
    Server(#[from] ModelError),
}

impl From<TooLarge> for DecodeError {
    fn from(TooLarge: TooLarge) -> Self {
        let message = format!("sent an event of more than {} MiB", MAX_EVENT_BYTES >> 20);
        Self::Server(ModelError::new(ModelErrorKind::Fatal, message))
    }
}

impl DecodeError {
    /// The server's own error, as JSON or text.
    pub(crate) fn reported(error: &str) -> Self {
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

pub(crate) struct ReplyStream<'a> {
    lines: Lines,
    format: Box<dyn Decoder>,
    reply: Assembler<'a>,
    name: EventName,
    unfinished: Option<Unfinished>,
}

/// JSON that began on an earlier line.
struct Unfinished {
    json: String,
    /// Whether it is outside any event, where a blank line does not end it.
    is_bare: bool,
}

/// What the `event` field says of the data that follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EventName {
    Unnamed,
    Error,
    Other,
}

impl<'a> ReplyStream<'a> {
    pub(crate) fn new(format: Box<dyn Decoder>, reply: Assembler<'a>) -> Self {
        Self { lines: Lines::default(), format, reply, name: EventName::Unnamed, unfinished: None }
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Result<(), ModelError> {
        let mut lines = std::mem::take(&mut self.lines);
        let fed = lines.feed(bytes, |line| self.line(line));
        self.lines = lines;
        self.reply.keep_alive();
        fed.map_err(|error| self.charge(error.into_error()))
    }

    /// Gives `error` what the server has said that the reply used.
    pub(crate) fn charge(&mut self, error: ModelError) -> ModelError {
        self.reply.show();
        ModelError { usage: self.reply.usage(), ..error }
    }

    /// Waits for `next`. Unless that is ready at once, what has been fed is shown first.
    pub(crate) async fn show_while<T>(&mut self, next: impl Future<Output = T>) -> T {
        let mut next = pin!(next);
        poll_fn(|context| {
            let polled = next.as_mut().poll(context);
            if polled.is_pending() {
                self.reply.show();
            }
            polled
        })
        .await
    }

    pub(crate) fn phase(&self) -> Phase {
        self.reply.phase()
    }

    /// Ends the body. `prefix` is the hash of the request, if reasoning is bound to it.
    pub(crate) fn finish(
        mut self,
        origin: &Text,
        prefix: Option<Digest>,
    ) -> Result<Reply, ModelError> {
        let had_stopped = self.phase() != Phase::Writing;
        match self.line(&self.lines.rest()).and_then(|()| self.flush()) {
            Err(DecodeError::Json(_)) if had_stopped => {}
            last => last.map_err(|fault| self.charge(fault.into_error()))?,
        }
        let usage = self.reply.usage();
        self.reply.finish(origin, prefix).map_err(|error| ModelError { usage, ..error })
    }
    /// An event is read as soon as its JSON is whole, as not every server ends it with a blank line.
    fn line(&mut self, line: &str) -> Result<(), DecodeError> {
        if self.reply.phase() == Phase::Ended {
            return Ok(());
        }
        let line = line.trim_start_matches('\u{feff}').trim_ascii();
        match line.split_once(':').map(|(field, value)| (field, value.trim_ascii())) {
            None if line.is_empty() => return self.end_event(),
            Some(("data", data)) if !data.is_empty() && !data.starts_with(':') => {
                return self.add(data, false);
            }
            // A comment, or a field that is of no use here.
            Some(("" | "data" | "id" | "retry", _)) => {}
            Some(("event", "error")) => self.name = EventName::Error,
            Some(("event", "message" | "")) => self.name = EventName::Unnamed,
            Some(("event", _)) => self.name = EventName::Other,
            // A field of llama.cpp's own.
            Some(("error", error)) => return Err(DecodeError::reported(error)),
            // No part of the format, but perhaps plain JSON.
            _ if self.unfinished.is_some() || line.starts_with(['{', '[']) => {
                return self.add(line, true);
            }
            _ => {}
        }
        Ok(())
    }

    fn end_event(&mut self) -> Result<(), DecodeError> {
        if self.unfinished.as_ref().is_none_or(|rest| !rest.is_bare) {
            self.flush()?;
            self.name = EventName::Unnamed;
        }
        Ok(())
    }

    fn add(&mut self, data: &str, is_bare: bool) -> Result<(), DecodeError> {
        if let Some(Unfinished { json, .. }) = &mut self.unfinished {
            json.extend(["\n", data]);
            return if json.len() > MAX_EVENT_BYTES { Err(TooLarge.into()) } else { Ok(()) };
        }
        match self.data(data, is_bare) {
            Err(DecodeError::Json(error)) if error.is_eof() => {
                self.unfinished = Some(Unfinished { json: data.to_owned(), is_bare });
                Ok(())
            }
            read => read,
        }
    }

    fn flush(&mut self) -> Result<(), DecodeError> {
        self.unfinished.take().map_or(Ok(()), |rest| self.data(&rest.json, rest.is_bare))
    }

    fn data(&mut self, data: &str, is_bare: bool) -> Result<(), DecodeError> {
        if data.len() > MAX_EVENT_VALUES
            && memchr::memchr2_iter(b'{', b'[', data.as_bytes()).count() > MAX_EVENT_VALUES
        {
            let message = "sent an event with too many parts";
            return Err(ModelError::new(ModelErrorKind::Fatal, message).into());
        }
        let is_object = data.starts_with('{');
        if data == "[DONE]" {
            self.reply.end();
        } else if self.name == EventName::Error || (is_bare && !is_object) {
            if is_object || is_bare {
                serde_json::from_str::<serde::de::IgnoredAny>(data)?;
            }
            return Err(DecodeError::reported(data));
        } else if is_object {
            self.format.event(data, &mut self.reply)?;
            self.reply.check_size()?;
        } else if self.name == EventName::Unnamed && data.contains('}') {
            // A bare word is a keep-alive, but a closing brace is the end of a damaged event.
            return Err(DecodeError::Json(serde::de::Error::custom("not an object")));
        }
        Ok(())
    }
}
