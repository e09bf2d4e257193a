//! `manage_helpers`: how a caller lists, waits for, messages, continues and stops its helpers.

use super::Rules;
use crate::builtin::{self, HelperAction, Management};
use crate::state::{Activity, Stage};
use crate::{
    Author, CallId, CallOutcome, Delivery, Event, Helper, HelperStatus, Job, Message, State, Text,
    ToolCall,
};

impl Rules<'_> {
    /// Carries the call out, or checks again whether its wait is over.
    pub(super) fn manage(&mut self, at: usize, call: &ToolCall) -> Result<(), String> {
        let Management { action, helper, message, .. } = builtin::arguments(call)?;
        let started = self.state(at).call(call.id).is_some_and(|call| call.stage == Stage::Started);
        if started && action != HelperAction::Wait {
            return Ok(());
        }
        // A helper that an earlier call continues counts as running, so wait until it is.
        let mut calls = self.state(at).step.iter().flat_map(|step| &step.calls);
        let loading = calls.any(|call| matches!(call.activity, Activity::Loading(_)));
        if loading || !self.may_start() {
            return Ok(());
        }
        let helper = helper.filter(|name| !name.is_empty());
        let helper = helper.map(|name| self.own_helper(at, &name)).transpose()?;
        let text = match (action, helper) {
            (HelperAction::List, _) => self.list_helpers(at),
            (HelperAction::Wait, helper) => {
                let waits_for = |id| helper.as_ref().is_none_or(|helper| helper.id == id);
                if self.state(at).running_helpers().any(waits_for) {
                    if !started {
                        self.emit(at, Event::CallStarted { call: call.id });
                    }
                    return Ok(());
                }
                format!(
                    "The wait is over. New reports follow as messages.\n{}",
                    self.list_helpers(at)
                )
            }
            (_, None) => return Err("Set helper to its name, such as h3.".into()),
            (HelperAction::Stop, Some(helper)) => match self.tree.find(helper.id) {
                Some(running) => {
                    self.stop_helper(running, helper.awaited_by.is_some());
                    format!("Helper h{} was stopped.", helper.call)
                }
                None => return Err(format!("Helper h{} is not running.", helper.call)),
            },
            (HelperAction::Message, Some(helper)) => {
                let text = message.filter(|text| !text.trim().is_empty());
                return self.message_helper(
                    at,
                    call.id,
                    &helper,
                    text.ok_or("Set message to what it should read.")?,
                );
            }
        };
        self.finish_call(at, call.id, CallOutcome::Done, text);
        Ok(())
    }

    fn own_helper(&self, at: usize, name: &str) -> Result<Helper, String> {
        let call = name.trim_start_matches('h').parse().map(CallId);
        let found = self.state(at).helpers.iter().find(|helper| Ok(helper.call) == call);
        found
            .cloned()
            .ok_or_else(|| format!("You have no helper {name:?}.\n{}", self.list_helpers(at)))
    }

    fn list_helpers(&self, at: usize) -> String {
        let line = |helper: &Helper| {
            let status = match helper.status {
                HelperStatus::Running => "running",
                HelperStatus::Done => "done",
                HelperStatus::Failed => "failed",
                HelperStatus::Stopped => "stopped",
            };
            format!("h{} ({}), {status}: {}", helper.call, helper.agent, helper.title)
        };
        let lines: Vec<_> = self.state(at).helpers.iter().map(line).collect();
        if lines.is_empty() { "You have started no helpers.".to_owned() } else { lines.join("\n") }
    }

    fn message_helper(
        &mut self,
        at: usize,
        call: CallId,
        helper: &Helper,
        text: Text,
    ) -> Result<(), String> {
        if let Some(running) = self.tree.find(helper.id) {
            self.check_room(running).map_err(|refusal| refusal.message)?;
            self.deliver(
                running,
                Message { from: Author::Caller, text, ..Message::default() },
                Delivery::Steer,
            );
            let text = format!("Helper h{} will read it at its next step.", helper.call);
            self.finish_call(at, call, CallOutcome::Done, text);
        } else if helper.status == HelperStatus::Stopped {
            return Err(format!(
                "Helper h{} was stopped and takes no messages; delegate anew.",
                helper.call
            ));
        } else {
            self.check_helper_limits(at)?;
            self.begin(at, call, Activity::Loading(helper.id), Job::Load);
        }
        Ok(())
    }

    /// Continues a finished helper, now that its log has been read.
    pub(super) fn helper_loaded(
        &mut self,
        at: usize,
        id: CallId,
        helper: Result<Box<State>, Text>,
    ) {
        let Some(step) = &self.state(at).step else { return };
        let is_loading =
            |&index: &usize| matches!(step.calls[index].activity, Activity::Loading(_));
        let Some(index) = step.index(id).filter(is_loading) else { return };
        let ready = builtin::arguments::<Management>(&step.reply.calls[index]).and_then(|asked| {
            self.check_helper_limits(at)?;
            Ok((asked, helper.map_err(|error| format!("The helper cannot be continued: {error}"))?))
        });
        match ready {
            Ok((Management { message, background, .. }, helper)) => {
                self.tree.adopt(*helper);
                let helper = self.tree.chats.len() - 1;
                self.engage(
                    at,
                    helper,
                    id,
                    message.unwrap_or_default(),
                    background.unwrap_or(false),
                );
            }
            Err(error) => self.fail_call(at, id, error),
        }
    }
}
