//! The team, and what its models, tools and host do.

use std::time::Duration;

use fastrand::Rng;
use oda::model::{Media, ModelError, ModelRequest, Progress};
use oda::{
    Agent, Builder, Model, Runtime, SharedModel, Tool, ToolContext, ToolError, ToolOutput,
    async_trait,
};
use oda_chat::*;
use serde_json::json;

/// The instructions and tools behind every reply.
pub(crate) const SETUP: &[u8] = b"{}";

/// How long a call may take.
pub(crate) const CALL_TIME: Duration = Duration::from_secs(5);

/// A tool as the runtime knows it. What it does is up to [`tool`].
struct Declared(ToolSpec, ToolTraits);

#[async_trait]
impl Tool for Declared {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn traits(&self) -> ToolTraits {
        self.1
    }

    async fn call(&self, _: &str, _: &ToolContext) -> Result<ToolOutput, ToolError> {
        unreachable!("the simulation runs the jobs")
    }
}

/// What it does is up to [`model`].
struct DeclaredModel;

#[async_trait]
impl Model for DeclaredModel {
    fn name(&self) -> &str {
        "model"
    }

    fn media(&self) -> Media {
        Media::ALL
    }

    async fn reply(&self, _: &ModelRequest, _: &mut dyn Progress) -> Result<Reply, ModelError> {
        unreachable!("the simulation runs the jobs")
    }
}

/// A team with small limits, so that short runs reach them.
pub(crate) struct Team {
    agent: Agent,
    pub(crate) limits: Limits,
    prechecks: bool,
    notifies: bool,
}

impl Team {
    pub(crate) fn new(random: &mut Rng) -> Self {
        let mut model = SharedModel::new(DeclaredModel);
        if random.bool() {
            model = model.context_tokens(random.u64(300..3_000));
        }
        let tool = |name: &str, kind, asks, idempotent| {
            Declared(ToolSpec::new(name, "", json!({})), ToolTraits::new(kind, asks, idempotent))
        };
        let agent = Agent::new("agent", model)
            .tool(tool("read", ToolKind::Read, Asks::ByAccess, false))
            .tool(tool("write", ToolKind::Write, Asks::ByAccess, false))
            .tool(tool("put", ToolKind::Write, Asks::ByAccess, true))
            .tool(tool("shell", ToolKind::Command, Asks::ByAccess, false))
            .tool(tool("refund", ToolKind::Write, Asks::Always, false))
            .access(Access::Full)
            .helper_named("agent")
            .asks_user();
        let mut limits = Limits::default();
        limits.tool_result_bytes = 600;
        limits.tool_call_seconds = CALL_TIME.as_secs();
        limits.waiting_messages = random.usize(2..10);
        limits.waiting_bytes = random.usize(..100);
        limits.turn_steps = random.u64(3..30);
        limits.tree_steps = random.u64(8..80);
        limits.turn_tokens = random.u64(200..20_000);
        limits.helper_depth = random.usize(1..4);
        limits.running_helpers = random.usize(2..8);
        limits.turn_helpers = random.u64(3..20);
        limits.approval_seconds = random.bool().then_some(60);
        limits.resting_chats = random.usize(1..4);
        limits.resting_bytes = random.usize(1..100_000);
        limits.resting_seconds = 1;
        limits.restarts = 1;
        Self { agent, limits, prechecks: random.bool(), notifies: random.bool() }
    }

    pub(crate) fn builder(&self) -> Builder {
        let mut builder = Runtime::builder().agent(self.agent.clone()).limits(self.limits.clone());
        if self.prechecks {
            builder = builder.before_tool(async |_| Verdict::ByAccess);
        }
        if self.notifies {
            builder = builder.on_request(async |_| Ok::<_, Error>(()));
        }
        builder
    }
}

/// What only this call's tool could have said.
pub(crate) fn output_of(call: CallRef) -> String {
    format!("output of {call}.")
}

fn padding(random: &mut Rng) -> String {
    " more".repeat(if random.u8(..4) == 0 { random.usize(..300) } else { 0 })
}

fn answer(random: &mut Rng) -> Reply {
    Reply::say(format!("answer {:016x}{}", random.u64(..), padding(random)))
}

fn add_call(reply: Reply, work: &ModelWork, random: &mut Rng) -> Reply {
    let presents = work.planning && random.u8(..3) == 0;
    match if presents { 0 } else { random.u8(..24) } {
        0 => reply.and_call("exit_plan_mode", json!({ "plan": format!("# {}", random.u32(..)) })),
        1 => reply.and_call("ask_user", json!({ "question": "Which?" })),
        2 => reply.and_call("write", "{\"cut\": "),
        3..8 => {
            let (background, history) = (random.bool(), random.u8(..4) == 0);
            let task = json!({ "task": "help", "background": background, "with_history": history });
            reply.and_call("delegate", task)
        }
        8..12 => {
            let calls = work.history.iter().flat_map(|entry| match entry {
                Entry::Reply(reply) => &reply.calls[..],
                _ => &[],
            });
            let delegations: Vec<_> = calls.filter(|call| &*call.name == "delegate").collect();
            let helper = random.choice(delegations).map(|call| format!("h{}", call.id));
            let action = random.choice(["list", "wait", "stop", "message", "message"]);
            let arguments = json!({
                "action": action, "helper": helper, "message": "more", "background": random.bool(),
            });
            reply.and_call("manage_helpers", arguments)
        }
        _ => {
            let tools = ["read", "read", "write", "write", "put", "shell", "refund", "clients"];
            let command = random.choice(["ls", "make"]);
            reply.and_call(random.choice(tools).unwrap(), json!({ "command": command }))
        }
    }
}

/// How a model request ends. Once all is `calm`, the model only answers.
pub(crate) fn model(work: &ModelWork, calm: bool, random: &mut Rng) -> Input {
    let attempt = work.attempt;
    let usage = Usage::new(0, random.u64(1..40));
    let (reply, answer) = match if calm { 4 } else { random.u8(..30) } {
        0 => {
            return Input::Retrying(
                attempt,
                ModelFailure { usage, .."busy".into() },
                Duration::from_secs(1),
            );
        }
        1 => return Input::ModelFailed(attempt, "down".into()),
        2 => return Input::Overflowed(attempt, "too long".into()),
        _ if matches!(work.purpose, Purpose::Summary { .. }) => {
            return Input::Summarised(attempt, "a summary".into(), usage);
        }
        3 => (answer(random), Some(Err("it is not JSON".into()))),
        4..13 => (answer(random), None),
        13 => (Reply::default(), None),
        14 => (add_call(answer(random), work, random).with_stop(Stop::Refusal), None),
        _ => {
            let calls = 0..random.usize(1..4);
            (calls.fold(Reply::default(), |reply, _| add_call(reply, work, random)), None)
        }
    };
    Input::Replied {
        attempt,
        setup: SetupUsed { digest: Digest::of(SETUP), tokens: 1, json: None },
        reply: reply.with_usage(usage),
        answer,
    }
}

pub(crate) fn tool(call: CallRef, random: &mut Rng) -> CallEnd {
    match random.u8(..10) {
        0 => CallEnd::Failed("it broke".into()),
        1 => CallEnd::Deferred,
        _ => CallEnd::Done((output_of(call) + &padding(random)).into(), Vec::new(), None),
    }
}

pub(crate) fn precheck(access: Access, random: &mut Rng) -> Precheck {
    let verdict = match random.u8(..12) {
        0 => Verdict::Deny("not today".into()),
        1 => Verdict::ask_user("manager"),
        _ => Verdict::ByAccess,
    };
    Precheck { access, verdict, ..Precheck::default() }
}
