//! Reading every chat back, once the clock has stopped.

use oda::{Author, CallOutcome, ChatId, Event, HelperStatus, Text};

use super::phases::Run;
use crate::error::{Failure, excerpt};
use crate::mock::model::CUT;
use crate::scenario::task_of;
use crate::target::{Target, TrackedChat};

/// What a chat's log holds of what its person did.
#[derive(Default)]
struct Stored {
    messages: Vec<Text>,
    commands: usize,
    decisions: u64,
    review_is_open: bool,
    helpers: Vec<ChatId>,
    has_failed_helper: bool,
}

/// The kind of a model's error, as far as its words show it.
fn model_fault(error: &str) -> &'static str {
    let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
    if says(&["429"]) {
        "model_429"
    } else if says(&[CUT, "before the reply was complete", "broke off"]) {
        "model_cut"
    } else {
        "model"
    }
}

impl<T: Target> Run<T> {
    /// Checks that the store holds all that was acknowledged to the chat's person, once each.
    pub(super) async fn verify(&self, tracked: &TrackedChat) -> Result<(), Failure> {
        let mut stored = Stored::default();
        self.read(tracked, tracked.id(), &mut stored).await.map_err(|failure| {
            match &*failure.kind {
                "not_found" => Failure::new("lost_chat", "A chat that was opened is not stored."),
                _ => failure,
            }
        })?;
        while let Some(helper) = stored.helpers.pop() {
            self.read(tracked, helper, &mut stored).await?;
        }
        let messages = &self.load.scenario.messages;
        let acknowledged = &messages[..tracked.messages.into()];
        let mut found = stored.messages.iter().map(|text| text.trim());
        if let Some(lost) =
            acknowledged.iter().filter_map(|m| task_of(m)).find(|m| found.next() != Some(m))
        {
            return Err(Failure::new("lost_message", format!("{} is not stored.", excerpt(lost))));
        }
        // A call that failed may have been kept all the same.
        if let Some(extra) = found.nth(tracked.has_failed.into()) {
            let detail = format!("{} is stored, though it was not sent, or twice.", excerpt(extra));
            return Err(Failure::new("extra_message", detail));
        }
        let commands = acknowledged.iter().filter(|m| oda::command_name(m).is_some()).count();
        if stored.commands < commands {
            return Err(Failure::new("lost_message", "A command is not stored."));
        } else if stored.decisions < tracked.decisions.into() {
            return Err(Failure::new("lost_decision", "A decision is not stored."));
        } else if tracked.review().is_some() && !stored.review_is_open {
            return Err(Failure::new("lost_review", "A review that nobody decided is not open."));
        } else if stored.has_failed_helper && self.load.scenario.answer.is_some() {
            return Err(Failure::new("helper_failed", "A helper did not end as scripted."));
        }
        Ok(())
    }

    async fn read(
        &self,
        tracked: &TrackedChat,
        log: ChatId,
        stored: &mut Stored,
    ) -> Result<(), Failure> {
        let mut last = 0;
        loop {
            let page = self.target.events(tracked, log, last).await?;
            if page.is_empty() {
                break;
            }
            for (seq, event) in page {
                last += 1;
                if seq != last {
                    return Err(Failure::new("lost_event", format!("Event {last} is not stored.")));
                }
                if let Some(event) = event {
                    self.collect(event, tracked, !log.is_helper(), stored);
                }
            }
        }
        match !log.is_helper() && last < tracked.cursor.into() {
            true => Err(Failure::new("lost_event", format!("Event {} is not stored.", last + 1))),
            false => Ok(()),
        }
    }

    fn collect(&self, event: Event, tracked: &TrackedChat, is_root: bool, stored: &mut Stored) {
        match event {
            Event::Retrying { error, .. } => {
                self.note(&Failure::new(model_fault(&error), &*error).retried());
            }
            Event::CallFinished(result) if result.outcome == CallOutcome::Denied => {
                self.meter.tally().denied_calls += 1;
            }
            Event::HelperStarted { helper, .. } if !stored.helpers.contains(&helper) => {
                stored.helpers.push(helper);
            }
            Event::HelperEnded { status: HelperStatus::Failed, .. } => {
                stored.has_failed_helper = true
            }
            _ if !is_root => {}
            Event::Message(message) if message.from == Author::Person => {
                stored.messages.push(message.text);
            }
            Event::Command { .. } => stored.commands += 1,
            Event::RequestOpened { request, .. } => {
                stored.review_is_open |= tracked.review() == Some(request.id);
            }
            Event::RequestClosed { request, decision, .. } => {
                stored.review_is_open &= tracked.review() != Some(request);
                stored.decisions += u64::from(decision.is_some());
            }
            _ => {}
        }
    }
}
