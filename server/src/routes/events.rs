//! A chat's events: a page of them, or a stream.

use axum::Json;
use axum::http::HeaderMap;
use futures_util::{StreamExt, stream};
use oda::model::Wait;
use oda::{ErrorKind, Standing, Subscription, Update};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::redact::Shown;
use crate::request::{Counted, Ids, Params, Session};
use crate::sse::{self, EventStream, Frames};
use crate::{Caller, Detail, Problem};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct Range {
    /// The `seq` of the last event that you have.
    after: Option<u64>,
    /// The most events to give. It is 1,000 unless set, and never more.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(super) struct Start {
    /// The `seq` of the last event that you have.
    after: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Events {
    /// Empty only at the end of the log.
    events: Vec<Shown>,
}

/// A stored event, which has an id, or a live one.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Streamed {
    Stored(Shown),
    Live(LiveEvent),
}

/// What a stream says besides the stored events. None of it is durable.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum LiveEvent {
    /// More of the reply that is being written.
    TextDelta { text: String },
    /// More of the model's reasoning.
    ReasoningDelta { text: String },
    /// The deltas since the last reply are void.
    Withdrawn,
    /// The request to the model waits for its turn, or with a null reason no longer does.
    ModelWait { reason: Option<Wait> },
    /// The chat's status and modes: once the stored events have been sent, and at each change.
    Standing(Standing),
    /// The chat was deleted, and the stream ends.
    Deleted,
}

pub(super) async fn page(
    session: Session,
    ids: Ids,
    Params(Range { after, limit }): Params<Range>,
) -> Result<Counted<Json<Events>>, Problem> {
    let chat = session.chat(ids.get("id"))?;
    let records =
        session.fetch(chat.events(after.unwrap_or(0), limit.unwrap_or(usize::MAX))).await?;
    let events = records.iter().map(|record| Shown::to(session.caller.viewer(), record)).collect();
    session.json(Events { events })
}

pub(super) async fn follow(
    mut session: Session,
    ids: Ids,
    Params(Start { after }): Params<Start>,
    headers: HeaderMap,
) -> Result<EventStream<Streamed>, Problem> {
    let last = headers.get("last-event-id").filter(|id| !id.is_empty()).map(|id| {
        let seq = id.to_str().ok().and_then(|id| id.parse().ok());
        seq.ok_or(Problem::malformed("Last-Event-ID must be the id of an event."))
    });
    let after = last.transpose()?.or(after).unwrap_or(0);
    session.permit.become_stream()?;
    let subscription = session.chat(ids.get("id"))?.subscribe(after).await?;
    let (quotas, user) = (session.app.quotas.clone(), session.caller.user.clone());
    let expiry = session.caller.expiry();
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
    Ok(sse::respond(events.take_until(expiry), quotas, user))
}

async fn next_event(updates: &mut Subscription, caller: &Caller) -> Result<Frames, oda::Error> {
    loop {
        let live = match updates.next().await? {
            Update::Event(record) => {
                let (seq, event) = (record.seq, Shown::to(caller.viewer(), &record));
                return Ok(Frames::of(Some(seq), &Streamed::Stored(event)));
            }
            Update::Text(text) => LiveEvent::TextDelta { text },
            Update::Reasoning(text) if caller.sees(Detail::Reasoning) => {
                LiveEvent::ReasoningDelta { text }
            }
            Update::Withdrawn => LiveEvent::Withdrawn,
            Update::ModelWait(reason) => LiveEvent::ModelWait { reason },
            Update::Standing(standing) => LiveEvent::Standing(standing),
            _ => continue,
        };
        return Ok(Frames::of(None, &Streamed::Live(live)));
    }
}
