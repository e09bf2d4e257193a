//! A server whose model does what each message tells it to.
//!
//! A message that is a JSON array is a script with an item for each step: a string to say, or a
//! list of `[tool, arguments]` to call. Past its end the model repeats the last thing that it was
//! told. Any other message is echoed, with the names of its files.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::request::Parts;
use oda::model::{Media, ModelError, ModelErrorKind, ModelRequest, Progress};
use oda::{
    Agent, Author, Builder, Entry, Model, NewChat, Reply, Runtime, ToolOutput, Usage, Verdict,
    async_trait, tool,
};
use oda_server::{Api, Caller, Detail, Host, HttpLimits, Problem, Tokens};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

use crate::client::Client;

pub(crate) const PLAN: &str = r##"[[["exit_plan_mode", {"plan": "# Refund it"}]]]"##;

struct Obedient {
    gate: Arc<Semaphore>,
    has_stumbled: AtomicBool,
}

#[async_trait]
impl Model for Obedient {
    fn name(&self) -> &str {
        "obedient"
    }

    fn media(&self) -> Media {
        Media::TEXT
    }

    async fn reply(
        &self,
        request: &ModelRequest,
        out: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        if request.is_summary() {
            return Ok(Reply::say("A summary of secret-result."));
        }
        let history = &request.history;
        let is_task =
            |e: &Entry| matches!(e, Entry::User { from: Author::Person | Author::Caller, .. });
        let since = &history[history.iter().rposition(is_task).unwrap()..];
        let step = since.iter().filter(|entry| matches!(entry, Entry::Reply(_))).count();
        let script = serde_json::from_str::<Vec<Value>>(since[0].text());
        let mut reply = match script.as_ref().map(|steps| steps.get(step)) {
            Ok(Some(Value::Array(calls))) => calls.iter().fold(Reply::default(), |reply, call| {
                reply.and_call(call[0].as_str().unwrap(), &call[1])
            }),
            Ok(Some(words)) => Reply::say(words.as_str().unwrap()),
            Ok(None) => Reply::say(format!("done: {}", since.last().unwrap().text())),
            Err(_) => {
                let files = since[0].attachments().iter().map(|file| format!(" +{}", file.name));
                Reply::say(format!("echo: {}{}", since[0].text(), files.collect::<String>()))
            }
        };
        reply.reasoning = "secret-reasoning".into();
        reply.replay = Some("secret-replay".into());
        reply.usage = Usage::new(70, 7);
        out.reasoning(&reply.reasoning);
        match &*reply.text {
            "fail" => return Err(ModelError::new(ModelErrorKind::Fatal, "secret-error")),
            "stumble" if !self.has_stumbled.swap(true, Ordering::SeqCst) => {
                out.text("half of a ");
                self.gate.acquire().await.unwrap().forget();
                return Err(ModelError::new(ModelErrorKind::Transient, "The line broke."));
            }
            "slow reply" => {
                out.text("slow ");
                self.gate.acquire().await.unwrap().forget();
                out.text("reply");
            }
            text => out.text(text),
        }
        Ok(reply)
    }
}

fn team(gate: &Arc<Semaphore>) -> Vec<Agent> {
    type Any = serde_json::Map<String, Value>;
    let agent = |name| {
        let model = Obedient { gate: gate.clone(), has_stumbled: AtomicBool::new(false) };
        let gate = gate.clone();
        let hold = move |_: Any| {
            let gate = gate.clone();
            async move { gate.acquire().await.map(|permit| permit.forget()).map(|()| "released") }
        };
        Agent::new(name, model)
            .instructions("secret-instructions")
            .plan_guidance("secret-guidance")
            .asks_user()
            .tool(tool("lookup", "Reads.", async |_: Any| "secret-result").read_only())
            .tool(tool("hold", "Waits for the test.", hold).read_only())
            .tool(tool("webhook", "Ends later.", async |_: Any| ToolOutput::deferred()).read_only())
            .tool(tool("refund", "Asks the owner.", async |_: Any| "refunded"))
            .tool(tool("big_refund", "Asks the manager.", async |_: Any| "refunded"))
    };
    let main = agent("main").helper(agent("worker").helper_named("worker"));
    vec![main, agent("billing").description("Knows invoices.").public()]
}

/// Each user's token is their name.
struct Shop(Tokens);

#[async_trait]
impl Host for Shop {
    async fn caller(&self, request: &Parts) -> Result<Caller, Problem> {
        self.0.caller(request).await
    }

