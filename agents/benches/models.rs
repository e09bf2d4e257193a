//! The CPU time that the model layer takes for a step.
//!
//! `cargo bench -p oda-agents --bench models` times a scripted model behind a `SharedModel`. With
//! `-- BASE_URL [CHATS] [ROUNDS]` it also times the chat-completions client, against a server that
//! plays the `cycle` scenario of `oda load`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use oda_agents::internal::{Setup, model_request};
use oda_agents::model::{Model, ScriptedModel, SharedModel};
use oda_agents::provider::{Format, Provider};
use oda_chat::{Author, CallOutcome, Entry, Reply, ToolResult, ToolSpec};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

const SILENCE: Duration = Duration::from_secs(300);
const APPROVED: &str =
    "Plan approved — plan mode exited; carry out the plan starting with your next step.";

#[tokio::main(worker_threads = 2)]
async fn main() {
    in_process().await;
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    if let Some(url) = arguments.next() {
        let mut number = |default| arguments.next().map_or(default, |n| n.parse().unwrap());
        streamed(&url, number(1_000), number(5)).await;
    }
}

async fn in_process() {
    const STEPS: u32 = 1_000_000;
    let reply = Reply::say("Done.");
    let bare = ScriptedModel::from_fn(move |_| Ok(reply.clone()));
    let shared = SharedModel::new(bare.clone());
    let request = model_request(
        Arc::default(),
        setup(),
        vec![Entry::user(Author::Person, "Go.")].into(),
        Arc::new(()),
    );
    let start = cpu_time();
    for _ in 0..STEPS {
        black_box(bare.reply(&request, &mut ()).await.unwrap());
    }
    let middle = cpu_time();
    for _ in 0..STEPS {
        black_box(shared.reply(&request, SILENCE, &mut ()).await.unwrap());
    }
    let (bare, shared) = ((middle - start) / STEPS, (cpu_time() - middle) / STEPS);
    println!("scripted model: {bare:?} a step alone, {shared:?} shared");
}

async fn streamed(url: &str, chats: u32, rounds: u32) {
    let model = SharedModel::new(Provider::new(Format::OpenAi, "mock").base_url(url));
    let setup = setup();
    let start = cpu_time();
    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..chats {
        let (model, setup) = (model.clone(), setup.clone());
        tasks.spawn(async move {
            let mut steps = 0;
            for _ in 0..rounds {
                steps +=
                    chat(&model, &setup, "plan: ").await + chat(&model, &setup, "help: ").await;
            }
            steps
        });
    }
    let steps: u32 = tasks.join_all().await.into_iter().sum();
    println!("{steps} streamed steps in {chats} chats: {:?} a step", (cpu_time() - start) / steps);
}

/// Runs a chat to its answer, and returns its steps.
async fn chat(model: &SharedModel, setup: &Arc<Setup>, task: &str) -> u32 {
    let mut history = vec![Entry::user(Author::Person, padded(task, 200))];
    let mut steps = 1;
    loop {
        let request =
            model_request(Arc::default(), setup.clone(), history.clone().into(), Arc::new(()));
        let reply = model.reply(&request, SILENCE, &mut ()).await.unwrap();
        let text = match reply.calls.first().map(|call| &*call.name) {
            None => return steps,
            Some("lookup") => padded("fact: ", 500),
            Some("delegate") => padded("report: ", 200),
            Some(_) => APPROVED.to_owned(),
        };
        let result = ToolResult::new(CallOutcome::Done, text);
        history.extend([Entry::Reply(reply.into()), Entry::Result(result.into())]);
        steps += 1;
    }
}

fn setup() -> Arc<Setup> {
    let tools = [("lookup", "query"), ("delegate", "task"), ("exit_plan_mode", "plan")];
    let tools = tools.map(|(name, argument)| {
        ToolSpec::new(
            name,
            "Does its part of the task.",
            json!({ "type": "object", "properties": { argument: { "type": "string" } } }),
        )
    });
    Arc::new(Setup::new("You are a careful assistant.", tools.into()))
}

fn padded(start: &str, bytes: usize) -> String {
    format!("{start}{}", "lorem ipsum.".repeat(bytes / 12 + 1))[..bytes].to_owned()
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}
