//! A step's calls: which run when, and the one result that each gets.

use std::sync::Arc;

use super::replies::explain_malformed;
use super::{ROOT, Rules};
use crate::builtin::{
    self, ASK_USER, DELEGATE, EXIT_PLAN_MODE, HelperAction, MANAGE_HELPERS, Management,
};
use crate::state::{Activity, Call, Stage};
use crate::{
    CallEnd, CallId, CallOutcome, ChatId, Effect, Event, File, Job, Mode, PartialOutput, Profile,
    Refusal, RefusalKind, Text, ToolCall, ToolKind, ToolResult, ToolTraits,
};

const UNAPPROVED: &str = "This call was not run, because it came after a plan that was not approved. \
    Make it again once the user has approved a plan or asks for it.";
const INTERRUPTED: &str = "The runtime stopped while this call was running, so its outcome is \
    unknown. Check whether it took effect before you repeat it.";

/// What a call's name stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Plan,
    Question,
    Delegate,
    Manage,
    Tool(ToolTraits),
    /// A tool that a client carries out.
    Declared,
    Unknown,
}

impl Target {
    pub(super) fn changes_things(self) -> bool {
        matches!(self, Self::Tool(traits) if traits.kind != ToolKind::Read)
    }
}

/// Adds to the result of a call that was stopped what the tool had produced by then.
fn with_output_so_far(text: &str, activity: &Activity) -> String {
    match activity {
        Activity::Running(partial) if let Some(output) = partial.take() => {
            format!("{text} Its output so far:\n{output}")
        }
        _ => text.to_owned(),
    }
}

