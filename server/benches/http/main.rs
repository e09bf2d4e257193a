//! The speed of the HTTP API: `cargo bench -p oda-server [-- streams|ack|list|ag-ui|breadth]`.
//!
//! The server is a child process, so that its memory and CPU time are its own. It needs Linux.

mod breadth;
#[allow(dead_code)]
#[path = "../../tests/it/client.rs"]
mod client;
mod server;

use std::time::{Duration, Instant};

use breadth::breadth;
use client::{Client, Stream};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use server::{ANSWER, Server, end_of_turn, serve};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort();
    times[(times.len() - 1) * percent / 100]
}

async fn streams() {
    const STREAMS: usize = 10_000;
    for kind in ["plain", "mounted"] {
        let server = Server::start(kind);
        let mut chats = server.followed(STREAMS).await;
        let turns = stream::iter(&mut chats).for_each_concurrent(64, async |(chat, stream)| {
            server.client.say(chat, 2).await;
            end_of_turn(stream).await;
        });
        turns.await;
        let peak = server.peak_mib();
        println!("streams, {kind}: 10,000 open, each after a turn of its own chat: {peak} MiB");
    }
    let server = Server::start("bare");
    let opening = stream::iter(0..STREAMS).map(|_| server.client.stream("/bare"));
    let _open: Vec<_> = opening.buffer_unordered(64).collect().await;
    println!("streams, bare: 10,000 open on axum alone: {} MiB", server.peak_mib());
}

/// Each chat streams a reply for about a second, and is then sent its next message.
async fn ack() {
    const CHATS: usize = 1_000;
    let server = Server::start("paced");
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
    let (server, mut stored) = (Server::start("plain"), 0);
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
            let server = Server::start("plain");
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
    if let [serve_word, folder, kind] = &words[..]
        && serve_word == "serve"
    {
        return serve(folder, kind).await;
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
    if wanted("breadth") {
        breadth().await;
    }
}
