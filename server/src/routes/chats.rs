//! Opening, listing, reading, forking and deleting chats.

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use oda::{Access, ChatId, ChatSummary, ChatView, NewChat};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Paging, damaged};
use crate::Problem;
use crate::body::SMALL_BYTES;
use crate::openapi::Routes;
use crate::session::{Ids, Params, Session};

const BYTES: &str = "application/octet-stream";

pub(super) fn add(routes: &mut Routes) {
    routes
        .add(Method::POST, "/v1/chats", open)
        .named("openChat", "Open a chat")
        .body::<OpenChat>()
        .json::<ChatView>(201);
    routes
        .add(Method::GET, "/v1/chats", list)
        .named("listChats", "List your chats, newest first")
        .query::<Paging>()
        .json::<Chats>(200);
    routes
        .add(Method::GET, "/v1/chats/{id}", read)
        .named("getChat", "Read a chat or a helper")
        .json::<ChatView>(200);
    routes
        .add(Method::DELETE, "/v1/chats/{id}", delete)
        .named("deleteChat", "Delete a chat, with its helpers and attachments")
        .no_content();
    routes
        .add(Method::POST, "/v1/chats/{id}/fork", fork)
        .named("forkChat", "Copy a chat as it was between two steps")
        .body::<Fork>()
        .json::<ChatView>(201);
    routes
        .add(Method::GET, "/v1/chats/{id}/content/{digest}", content)
        .named("getContent", "Download an attachment or a long output")
        .answer::<serde_json::Value>(200, BYTES, "The bytes.");
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OpenChat {
    /// One of `GET /v1/agents`. The default is the first.
    agent: Option<String>,
    /// The agent's ceiling, which is the default, or less.
    access: Option<Access>,
    /// False if nobody can answer, so that reviews, approvals and questions fail at once.
    attended: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fork {
    /// Copies up to the last point between steps that is not past this event. The default is all.
    seq: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Chats {
    chats: Vec<ChatSummary>,
    /// The cursor of the next page, or null.
    next: Option<String>,
    /// The chats that belong in this page but cannot be read. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    damaged: Vec<ChatId>,
}

type Created = (StatusCode, Json<ChatView>);

fn created(session: &Session, mut view: ChatView) -> Created {
    session.caller.redact_view(&mut view);
    (StatusCode::CREATED, Json(view))
}

async fn open(mut session: Session, request: Request) -> Result<Created, Problem> {
    let (request, body) = request.into_parts();
    let OpenChat { agent, access, attended } = session.read(body, SMALL_BYTES).await?;
    let mut chat = access.into_iter().fold(NewChat::new(), NewChat::access);
    if attended == Some(false) {
        chat = chat.unattended();
    }
    let chat = session.new_chat(&request, agent.as_deref(), chat).await?;
    Ok(created(&session, session.once().open_and_view(chat).await?))
}

async fn fork(mut session: Session, ids: Ids, body: Body) -> Result<Created, Problem> {
    let Fork { seq } = session.read(body, SMALL_BYTES).await?;
    Ok(created(&session, session.chat(ids.id())?.fork_and_view(seq).await?))
}

async fn list(session: Session, Params(paging): Params<Paging>) -> Result<Response, Problem> {
    let mut page = session.runtime.chats(paging.cursor(), paging.limit()).await?;
    page.items.iter_mut().for_each(|chat| session.caller.redact_summary(chat));
    session.json(&Chats { chats: page.items, next: page.next, damaged: damaged(page.damaged) })
}

async fn read(session: Session, ids: Ids) -> Result<Response, Problem> {
    let mut view = session.chat(ids.id())?.view().await?;
    session.caller.redact_view(&mut view);
    session.json(&view)
}

async fn delete(session: Session, ids: Ids) -> Result<StatusCode, Problem> {
    session.chat(ids.id())?.delete().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// People, models and tools wrote these bytes, so a browser may only save them.
async fn content(session: Session, ids: Ids) -> Result<Response, Problem> {
    let digest = ids.parse("digest", "The chat has no such content.")?;
    let content = session.chat(ids.id())?.content(digest).await?;
    let mut response = session.bytes(BYTES, content)?;
    response.headers_mut().extend([
        (header::CONTENT_DISPOSITION, HeaderValue::from_static("attachment")),
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'")),
    ]);
    Ok(response)
}