    async fn new_chat(
        &self,
        caller: &Caller,
        _: &Parts,
        chat: NewChat,
    ) -> Result<NewChat, Problem> {
        match caller.user() {
            "banned" => Err(Problem::forbidden("Your account is closed.")),
            "unlucky" => panic!("the host has a bug"),
            _ => Ok(chat.metadata(json!({ "tier": "secret-metadata" }))),
        }
    }
}

fn shop() -> Shop {
    use Detail::{Context, Errors, Helpers, Reasoning, Setup, Usage};
    let plain = ["owner", "other", "manager", "banned", "unlucky"].map(Caller::new);
    let special = [
        Caller::new("operator").show([Context, Setup]).reads_metrics(),
        Caller::new("customer").hide([Reasoning, Helpers, Usage, Errors]),
        Caller::new("kiosk").agents(["billing", "worker"]).commands(["plan"]),
        Caller::new("visitor").valid_for(Duration::from_millis(50)),
    ];
    Shop(Tokens::new(plain.into_iter().chain(special).map(|c| (c.user().to_owned(), c))))
}

pub(crate) struct World {
    pub(crate) runtime: Runtime,
    pub(crate) address: SocketAddr,
    /// Each permit lets one `hold`, `slow reply` or `stumble` go on.
    pub(crate) gate: Arc<Semaphore>,
    folder: TempDir,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<()>,
}

impl World {
    pub(crate) async fn new() -> Self {
        Self::with(|builder| builder, |api| api).await
    }

    pub(crate) async fn limited(change: impl FnOnce(&mut HttpLimits)) -> Self {
        let mut limits = HttpLimits::default();
        change(&mut limits);
        Self::with(|builder| builder, |api| api.limits(limits)).await
    }

    pub(crate) async fn with(
        builder: impl FnOnce(Builder) -> Builder,
        api: impl FnOnce(Api) -> Api,
    ) -> Self {
        Self::start(tempfile::tempdir().unwrap(), builder, api).await
    }

    async fn start(
        folder: TempDir,
        builder: impl FnOnce(Builder) -> Builder,
        api: impl FnOnce(Api) -> Api,
    ) -> Self {
        let (gate, workspace) = (Arc::new(Semaphore::new(0)), folder.path().join("secret-path"));
        let data = folder.path().join("data");
        [&workspace, &data].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
        let usual = Runtime::builder().agents(team(&gate)).data(data);
        let usual = usual.workspace(workspace).before_tool(async |call| match &*call.tool {
            "big_refund" => Verdict::ask_user("manager"),
            _ => Verdict::ByAccess,
        });
        let runtime = builder(usual).start().await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
        let api = api(Api::new(runtime.clone(), shop()));
        let serving =
            tokio::spawn(api.serve(listener, async { stopped.await.unwrap_or_default() }));
        Self { runtime, address, gate, folder, stop, serving }
    }

    pub(crate) fn anonymous(&self) -> Client {
        Client::new(self.address, "")
    }

    pub(crate) fn user(&self, name: &str) -> Client {
        self.anonymous().with("authorization", format!("Bearer {name}"))
    }

    pub(crate) async fn stop(self) -> TempDir {
        self.stop.send(()).unwrap();
        self.serving.await.unwrap();
        self.folder
    }

    pub(crate) async fn restart(self) -> Self {
        Self::start(self.stop().await, |builder| builder, |api| api).await
    }

    /// Waits until the chat at `path` has stopped working.
    pub(crate) async fn paused(&self, path: &str) -> oda::Pause {
        self.chat(path).paused().await.unwrap()
    }

    pub(crate) fn chat(&self, path: &str) -> oda::Chat {
        self.runtime.chat(path.rsplit('/').next().unwrap().parse().unwrap())
    }
}

/// The stored events of the chat at `path`.
pub(crate) async fn events(client: &Client, path: &str) -> Vec<Value> {
    let page = client.get(&format!("{path}/events")).await.json(200);
    page["events"].as_array().unwrap().clone()
}

/// One field of each event of a type.
pub(crate) fn each(events: &[Value], kind: &str, field: &str) -> Vec<Value> {
    events.iter().filter(|event| event["type"] == kind).map(|event| event[field].clone()).collect()
}

pub(crate) fn decision_path(request: &Value) -> String {
    format!("/v1/requests/{}/decision", request["id"].as_str().unwrap())
}
