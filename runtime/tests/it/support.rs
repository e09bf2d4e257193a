//! A model that does what its messages say, and tools that a test can hold and count.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use oda::model::{ModelRequest, ScriptedModel};
use oda::tool::FnTool;
use oda::{
    Agent, Author, Builder, Chat, Entry, Event, Limits, Pause, Reply, Request, Runtime,
    Subscription, ToolResult, TurnEnd, Update, tool,
};
use oda_persistence::testing::SimulatedDisk;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// Arguments of a tool that takes none.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(crate) struct Nothing {}

pub(crate) const PRESENT: &str = r##"exit_plan_mode {"plan": "# Plan"}"##;

/// Makes a call of each line `NAME {…}` of the newest message, then answers with the results. Any
/// other message is echoed.
pub(crate) fn obey(request: &ModelRequest) -> Reply {
    let start = request.history.iter().rposition(|entry| matches!(entry, Entry::Reply(_)));
    let new = request.history[start.map_or(0, |reply| reply + 1)..].iter();
    let new: Vec<_> =
        new.filter(|entry| !matches!(entry, Entry::User { from: Author::Runtime, .. })).collect();
    let Some(Entry::User { text, .. }) = new.last() else {
        return Reply::say(new.iter().map(|entry| entry.text()).collect::<Vec<_>>().join("|"));
    };
    let calls = text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, rest)| rest.starts_with('{'));
    let reply =
        calls.fold(Reply::default(), |reply, (name, arguments)| reply.and_call(name, arguments));
    if reply.calls.is_empty() { Reply::say(format!("heard {text}")) } else { reply }
}

pub(crate) fn model() -> ScriptedModel {
    ScriptedModel::from_fn(|request| Ok(obey(request)))
}

/// An agent that obeys, and can delegate to itself.
pub(crate) fn agent() -> Agent {
    Agent::new("main", model()).helper_named("main")
}

pub(crate) fn delegate(task: &str) -> String {
    format!("delegate {}", json!({ "task": task }))
}

pub(crate) fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

/// A store on a simulated disk, which one runtime after another starts on.
pub(crate) struct Place(pub(crate) SimulatedDisk);

impl Place {
    pub(crate) fn new() -> Self {
        Self(SimulatedDisk::new(1))
    }

    pub(crate) async fn start(&self, builder: Builder) -> Runtime {
        builder.store(Arc::new(self.0.open().unwrap()).into()).start().await.unwrap()
    }

    /// Cuts the power under `oda`, so that nothing more of it reaches the disk.
    pub(crate) fn crash(&self, oda: Runtime) {
        self.0.crash();
        drop(oda);
    }
}

pub(crate) async fn start(agent: Agent) -> Runtime {
    Place::new().start(Runtime::builder().agent(agent)).await
}

/// A tool that counts its calls and returns only when let through.
#[derive(Clone)]
pub(crate) struct Gate {
    calls: Arc<AtomicUsize>,
    passes: Arc<Semaphore>,
}

impl Gate {
    pub(crate) fn new() -> Self {
        Self { calls: Arc::default(), passes: Arc::new(Semaphore::new(0)) }
    }

    pub(crate) fn tool(&self) -> FnTool {
        let gate = self.clone();
        let wait = move |_: Nothing| {
            let gate = gate.clone();
            async move {
                gate.calls.fetch_add(1, SeqCst);
                gate.passes.acquire().await.unwrap().forget();
                "passed"
            }
        };
        tool("gate", "Waits.", wait).never_asks()
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub(crate) async fn reached(&self, calls: usize) {
        eventually(async || self.calls() >= calls).await;
    }

    pub(crate) fn open(&self) {
        self.passes.add_permits(1_000);
    }
}

/// Waits for something that must come. The deadline only turns a hang into a failure.
#[track_caller]
pub(crate) fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let place = std::panic::Location::caller();
    async move {
        for _ in 0..12_000 {
            if holds().await {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        panic!("what {place} waits for never came");
    }
}

pub(crate) async fn ended(chat: &Chat) -> TurnEnd {
    match chat.paused().await.unwrap() {
        Pause::Ended(end) => end,
        other => panic!("the turn did not end: {other:?}"),
    }
}

pub(crate) async fn asked(chat: &Chat) -> Arc<Request> {
    match chat.paused().await.unwrap() {
        Pause::Review(request) | Pause::Approval(request) | Pause::Question(request) => request,
        other => panic!("nothing is asked: {other:?}"),
    }
}

/// Opens a chat and sends it `text`.
pub(crate) async fn chat_with(oda: &Runtime, text: &str) -> Chat {
    let chat = oda.open_chat().await.unwrap();
    chat.send(text).await.unwrap();
    chat
}

pub(crate) async fn answer(chat: &Chat, text: &str) -> String {
    chat.send(text).await.unwrap();
    ended(chat).await.answer.to_string()
}

pub(crate) async fn events(chat: &Chat) -> Vec<Event> {
    let mut all = Vec::new();
    loop {
        let page = chat.events(all.len() as u64, 1_000).await.unwrap();
        if page.is_empty() {
            return all;
        }
        all.extend(page.into_iter().map(|record| record.event));
    }
}

/// The chat's events of one type, as JSON.
pub(crate) async fn events_of(chat: &Chat, kind: &str) -> Vec<Value> {
    events(chat)
        .await
        .iter()
        .map(|event| json!(event))
        .filter(|event| event["type"] == kind)
        .collect()
}

pub(crate) async fn results(chat: &Chat) -> Vec<Arc<ToolResult>> {
    let result = |event| if let Event::CallFinished(result) = event { Some(result) } else { None };
    events(chat).await.into_iter().filter_map(result).collect()
}

/// The updates up to the end of the next turn.
pub(crate) async fn turn_updates(subscription: &mut Subscription) -> Vec<Update> {
    let mut updates = Vec::new();
    loop {
        let update = subscription.next().await.unwrap();
        let ends = matches!(&update, Update::Event(record) if matches!(record.event, Event::TurnEnded { .. }));
        updates.push(update);
        if ends {
            return updates;
        }
    }
}
