//! The inbox, and decisions.

use axum::Json;
use oda::{ChatId, Decision, Request};
use schemars::JsonSchema;
use serde::Serialize;

use super::messages::Nothing;
use super::paging::{Paging, damaged};
use crate::Problem;
use crate::request::{Counted, Ids, JsonBody, Params, Session, text_bytes};

#[derive(Serialize, JsonSchema)]
pub(super) struct Requests {
    requests: Vec<Request>,
    /// The cursor of the next page, or null.
    next: Option<String>,
    /// The chats that belong in this page but cannot be read. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    damaged: Vec<ChatId>,
}

pub(super) async fn inbox(
    session: Session,
    Params(paging): Params<Paging>,
) -> Result<Counted<Json<Requests>>, Problem> {
    let page = session.fetch(session.runtime.requests(paging.cursor(), paging.limit())).await?;
    session.json(Requests { requests: page.items, next: page.next, damaged: damaged(page.damaged) })
}

pub(super) async fn decide(
    mut session: Session,
    ids: Ids,
    body: JsonBody<Decision>,
) -> Result<Json<Nothing>, Problem> {
    let request = ids.get("id").parse().or(Err(Problem::not_found("There is no such request.")))?;
    let decision = session.read(body, text_bytes(session.runtime.limits())).await?;
    session.once().decide(request, decision).await?;
    Ok(Json(Nothing {}))
}
