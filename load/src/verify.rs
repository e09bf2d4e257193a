//! Reading every chat back, once the clock has stopped.

use oda::{Author, CallOutcome, ChatId, Event, HelperStatus, Text};

use crate::error::{Fault, excerpt};
use crate::model::CUT;
use crate::person::words;
use crate::run::Run;
use crate::target::Target;
use crate::trail::Trail;

/// What a chat's log holds of its person's doing.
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
    /// Checks that the store holds all that was acknowledged to the trail's person, once each.
    pub(crate) async fn verify(&self, trail: &Trail) -> Result<(), Fault> {
        let mut stored = Stored::default();
        self.read(trail, trail.chat(), &mut stored).await.map_err(|fault| match &*fault.kind {
            "not_found" => Fault::new("lost_chat", "A chat that was opened is not stored."),
            _ => fault,
        })?;
        while let Some(helper) = stored.helpers.pop() {
            self.read(trail, helper, &mut stored).await?;
        }
        let messages = &self.load.scenario.messages;
        let acknowledged = &messages[..trail.messages.into()];
        let mut found = stored.messages.iter().map(|text| text.trim());
        if let Some(lost) =
            acknowledged.iter().filter_map(|m| words(m)).find(|m| found.next() != Some(m))
        {
            return Err(Fault::new("lost_message", format!("{} is not stored.", excerpt(lost))));
        }
        // A call that failed may have been kept all the same.
        if let Some(extra) = found.nth(trail.has_failed.into()) {
            let detail = format!("{} is stored, though it was not sent, or twice.", excerpt(extra));
            return Err(Fault::new("extra_message", detail));
        }
        let commands = acknowledged.iter().filter(|m| oda::command_name(m).is_some()).count();
        if stored.commands < commands {
            return Err(Fault::new("lost_message", "A command is not stored."));
        } else if stored.decisions < trail.decisions.into() {
            return Err(Fault::new("lost_decision", "A decision is not stored."));
        } else if trail.review().is_some() && !stored.review_is_open {
            return Err(Fault::new("lost_review", "A review that nobody decided is not open."));
        } else if stored.has_failed_helper && self.load.scenario.answer.is_some() {
            return Err(Fault::new("helper_failed", "A helper did not end as scripted."));
        }
        Ok(())
    }

    async fn read(&self, trail: &Trail, log: ChatId, stored: &mut Stored) -> Result<(), Fault> {
        let mut last = 0;
        loop {
            let page = self.target.events(trail, log, last).await?;
            if page.is_empty() {
                break;
            }
            for (seq, event) in page {
                last += 1;
                if seq != last {
                    return Err(Fault::new("lost_event", format!("Event {last} is not stored.")));
                }
                if let Some(event) = event {
                    self.take_in(event, trail, !log.is_helper(), stored);
                }
            }
        }
        match !log.is_helper() && last < trail.cursor.into() {
            true => Err(Fault::new("lost_event", format!("Event {} is not stored.", last + 1))),
            false => Ok(()),
        }
    }

    fn take_in(&self, event: Event, trail: &Trail, is_root: bool, stored: &mut Stored) {
        match event {
            Event::Retrying { error, .. } => {
                self.note(&Fault::new(model_fault(&error), &*error).retried());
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
                stored.review_is_open |= trail.review() == Some(request.id);
            }
            Event::RequestClosed { request, decision, .. } => {
                stored.review_is_open &= trail.review() != Some(request);
                stored.decisions += u64::from(decision.is_some());
            }
            _ => {}
        }
    }
}
