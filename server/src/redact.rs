//! What a caller is shown of events and chats. Every route passes them through here.
//!
//! Stored content is reached only by its hash, so hiding an event hides its files too.

use std::sync::Arc;

use oda::{
    Author, ChatSummary, ChatView, Event, NoticeCause, Record, Request, RequestKind, Text, Usage,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Caller, Detail};

const ERROR: &str = "The model could not answer.";

/// An event as this caller gets it.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "ShownEvent")]
pub(crate) enum Shown {
    Whole(Record),
    Hidden(Hidden),
}

/// An event that the host keeps from this caller. It keeps its number, so that there is no gap.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "HiddenEvent")]
pub(crate) enum Hidden {
    Hidden { seq: u64, at_ms: u64 },
}

impl Caller {
    pub(crate) fn shown(&self, mut record: Record) -> Shown {
        match self.redact(&mut record.event) {
            true => Shown::Whole(record),
            false => Shown::Hidden(Hidden::Hidden { seq: record.seq, at_ms: record.at_ms }),
        }
    }

    /// Takes out of `event` what is hidden, and says whether the rest may be shown.
    pub(crate) fn redact(&self, event: &mut Event) -> bool {
        let hides = |detail| !self.sees(detail);
        match event {
            Event::Opened(opening) if hides(Detail::Setup) => {
                let opening = Arc::make_mut(opening);
                (opening.metadata, opening.workspace) = Default::default();
            }
            Event::Configured { .. } => return self.sees(Detail::Setup),
            Event::ModeChanged { guidance, .. } if hides(Detail::Setup) => *guidance = None,
            // It repeats the caller's own log, with everything that is hidden there.
            Event::HistoryCopied { history, .. } => *history = Default::default(),
            Event::Message(message) if message.from == Author::Host => {
                return self.sees(Detail::Context);
            }
            Event::Message(message) if message.from == Author::Helper => {
                return self.sees(Detail::Helpers);
            }
            Event::Reply(reply) => {
                let reply = Arc::make_mut(reply);
                reply.replay = None;
                reply.calls.iter_mut().for_each(|call| call.replay = None);
                if hides(Detail::Reasoning) {
                    reply.reasoning = Text::default();
                }
                if hides(Detail::Tools) {
                    reply.calls.clear();
                }
                self.redact_usage(&mut reply.usage);
            }
            Event::CallStarted { .. } | Event::CallDeferred { .. } => {
                return self.sees(Detail::Tools);
            }
            Event::CallFinished(result) => {
                if result.receipt.is_some() {
                    Arc::make_mut(result).receipt = None;
                }
                return self.sees(Detail::Tools);
            }
            Event::UsageCounted { .. } => return self.sees(Detail::Usage),
            Event::Notice { cause: Some(cause), .. } if *cause != NoticeCause::SwitchDropped => {
                return self.sees(Detail::Errors);
            }
            Event::GrantsChanged { .. } => return self.sees(Detail::Tools),
            Event::RequestOpened { request, .. } => self.redact_request(request),
            Event::RequestClosed { decision: Some(decision), by, .. }
                if hides(Detail::Tools) && by.as_ref() != Some(&self.user) =>
            {
                decision.text = None;
            }
            Event::HelperStarted { .. } => return self.sees(Detail::Helpers),
            Event::HelperEnded { spent, .. } => {
                if hides(Detail::Usage) {
                    (spent.usage, spent.estimated_tokens) = Default::default();
                }
                return self.sees(Detail::Helpers);
            }
            Event::Compacted { summary, restated, usage, .. } => {
                if hides(Detail::Tools) || hides(Detail::Context) {
                    *summary = Text::default();
                }
                if hides(Detail::Setup) {
                    restated.clear();
                }
                self.redact_usage(usage);
            }
            Event::Retrying { error, .. } if hides(Detail::Errors) => *error = ERROR.into(),
            Event::TurnEnded { outcome, error, .. } => self.redact_error(*outcome, error),
            _ => {}
        }
        true
    }

    pub(crate) fn redact_view(&self, view: &mut ChatView) {
        self.redact_summary(&mut view.summary);
        if !self.sees(Detail::Setup) {
            view.metadata = serde_json::Value::Null;
        }
        if !self.sees(Detail::Helpers) {
            view.helpers.clear();
        }
        if !self.sees(Detail::Tools) {
            view.grants.clear();
        }
        view.helpers.iter_mut().for_each(|helper| self.redact_usage(&mut helper.usage));
        self.redact_usage(&mut view.usage);
        if let Some(end) = &mut view.last_turn {
            self.redact_error(end.outcome, &mut end.error);
        }
    }

    pub(crate) fn redact_summary(&self, summary: &mut ChatSummary) {
        if !self.sees(Detail::Setup) {
            summary.workspace = None;
        }
        summary.requests.iter_mut().for_each(|request| self.redact_request(request));
    }

    /// Whoever decides a request sees all of it.
    fn redact_request(&self, request: &mut Arc<Request>) {
        if self.sees(Detail::Tools) || request.decider == self.user {
            return;
        }
        let request = Arc::make_mut(request);
        request.helper_path.clear();
        if let RequestKind::Approval { tool, arguments, diff, warning, .. } = &mut request.kind {
            (*tool, *diff, *warning) = Default::default();
            *arguments = serde_json::Map::new().into();
        }
    }

    pub(crate) fn redact_usage(&self, usage: &mut Usage) {
        if !self.sees(Detail::Usage) {
            *usage = Usage::default();
        }
    }

    fn redact_error(&self, outcome: oda::Outcome, error: &mut Option<Text>) {
        if outcome == oda::Outcome::Failed && !self.sees(Detail::Errors) {
            *error = Some(ERROR.into());
        }
    }
}
