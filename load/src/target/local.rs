//! A runtime in this process, through its public handles.

use oda::{
    ChatId, Decision, Event, NewChat, Pause, RequestId, Runtime, Subscription, Text, Update,
};

use super::{Stream, Target};
use crate::error::Fault;
use crate::follow::{Need, Sight};
use crate::trail::Trail;

const PAGE: usize = 256;

pub(crate) struct Local(pub(crate) Runtime);

impl Target for Local {
    type Stream = Subscription;

    async fn open(&self, _: u32, agent: Option<&Text>) -> Result<ChatId, Fault> {
        let new = agent.cloned().into_iter().fold(NewChat::new(), NewChat::agent);
        // Boxed, since a chat's task would otherwise keep the size of this future for life.
        Ok(Box::pin(self.0.open(new)).await?.id())
    }

    async fn send(&self, trail: &Trail, text: &Text) -> Result<(), Fault> {
        self.0.chat(trail.chat()).send(text.clone()).await?;
        Ok(())
    }

    async fn decide(&self, _: &Trail, request: RequestId, decision: Decision) -> Result<(), Fault> {
        Ok(self.0.decide(request, decision).await?)
    }

    async fn watch(&self, trail: &Trail) -> Result<Subscription, Fault> {
        Ok(self.0.chat(trail.chat()).subscribe(trail.cursor.into()).await?)
    }

    async fn paused(&self, trail: &Trail) -> Result<Need, Fault> {
        match self.0.chat(trail.chat()).paused().await? {
            Pause::Review(request) | Pause::Approval(request) | Pause::Question(request) => {
                Ok(Need::decision(&request))
            }
            Pause::Ended(end) => Need::ended(end.outcome, end.answer, end.error.as_deref()),
            _ => Err(Fault::new("stuck", "The chat waits for its host to finish a call.")),
        }
    }

    async fn events(
        &self,
        _: &Trail,
        log: ChatId,
        after: u64,
    ) -> Result<Vec<(u64, Option<Event>)>, Fault> {
        let page = self.0.chat(log).events(after, PAGE).await?;
        Ok(page.into_iter().map(|record| (record.seq, Some(record.event))).collect())
    }

    async fn cancel(&self, trail: &Trail) -> Result<(), Fault> {
        Ok(self.0.chat(trail.chat()).cancel().await?)
    }

    async fn delete(&self, trail: &Trail) -> Result<(), Fault> {
        Ok(self.0.chat(trail.chat()).delete().await?)
    }

    async fn steps(&self) -> Option<u64> {
        Some(self.0.stats().await.steps)
    }
}

impl Stream for Subscription {
    async fn next(&mut self) -> Result<Sight, Fault> {
        loop {
            match Subscription::next(self).await? {
                Update::Event(record) => return Ok(Sight::Event(record)),
                Update::Text(_) | Update::Reasoning(_) => return Ok(Sight::Token),
                _ => {}
            }
        }
    }
}
