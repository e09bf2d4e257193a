//! `exit_plan_mode`: the model presents a plan, which opens a review.

use pulldown_cmark::{Event as Markdown, Parser, Tag, TagEnd};
use serde::Deserialize;
use serde_json::json;

use super::{AgentFacts, Builtin, Timing, arguments, parameters};
use crate::error::check_size;
use crate::rules::Rules;
use crate::state::Review;
use crate::tree::{ChatIndex, ROOT};
use crate::{Mode, RequestKind, Text, ToolCall, ToolSpec};

pub(in crate::rules) const NAME: &str = "exit_plan_mode";

pub(super) struct ExitPlanMode;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    plan: Text,
}

impl Builtin for ExitPlanMode {
    fn name(&self) -> &'static str {
        NAME
    }

    fn spec(&self, _: &AgentFacts<'_>) -> Option<ToolSpec> {
        let description = "In plan mode only: present your finished plan for the user's review.";
        let plan =
            json!({ "type": "string", "description": "Markdown that starts with a heading." });
        Some(ToolSpec::new(NAME, description, parameters("plan", json!({ "plan": plan }))))
    }

    fn start(&self, rules: &mut Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<(), String> {
        let plan = reviewable(rules, at, call)
            .map_err(|cause| format!("{cause} No review was opened, and nothing was approved."))?;
        let (title, question) =
            ("Plan review".into(), "Approve this plan and leave plan mode?".into());
        // A waiting `/plan off` withdraws the review at once, so the host is not notified of it.
        let leaving = rules.tree.pending_mode() == Some(Mode::Default);
        let request = rules.request(at, call.id, RequestKind::Review { title, question, plan });
        rules.open_request(at, request, !leaving);
        if leaving {
            rules.withdraw_review();
        }
        Ok(())
    }

    fn timing(&self) -> Timing {
        Timing::AtOnce
    }
}

/// The plan, if a review of it may open.
fn reviewable(rules: &Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<Text, String> {
    let state = rules.state(at);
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
    if state.review() != Review::NotPresented {
        return Err("A plan was already presented in this step; a second is not.".into());
    }
    let Arguments { plan } = arguments(call)?;
    check_size("The plan", plan.len(), "plan_bytes", rules.limits().plan_bytes)
        .map_err(|error| error.to_string())?;
    if !starts_with_heading(&plan) {
        let cause = "A plan must be non-empty Markdown that starts with a heading, such as \
                \"# Plan\"; present it again.";
        return Err(cause.into());
    }
    Ok(plan)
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