impl Rules<'_> {
    pub(super) fn target(&self, at: usize, call: &ToolCall) -> Target {
        let profile = self.profile(at).ok();
        let has = |test: fn(&Profile) -> bool| profile.is_some_and(test);
        match &*call.name {
            EXIT_PLAN_MODE => Target::Plan,
            ASK_USER if at != ROOT || has(|profile| profile.asks_user) => Target::Question,
            DELEGATE => Target::Delegate,
            MANAGE_HELPERS => Target::Manage,
            name => match profile.and_then(|profile| profile.tools.get(name)) {
                Some(traits) => Target::Tool(*traits),
                None if self.state(at).declared_tools().iter().any(|t| &*t.name == name) => {
                    Target::Declared
                }
                None => Target::Unknown,
            },
        }
    }

    /// Moves each call of the open step on as far as it can go.
    pub(super) fn run_calls(&mut self, at: usize) {
        let Some(reply) = self.state(at).step.as_ref().map(|step| step.reply.clone()) else {
            return;
        };
        let mut follows_a_plan = false;
        let mut held_from = reply.calls.len();
        for (index, call) in reply.calls.iter().enumerate() {
            let target = self.target(at, call);
            if follows_a_plan && self.waits_for_review(at, call, target) {
                held_from = held_from.min(index);
            } else {
                self.admit(at, call, target);
            }
            follows_a_plan |= target == Target::Plan && self.state(at).mode == Mode::Plan;
        }
        self.open_approvals(at, &reply.calls);

        // Reads run side by side. A change waits for all before it, and all after it wait for it.
        let (mut any_open, mut change_open) = (false, false);
        for call in &reply.calls[..held_from] {
            let target = self.target(at, call);
            let changes = target.changes_things();
            let must_wait = if changes { any_open } else { change_open };
            if !must_wait {
                self.start(at, call, target);
            }
            let ordered = matches!(target, Target::Tool(_) | Target::Delegate | Target::Manage);
            if ordered && self.state(at).call(call.id).is_some_and(|call| !call.is_finished()) {
                (any_open, change_open) = (true, change_open || changes);
            }
        }
    }

    /// For a call that follows a plan in its reply: if it could change something, holds it while
    /// the review is open, and denies it unless the plan is approved.
    fn waits_for_review(&mut self, at: usize, call: &ToolCall, target: Target) -> bool {
        let could_change = match target {
            Target::Tool(_) => target.changes_things(),
            Target::Delegate | Target::Declared => true,
            Target::Manage => builtin::arguments::<Management>(call)
                .is_ok_and(|asked| asked.action == HelperAction::Message),
            Target::Plan | Target::Question | Target::Unknown => false,
        };
        let state = self.state(at);
        let unstarted = state
            .call(call.id)
            .is_some_and(|call| matches!(call.stage, Stage::New | Stage::Approved));
        if !could_change || !unstarted || state.mode_after_approval() == Mode::Default {
            return false;
        }
        let is_open = state.requests.iter().any(|request| request.is_review());
        if !is_open {
            self.finish_call(at, call.id, CallOutcome::Denied, UNAPPROVED);
        }
        is_open
    }

    /// Deals with whatever in a call does not depend on the calls before it.
    fn admit(&mut self, at: usize, call: &ToolCall, target: Target) {
        let Some(Call { stage, activity, .. }) = self.state(at).call(call.id) else { return };
        match (stage, activity, target) {
            (Stage::New, _, Target::Plan) => self.present_plan(at, call),
            (Stage::New, ..) if call.malformed => {
                self.fail_call(at, call.id, explain_malformed(call))
            }
            (Stage::New | Stage::Approved, _, Target::Unknown) => {
                let error = self.unknown_tool(at, &call.name);
                self.fail_call(at, call.id, error);
            }
            (Stage::New, _, Target::Question) => self.ask_question(at, call),
            (Stage::New | Stage::Approved, _, Target::Declared) => {
                self.emit(at, Event::CallDeferred { call: call.id })
            }
            (Stage::New, _, Target::Tool(traits)) => self.check_permission(at, call, traits),
            // Started, yet not by this process: a crash came between its start and its result.
            (Stage::Started, Activity::None, Target::Tool(traits))
                if traits.idempotent && !self.is_read_only_for(at, traits) => {}
            (
                Stage::Started,
                Activity::None,
                Target::Tool(_) | Target::Unknown | Target::Declared,
            ) => {
                self.finish_call(at, call.id, CallOutcome::Unknown, INTERRUPTED);
            }
            _ => {}
        }
    }

    fn unknown_tool(&self, at: usize, name: &str) -> String {
        let mut known = vec![EXIT_PLAN_MODE];
        if let Ok(profile) = self.profile(at) {
            known.extend(profile.asks_user.then_some(ASK_USER));
            known.extend([DELEGATE, MANAGE_HELPERS].iter().filter(|_| !profile.helpers.is_empty()));
            known.extend(profile.tools.keys().map(|name| &**name));
        }
        known.extend(self.state(at).declared_tools().iter().map(|tool| &*tool.name));
        format!("There is no tool named {name:?}. The tools are {}.", known.join(", "))
    }

    /// Starts a call whose turn has come, if it is ready.
    fn start(&mut self, at: usize, call: &ToolCall, target: Target) {
        let Some(Call { stage, activity, .. }) = self.state(at).call(call.id) else { return };
        let result = match (stage, activity, target) {
            (Stage::New, Activity::None, Target::Delegate) => self.delegate(at, call),
            (Stage::New | Stage::Started, Activity::None, Target::Manage) => self.manage(at, call),
            (Stage::New, Activity::Cleared(_), Target::Tool(traits))
            | (Stage::Approved | Stage::Started, Activity::None, Target::Tool(traits)) => {
                if !self.refuse_if_read_only(at, call, traits) && self.may_start() {
                    self.emit(at, Event::CallStarted { call: call.id });
                    self.begin(at, call.id, Activity::Running(PartialOutput::default()), Job::Tool);
                }
                Ok(())
            }
            _ => Ok(()),
        };
        if let Err(error) = result {
            self.fail_call(at, call.id, error);
        }
    }

    pub(super) fn begin(
        &mut self,
        at: usize,
        call: CallId,
        activity: Activity,
        job: fn(CallId) -> Job,
    ) {
        self.set_activity(at, call, activity);
        self.effect(at, Effect::Start(job(call)));
    }

    pub(super) fn set_activity(&mut self, at: usize, call: CallId, activity: Activity) {
        if let Some(call) = self.state_mut(at).call_mut(call) {
            call.activity = activity;
        }
    }

    pub(super) fn call_ended(&mut self, at: usize, call: CallId, end: CallEnd) {
        if self
            .state(at)
            .call(call)
            .is_none_or(|call| !matches!(call.activity, Activity::Running(_)))
        {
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

    pub(super) fn timed_out(&mut self, at: usize, call: CallId) {
        let seconds = self.limits().tool_call_seconds;
        let late = format!("was stopped after {seconds} seconds (tool_call_seconds)");
        match self.state(at).call(call).map(|call| &call.activity) {
            Some(running @ Activity::Running(_)) => {
                let text = format!("The call {late}. It may have had part of its effect.");
                self.fail_call(at, call, with_output_so_far(&text, running));
            }
            Some(Activity::Vetting) => self.deny_for_host(at, call, &format!("its check {late}.")),
            _ => {}
        }
    }

    /// Takes a result from outside. It may overtake the tool that was about to defer the call.
    pub(super) fn finish_deferred(
        &mut self,
        chat: ChatId,
        id: CallId,
        result: Result<(Text, Vec<File>), Text>,
    ) -> Result<(), Refusal> {
        let waits = |call: &Call| {
            call.stage == Stage::Deferred || matches!(call.activity, Activity::Running(_))
        };
        let Some(at) =
            self.tree.find(chat).filter(|&at| self.state(at).call(id).is_some_and(waits))
        else {
            return Err(match self.tree.state(chat) {
                Some(state) if id > state.last_call => {
                    RefusalKind::NotFound.because("There is no such call.")
                }
                _ => RefusalKind::Conflict.because("The call does not wait for a result."),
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

    /// Gives every open call of the step its result, and withdraws their requests.
    pub(super) fn cancel_calls(&mut self, at: usize) {
        let Some(step) = self.state(at).step.clone() else { return };
        for (Call { stage, activity, .. }, call) in step.calls.iter().zip(&step.reply.calls) {
            match activity {
                Activity::Vetting => self.effect(at, Effect::Abort(Job::Vet(call.id))),
                Activity::Running(_) => self.effect(at, Effect::Abort(Job::Tool(call.id))),
                Activity::Loading(_) => self.effect(at, Effect::Abort(Job::Load(call.id))),
                Activity::None | Activity::Vetted(_) | Activity::Cleared(_) => {}
            }
            let text = match stage {
                Stage::Finished(_) => continue,
                Stage::New | Stage::Approved => "The turn was stopped before this call ran.",
                Stage::Started | Stage::Deferred => {
                    "The turn was stopped while this call ran, so it may have had part of its effect."
                }
                Stage::Asked => {
                    self.withdraw_request_of(at, call.id);
                    "The turn was stopped before the user answered, so nothing was approved."
                }
            };
            self.finish_call(
                at,
                call.id,
                CallOutcome::Cancelled,
                with_output_so_far(text, activity),
            );
        }
    }

    pub(super) fn fail_call(&mut self, at: usize, call: CallId, error: impl Into<Text>) {
        self.finish_call(at, call, CallOutcome::Failed, error);
    }

    pub(super) fn finish_call(
        &mut self,
        at: usize,
        call: CallId,
        outcome: CallOutcome,
        text: impl Into<Text>,
    ) {
        self.finish_with(at, call, outcome, text.into(), Vec::new(), None);
    }

    fn finish_with(
        &mut self,
        at: usize,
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
    pub(super) fn record_result(&mut self, at: usize, result: ToolResult) {
        self.emit(at, Event::CallFinished(Arc::new(result)));
        self.stir(at);
    }
}
