//! The inbox, and decisions.

use axum::Json;
use axum::body::Body;
use axum::http::Method;
use axum::response::Response;
use oda::{ChatId, Decision, Request};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Nothing, Paging, damaged};
use crate::Problem;
use crate::body::text_bytes;
use crate::openapi::Routes;
use crate::session::{Ids, Params, Session};

pub(super) fn add(routes: &mut Routes) {
    routes
        .add(Method::GET, "/v1/requests", inbox)
        .named("listRequests", "List all that waits for you, across chats")
        .query::<Paging>()
        .json::<Requests>(200);
    routes
        .add(Method::POST, "/v1/requests/{id}/decision", decide)
        .named("decide", "Answer a review, an approval or a question")
        .body::<Decision>()
        .json::<Nothing>(200);
}

#[derive(Serialize, JsonSchema)]
struct Requests {
    requests: Vec<Request>,
    /// The cursor of the next page, or null.
    next: Option<String>,
    /// The chats that belong in this page but cannot be read. Left out if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    damaged: Vec<ChatId>,
}

async fn inbox(session: Session, Params(paging): Params<Paging>) -> Result<Response, Problem> {
    let page = session.runtime.requests(paging.cursor(), paging.limit()).await?;
    session.json(&Requests {
        requests: page.items,
        next: page.next,
        damaged: damaged(page.damaged),
    })
}

async fn decide(mut session: Session, ids: Ids, body: Body) -> Result<Json<Nothing>, Problem> {
    let request = ids.parse("id", "There is no such request.")?;
    let decision: Decision = session.read(body, text_bytes(session.runtime.limits())).await?;
    session.once().decide(request, decision).await?;
    Ok(Json(Nothing {}))
}
