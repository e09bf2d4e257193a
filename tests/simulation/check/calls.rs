//! Each call gets one result, runs at most once, in its turn, and only if it may.

use std::collections::{BTreeMap, BTreeSet};

use oda_chat::{Access, CallId, CallOutcome, CallRef, ChatId, Choice, Event, Grant, ToolCall};

use super::{Log, Tree};
use crate::agents::output_of;
use crate::seen::Wish;

const CHANGES: [&str; 4] = ["write", "put", "shell", "refund"];

struct Open<'a> {
    call: &'a ToolCall,
    started: bool,
    asked: bool,
    approved: bool,
}

impl Open<'_> {
    fn changes(&self) -> bool {
        CHANGES.contains(&&*self.call.name)
    }

    fn is_tool(&self) -> bool {
        self.changes() || &*self.call.name == "read"
    }

    fn may_run(&self, (access, grants): (Access, &[Grant])) -> bool {
        let covers = |grant: &Grant| {
            let is_command = |command: &_| self.call.arguments.contains(&format!("{command:?}"));
            grant.tool == self.call.name && grant.command.as_ref().is_none_or(is_command)
        };
        let asks = &*self.call.name == "refund" || (self.changes() && access == Access::Ask);
        let allowed =
            self.approved || self.started || (!self.asked && (!asks || grants.iter().any(covers)));
        allowed && !(self.changes() && access == Access::ReadOnly)
    }
}

/// The chat's access mode and grants at a time.
fn settings(root: &Log, at_ms: u64) -> (Access, &[Grant]) {
    let mut settings = (Access::ReadOnly, &[][..]);
    for record in root.records.iter().take_while(|record| record.at_ms <= at_ms) {
        match &record.event {
            Event::Opened(opening) => settings.0 = opening.access,
            Event::AccessChanged { access, .. } => settings.0 = *access,
            Event::GrantsChanged { grants, .. } => settings.1 = grants,
            Event::Forked { .. } => settings.1 = &[],
            _ => {}
        }
    }
    settings
}

pub(super) fn check(tree: &Tree, chat: ChatId, log: &Log) {
    let (mut open, mut last_id) = (BTreeMap::<CallId, Open>::new(), CallId(0));
    for record in log.own() {
        let place = format_args!("event {} of {chat}", record.seq);
        match &record.event {
            Event::Reply(reply) => {
                assert!(open.is_empty(), "{place}: a reply before every call has its result");
                for call in &reply.calls {
                    assert!(
                        std::mem::replace(&mut last_id, call.id) < call.id,
                        "{place}: an old id"
                    );
                    open.insert(
                        call.id,
                        Open { call, started: false, asked: false, approved: false },
                    );
                }
            }
            Event::RequestOpened { request, .. } if request.id.0.chat == chat => {
                let call = open.get_mut(&request.id.0.call).expect("a request is for an open call");
                assert!(!std::mem::replace(&mut call.asked, true), "{place}: asked twice");
            }
            Event::RequestClosed { request, decision: Some(decision), .. }
                if request.0.chat == chat =>
            {
                let made = |wish: &Wish| matches!(wish, Wish::Decide(id, it) if id == request && it == decision);
                assert!(
                    tree.sent.iter().any(|order| made(&order.wish)),
                    "{place}: nobody decided so"
                );
                open.get_mut(&request.0.call).expect("a decision is for an open call").approved =
                    matches!(decision.choice, Some(Choice::Approve | Choice::Always));
            }
            Event::CallStarted { call, .. } if open[call].is_tool() => {
                let this = &open[call];
                assert!(!this.started || &*this.call.name == "put", "{place}: a tool runs twice");
                assert!(!this.call.malformed, "{place}: a malformed call runs");
                let holds_up =
                    |earlier: &Open| earlier.changes() || (this.changes() && earlier.is_tool());
                assert!(!open.range(..call).any(|(_, it)| holds_up(it)), "{place}: out of turn");
                // A setting may have changed in the same moment, before or after the start.
                let times = [record.at_ms - 1, record.at_ms];
                let root = &tree.logs[&chat.root()];
                assert!(
                    times.iter().any(|&at| this.may_run(settings(root, at))),
                    "{place}: not allowed"
                );
                open.get_mut(call).unwrap().started = true;
            }
            Event::CallFinished(result) => {
                let Some(call) = open.remove(&result.call) else {
                    panic!("{place}: a second result")
                };
                let id = CallRef { chat, call: result.call };
                match result.outcome {
                    CallOutcome::Done if call.is_tool() => {
                        assert!(call.started && result.text.starts_with(&output_of(id)), "{place}");
                    }
                    CallOutcome::Done if &*result.text == super::plan_mode::APPROVED => {
                        assert!(call.approved, "{place}: a plan was approved by nobody");
                    }
                    CallOutcome::Denied => {
                        assert!(!call.started, "{place}: a started call is denied")
                    }
                    CallOutcome::Unknown => assert!(call.started, "{place}: it had not started"),
                    _ => {}
                }
            }
            Event::TurnEnded { .. } => assert!(open.is_empty(), "{place}: a call has no result"),
            _ => {}
        }
    }
}

pub(super) fn deferred(log: &Log) -> BTreeSet<CallId> {
    let mut deferred = BTreeSet::new();
    for event in log.events() {
        match event {
            Event::CallDeferred { call, .. } => deferred.insert(*call),
            Event::CallFinished(result) => deferred.remove(&result.call),
            _ => false,
        };
    }
    deferred
}
