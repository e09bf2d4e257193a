//! Plan mode: the command, when a switch settles, and the guidance that the model gets.

use super::Rules;
use crate::log::{ENTER_PLAN_MODE, LEAVE_PLAN_MODE};
use crate::state::Review;
use crate::text::trim;
use crate::tree::{ChatIndex, ROOT};
use crate::{CallOutcome, Draft, Error, ErrorKind, Event, Mode, NoticeCause, Text};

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

impl Rules<'_> {
    pub(super) fn plan_command(&mut self, argument: &str, draft: Draft) -> Result<Text, Error> {
        if argument.eq_ignore_ascii_case("off") {
            return match draft.files.is_empty() {
                true => Ok(self.leave_plan_mode()),
                false => {
                    Err(ErrorKind::CommandRefused
                        .because("Attachments cannot accompany /plan off."))
                }
            };
        }
        let task = Draft { text: argument.into(), ..draft };
        let has_task = !trim(&task.text).is_empty() || !task.files.is_empty();
        if has_task {
            self.check_draft(&task)?;
        }
        let reply = match self.state(ROOT).turn {
            Some(_) => "Entering plan mode (applies from the next step). Use /plan off to leave.",
            None => "Plan mode on. Use /plan off to leave.",
        };
        let reply = self.log_command(ENTER_PLAN_MODE, reply);
        self.switch(Mode::Plan);
        if has_task {
            self.deliver_draft(task, true);
        }
        Ok(reply)
    }

    fn leave_plan_mode(&mut self) -> Text {
        let state = self.state(ROOT);
        let reply = match (state.mode, &state.turn, self.tree.pending_mode()) {
            (Mode::Plan, None, _) => "Plan mode off.",
            (Mode::Plan, Some(_), _) => "Leaving plan mode (applies from the next step).",
            (Mode::Default, _, Some(_)) => "Plan mode entry cancelled.",
            (Mode::Default, _, None) => "Plan mode is already inactive.",
        };
        let reply = self.log_command(LEAVE_PLAN_MODE, reply);
        self.switch(Mode::Default);
        self.withdraw_review();
        reply
    }

    /// Changes the mode now if the chat is idle. Otherwise the logged command waits for the step to end.
    fn switch(&mut self, mode: Mode) {
        if self.state(ROOT).turn.is_some() {
            self.tree.took_switch = true;
        } else {
            self.set_mode(ROOT, mode);
        }
    }

    /// Tells the person of a switch that was still waiting when the last process ended.
    pub(super) fn drop_lost_switch(&mut self) {
        let logged = self.state(ROOT).turn.as_ref().and_then(|turn| turn.switch);
        let lost = logged.filter(|_| !self.tree.took_switch);
        let text = match lost {
            Some(Mode::Plan) => {
                "A restart came before /plan took effect, so plan mode is off. Send /plan again to enter it."
            }
            Some(Mode::Default) => {
                "A restart came before /plan off took effect, so plan mode is still on. Send /plan off again to leave it."
            }
            None => return,
        };
        self.warn(ROOT, NoticeCause::SwitchDropped, text);
        self.return_unplanned();
    }

    /// Ends a step: first an approval takes effect, then the pending switch.
    pub(super) fn settle_mode(&mut self, at: ChatIndex) {
        debug_assert!(self.state(at).step.is_none(), "the mode never changes within a step");
        if self.state(at).review() == Review::Approved {
            self.emit(at, Event::ModeChanged { mode: Mode::Default, guidance: None });
        }
        if let Some(mode) = self.tree.pending_mode().filter(|_| at == ROOT) {
            self.set_mode(at, mode);
            let notice = match mode {
                Mode::Plan => "This session was switched to plan mode.",
                Mode::Default => "This session was switched back to the default mode.",
            };
            self.emit(at, Event::Notice { text: notice.into(), cause: None });
        }
    }

    pub(super) fn set_mode(&mut self, at: ChatIndex, mode: Mode) {
        if self.state(at).mode != mode {
            let guidance = match mode {
                Mode::Plan => self.guidance(at),
                Mode::Default => GUIDANCE_WITHDRAWN.into(),
            };
            self.emit(at, Event::ModeChanged { mode, guidance: Some(guidance) });
        }
    }

    /// What `at` is told while it plans. A helper hears its own agent's guidance or else the chat's.
    pub(super) fn guidance(&self, at: ChatIndex) -> Text {
        let own = |at| self.profile(at).ok()?.plan_guidance.clone();
        match own(at).or_else(|| own(ROOT)) {
            guidance if at == ROOT => guidance.unwrap_or_else(|| GUIDANCE.into()),
            Some(guidance) => format!("{guidance}\n\n{HELPER_GUIDANCE}").into(),
            None => format!("Plan mode is on. {HELPER_GUIDANCE}").into(),
        }
    }

    /// Closes the open review, if there is one, undecided.
    pub(super) fn withdraw_review(&mut self) {
        if let Some(review) = self.state(ROOT).requests.iter().find(|r| r.is_review()).cloned() {
            self.close_request(&review, None, None);
            self.finish_call(ROOT, review.id.0.call, CallOutcome::Cancelled, REVIEW_CLOSED);
        }
    }
}
