//! The speed of the HTTP API: `cargo bench -p oda-server [-- streams|ack|list|ag-ui]`.
//!
//! The server is a child process, so that its memory and CPU time are its own. It needs Linux.

#[allow(dead_code)]
#[path = "../tests/it/client.rs"]
mod client;

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use client::{Client, Stream};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use oda::model::ScriptedModel;
use oda::{Agent, Author, Entry, Reply, Runtime, tool};
use oda_server::{Api, Caller, Tokens};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ANSWER: &str = "The order was shipped on Monday and should arrive by Friday.";

/// A message is the number of steps that its turn takes.
async fn serve(folder: &str, pace_ms: u64) {
    let mut model = ScriptedModel::from_fn(|request| {
        let history = &request.history;
        let is_task = |entry: &Entry| matches!(entry, Entry::User { from: Author::Person, .. });
        let turn = &history[history.iter().rposition(is_task).unwrap()..];
        let step = turn.len().div_ceil(2);
        Ok(match step < turn[0].text().parse().unwrap() {
            true => Reply::say("I will look.").and_call("lookup", json!({ "step": step })),
            false => Reply::say(ANSWER),
        })
    });
    if pace_ms > 0 {
        model = model.paced(Duration::from_millis(pace_ms));
    }
    let lookup = tool("lookup", "Finds.", async |_: serde_json::Map<String, Value>| ANSWER);
    let agent = Agent::new("main", model).tool(lookup.read_only());
    let runtime = Runtime::builder().agent(agent).data(folder).start().await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{}", listener.local_addr().unwrap());
    let api = Api::new(runtime, Tokens::new([("token", Caller::new("user"))]));
    api.serve(listener, std::future::pending()).await;
}

struct Server {
    child: Child,
    client: Client,
    _folder: tempfile::TempDir,
}

impl Server {
    fn start(pace_ms: u64) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("serve").arg(folder.path()).arg(pace_ms.to_string()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let client = Client::new(line.parse::<SocketAddr>().unwrap(), "");
        Self { child, client: client.with("authorization", "Bearer token"), _folder: folder }
    }

    fn proc(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap()
    }

    fn peak_mib(&self) -> u64 {
        let status = self.proc("status");
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
    }

