//! Each feature at a usual size, and at ten times that.

use std::time::{Duration, Instant};

use base64::Engine;
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use oda::Digest;
use serde_json::json;

use crate::client::{Client, path_of};
use crate::percentile;
use crate::server::{ANSWER, Server, end_of_turn};

/// What one case took at the usual size and at ten times that.
#[derive(Default)]
struct Table(Vec<(&'static str, Vec<Duration>)>);

impl Table {
    /// Times `work` five times, and keeps the median.
    async fn time(&mut self, case: &'static str, mut work: impl AsyncFnMut(usize)) {
        let mut times = Vec::new();
        for round in 0..5 {
            let started = Instant::now();
            work(round).await;
            times.push(started.elapsed());
        }
        let median = percentile(&mut times, 50);
        match self.0.iter_mut().find(|(known, _)| *known == case) {
            Some((_, medians)) => medians.push(median),
            None => self.0.push((case, vec![median])),
        }
    }
}

async fn long_chat(table: &mut Table, server: &Server, scale: usize) {
    let (client, (chat, mut live)) = (&server.client, server.followed(1).await.remove(0));
    for _ in 0..10 * scale {
        client.say(&chat, 100).await;
        end_of_turn(&mut live).await;
    }
    let last = client.get(&chat).await.json(200)["seq"].as_u64().unwrap();
    let page = async |_| {
        for after in (0..last).step_by(1_000) {
            let page = client.get(&format!("{chat}/events?after={after}")).await;
            let newest = format!(r#"{{"seq":{},"#, last.min(after + 1_000));
            assert!(page.text().contains(&newest));
        }
    };
    table.time("Paging the events of a chat of 1,000 steps", page).await;
    let replay = async |_| {
        let mut stream = client.stream(&format!("{chat}/stream")).await;
        let newest = format!("id: {last}\n");
        while !stream.block().await.unwrap().starts_with(&newest) {}
    };
    table.time("Replaying them on a stream", replay).await;
    let mut forks = Vec::new();
    let fork = async |_| {
        forks.push(path_of(&client.post(&format!("{chat}/fork"), json!({})).await.json(201)));
    };
    table.time("Forking it", fork).await;
    let delete =
        async |round: usize| assert_eq!(client.call("DELETE", &forks[round], "").await.status, 204);
    table.time("Deleting it", delete).await;
}

async fn fan_out(table: &mut Table, client: &Client, scale: usize) {
    let (chat, mut streams) = (client.open().await, Vec::new());
    for _ in 0..100 * scale {
        streams.push(client.stream(&format!("{chat}/stream")).await);
    }
    let turn = async |_| {
        client.say(&chat, 100).await;
        join_all(streams.iter_mut().map(end_of_turn)).await;
    };
    table.time("100 steps to 100 streams", turn).await;
}

async fn attachments(table: &mut Table, client: &Client, scale: usize) {
    let mut uploads = Vec::new();
    for round in 0..5 {
        let lines = (0..).flat_map(|line| format!("{round} {line} {ANSWER}\n").into_bytes());
        let content: Vec<u8> = lines.take(scale << 21).collect();
        let data = base64::prelude::BASE64_STANDARD.encode(&content);
        let file = json!({ "name": "orders.txt", "media_type": "text/plain", "data": data });
        let body = Bytes::from(json!({ "text": "1", "attachments": [file] }).to_string());
        uploads.push((client.open().await, body, Digest::of(&content)));
    }
    let upload = async |round: usize| {
        let (chat, body, _) = &uploads[round];
        client.call("POST", &format!("{chat}/messages"), body.clone()).await.json(200);
    };
    table.time("Attaching 2 MiB", upload).await;
    let download = async |round: usize| {
        let (chat, _, digest) = &uploads[round];
        assert_eq!(client.get(&format!("{chat}/content/{digest}")).await.bytes.len(), scale << 21);
    };
    table.time("Downloading it", download).await;
}

async fn deep_tree(table: &mut Table, server: &Server, scale: usize) {
    let (client, levels) = (&server.client, 3 * scale);
    let (task, mut chats) = (format!("deep {levels}"), server.followed(5).await);
    let run = async |round: usize| {
        client.say(&chats[round].0, &task).await;
        end_of_turn(&mut chats[round].1).await;
    };
    table.time("A turn with helpers 3 deep", run).await;
    let walk = async |round: usize| {
        let mut path = chats[round].0.clone();
        for _ in 0..levels {
            path = path_of(&client.get(&path).await.json(200)["helpers"][0]);
        }
    };
    table.time("Reading each of those helpers", walk).await;
    let follow = async |round: usize| {
        let messages = [json!({ "id": "1", "role": "user", "content": task })];
        let input = json!({ "threadId": round.to_string(), "runId": "1", "messages": messages });
        let events = client.run(&input).await.until("RUN_FINISHED").await;
        assert_eq!(events.iter().filter(|e| e["type"] == "SUBAGENT_FINISHED").count(), levels);
    };
    table.time("That turn over AG-UI", follow).await;
}

async fn inbox(table: &mut Table, server: &Server, scale: usize) {
    let (client, reviews) = (&server.client, 1_000 * scale);
    let parking = stream::iter(0..reviews).for_each_concurrent(64, async |_| {
        let (chat, mut stream) = server.followed(1).await.remove(0);
        client.say(&chat, "/plan review").await;
        stream.find("request_opened").await;
    });
    parking.await;
    let read = async |_| {
        let (mut cursor, mut seen) = (Some(String::new()), 0);
        while let Some(at) = cursor {
            let page = client.get(&format!("/v1/requests?limit=1000&cursor={at}")).await.json(200);
            seen += page["requests"].as_array().unwrap().len();
            cursor = page["next"].as_str().map(String::from);
        }
        assert_eq!(seen, reviews);
    };
    table.time("Paging an inbox of 1,000 reviews", read).await;
}

pub(crate) async fn breadth() {
    let mut table = Table::default();
    for scale in [1, 10] {
        let server = Server::start("deep");
        long_chat(&mut table, &server, scale).await;
        fan_out(&mut table, &server.client, scale).await;
        attachments(&mut table, &server.client, scale).await;
        deep_tree(&mut table, &server, scale).await;
        inbox(&mut table, &server, scale).await;
    }
    println!("| case | small | ten times that |\n|---|---|---|");
    for (case, medians) in table.0 {
        println!("| {case} | {:.1?} | {:.1?} |", medians[0], medians[1]);
    }
}
