//! Server-sent events.
//!
//! axum's `Sse` makes a chunk of each event. Replaying a log through it measured 2.3 times the CPU
//! of the batches here when mounted, and 3.3 times under [`Api::serve`](crate::Api::serve).

use std::convert::Infallible;
use std::io::Write;
use std::marker::PhantomData;
use std::sync::Arc;

use aide::generate::GenContext;
use aide::openapi::{self, Operation, StatusCode};
use aide::{OperationOutput, UseApi};
use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use oda::Text;
use schemars::{JsonSchema, json_schema};
use serde::Serialize;

use crate::limits::quotas::Quotas;

pub(crate) const MEDIA_TYPE: &str = "text/event-stream";
pub(crate) const COMMENT: &[u8] = b":\n\n";
/// Events that are ready together are sent together, up to this size.
const BATCH_BYTES: usize = 64 << 10;

/// Events that are sent together.
#[derive(Default)]
pub(crate) struct Frames(Vec<u8>);

impl Frames {
    pub(crate) fn of(id: Option<u64>, data: &impl Serialize) -> Self {
        let mut frames = Self::default();
        frames.push(id, data);
        frames
    }

    /// Adds an event. JSON escapes every line break, so its data is one line.
    pub(crate) fn push(&mut self, id: Option<u64>, data: &impl Serialize) {
        self.0.reserve(256);
        if let Some(id) = id {
            writeln!(self.0, "id: {id}").expect("writing to memory succeeds");
        }
        self.0.extend_from_slice(b"data: ");
        serde_json::to_writer(&mut self.0, data).expect("events have string keys only");
        self.0.extend_from_slice(b"\n\n");
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Sends `events` to `user`, with a comment whenever they are silent for `keep_alive`. They are made
/// only as fast as the client reads. Past a limit on bytes, a comment says so and the stream ends.
pub(crate) fn respond<T>(
    events: impl Stream<Item = Frames> + Send + 'static,
    quotas: Arc<Quotas>,
    user: Text,
) -> EventStream<T> {
    let keep_alive = quotas.limits.keep_alive;
    let chunks =
        stream::unfold(Some((Box::pin(events.fuse()), quotas, user)), move |open| async move {
            let (mut events, quotas, user) = open?;
            let mut chunk = match tokio::time::timeout(keep_alive, events.next()).await {
                Ok(frames) => frames?.0,
                Err(_) => COMMENT.to_vec(),
            };
            while chunk.len() < BATCH_BYTES
                && let Some(Some(more)) = events.next().now_or_never()
            {
                chunk.extend_from_slice(&more.0);
            }
            Some(match quotas.count_chunk(&user, chunk) {
                Ok(chunk) => (Ok::<_, Infallible>(chunk), Some((events, quotas, user))),
                Err(problem) => (Ok(format!(": {problem}\n\n").into()), None),
            })
        });
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE)),
        // Without it, nginx holds events back.
        (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
    ];
    (headers, Body::from_stream(chunks)).into_response().into()
}

/// A response of events, whose data is the JSON of a `T`.
pub(crate) type EventStream<T> = UseApi<Response, EventsOf<T>>;

pub(crate) struct EventsOf<T>(PhantomData<T>);

impl<T: JsonSchema> OperationOutput for EventsOf<T> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        _: &mut Operation,
    ) -> Vec<(Option<StatusCode>, openapi::Response)> {
        let data = json_schema!({
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": context.schema.subschema_for::<T>(),
        });
        let event = json_schema!({ "type": "object", "properties": { "id": { "type": "string" }, "data": data } });
        let response = crate::openapi::response("Server-sent events.", MEDIA_TYPE, event);
        vec![(Some(StatusCode::Code(200)), response)]
    }
}
