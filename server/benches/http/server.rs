//! The server that is measured, and its model.

use std::convert::Infallible;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use axum::serve::ListenerExt;
use futures_util::{StreamExt, stream};
use oda::model::{ModelRequest, ScriptedModel};
use oda::{Agent, Author, Entry, Limits, Reply, Runtime, tool};
use oda_server::{Api, Caller, Tokens};
use serde_json::{Value, json};

use crate::client::{Client, Stream};

pub(crate) const ANSWER: &str = "The order was shipped on Monday and should arrive by Friday.";

/// A message is the number of steps that its turn takes, `deep LEVELS` to delegate that far down,
/// or `review`.
fn script(request: &ModelRequest) -> Reply {
    let history = &request.history;
    let is_task =
        |e: &Entry| matches!(e, Entry::User { from: Author::Person | Author::Caller, .. });
    let turn = &history[history.iter().rposition(is_task).unwrap()..];
    let (task, step) = (turn[0].text().lines().last().unwrap(), turn.len().div_ceil(2));
    match task.strip_prefix("deep ").map(|levels| levels.parse::<usize>().unwrap()) {
        Some(levels @ 1..) if step == 1 => {
            Reply::call("delegate", json!({ "task": format!("deep {}", levels - 1) }))
        }
        None if task == "review" => Reply::call("exit_plan_mode", json!({ "plan": "# Refund" })),
        None if step < task.parse().unwrap() => {
            Reply::say("I will look.").and_call("lookup", json!({ "step": step }))
        }
        _ => Reply::say(ANSWER),
    }
}

/// `kind` is `plain`, `paced` for a slow model, `deep` for an agent with helpers, `mounted` for a
/// host's own server, or `bare` for one that has only a stream of its own.
pub(crate) async fn serve(folder: &str, kind: &str) {
    let mut model = ScriptedModel::from_fn(|request| Ok(script(request)));
    if kind == "paced" {
        model = model.paced(Duration::from_millis(90));
    }
    let lookup = tool("lookup", "Finds.", async |_: serde_json::Map<String, Value>| ANSWER);
    let (mut agent, mut limits) = (Agent::new("main", model), Limits::default());
    if kind == "deep" {
        agent = agent.helper_named("main");
        (limits.helper_depth, limits.running_helpers) = (30, 30);
    }
    let builder = Runtime::builder().agent(agent.tool(lookup.read_only())).limits(limits);
    let runtime = builder.data(folder).start().await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    let api = Api::new(runtime, Tokens::new([("token", Caller::new("user"))]));
    let bare = async || {
        let events = stream::iter([Ok::<_, Infallible>(":\n\n")]).chain(stream::pending());
        ([("content-type", "text/event-stream")], Body::from_stream(events))
    };
    let router = match kind {
        "mounted" => api.router(),
        "bare" => Router::new().route("/bare", get(bare)),
        _ => return api.serve(listener, std::future::pending()).await,
    };
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    axum::serve(listener, router).await.unwrap();
}

pub(crate) struct Server {
    child: Child,
    pub(crate) client: Client,
    _folder: tempfile::TempDir,
}

impl Server {
    pub(crate) fn start(kind: &str) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("serve").arg(folder.path()).arg(kind).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let client = Client::new(line.parse::<SocketAddr>().unwrap(), "");
        Self { child, client: client.with("authorization", "Bearer token"), _folder: folder }
    }

    fn proc(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap()
    }

    pub(crate) fn peak_mib(&self) -> u64 {
        let status = self.proc("status");
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }

    pub(crate) fn cpu(&self) -> Duration {
        let stat = self.proc("stat");
        let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
        Duration::from_millis(10 * times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    /// Opens chats, each with a stream that has caught up.
    pub(crate) async fn followed(&self, chats: usize) -> Vec<(String, Stream)> {
        let open = |_| async {
            let chat = self.client.open().await;
            let mut stream = self.client.stream(&format!("{chat}/stream")).await;
            stream.find("standing").await;
            (chat, stream)
        };
        stream::iter(0..chats).map(open).buffer_unordered(64).collect().await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

pub(crate) async fn end_of_turn(stream: &mut Stream) {
    while !stream.block().await.unwrap().contains(r#""type":"turn_ended""#) {}
}
