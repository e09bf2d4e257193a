//! The scenarios `cycle`, `park` and `long`.

use std::sync::Arc;

use oda::Text;
use serde_json::json;

use super::{MAIN, Scenario};
use crate::mock::script::{DELEGATE, EXIT_PLAN_MODE, Role, Script, ScriptedCall, Step};
use crate::mock::stub::StubSettings;

const HELPER: &str = "helper";
const LOOKUP: &str = "lookup";
const APPROVED: &str =
    "Plan approved — plan mode exited; carry out the plan starting with your next step.";

fn pad(start: &str, bytes: usize) -> Text {
    start.chars().chain("lorem ipsum.".chars().cycle()).take(bytes).collect::<String>().into()
}

impl Scenario {
    /// Seven steps: `/plan`, a lookup, a helper that looks up and reports, a review that is
    /// approved at once, a lookup and the answer.
    pub fn cycle() -> Self {
        let (task, subtask, report) =
            (pad("plan: ", 200), pad("help: ", 200), pad("report: ", 200));
        let (fact, answer) = (pad("fact: ", 500), pad("final: ", 400));
        let plan = &format!("# Plan\n\n{}", "- do the next step\n".repeat(60))[..1024];
        let lookup =
            |n| Step::call(ScriptedCall::new(LOOKUP, json!({ "query": format!("q{n}") }), &fact));
        let mut delegate = ScriptedCall::new(DELEGATE, json!({ "task": subtask }), &report);
        delegate.helper = Some(HELPER.into());
        let main = vec![
            lookup(0),
            Step::call(delegate),
            Step::call(ScriptedCall::new(EXIT_PLAN_MODE, json!({ "plan": plan }), APPROVED)),
            lookup(3),
            Step::say(answer.clone()),
        ];
        let helper = vec![lookup(0), Step::say(report)];
        let messages = vec![format!("/plan {task}").into()];
        let roles = vec![
            Role::new(MAIN, false, vec![task], main),
            Role::new(HELPER, true, vec![subtask], helper),
        ];
        let lookup = StubSettings {
            result: fact,
            description: "Look up a fact.".into(),
            ..StubSettings::default()
        };
        Self {
            name: "cycle".into(),
            is_built_in: true,
            agent: None,
            messages,
            answer: Some(answer),
            parks: false,
            turn_steps: None,
            think: Default::default(),
            reviewers: Default::default(),
            script: Arc::new(Script { roles }),
            tools: [(LOOKUP.into(), StubSettings { argument: Some("query"), ..lookup })].into(),
            behaviour: Default::default(),
            seed: 0,
            file: Arc::default(),
            unused_stub: None,
            is_warming_up: Arc::default(),
        }
    }

    /// [`Scenario::cycle`], but every chat is taken to its review before any is approved.
    pub fn park() -> Self {
        Self { name: "park".into(), parks: true, ..Self::cycle() }
    }

    /// One turn that makes `lookups` lookups, each with a new query, and then answers.
    pub fn long(lookups: u32) -> Self {
        let mut cycle = Self::cycle();
        let task = pad(&format!("long:{lookups:06} "), 200);
        let lookup =
            ScriptedCall::new(LOOKUP, json!({ "query": "q{step}" }), &cycle.tools[LOOKUP].result);
        let answer = Step::say(cycle.answer.clone().unwrap_or_default());
        let steps = vec![Step { repeat: lookups, ..Step::call(lookup) }, answer];
        let role = Role::new(MAIN, false, vec![task.clone()], steps);
        Arc::make_mut(&mut cycle.script).roles.push(role);
        let turn_steps = Some(u64::from(lookups) + 1);
        Self { name: "long".into(), messages: vec![task], turn_steps, ..cycle }
    }
}
