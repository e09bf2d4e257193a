//! `manage_helpers`: how a caller lists, waits for, messages, continues and stops its helpers.

use serde::Deserialize;
use serde_json::json;

use super::delegate::BACKGROUND;
use super::{AgentFacts, Builtin, arguments, parameters};
use crate::rules::Rules;
use crate::tree::{CallPhase, ChatIndex};
use crate::{
    Author, CallId, CallOutcome, Event, Helper, HelperStatus, State, Text, ToolCall, ToolSpec,
};

pub(super) struct ManageHelpers;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    action: HelperAction,
    helper: Option<String>,
    message: Option<Text>,
    background: Option<bool>,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
enum HelperAction {
    List,
    Wait,
    Message,
    Stop,
}

fn asks_to(action: HelperAction, call: &ToolCall) -> bool {
    arguments::<Arguments>(call).is_ok_and(|asked| asked.action == action)
}

impl Builtin for ManageHelpers {
    fn name(&self) -> &'static str {
        "manage_helpers"
    }

    fn spec(&self, agent: &AgentFacts<'_>) -> Option<ToolSpec> {
        let description = "List, wait for, message or stop your helpers. A message continues one that has finished.";
        let properties = json!({
            "action": { "type": "string", "enum": ["list", "wait", "message", "stop"] },
            "helper": { "type": "string", "description": "Its name, such as h3." },
            "message": { "type": "string" },
            "background": { "type": "boolean", "description": BACKGROUND },
        });
        let spec = || ToolSpec::new(self.name(), description, parameters("action", properties));
        (!agent.helpers.is_empty()).then(spec)
    }

    fn start(&self, rules: &mut Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<(), String> {
        rules.manage_helpers(at, call)
    }

    /// A wait may be over. A message to a finished helper ends with that helper's report.
    fn resume(&self, rules: &mut Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<(), String> {
        if asks_to(HelperAction::Wait, call) { rules.manage_helpers(at, call) } else { Ok(()) }
    }

    fn may_lead_to_change(&self, call: &ToolCall) -> bool {
        asks_to(HelperAction::Message, call)
    }
}

impl Rules<'_> {
    fn manage_helpers(&mut self, at: ChatIndex, call: &ToolCall) -> Result<(), String> {
        let Arguments { action, helper, message, .. } = arguments(call)?;
        let started = matches!(self.call_phase(at, call.id), CallPhase::Started);
        // A helper that an earlier call continues counts as running, so wait until it is.
        let loading =
            self.tree[at].calls.iter().any(|call| matches!(call, CallPhase::LoadingHelper(_)));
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

    fn own_helper(&self, at: ChatIndex, name: &str) -> Result<Helper, String> {
        let call = name.trim_start_matches('h').parse().map(CallId);
        let found = self.state(at).helpers.iter().find(|helper| Ok(helper.call) == call);
        found
            .cloned()
            .ok_or_else(|| format!("You have no helper {name:?}.\n{}", self.list_helpers(at)))
    }

    fn list_helpers(&self, at: ChatIndex) -> String {
        let line = |Helper { call, agent, status, title, .. }: &Helper| {
            format!("h{call} ({agent}), {status}: {title}")
        };
        let lines: Vec<_> = self.state(at).helpers.iter().map(line).collect();
        if lines.is_empty() { "You have started no helpers.".to_owned() } else { lines.join("\n") }
    }

    fn message_helper(
        &mut self,
        at: ChatIndex,
        call: CallId,
        helper: &Helper,
        text: Text,
    ) -> Result<(), String> {
        if let Some(running) = self.tree.find(helper.id) {
            self.check_inbox_room(running).map_err(|error| error.to_string())?;
            self.steer(running, Author::Caller, text);
            let text = format!("Helper h{} will read it at its next step.", helper.call);
            self.finish_call(at, call, CallOutcome::Done, text);
        } else if helper.status == HelperStatus::Stopped {
            return Err(format!(
                "Helper h{} was stopped and takes no messages; delegate anew.",
                helper.call
            ));
        } else {
            self.check_helper_limits(at)?;
            self.start_job(at, call, CallPhase::LoadingHelper(helper.id));
        }
        Ok(())
    }

    /// Continues a finished helper, now that its log has been read.
    pub(in crate::rules) fn helper_loaded(
        &mut self,
        at: ChatIndex,
        id: CallId,
        helper: Result<Box<State>, Text>,
    ) {
        if matches!(self.call_phase(at, id), CallPhase::LoadingHelper(_)) {
            let continued = self.continue_helper(at, id, helper);
            self.fail_on_error(at, id, continued);
        }
    }

    fn continue_helper(
        &mut self,
        at: ChatIndex,
        id: CallId,
        helper: Result<Box<State>, Text>,
    ) -> Result<(), String> {
        let call = self.state(at).call(id).expect("a call that loads a helper is open");
        let Arguments { message, background, .. } = arguments(call)?;
        self.check_helper_limits(at)?;
        let helper = helper.map_err(|error| format!("The helper cannot be continued: {error}"))?;
        let helper = self.tree.add_helper(*helper);
        self.assign_work(at, helper, id, message.unwrap_or_default(), background.unwrap_or(false));
        Ok(())
    }
}
