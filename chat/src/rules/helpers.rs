//! A helper's life: giving it work, and carrying its end to its caller.

use super::Rules;
use crate::text::first_words;
use crate::tree::{ChatIndex, ROOT};
use crate::{
    Author, CallId, CallOutcome, Delivery, Effect, Event, HelperStatus, Message, Outcome, Text,
};

impl Rules<'_> {
    pub(super) fn check_helper_limits(&self, at: ChatIndex) -> Result<(), String> {
        let limits = self.limits();
        let running = self.tree.indexes().skip(1).filter(|&at| !self.tree[at].has_ended).count();
        let reached = if self.tree.lineage(at).count() > limits.helper_depth {
            format!("Helpers go at most {} deep (helper_depth)", limits.helper_depth)
        } else if running >= limits.running_helpers {
            format!("At most {} helpers run at once (running_helpers)", limits.running_helpers)
        } else if self.tree_spent().helpers >= limits.turn_helpers {
            format!("At most {} helpers start in a turn (turn_helpers)", limits.turn_helpers)
        } else {
            return Ok(());
        };
        Err(format!("{reached}, so none was started. Do the work yourself."))
    }

    /// Gives work to a helper that is in the tree and has none.
    pub(super) fn assign_work(
        &mut self,
        at: ChatIndex,
        helper: ChatIndex,
        call: CallId,
        task: Text,
        background: bool,
    ) {
        let (id, agent) = (self.state(helper).id, self.state(helper).opening.agent.clone());
        if !background {
            self.emit(at, Event::CallStarted { call });
        }
        self.emit(
            at,
            Event::HelperStarted { helper: id, call, agent, title: first_words(&task), background },
        );
        self.set_mode(helper, self.state(at).mode);
        self.steer(helper, Author::Caller, task);
        if background {
            let name = self.state(at).helpers.iter().find(|h| h.id == id).map_or(call, |h| h.call);
            let text = format!(
                "Helper h{name} works in the background. Its report will come as a message."
            );
            self.finish_call(at, call, CallOutcome::Done, text);
        }
    }

    /// An idle helper reports, unless it has answered and still waits for helpers of its own.
    pub(super) fn report_if_done(&mut self, at: ChatIndex) {
        let state = self.state(at);
        match state.last_turn.clone() {
            Some(end) if end.outcome != Outcome::Completed => {
                let error = end.error.as_deref().unwrap_or("Its turn was cancelled.");
                self.abandon_helper(at, error);
            }
            _ if state.running_helpers().next().is_some() => {}
            end => {
                let report = end.map(|end| end.answer).filter(|report| !report.trim().is_empty());
                let report =
                    report.unwrap_or_else(|| "The helper ended and gave no report.".into());
                self.end_helper(at, HelperStatus::Done, Some(report));
            }
        }
    }

    pub(super) fn abandon_helper(&mut self, at: ChatIndex, reason: &str) {
        if at != ROOT {
            self.stop_all_work(at, Outcome::Failed, Some(reason.into()));
            self.end_helper(
                at,
                HelperStatus::Failed,
                Some(format!("The helper failed: {reason}").into()),
            );
        }
    }

    /// Stops a helper and all below it. `tell` is false if its caller is stopping too, or did this.
    pub(super) fn stop_helper(&mut self, at: ChatIndex, tell: bool) {
        self.stop_all_work(at, Outcome::Cancelled, None);
        let report = tell.then(|| "The helper was stopped by the user before it finished.".into());
        self.end_helper(at, HelperStatus::Stopped, report);
    }

    fn end_helper(&mut self, at: ChatIndex, status: HelperStatus, report: Option<Text>) {
        self.return_messages(at, |_| true);
        let (helper, spent) = (self.state(at).id, self.state(at).spent);
        debug_assert!(
            self.state(at).running_helpers().next().is_none(),
            "no helper outlives its caller"
        );
        let caller =
            self.tree.lineage(at).nth(1).expect("a running helper's caller is in the tree");
        self.emit(at, Event::Reported);
        self.tree[at].has_ended = true;
        self.effect(caller, Effect::StopHelper(helper));
        self.emit(caller, Event::HelperEnded { helper, status, spent });
        self.wake(caller);
        let Some(report) = report else { return };
        let known = self.state(caller).helpers.iter().find(|known| known.id == helper);
        match (known.and_then(|known| known.awaited_by), status) {
            (Some(call), HelperStatus::Done) => {
                self.finish_call(caller, call, CallOutcome::Done, report)
            }
            (Some(call), HelperStatus::Stopped) => {
                self.finish_call(caller, call, CallOutcome::Cancelled, report)
            }
            (Some(call), _) => self.fail_call(caller, call, report),
            (None, _) => {
                let (text, whole) = self.clip_report(caller, report);
                let message = Message {
                    from: Author::Helper,
                    helper: Some(helper),
                    text,
                    whole,
                    ..Message::default()
                };
                self.deliver(caller, message, Delivery::Steer);
            }
        }
    }
}
