//! A request whose user is known.

use std::sync::Arc;

use aide::{OperationInput, UseApi};
use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use oda::{Chat, ChatId, NewChat, Runtime, Text};
use serde::Serialize;

use crate::app::App;
use crate::host::bearer_token;
use crate::limits::quotas::Permit;
use crate::{Caller, Detail, Problem};

pub(crate) const KEY_BYTES: usize = 255;

/// A response whose body counts against its user until it is sent. It is documented as a `T`.
pub(crate) type Counted<T> = UseApi<Response, T>;

/// The first argument of every handler that needs a user.
pub(crate) struct Session {
    pub(crate) app: Arc<App>,
    pub(crate) caller: Caller,
    /// Acts as the user.
    pub(crate) runtime: Runtime,
    pub(crate) permit: Permit,
    /// The `Idempotency-Key` of a POST.
    pub(crate) key: Option<Text>,
}

impl FromRequestParts<Arc<App>> for Session {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        if is_forged(request, app) {
            return Err(Problem::forbidden("Pages of that origin may not call this API."));
        }
        let caller = app.host.caller(request).await?;
        let permit = Permit::new(&app.quotas, &caller.user)?;
        let key = request.headers.get("idempotency-key").filter(|_| request.method == "POST");
        let key = key.map(idempotency_key).transpose()?;
        let runtime = app.runtime.as_user(caller.user.clone());
        Ok(Self { app: app.clone(), runtime, caller, permit, key })
    }
}

impl OperationInput for Session {}

/// Detects cross-site request forgery. A browser adds cookies to a write from any page, and sends no
/// preflight for a simple one.
fn is_forged(request: &Parts, app: &App) -> bool {
    let headers = &request.headers;
    let Some(origin) = headers.get(header::ORIGIN) else { return false };
    if request.method.is_safe() || bearer_token(headers).is_some() || app.origins.contains(origin) {
        return false;
    }
    match headers.get("sec-fetch-site") {
        Some(site) => site != "same-origin",
        None => {
            let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            authority.zip(headers.get(header::HOST)).is_none_or(|((_, from), to)| to != from)
        }
    }
}

fn idempotency_key(value: &HeaderValue) -> Result<Text, Problem> {
    let key = value.to_str().ok().filter(|key| (1..=KEY_BYTES).contains(&key.len()));
    key.map(Text::from).ok_or_else(|| {
        Problem::malformed(format!("An Idempotency-Key is 1 to {KEY_BYTES} ASCII characters."))
    })
}

impl Session {
    /// The runtime, under the request's idempotency key.
    pub(crate) fn once(&self) -> Runtime {
        self.key.clone().map_or_else(|| self.runtime.clone(), |key| self.runtime.once(key))
    }

    /// A chat or helper, under the request's idempotency key.
    pub(crate) fn chat(&self, id: &str) -> Result<Chat, Problem> {
        let id = id.parse().ok();
        let id = id.filter(|id: &ChatId| !id.is_helper() || self.caller.sees(Detail::Helpers));
        let chat = self.runtime.chat(id.ok_or(Problem::not_found("There is no such chat."))?);
        Ok(match &self.key {
            Some(key) => chat.once(key.clone()),
            None => chat,
        })
    }

    /// `chat` with the agent that the user asks for, or their default, as the host shapes it.
    pub(crate) async fn new_chat(
        &self,
        request: &Parts,
        agent: Option<&str>,
        chat: NewChat,
    ) -> Result<NewChat, Problem> {
        let agents = self.caller.open_agents(&self.runtime);
        let names: Vec<_> = agents.iter().map(|(name, _)| &**name).collect();
        if names.is_empty() {
            return Err(Problem::forbidden("No agent is open to you."));
        }
        let agent = agent.unwrap_or(names[0]);
        if !names.contains(&agent) {
            let detail = format!("There is no such agent. The agents are {}.", names.join(", "));
            return Err(Problem::invalid(detail));
        }
        self.app.host.new_chat(&self.caller, request, chat.agent(agent)).await
    }

    /// Reads from the store what a response will hold, once its user's turn has come.
    pub(crate) async fn fetch<T>(&self, read: impl Future<Output = T>) -> T {
        self.app.quotas.reads.run(Some(&self.caller.user), read).await
    }

    /// Answers a read with JSON.
    pub(crate) fn json<T: Serialize>(self, value: T) -> Result<Counted<Json<T>>, Problem> {
        let json = serde_json::to_vec(&value).expect("what the API shows has string keys only");
        self.bytes("application/json", json.into())
    }

    /// Answers a read with any body.
    pub(crate) fn bytes<T>(
        self,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<Counted<T>, Problem> {
        let body = self.permit.attach(body)?;
        let headers = [(header::CONTENT_TYPE, HeaderValue::from_static(media_type))];
        Ok((headers, body).into_response().into())
    }
}
