//! The team, and what its models, tools and host do.

use std::time::Duration;

use fastrand::Rng;
use oda_chat::*;
use serde_json::json;

/// The instructions and tools behind every reply.
pub(crate) const SETUP: &[u8] = b"{}";

/// A team with small limits, so that short runs reach them.
pub(crate) fn team(random: &mut Rng) -> Roster {
    let tool = ToolTraits::new;
    let tools = [
        ("read", tool(ToolKind::Read, Asks::ByAccess, false)),
        ("write", tool(ToolKind::Write, Asks::ByAccess, false)),
        ("put", tool(ToolKind::Write, Asks::ByAccess, true)),
        ("shell", tool(ToolKind::Command, Asks::ByAccess, false)),
        ("refund", tool(ToolKind::Write, Asks::Always, false)),
    ];
    let window = random.bool().then(|| random.u64(300..3_000));
    let profile = Profile {
        model: ModelFacts { name: "model".into(), window, check_file: None },
        ceiling: Some(Access::Full),
        plan_guidance: None,
        tools: tools.into_iter().map(|(name, traits)| (name.into(), traits)).collect(),
        helpers: vec!["agent".into()],
        asks_user: true,
    };
    let mut limits = Limits::default();
    limits.tool_result_bytes = 600;
    limits.waiting_messages = random.usize(2..10);
    limits.turn_steps = random.u64(3..30);
    limits.tree_steps = random.u64(8..80);
    limits.turn_tokens = random.u64(200..20_000);
    limits.helper_depth = random.usize(1..4);
    limits.running_helpers = random.usize(2..8);
    limits.turn_helpers = random.u64(3..20);
    limits.approval_seconds = random.bool().then_some(60);
    Roster {
        models: vec![profile.model.clone()],
        agents: [("agent".into(), profile)].into(),
        limits,
        vets_calls: random.bool(),
        notifies: random.bool(),
        load_test: false,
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

fn add_call(reply: Reply, state: &State, random: &mut Rng) -> Reply {
    let presents = state.standing().mode == Mode::Plan && random.u8(..3) == 0;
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
            let helper = random.choice(state.view().helpers).map(|h| format!("h{}", h.call));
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
pub(crate) fn model(work: &Work, state: &State, calm: bool, random: &mut Rng) -> Input {
    let (Work::Reply(attempt, _) | Work::Summarise(attempt, _)) = *work else {
        unreachable!("only requests go to the model")
    };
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
        _ if matches!(work, Work::Summarise(..)) => {
            return Input::Summarised(attempt, "a summary".into(), usage);
        }
        3 => (answer(random), Some(Err("it is not JSON".into()))),
        4..13 => (answer(random), None),
        13 => (Reply::default(), None),
        14 => (add_call(answer(random), state, random).with_stop(Stop::Refusal), None),
        _ => {
            let calls = 0..random.usize(1..4);
            (calls.fold(Reply::default(), |reply, _| add_call(reply, state, random)), None)
        }
    };
    Input::Replied {
        attempt,
        setup: Digest::of(SETUP),
        setup_tokens: 1,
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

pub(crate) fn vet(access: Access, random: &mut Rng) -> Vetting {
    let verdict = match random.u8(..12) {
        0 => Verdict::Deny("not today".into()),
        1 => Verdict::ask_user("manager"),
        _ => Verdict::ByAccess,
    };
    Vetting { access, verdict, ..Vetting::default() }
}