    fn cpu(&self) -> Duration {
        let stat = self.proc("stat");
        let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
        Duration::from_millis(10 * times.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    /// Opens chats, each with a stream that has caught up.
    async fn followed(&self, chats: usize) -> Vec<(String, Stream)> {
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

async fn end_of_turn(stream: &mut Stream) {
    while !stream.block().await.unwrap().contains(r#""type":"turn_ended""#) {}
}

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort();
    times[(times.len() - 1) * percent / 100]
}

async fn streams() {
    let server = Server::start(0);
    let mut chats = server.followed(10_000).await;
    let turns = stream::iter(&mut chats).for_each_concurrent(64, async |(chat, stream)| {
        server.client.say(chat, 2).await;
        end_of_turn(stream).await;
    });
    turns.await;
    println!("streams: 10,000 open, each after a turn of its own chat: {} MiB", server.peak_mib());
}

/// Each chat streams a reply for about a second, and is then sent its next message.
async fn ack() {
    const CHATS: usize = 1_000;
    let server = Server::start(90);
    let talk = |(at, (chat, mut stream)): (usize, (String, Stream))| {
        let client = server.client.clone();
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_secs(1).mul_f64(at as f64 / CHATS as f64)).await;
            let mut times = Vec::new();
            for _ in 0..15 {
                let started = Instant::now();
                client.say(&chat, 1).await;
                times.push(started.elapsed());
                end_of_turn(&mut stream).await;
            }
            times
        })
    };
    let all = join_all(server.followed(CHATS).await.into_iter().enumerate().map(talk)).await;
    let mut times: Vec<_> = all.into_iter().flat_map(Result::unwrap).collect();
    let [p50, p99] = [50, 99].map(|percent| percentile(&mut times, percent));
    println!("ack: 1,000 chats streaming, {} messages: p50 {p50:.1?}, p99 {p99:.1?}", times.len());
}

async fn list() {
    let (server, mut stored) = (Server::start(0), 0);
    for chats in [1_000, 100_000] {
        let opened = stream::iter(stored..chats).map(|_| server.client.open());
        let opened: Vec<_> = opened.buffer_unordered(256).collect().await;
        stored = chats;
        let middle = opened[opened.len() / 2].rsplit('/').next().unwrap();
        let mut medians = Vec::new();
        for cursor in ["", middle] {
            let (path, mut times) = (format!("/v1/chats?limit=100&cursor={cursor}"), Vec::new());
            for _ in 0..1_000 {
                let started = Instant::now();
                let page = server.client.get(&path).await;
                times.push(started.elapsed());
                assert_eq!(page.text().matches(r#""id""#).count(), 100);
            }
            medians.push(percentile(&mut times, 50));
        }
        println!("list: 100 of {chats} chats, first and middle page: {medians:.0?}");
    }
}

/// Sends the whole history with each run, as clients do.
async fn ag_ui_thread(client: &Client, thread: usize, turns: usize, steps: usize) {
    let (mut messages, mut state) = (Vec::new(), json!({}));
    for turn in 0..turns {
        messages
            .push(json!({ "id": turn.to_string(), "role": "user", "content": steps.to_string() }));
        let (thread, run) = (thread.to_string(), turn.to_string());
        let input =
            json!({ "threadId": thread, "runId": run, "messages": messages, "state": state });
        let (mut stream, mut finished) = (client.run(&input).await, false);
        while let Some(mut event) = stream.next().await {
            let (id, kind) = (event["messageId"].take(), event["type"].take());
            match kind.as_str().unwrap() {
                "TEXT_MESSAGE_END" => {
                    messages.push(json!({ "id": id, "role": "assistant", "content": ANSWER }));
                }
                "TOOL_CALL_RESULT" => {
                    let call = &event["toolCallId"];
                    let function = json!({ "name": "lookup", "arguments": r#"{"step":1}"# });
                    messages.last_mut().unwrap()["toolCalls"] =
                        json!([{ "id": call, "type": "function", "function": function }]);
                    messages.push(
                        json!({ "id": id, "role": "tool", "toolCallId": call, "content": ANSWER }),
                    );
                }
                "STATE_SNAPSHOT" => state = event["snapshot"].take(),
                kind => finished = kind == "RUN_FINISHED",
            }
        }
        assert!(finished);
    }
}

async fn native_chat(client: &Client, turns: usize, steps: usize) {
    let chat = client.open().await;
    let mut stream = client.stream(&format!("{chat}/stream")).await;
    for turn in 0..turns {
        client.with("idempotency-key", turn).say(&chat, steps).await;
        stream.until("turn_ended").await;
    }
}

async fn ag_ui() {
    const STEPS: usize = 40_000;
    for (turns, steps) in [(10, 1), (10, 4), (2, 20)] {
        let mut costs = Vec::new();
        for is_ag_ui in [false, true] {
            let server = Server::start(0);
            let chats = stream::iter(0..STEPS / (turns * steps));
            let talks = chats.for_each_concurrent(100, async |chat| match is_ag_ui {
                true => ag_ui_thread(&server.client, chat, turns, steps).await,
                false => native_chat(&server.client, turns, steps).await,
            });
            talks.await;
            costs.push(server.cpu() / STEPS as u32);
        }
        println!(
            "ag-ui: {turns} turns of {steps} steps, server CPU a step: native {:.0?}, AG-UI {:.0?} ({:.2} times)",
            costs[0],
            costs[1],
            costs[1].div_duration_f64(costs[0]),
        );
    }
}

#[tokio::main]
async fn main() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let [serve_word, folder, pace_ms] = &words[..]
        && serve_word == "serve"
    {
        return serve(folder, pace_ms.parse().unwrap()).await;
    }
    let wanted = |name: &str| words.is_empty() || words.iter().any(|word| word == name);
    if wanted("streams") {
        streams().await;
    }
    if wanted("ack") {
        ack().await;
    }
    if wanted("list") {
        list().await;
    }
    if wanted("ag-ui") {
        ag_ui().await;
    }
}
