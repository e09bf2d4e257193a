//! The team, the replies and the exact strings that tests are written with.

use oda_chat::*;
use serde_json::json;

pub(crate) const PLAN: &str = "# Plan\n\n1. Do it.";
pub(crate) const APPROVED: &str =
    "Plan approved — plan mode exited; carry out the plan starting with your next step.";
pub(crate) const ON: &str = "Plan mode on. Use /plan off to leave.";
pub(crate) const ENTERING: &str =
    "Entering plan mode (applies from the next step). Use /plan off to leave.";
pub(crate) const LEAVING: &str = "Leaving plan mode (applies from the next step).";
pub(crate) const TO_PLAN: &str = "This session was switched to plan mode.";
pub(crate) const TO_DEFAULT: &str = "This session was switched back to the default mode.";
pub(crate) const ENTRY_DROPPED: &str =
    "A restart came before /plan took effect, so plan mode is off. Send /plan again to enter it.";
pub(crate) const EXIT_DROPPED: &str = "A restart came before /plan off took effect, so plan mode is still on. Send /plan off again to leave it.";
pub(crate) const NOTHING: [&str; 0] = [];

/// `main` delegates to `worker`, which delegates to itself. Both have every tool.
pub(crate) fn team() -> Roster {
    let tool = ToolTraits::new;
    let tools = [
        ("read", tool(ToolKind::Read, Asks::ByAccess, false)),
        ("write", tool(ToolKind::Write, Asks::ByAccess, false)),
        ("put", tool(ToolKind::Write, Asks::ByAccess, true)),
        ("shell", tool(ToolKind::Command, Asks::ByAccess, false)),
        ("refund", tool(ToolKind::Write, Asks::Always, false)),
        ("note", tool(ToolKind::Write, Asks::Never, false)),
    ];
    let model = |name: &str| ModelFacts { name: name.into(), ..ModelFacts::default() };
    let profile = Profile {
        model: model("small"),
        ceiling: Some(Access::Full),
        plan_guidance: None,
        tools: tools.into_iter().map(|(name, traits)| (name.into(), traits)).collect(),
        helpers: vec!["worker".into()],
        asks_user: true,
    };
    Roster {
        agents: [("main".into(), profile.clone()), ("worker".into(), profile)].into(),
        models: vec![model("small"), model("large")],
        ..Roster::default()
    }
}

pub(crate) fn call(tool: &str) -> Reply {
    calls(&[tool])
}

pub(crate) fn calls(tools: &[&str]) -> Reply {
    tools.iter().fold(Reply::default(), |reply, tool| reply.and_call(*tool, "{}"))
}

pub(crate) fn present(plan: &str) -> Reply {
    Reply::call("exit_plan_mode", json!({ "plan": plan }))
}

pub(crate) fn delegate(task: &str) -> Reply {
    Reply::call("delegate", json!({ "task": task }))
}

pub(crate) fn in_background(task: &str) -> Reply {
    Reply::call("delegate", json!({ "task": task, "background": true }))
}

/// One reply with the calls of all of these.
pub(crate) fn together(replies: impl IntoIterator<Item = Reply>) -> Reply {
    let mut all = Reply::default();
    all.calls.extend(replies.into_iter().flat_map(|reply| reply.calls));
    all
}

pub(crate) fn queued(text: &str) -> Draft {
    Draft::new(text).delivery(Delivery::Queue)
}

pub(crate) fn file() -> File {
    File::new("notes.txt", "text/plain", "some notes")
}

/// Whether the newest word on the matter tells the model to plan.
pub(crate) fn is_told_to_plan(history: &[Entry]) -> bool {
    let word = |entry: &Entry| match entry.text() {
        text if text.starts_with("Plan mode is on") => Some(true),
        text if text.starts_with("Plan mode is off") || text == APPROVED => Some(false),
        _ => None,
    };
    history.iter().rev().find_map(word).unwrap_or(false)
}

#[track_caller]
pub(crate) fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{:?} lacks {part:?}", text.as_ref());
}
