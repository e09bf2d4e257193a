//! A chat's events: a page of them, or a stream.

use std::sync::Arc;

use axum::http::{HeaderMap, Method};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use oda::{ErrorKind, Standing, Subscription, Update};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::openapi::Routes;
use crate::redact::Shown;
use crate::session::{Ids, Params, Session};
use crate::sse::{self, Frames};
use crate::{Caller, Detail, Problem};

pub(super) fn add(routes: &mut Routes) {
    routes
        .add(Method::GET, "/v1/chats/{id}/events", page)
        .named("listEvents", "Read the events of a chat or a helper")
        .query::<Range>()
        .json::<Events>(200);
    let last = json!({ "description": "Overrides `after`.", "type": "integer", "minimum": 0 });
    routes
        .add(Method::GET, "/v1/chats/{id}/stream", follow)
        .named("streamEvents", "Follow a chat or a helper: what is stored, then live")
        .query::<Start>()
        .header("Last-Event-ID", last)
        .events::<Streamed>();
}

#[derive(Deserialize, JsonSchema)]
struct Range {
    /// The `seq` of the last event that you have.
    after: Option<u64>,
    /// The most events to give. It is 1,000 unless set, and never more.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Start {
    /// The `seq` of the last event that you have.
    after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Events {
    /// Empty only at the end of the log.
    events: Vec<Shown>,
}

/// A stored event, which has an id, or a live one.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Streamed {
    Stored(Shown),
    Live(LiveEvent),
}

/// What a stream says besides the stored events. None of it is durable.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum LiveEvent {
    /// More of the reply that is being written.
    TextDelta { text: String },
    /// More of the model's reasoning.
    ReasoningDelta { text: String },
    /// The deltas since the last reply are void.
    Withdrawn,
    /// The chat's status and modes: once the stored events have been sent, and at each change.
    Standing(Standing),
    /// The chat was deleted, and the stream ends.
    Deleted,
}

async fn page(
    session: Session,
    ids: Ids,
    Params(Range { after, limit }): Params<Range>,
) -> Result<Response, Problem> {
    let chat = session.chat(ids.id())?;
    let records = chat.events(after.unwrap_or(0), limit.unwrap_or(usize::MAX)).await?;
    let events = records.into_iter().map(|record| session.caller.shown(record)).collect();
    session.json(&Events { events })
}

async fn follow(
    mut session: Session,
    ids: Ids,
    Params(Start { after }): Params<Start>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let last = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        let seq = id.to_str().ok().and_then(|id| id.parse().ok());
        seq.ok_or(Problem::malformed("Last-Event-ID must be the id of an event."))
    });
    let after = last.transpose()?.or(after).unwrap_or(0);
    session.permit.become_stream()?;
    let subscription = session.chat(ids.id())?.subscribe(after).await?;
    let (keep_alive, expiry) = (session.app().limits.keep_alive, session.caller.expiry());
    let events = stream::unfold(Some(Box::new((session, subscription))), async |following| {
        let mut following = following?;
        let (session, subscription) = &mut *following;
        match next_event(subscription, &session.caller).await {
            Ok(frames) => Some((frames, Some(following))),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Some((Frames::of(None, &Streamed::Live(LiveEvent::Deleted)), None))
            }
            Err(_) => None,
        }
    });
    Ok(sse::respond(events.take_until(expiry), keep_alive))
}

async fn next_event(updates: &mut Subscription, caller: &Caller) -> Result<Frames, oda::Error> {
    loop {
        let live = match updates.next().await? {
            Update::Event(record) => {
                let (seq, event) = (record.seq, caller.shown(Arc::unwrap_or_clone(record)));
                return Ok(Frames::of(Some(seq), &Streamed::Stored(event)));
            }
            Update::Text(text) => LiveEvent::TextDelta { text },
            Update::Reasoning(text) if caller.sees(Detail::Reasoning) => {
                LiveEvent::ReasoningDelta { text }
            }
            Update::Withdrawn => LiveEvent::Withdrawn,
            Update::Standing(standing) => LiveEvent::Standing(standing),
            _ => continue,
        };
        return Ok(Frames::of(None, &Streamed::Live(live)));
    }
}
