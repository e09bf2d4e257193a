//! A request whose caller is known.

use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use oda::{Chat, ChatId, NewChat, Runtime, Text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::App;
use crate::host::bearer_token;
use crate::limits::Permit;
use crate::{Caller, Detail, Problem};

pub(crate) const KEY_BYTES: usize = 255;

/// The first argument of every handler that needs a caller.
pub(crate) struct Session {
    pub(crate) caller: Caller,
    /// Acts as the caller.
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
        let permit = Permit::new(app, &caller.user)?;
        let key = request.headers.get("idempotency-key").filter(|_| request.method == "POST");
        let key = key.map(idempotency_key).transpose()?;
        Ok(Self { runtime: app.runtime.as_user(caller.user.clone()), caller, permit, key })
    }
}

/// A browser adds cookies to a write from any page, and asks no permission for a simple one.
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
    pub(crate) fn app(&self) -> &App {
        &self.permit.app
    }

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

    /// `chat` with the agent that the caller asks for, or their default, as the host shapes it.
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
        self.app().host.new_chat(&self.caller, request, chat.agent(agent)).await
    }

    /// Answers a read with JSON.
    pub(crate) fn json(self, value: &impl Serialize) -> Result<Response, Problem> {
        let json = serde_json::to_vec(value).expect("what the API shows has string keys only");
        self.bytes("application/json", json.into())
    }

    /// Answers a read with a body, which counts against the caller until the client has taken it.
    pub(crate) fn bytes(
        mut self,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<Response, Problem> {
        struct Counted {
            body: Bytes,
            _permit: Permit,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }
        self.permit.hold_more(body.len())?;
        let body = Bytes::from_owner(Counted { body, _permit: self.permit });
        Ok(([(header::CONTENT_TYPE, HeaderValue::from_static(media_type))], body).into_response())
    }
}

/// The parameters of the route's path. They are found by name, as a host's prefix may add its own.
pub(crate) struct Ids(Vec<(String, String)>);

impl<S: Send + Sync> FromRequestParts<S> for Ids {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self, Problem> {
        let found = Path::from_request_parts(request, state).await;
        found.map(|Path(ids)| Self(ids)).map_err(|_| Problem::not_found("Nothing has that id."))
    }
}

impl Ids {
    fn get(&self, name: &str) -> &str {
        self.0.iter().rfind(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn id(&self) -> &str {
        self.get("id")
    }

    pub(crate) fn parse<T: FromStr>(
        &self,
        name: &str,
        missing: &'static str,
    ) -> Result<T, Problem> {
        self.get(name).parse().map_err(|_| Problem::not_found(missing))
    }
}

/// The query string.
pub(crate) struct Params<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&request.uri);
        query.map(|Query(query)| Self(query)).map_err(|error| Problem::malformed(error.body_text()))
    }
}
