//! How a call ends, and the one result that it gets.

use std::sync::Arc;

use super::Rules;
use crate::tree::{CallPhase, ChatIndex};
use crate::{
    CallEnd, CallId, CallOutcome, ChatId, Effect, Error, ErrorKind, Event, File, PartialOutput,
    Text, ToolResult,
};

/// Adds to the result of a call that was stopped what the tool had produced by then.
fn with_output_so_far(text: &str, partial: &PartialOutput) -> String {
    match partial.take() {
        Some(output) => format!("{text} Its output so far:\n{output}"),
        None => text.to_owned(),
    }
}

impl Rules<'_> {
    pub(super) fn call_ended(&mut self, at: ChatIndex, call: CallId, end: CallEnd) {
        if !matches!(self.call_phase(at, call), CallPhase::Running(_)) {
            return;
        }
        match end {
            CallEnd::Done(text, files, receipt) => {
                self.finish_with(at, call, CallOutcome::Done, text, files, receipt)
            }
            CallEnd::Failed(error) => self.fail_call(at, call, error),
            CallEnd::Deferred => self.emit(at, Event::CallDeferred { call }),
        }
    }

    pub(super) fn timed_out(&mut self, at: ChatIndex, call: CallId) {
        let seconds = self.limits().tool_call_seconds;
        let late = format!("was stopped after {seconds} seconds (tool_call_seconds)");
        if let CallPhase::Running(partial) = self.call_phase(at, call) {
            let text = format!("The call {late}. It may have had part of its effect.");
            self.fail_call(at, call, with_output_so_far(&text, partial));
        } else if let CallPhase::Prechecking = self.call_phase(at, call) {
            self.deny_for_host(at, call, &format!("its check {late}."));
        }
    }

    /// Takes a result from outside. It may overtake the tool that was about to defer the call.
    pub(super) fn finish_deferred(
        &mut self,
        chat: ChatId,
        id: CallId,
        result: Result<(Text, Vec<File>), Text>,
    ) -> Result<(), Error> {
        let waits = |&at: &ChatIndex| {
            matches!(self.call_phase(at, id), CallPhase::Deferred | CallPhase::Running(_))
        };
        let Some(at) = self.tree.find(chat).filter(waits) else {
            return Err(match self.tree.state(chat) {
                Some(state) if id > state.last_call => {
                    ErrorKind::NotFound.because("There is no such call.")
                }
                _ => ErrorKind::Conflict.because("The call does not wait for a result."),
            });
        };
        match result {
            Ok((text, files)) => {
                self.check_files(&files)?;
                self.finish_with(at, id, CallOutcome::Done, text, files, None);
            }
            Err(error) => self.fail_call(at, id, error),
        }
        Ok(())
    }

    /// Gives every open call of the step its result, drops their jobs and withdraws their requests.
    pub(super) fn cancel_calls(&mut self, at: ChatIndex) {
        const UNSTARTED: &str = "The turn was stopped before this call ran.";
        const STARTED: &str =
            "The turn was stopped while this call ran, so it may have had part of its effect.";
        const UNANSWERED: &str =
            "The turn was stopped before the user answered, so nothing was approved.";
        for call in self.tree[at].open_calls().map(|(call, _)| call).collect::<Vec<_>>() {
            if let Some(job) = self.call_phase(at, call).job(call) {
                self.effect(at, Effect::Abort(job));
            }
            let text = match self.call_phase(at, call) {
                CallPhase::Finished => continue,
                CallPhase::New
                | CallPhase::Prechecking
                | CallPhase::Prechecked(_)
                | CallPhase::Cleared(_)
                | CallPhase::Approved
                | CallPhase::LoadingHelper(_) => UNSTARTED.to_owned(),
                CallPhase::Started | CallPhase::Deferred => STARTED.to_owned(),
                CallPhase::Running(partial) => with_output_so_far(STARTED, partial),
                CallPhase::AwaitingPerson => {
                    self.withdraw_request_of(at, call);
                    UNANSWERED.to_owned()
                }
            };
            self.finish_call(at, call, CallOutcome::Cancelled, text);
        }
    }

    pub(super) fn fail_call(&mut self, at: ChatIndex, call: CallId, error: impl Into<Text>) {
        self.finish_call(at, call, CallOutcome::Failed, error);
    }

    pub(super) fn finish_call(
        &mut self,
        at: ChatIndex,
        call: CallId,
        outcome: CallOutcome,
        text: impl Into<Text>,
    ) {
        self.finish_with(at, call, outcome, text.into(), Vec::new(), None);
    }

    fn finish_with(
        &mut self,
        at: ChatIndex,
        call: CallId,
        outcome: CallOutcome,
        text: Text,
        files: Vec<File>,
        receipt: Option<Text>,
    ) {
        let (shown, whole) = self.clip_result(at, call, text.clone());
        let (receipt, text) = (receipt.filter(|_| shown == text), shown);
        let attachments = self.store_files(files);
        self.record_result(at, ToolResult { call, outcome, text, attachments, whole, receipt });
    }

    /// Gives a call its result as it stands.
    pub(super) fn record_result(&mut self, at: ChatIndex, result: ToolResult) {
        debug_assert!(
            !matches!(self.call_phase(at, result.call), CallPhase::Finished),
            "a call gets one result"
        );
        self.emit(at, Event::CallFinished(Arc::new(result)));
        self.wake(at);
    }
}
