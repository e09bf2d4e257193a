//! Opening, listing, reading, forking and deleting chats.

use axum::Json;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::NoContent;
use bytes::Bytes;
use oda::{Access, ChatId, ChatSummary, ChatView, NewChat};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paging::{Paging, damaged};
use crate::Problem;
use crate::request::{Counted, Ids, JsonBody, Params, SMALL_BYTES, Session};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OpenChat {
    /// One of `GET /v1/agents`. The default is the first.
    agent: Option<String>,
    /// The agent's ceiling, which is the default, or less.
    access: Option<Access>,
    /// False if nobody can answer, so that reviews, approvals and questions fail at once.
    attended: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Fork {
    /// Copies up to the last point between steps that is not past this event. The default is all.
    seq: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Chats {
    chats: Vec<ChatSummary>,
    /// The cursor of the next page, or null.
    next: Option<String>,
    /// The chats that belong in this page but cannot be read. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    damaged: Vec<ChatId>,
}

type Created = (StatusCode, Json<ChatView>);

fn created(session: &Session, view: ChatView) -> Created {
    (StatusCode::CREATED, Json(session.caller.viewer().view(view)))
}

pub(super) async fn open(
    mut session: Session,
    request: Parts,
    body: JsonBody<OpenChat>,
) -> Result<Created, Problem> {
    let OpenChat { agent, access, attended } = session.read(body, SMALL_BYTES).await?;
    let mut chat = NewChat::new();
    if let Some(access) = access {
        chat = chat.access(access);
    }
    if attended == Some(false) {
        chat = chat.unattended();
    }
    let chat = session.new_chat(&request, agent.as_deref(), chat).await?;
    Ok(created(&session, session.once().open_and_view(chat).await?))
}

pub(super) async fn fork(
    mut session: Session,
    ids: Ids,
    body: JsonBody<Fork>,
) -> Result<Created, Problem> {
    let Fork { seq } = session.read(body, SMALL_BYTES).await?;
    Ok(created(&session, session.chat(ids.get("id"))?.fork_and_view(seq).await?))
}

pub(super) async fn list(
    session: Session,
    Params(paging): Params<Paging>,
) -> Result<Counted<Json<Chats>>, Problem> {
    let page = session.fetch(session.runtime.chats(paging.cursor(), paging.limit())).await?;
    let chats = page.items.into_iter().map(|chat| session.caller.viewer().summary(chat)).collect();
    session.json(Chats { chats, next: page.next, damaged: damaged(page.damaged) })
}

pub(super) async fn read(session: Session, ids: Ids) -> Result<Counted<Json<ChatView>>, Problem> {
    let view = session.chat(ids.get("id"))?.view().await?;
    let view = session.caller.viewer().view(view);
    session.json(view)
}

pub(super) async fn delete(session: Session, ids: Ids) -> Result<NoContent, Problem> {
    session.chat(ids.get("id"))?.delete().await?;
    Ok(NoContent)
}

/// People, models and tools wrote these bytes, so a browser may only save them.
pub(super) async fn content(session: Session, ids: Ids) -> Result<Counted<Bytes>, Problem> {
    let digest =
        ids.get("digest").parse().or(Err(Problem::not_found("The chat has no such content.")))?;
    let content = session.fetch(session.chat(ids.get("id"))?.content(digest)).await?;
    let mut response = session.bytes("application/octet-stream", content)?;
    response.headers_mut().extend([
        (header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment")),
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'")),
    ]);
    Ok(response)
}
