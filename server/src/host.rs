//! The application's side of the API: who calls, and what their chats are opened with.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use oda::NewChat;

use crate::{Caller, Problem};

/// The application that serves the API. Implement it with [`oda::async_trait`].
#[async_trait]
pub trait Host: Send + Sync + 'static {
    /// Says who sent a request. What the application's own middleware found out is in
    /// `request.extensions`.
    async fn caller(&self, request: &Parts) -> Result<Caller, Problem>;

    /// Has the last word on a chat that `caller` opens: its metadata, workspace, decider or access.
    /// For AG-UI it is called for the first run of a thread.
    async fn new_chat(
        &self,
        caller: &Caller,
        request: &Parts,
        chat: NewChat,
    ) -> Result<NewChat, Problem> {
        let _ = (caller, request);
        Ok(chat)
    }
}

/// A [`Host`] with a fixed set of bearer tokens.
#[derive(Clone, derive_more::Debug)]
pub struct Tokens {
    // Only hashes are compared, in constant time, so timing tells nothing of any token.
    #[debug(skip)]
    callers: HashMap<blake3::Hash, Caller>,
}

impl Tokens {
    /// Each token with the caller that it stands for. An empty token never signs anyone in.
    pub fn new(tokens: impl IntoIterator<Item = (impl AsRef<str>, Caller)>) -> Self {
        let hash = |token: &str| blake3::hash(token.trim_ascii().as_bytes());
        let callers = tokens.into_iter().map(|(token, mut caller)| {
            caller.valid_for.get_or_insert(Duration::MAX);
            (hash(token.as_ref()), caller)
        });
        Self { callers: callers.collect() }
    }
}

#[async_trait]
impl Host for Tokens {
    async fn caller(&self, request: &Parts) -> Result<Caller, Problem> {
        let token = bearer_token(&request.headers)
            .ok_or_else(|| Problem::unauthorized("Send the header Authorization: Bearer TOKEN."))?;
        let caller = self.callers.get(&blake3::hash(token)).cloned();
        caller.ok_or_else(|| Problem::unauthorized("The token is not valid."))
    }
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"Bearer ";
    let value = headers.get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, token) = value.split_at_checked(SCHEME.len())?;
    Some(token.trim_ascii())
        .filter(|token| scheme.eq_ignore_ascii_case(SCHEME) && !token.is_empty())
}
