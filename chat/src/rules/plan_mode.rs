//! Plan mode: the command, when a switch settles, and presenting a plan.

use pulldown_cmark::{Event as Markdown, Parser, Tag, TagEnd};

use super::replies::explain_malformed;
use super::{ROOT, Rules};
use crate::builtin::{self, Plan};
use crate::error::check_size;
use crate::{
    CallOutcome, Draft, Event, Mode, NoticeCause, Refusal, RefusalKind, RequestKind, Text,
    ToolCall, command,
};

const GUIDANCE: &str = "Plan mode is on. Investigate the task first: read, search and delegate, \
    but change nothing yet. Then call exit_plan_mode with a complete plan in Markdown that starts \
    with a heading. Carry it out only once the user has approved it.";
const HELPER_GUIDANCE: &str = "You are a helper, and your caller is planning. Change nothing. \
    You cannot open a review: report your findings or plan to your caller as your answer.";
const GUIDANCE_WITHDRAWN: &str = "Plan mode is off, and its guidance no longer applies.";

pub(super) const APPROVED: &str =
    "Plan approved — plan mode exited; carry out the plan starting with your next step.";
pub(super) const REVIEW_CLOSED: &str = "The review was closed without a decision, so nothing was \
    approved. Do not carry out the plan; follow the user's next message.";

pub(super) fn keep_planning(feedback: Option<&str>) -> String {
    match feedback {
        Some(feedback) => format!("The user chose to keep planning; their feedback: {feedback}"),
        None => "The user chose to keep planning; revise the plan and present it again.".to_owned(),
    }
}

fn starts_with_heading(plan: &str) -> bool {
    let plan = plan.trim_start_matches('\u{feff}');
    // A line that is a heading by itself stays one, unless a later line defines a link in it.
    let first_line = plan.lines().next().filter(|line| !line.contains('['));
    first_line.is_some_and(first_block_is_heading) || first_block_is_heading(plan)
}

fn first_block_is_heading(markdown: &str) -> bool {
    let mut events = Parser::new(markdown);
    matches!(events.next(), Some(Markdown::Start(Tag::Heading { .. })))
        && events.take_while(|event| !matches!(event, Markdown::End(TagEnd::Heading(_)))).any(
            |event| matches!(event, Markdown::Text(text) | Markdown::Code(text) if !text.trim().is_empty()),
        )
}

