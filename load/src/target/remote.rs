//! Running servers, through the HTTP API.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::StreamExt;
use oda::{Access, ChatId, Decision, Event, Record, RequestId, Text};
use reqwest::{Body, Method};
use serde::Deserialize;
use serde_json::json;
use sse_stream::SseStream;

use super::http::{Call, Http, Outage, broken};
use super::{Stream, Target};
use crate::error::Fault;
use crate::follow::{Need, Sight};
use crate::trail::Trail;

pub(crate) struct Remote {
    http: Arc<Http>,
    /// The most access that chats are opened with, unless they may have all of the agent's.
    most: Option<Access>,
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
    pub(crate) fn new(http: Http, most: Option<Access>) -> Self {
        Self { http: Arc::new(http), most, is_read_only: AtomicBool::new(false) }
    }

    async fn open_with(
        &self,
        index: u32,
        agent: Option<&Text>,
        access: Option<Access>,
    ) -> Result<ChatId, Fault> {
        #[derive(Deserialize)]
        struct Opened {
            id: ChatId,
        }
        let body = json!({ "agent": agent, "access": access });
        let key = if access == Some(Access::ReadOnly) { "open-read-only" } else { "open" };
        let call = Call::post(index, "/v1/chats".into(), key.into(), &body);
        Ok(self.http.json::<Opened>(&call).await?.id)
    }
}

impl Target for Remote {
    type Stream = Events;

    async fn open(&self, index: u32, agent: Option<&Text>) -> Result<ChatId, Fault> {
        if self.most != Some(Access::Ask) {
            return self.open_with(index, agent, self.most).await;
        }
        if !self.is_read_only.load(Relaxed) {
            match self.open_with(index, agent, Some(Access::Ask)).await {
                Err(fault) if ["invalid", "forbidden"].contains(&&*fault.kind) => {}
                opened => return opened,
            }
        }
        let chat = self.open_with(index, agent, Some(Access::ReadOnly)).await?;
        self.is_read_only.store(true, Relaxed);
        Ok(chat)
    }

    async fn send(&self, trail: &Trail, text: &Text) -> Result<(), Fault> {
        let path = format!("/v1/chats/{}/messages", trail.chat());
        let key = format!("message-{}", trail.messages);
        self.http
            .bytes(&Call::post(trail.index, path, key, &json!({ "text": text })))
            .await
            .map(drop)
    }

    async fn decide(
        &self,
        trail: &Trail,
        request: RequestId,
        decision: Decision,
    ) -> Result<(), Fault> {
        let path = format!("/v1/requests/{request}/decision");
        let call = Call::post(trail.index, path, request.to_string(), &json!(decision));
        self.http.bytes(&call).await.map(drop)
    }

    async fn watch(&self, trail: &Trail) -> Result<Events, Fault> {
        let mut events = Events { http: self.http.clone(), trail: *trail, frames: None };
        events.connect(&mut Outage::default()).await?;
        Ok(events)
    }

    async fn paused(&self, _: &Trail) -> Result<Need, Fault> {
        unreachable!("every chat on a server is watched")
    }

    async fn events(
        &self,
        trail: &Trail,
        log: ChatId,
        after: u64,
    ) -> Result<Vec<(u64, Option<Event>)>, Fault> {
        #[derive(Deserialize)]
        struct Page {
            events: Vec<Item>,
        }
        let call =
            Call::new(trail.index, Method::GET, format!("/v1/chats/{log}/events?after={after}"));
        let numbered = |item| match item {
            Item::Record(record) => (record.seq, Some(record.event)),
            Item::Other { seq, .. } => (seq.unwrap_or_default(), None),
        };
        Ok(self.http.json::<Page>(&call).await?.events.into_iter().map(numbered).collect())
    }

    async fn cancel(&self, trail: &Trail) -> Result<(), Fault> {
        let path = format!("/v1/chats/{}/cancel", trail.chat());
        self.http.bytes(&Call::post(trail.index, path, "cancel".into(), &json!({}))).await.map(drop)
    }

    async fn delete(&self, trail: &Trail) -> Result<(), Fault> {
        let call = Call::new(trail.index, Method::DELETE, format!("/v1/chats/{}", trail.chat()));
        match self.http.bytes(&call).await {
            Err(fault) if fault.kind != "not_found" => Err(fault),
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
    trail: Trail,
    frames: Option<SseStream<Body>>,
}

impl Events {
    async fn connect(&mut self, outage: &mut Outage) -> Result<(), Fault> {
        let path = format!("/v1/chats/{}/stream?after={}", self.trail.chat(), self.trail.cursor);
        let call = Call::new(self.trail.index, Method::GET, path);
        let response = self.http.persist(outage, || self.http.attempt(&call)).await?;
        self.frames = Some(SseStream::new(response.into()));
        Ok(())
    }

    async fn read(&mut self) -> Result<Item, Fault> {
        let ended = || Fault::passing("connection", "The server ended a chat's stream.");
        loop {
            let frame = self.frames.as_mut().ok_or_else(ended)?.next().await.ok_or_else(ended)?;
            if let Some(data) = frame.map_err(|error| broken(&error))?.data {
                return super::http::parse(data.as_bytes());
            }
        }
    }
}

impl Stream for Events {
    async fn next(&mut self) -> Result<Sight, Fault> {
        let mut outage = Outage::default();
        loop {
            match self.read().await {
                Ok(Item::Record(record)) => {
                    self.trail.cursor = record.seq as u32;
                    return Ok(Sight::Event(Arc::new(record)));
                }
                Ok(Item::Other { seq: Some(seq), .. }) => {
                    self.trail.cursor = seq as u32;
                    return Ok(Sight::Hidden(seq));
                }
                Ok(Item::Other { kind, .. }) => match &*kind {
                    "text_delta" | "reasoning_delta" => return Ok(Sight::Token),
                    "deleted" => return Err(Fault::new("not_found", "The chat was deleted.")),
                    _ => outage = Outage::default(),
                },
                Err(fault) => {
                    self.frames = None;
                    self.http.endure(&mut outage, fault).await?;
                    self.connect(&mut outage).await?;
                }
            }
        }
    }
}
