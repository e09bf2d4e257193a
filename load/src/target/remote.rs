//! Running servers, through the HTTP API.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use oda::{Access, ChatId, Decision, Record, RequestId, Text};
use reqwest::Body;
use serde::Deserialize;
use serde_json::json;
use sse_stream::SseStream;

use super::http::{Action, Backoff, Http, connection_failure, parse};
use super::{Need, Page, Stream, StreamItem, Target, TrackedChat};
use crate::error::Failure;

pub(crate) struct Remote {
    http: Arc<Http>,
    /// The most access that chats are opened with, unless they may have all of the agent's.
    max_access: Option<Access>,
    /// Set once the agent's ceiling turns out to be below `ask`.
    is_read_only: AtomicBool,
}

/// The item of a stream or a page. A host may hide an event, all but its number.
#[derive(Deserialize)]
#[serde(untagged)]
enum Item {
    Record(Record),
    Other {
        seq: Option<u64>,
        #[serde(rename = "type")]
        kind: String,
    },
}

impl Remote {
    pub(crate) fn new(http: Http, max_access: Option<Access>) -> Self {
        Self { http: Arc::new(http), max_access, is_read_only: AtomicBool::new(false) }
    }

    async fn open_with(
        &self,
        index: u32,
        agent: Option<&Text>,
        access: Option<Access>,
    ) -> Result<ChatId, Failure> {
        #[derive(Deserialize)]
        struct Opened {
            id: ChatId,
        }
        let body = json!({ "agent": agent, "access": access });
        let key = if access == Some(Access::ReadOnly) { "open-read-only" } else { "open" };
        let answer = self.http.call(index, "/v1/chats", Action::Post(key.into(), body)).await?;
        Ok(parse::<Opened>(&answer)?.id)
    }
}

impl Target for Remote {
    type Stream = Events;

    async fn open(&self, index: u32, agent: Option<&Text>) -> Result<ChatId, Failure> {
        if self.max_access != Some(Access::Ask) {
            return self.open_with(index, agent, self.max_access).await;
        }
        if !self.is_read_only.load(Relaxed) {
            match self.open_with(index, agent, Some(Access::Ask)).await {
                Err(failure) if ["invalid", "forbidden"].contains(&&*failure.kind) => {}
                opened => return opened,
            }
        }
        let chat = self.open_with(index, agent, Some(Access::ReadOnly)).await?;
        self.is_read_only.store(true, Relaxed);
        Ok(chat)
    }

    async fn send(&self, chat: &TrackedChat, text: &Text) -> Result<(), Failure> {
        let path = format!("/v1/chats/{}/messages", chat.id());
        let post = Action::Post(format!("message-{}", chat.messages), json!({ "text": text }));
        self.http.call(chat.index, &path, post).await.map(drop)
    }

    async fn decide(
        &self,
        chat: &TrackedChat,
        request: RequestId,
        decision: Decision,
    ) -> Result<(), Failure> {
        let path = format!("/v1/requests/{request}/decision");
        let post = Action::Post(request.to_string(), json!(decision));
        self.http.call(chat.index, &path, post).await.map(drop)
    }

    async fn watch(&self, chat: &TrackedChat) -> Result<Events, Failure> {
        let mut events = Events { http: self.http.clone(), chat: *chat, frames: None };
        events.connect(&mut Backoff::default()).await?;
        Ok(events)
    }

    async fn paused(&self, _: &TrackedChat) -> Result<Need, Failure> {
        unreachable!("every chat on a server is watched")
    }

    async fn events(&self, chat: &TrackedChat, log: ChatId, after: u64) -> Result<Page, Failure> {
        #[derive(Deserialize)]
        struct Listed {
            events: Vec<Item>,
        }
        let path = format!("/v1/chats/{log}/events?after={after}");
        let numbered = |item| match item {
            Item::Record(record) => (record.seq, Some(record.event)),
            Item::Other { seq, .. } => (seq.unwrap_or_default(), None),
        };
        let Listed { events } = parse(&self.http.call(chat.index, &path, Action::Get).await?)?;
        Ok(events.into_iter().map(numbered).collect())
    }

    async fn cancel(&self, chat: &TrackedChat) -> Result<(), Failure> {
        let path = format!("/v1/chats/{}/cancel", chat.id());
        self.http.call(chat.index, &path, Action::Post("cancel".into(), json!({}))).await.map(drop)
    }

    async fn delete(&self, chat: &TrackedChat) -> Result<(), Failure> {
        match self.http.call(chat.index, &format!("/v1/chats/{}", chat.id()), Action::Delete).await
        {
            Err(failure) if failure.kind != "not_found" => Err(failure),
            _ => Ok(()),
        }
    }

    async fn steps(&self) -> Option<u64> {
        None
    }
}

/// A chat's stream. If it breaks, it goes on at the next server from the last event that it gave.
pub(crate) struct Events {
    http: Arc<Http>,
    chat: TrackedChat,
    frames: Option<SseStream<Body>>,
}

impl Events {
    async fn connect(&mut self, backoff: &mut Backoff) -> Result<(), Failure> {
        let path = format!("/v1/chats/{}/stream?after={}", self.chat.id(), self.chat.cursor);
        let response = self.http.send(self.chat.index, &path, &Action::Get, backoff).await?;
        self.frames = Some(SseStream::new(response.into()));
        Ok(())
    }

    async fn read(&mut self) -> Result<Item, Failure> {
        let ended = || Failure::transient("connection", "The server ended a chat's stream.");
        loop {
            let frame = self.frames.as_mut().ok_or_else(ended)?.next().await.ok_or_else(ended)?;
            if let Some(data) = frame.map_err(|error| connection_failure(&error))?.data {
                return parse(data.as_bytes());
            }
        }
    }
}

impl Stream for Events {
    async fn next(&mut self) -> Result<StreamItem, Failure> {
        let mut backoff = Backoff::default();
        loop {
            match self.read().await {
                Ok(Item::Record(record)) => {
                    self.chat.cursor = record.seq as u32;
                    return Ok(StreamItem::Event(Arc::new(record)));
                }
                Ok(Item::Other { seq: Some(seq), .. }) => {
                    self.chat.cursor = seq as u32;
                    return Ok(StreamItem::Hidden(seq));
                }
                Ok(Item::Other { kind, .. }) => match &*kind {
                    "text_delta" | "reasoning_delta" => return Ok(StreamItem::Token),
                    "deleted" => return Err(Failure::new("not_found", "The chat was deleted.")),
                    _ => backoff = Backoff::default(),
                },
                Err(failure) => {
                    self.frames = None;
                    self.http.back_off(&mut backoff, failure).await?;
                    self.connect(&mut backoff).await?;
                }
            }
        }
    }
}