impl Rules<'_> {
    pub(super) fn plan_command(&mut self, argument: &str, draft: Draft) -> Result<Text, Refusal> {
        if argument.eq_ignore_ascii_case("off") {
            return match draft.files.is_empty() {
                true => Ok(self.leave_plan_mode()),
                false => {
                    Err(RefusalKind::Command.because("Attachments cannot accompany /plan off."))
                }
            };
        }
        let task = Draft { text: argument.into(), ..draft };
        let has_task = !command::trim(&task.text).is_empty() || !task.files.is_empty();
        if has_task {
            self.check_draft(&task)?;
        }
        let reply = match self.state(ROOT).turn {
            Some(_) => "Entering plan mode (applies from the next step). Use /plan off to leave.",
            None => "Plan mode on. Use /plan off to leave.",
        };
        let reply = self.log_command(command::ENTER_PLAN_MODE, reply);
        self.switch(Mode::Plan);
        if has_task {
            self.deliver_draft(task, true);
        }
        Ok(reply)
    }

    fn leave_plan_mode(&mut self) -> Text {
        let state = self.state(ROOT);
        let reply = match (state.mode, &state.turn, state.pending_mode()) {
            (Mode::Plan, None, _) => "Plan mode off.",
            (Mode::Plan, Some(_), _) => "Leaving plan mode (applies from the next step).",
            (Mode::Default, _, Some(_)) => "Plan mode entry cancelled.",
            (Mode::Default, _, None) => "Plan mode is already inactive.",
        };
        let reply = self.log_command(command::LEAVE_PLAN_MODE, reply);
        self.switch(Mode::Default);
        self.withdraw_review();
        reply
    }

    /// Changes the mode now if the chat is idle, and otherwise when the step ends.
    fn switch(&mut self, mode: Mode) {
        let state = self.state_mut(ROOT);
        if state.turn.is_some() {
            state.live.took_switch = true;
        } else {
            self.set_mode(ROOT, mode);
        }
    }

    /// Tells the person of a switch that was still waiting when the last process ended.
    pub(super) fn drop_lost_switch(&mut self, at: usize) {
        let state = self.state(at);
        let lost =
            state.turn.as_ref().and_then(|turn| turn.switch).filter(|_| !state.live.took_switch);
        let text = match lost {
            Some(Mode::Plan) => {
                "A restart came before /plan took effect, so plan mode is off. Send /plan again to enter it."
            }
            Some(Mode::Default) => {
                "A restart came before /plan off took effect, so plan mode is still on. Send /plan off again to leave it."
            }
            None => return,
        };
        self.warn(at, NoticeCause::SwitchDropped, text);
        self.return_unplanned(at);
    }

    /// Ends a step: first an approval takes effect, then the pending switch.
    pub(super) fn settle_mode(&mut self, at: usize) {
        if self.state(at).turn.as_ref().is_some_and(|turn| turn.approved) {
            self.emit(at, Event::ModeChanged { mode: Mode::Default, guidance: None });
        }
        if let Some(mode) = self.state(at).pending_mode() {
            self.set_mode(at, mode);
            let notice = match mode {
                Mode::Plan => "This session was switched to plan mode.",
                Mode::Default => "This session was switched back to the default mode.",
            };
            self.emit(at, Event::Notice { text: notice.into(), cause: None });
        }
    }

    pub(super) fn set_mode(&mut self, at: usize, mode: Mode) {
        if self.state(at).mode != mode {
            let guidance = match mode {
                Mode::Plan => self.guidance(at),
                Mode::Default => GUIDANCE_WITHDRAWN.into(),
            };
            self.emit(at, Event::ModeChanged { mode, guidance: Some(guidance) });
        }
    }

    /// What `at` is told while it plans. A helper hears its own agent's guidance or else the chat's.
    pub(super) fn guidance(&self, at: usize) -> Text {
        let own = |at| self.profile(at).ok()?.plan_guidance.clone();
        match own(at).or_else(|| own(ROOT)) {
            guidance if at == ROOT => guidance.unwrap_or_else(|| GUIDANCE.into()),
            Some(guidance) => format!("{guidance}\n\n{HELPER_GUIDANCE}").into(),
            None => format!("Plan mode is on. {HELPER_GUIDANCE}").into(),
        }
    }

    /// Carries out `exit_plan_mode`.
    pub(super) fn present_plan(&mut self, at: usize, call: &ToolCall) {
        let plan = match self.reviewable(at, call) {
            Ok(plan) => plan,
            Err(cause) => {
                let error = format!("{cause} No review was opened, and nothing was approved.");
                return self.finish_call(at, call.id, CallOutcome::Failed, error);
            }
        };
        let (title, question) =
            ("Plan review".into(), "Approve this plan and leave plan mode?".into());
        // A review that a waiting `/plan off` withdraws at once is nothing to tell the host of.
        let leaving = self.state(at).pending_mode() == Some(Mode::Default);
        let request = self.request(at, call.id, RequestKind::Review { title, question, plan });
        self.open_request(at, request, !leaving);
        if leaving {
            self.withdraw_review();
        }
    }

    fn reviewable(&self, at: usize, call: &ToolCall) -> Result<Text, String> {
        let state = self.state(at);
        if at != ROOT {
            return Err("A helper cannot open a review; report your plan to your caller.".into());
        }
        if state.mode != Mode::Plan {
            return Err("This chat is not in plan mode, so go on with the task itself.".into());
        }
        if state.opening.unattended {
            let cause = "No review can be shown, as this chat is unattended; /plan off leaves plan \
                mode. Give the plan as your answer.";
            return Err(cause.into());
        }
        if state.step.as_ref().is_some_and(|step| step.plan_presented) {
            return Err("A plan was already presented in this step; a second is not.".into());
        }
        if call.malformed {
            return Err(explain_malformed(call));
        }
        let Plan { plan } = builtin::arguments(call)?;
        check_size("The plan", plan.len(), "plan_bytes", self.limits().plan_bytes)
            .map_err(|refusal| refusal.message)?;
        if !starts_with_heading(&plan) {
            let cause = "A plan must be non-empty Markdown that starts with a heading, such as \
                \"# Plan\"; present it again.";
            return Err(cause.into());
        }
        Ok(plan)
    }

    /// Closes the open review, if there is one, undecided.
    pub(super) fn withdraw_review(&mut self) {
        if let Some(review) = self.state(ROOT).requests.iter().find(|r| r.is_review()).cloned() {
            self.close_request(&review, None, None);
            self.finish_call(ROOT, review.id.0.call, CallOutcome::Cancelled, REVIEW_CLOSED);
        }
    }
}
