//! Event streams, whose data goes through [`decode`] before rmcp reads it.

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use rmcp::model::{JsonRpcMessage, RequestId};
use sse_stream::{Error, Sse};

use super::decode::{self, MAX_MESSAGE_BYTES, TOO_LARGE};
use crate::lines::{Lines, TooLarge};

pub(super) type Events = BoxStream<'static, Result<Sse, Error>>;

/// The events that answer `request`.
pub(super) fn read(response: reqwest::Response, request: RequestId) -> Events {
    let mut parser = Parser::default();
    let chunks = response.bytes_stream().map_err(|error| Error::Body(error.into()));
    let events =
        chunks.map_ok(move |chunk| stream::iter(parser.feed(&chunk)).map(Ok)).try_flatten();
    decoded(events.boxed(), Some(request))
}

/// `events`, with one valid message in each that has any data. An error without an id is taken to
/// be for `request`.
pub(super) fn decoded(events: Events, request: Option<RequestId>) -> Events {
    let split = move |mut event: Sse| {
        let mut messages = decode::messages(event.data.take().unwrap_or_default().as_bytes());
        for message in &mut messages {
            if let JsonRpcMessage::Error(error) = message {
                error.id = error.id.take().or_else(|| request.clone());
            }
        }
        let data = messages.iter().map(|message| serde_json::to_string(message).ok());
        let mut events: Vec<_> = data.map(|data| Sse { data, ..event.clone() }).collect();
        if events.is_empty() {
            // Its id and retry time still count.
            events.push(event);
        }
        stream::iter(events).map(Ok)
    };
    events.map_ok(split).try_flatten().fuse().boxed()
}

/// The parser of `sse_stream` has no size limit, and fails on a stray byte.
#[derive(Default)]
struct Parser {
    lines: Lines,
    event: Sse,
}

impl Parser {
    fn feed(&mut self, chunk: &[u8]) -> Vec<Sse> {
        let (mut events, event) = (Vec::new(), &mut self.event);
        let fed = self.lines.feed(chunk, |line| {
            let (name, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value);
            match (name.trim_start_matches('\u{FEFF}'), &mut event.data) {
                _ if line.is_empty() => events.push(std::mem::take(event)),
                ("data", Some(data)) if data.len() + value.len() > MAX_MESSAGE_BYTES => {
                    return Err(TooLarge);
                }
                ("data", Some(data)) => data.extend(["\n", value]),
                ("data", None) => event.data = Some(value.into()),
                ("event", _) => event.event = Some(value.into()),
                ("id", _) => event.id = Some(value.into()),
                ("retry", _) => event.retry = value.parse().ok(),
                _ => {}
            }
            Ok(())
        });
        if let Err(TooLarge) = fed {
            // rmcp reads no further than this response.
            let data = serde_json::to_string(&decode::unreadable(None, TOO_LARGE)).ok();
            events.push(Sse { data, ..Sse::default() });
            *self = Self::default();
        }
        events
    }
}
