//! A runtime in this process, through its public handles.

use oda::{ChatId, Decision, NewChat, Pause, RequestId, Runtime, Subscription, Text, Update};

use super::{Need, Page, Stream, StreamItem, Target, TrackedChat};
use crate::error::Failure;

const PAGE: usize = 256;

pub(crate) struct Local(pub(crate) Runtime);

impl Target for Local {
    type Stream = Subscription;

    async fn open(&self, _: u32, agent: Option<&Text>) -> Result<ChatId, Failure> {
        let new = agent.map_or_else(NewChat::new, |agent| NewChat::new().agent(agent.clone()));
        // Boxed, since a chat's task would otherwise keep the size of this future for life.
        Ok(Box::pin(self.0.open(new)).await?.id())
    }

    async fn send(&self, chat: &TrackedChat, text: &Text) -> Result<(), Failure> {
        self.0.chat(chat.id()).send(text.clone()).await?;
        Ok(())
    }

    async fn decide(
        &self,
        _: &TrackedChat,
        request: RequestId,
        decision: Decision,
    ) -> Result<(), Failure> {
        Ok(self.0.decide(request, decision).await?)
    }

    async fn watch(&self, chat: &TrackedChat) -> Result<Subscription, Failure> {
        Ok(self.0.chat(chat.id()).subscribe(chat.cursor.into()).await?)
    }

    async fn paused(&self, chat: &TrackedChat) -> Result<Need, Failure> {
        match self.0.chat(chat.id()).paused().await? {
            Pause::Review(request) | Pause::Approval(request) | Pause::Question(request) => {
                Ok(Need::decision(&request))
            }
            Pause::Ended(end) => Need::ended(end.outcome, end.answer, end.error.as_deref()),
            _ => Err(Failure::new("stuck", "The chat waits for its host to finish a call.")),
        }
    }

    async fn events(&self, _: &TrackedChat, log: ChatId, after: u64) -> Result<Page, Failure> {
        let page = self.0.chat(log).events(after, PAGE).await?;
        Ok(page.into_iter().map(|record| (record.seq, Some(record.event))).collect())
    }

    async fn cancel(&self, chat: &TrackedChat) -> Result<(), Failure> {
        Ok(self.0.chat(chat.id()).cancel().await?)
    }

    async fn delete(&self, chat: &TrackedChat) -> Result<(), Failure> {
        Ok(self.0.chat(chat.id()).delete().await?)
    }

    async fn steps(&self) -> Option<u64> {
        Some(self.0.stats().await.steps)
    }
}

impl Stream for Subscription {
    async fn next(&mut self) -> Result<StreamItem, Failure> {
        loop {
            match Subscription::next(self).await? {
                Update::Event(record) => return Ok(StreamItem::Event(record)),
                Update::Text(_) | Update::Reasoning(_) => return Ok(StreamItem::Token),
                _ => {}
            }
        }
    }
}
