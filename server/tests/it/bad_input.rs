//! Malformed requests, slow clients and floods.

use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::client::{Answer, Client};
use crate::world::{World, decision_path, events};

async fn connect(world: &World, start: &str) -> TcpStream {
    let mut socket = TcpStream::connect(world.address).await.unwrap();
    socket.write_all(start.as_bytes()).await.unwrap();
    socket
}

fn head(path: &str, framing: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer owner\r\n{framing}\r\n\r\n")
}

async fn last_words(mut socket: TcpStream) -> String {
    let mut response = String::new();
    socket.read_to_string(&mut response).await.unwrap();
    response
}

/// Repeats a call until it gets `status`, which the server comes to in its own time.
async fn until(status: u16, call: impl AsyncFn() -> Answer) -> Answer {
    loop {
        match call().await {
            answer if answer.status == status => return answer,
            _ => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    }
}

#[tokio::test]
async fn a_bad_body_is_named_and_nothing_is_stored() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    let messages = format!("{chat}/messages");
    let file = |data| json!({ "name": "a", "media_type": "text/plain", "data": data });
    let deep = format!(r#"{{"text": {}"#, "[".repeat(100_000));
    for (body, status, code, cause) in [
        ("{".to_owned(), 400, "malformed", "not valid JSON"),
        (r#"{"text": "a"} {}"#.to_owned(), 400, "malformed", "trailing"),
        (r#"{"text": "\ud800"}"#.to_owned(), 400, "malformed", "not valid JSON"),
        (r#"["a"]"#.to_owned(), 400, "malformed", "JSON object"),
        (deep, 422, "invalid", "expected a string"),
        (String::new(), 422, "invalid", "missing field `text`"),
        (
            json!({ "text": "a", "mode": "plan" }).to_string(),
            422,
            "invalid",
            "unknown field `mode`",
        ),
        (json!({ "text": "a", "delivery": "soon" }).to_string(), 422, "invalid", "delivery"),
        (json!({ "text": " " }).to_string(), 422, "invalid", "empty"),
        (json!({ "text": "a", "attachments": [file("*")] }).to_string(), 422, "invalid", "base64"),
        (json!({ "text": "/plna" }).to_string(), 422, "command_refused", "/plan"),
        (
            json!({ "text": "a".repeat((1 << 20) + 1) }).to_string(),
            413,
            "too_large",
            "message_bytes",
        ),
        (
            json!({ "text": "a", "attachments": vec![file("aGk="); 21] }).to_string(),
            429,
            "too_many",
            "attachments",
        ),
    ] {
        let detail = owner.call("POST", &messages, body).await.problem(status, code);
        assert!(detail.contains(cause), "{detail}");
    }
    owner.call("POST", &messages, &b"{\"text\": \"\xff\"}"[..]).await.problem(400, "malformed");
    let deep = format!(r#"{{"state": {}"#, "[".repeat(100_000));
    assert!(
        owner.call("POST", "/v1/ag-ui", deep).await.problem(400, "malformed").contains("recursion")
    );
    assert_eq!(events(&owner, &chat).await.len(), 1);
    owner.call("POST", &messages, "\u{feff}{\"text\": \"привет\"}\r\n").await.json(200);
}

#[tokio::test]
async fn wrong_routes_ids_queries_and_headers_are_problems() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    for path in
        ["/nothing", "/v1/nothing", "/v1/chats/x", "/v1/chats/%ff", &format!("{chat}/content/x")]
    {
        owner.get(path).await.problem(404, "not_found");
    }
    owner.post("/v1/requests/x/decision", json!({})).await.problem(404, "not_found");
    let put = owner.call("PUT", &chat, "").await;
    put.problem(405, "method_not_allowed");
    assert!(put.headers["allow"].to_str().unwrap().contains("DELETE"));
    owner.get(&format!("{chat}/events?after=-1")).await.problem(400, "malformed");
    owner.get("/v1/chats?cursor=x").await.problem(422, "invalid");
    owner.with("last-event-id", "x").get(&format!("{chat}/stream")).await.problem(400, "malformed");
    let long_key = owner.with("idempotency-key", "k".repeat(256));
    long_key.post("/v1/chats", json!({})).await.problem(400, "malformed");
    let far = owner.get(&format!("{chat}/events?after={}", u64::MAX)).await;
    assert_eq!(far.json(200), json!({ "events": [] }));
}

#[tokio::test]
async fn an_oversized_body_is_refused_before_it_has_all_come() {
    let world = World::new().await;
    let declared = head("/v1/chats", "content-length: 9999999999");
    let chunked =
        head("/v1/chats", "transfer-encoding: chunked") + "fffff\r\n" + &" ".repeat(200_000);
    for start in [declared, chunked] {
        let response = last_words(connect(&world, &start).await).await;
        assert!(
            response.starts_with("HTTP/1.1 413") && response.contains("too_large"),
            "{response}"
        );
    }
}

#[tokio::test]
async fn slow_headers_and_slow_bodies_are_told_so() {
    let quick = Duration::from_millis(200);
    let world = World::limited(|limits| limits.body_timeout = quick).await;
    let response =
        last_words(connect(&world, &(head("/v1/chats", "content-length: 9") + "{")).await).await;
    assert!(
        response.starts_with("HTTP/1.1 408") && response.contains("body_timeout"),
        "{response}"
    );

    let world = World::limited(|limits| limits.header_timeout = quick).await;
    let response = last_words(connect(&world, "GET /healthz HTTP/1.1\r\nhos").await).await;
    assert!(
        response.starts_with("HTTP/1.1 408") && response.contains("header_timeout"),
        "{response}"
    );
    assert_eq!(last_words(connect(&world, "").await).await, "");
}

#[tokio::test]
async fn a_user_at_their_limits_holds_no_other_up() {
    let world = World::limited(|limits| (limits.user_streams, limits.user_requests) = (1, 1)).await;
    let (owner, other) = (world.user("owner"), world.user("other"));
    let path = format!("{}/stream", owner.open().await);
    let stream = owner.stream(&path).await;
    assert!(owner.get(&path).await.problem(429, "too_many").contains("user_streams"));

    let mut slow =
        connect(&world, &head("/v1/chats", "content-length: 2\r\nexpect: 100-continue")).await;
    slow.read_exact(&mut [0; 12]).await.unwrap();
    assert!(owner.get("/v1/me").await.problem(429, "too_many").contains("user_requests"));
    other.stream(&format!("{}/stream", other.open().await)).await;

    drop((stream, slow));
    until(404, async || owner.get(&format!("/v1/chats/{}/stream", "0".repeat(32))).await).await;
}

#[tokio::test]
async fn large_bodies_share_a_budget_and_small_ones_always_pass() {
    let world = World::limited(|limits| {
        (limits.body_bytes, limits.user_body_bytes) = (300_000, 200_000);
        limits.body_timeout = Duration::from_secs(600);
    })
    .await;
    let (owner, other) = (world.user("owner"), world.user("other"));
    let (mine, theirs) = (owner.open().await, other.open().await);
    let send = async |client: &Client, chat: &str, padding| {
        let body = format!(r#"{{"text": "/plan off"}}{}"#, " ".repeat(padding));
        client.call("POST", &format!("{chat}/messages"), body).await
    };
    assert!(
        send(&owner, &mine, 250_000).await.problem(429, "too_many").contains("user_body_bytes")
    );
    let start = head(&format!("{mine}/messages"), "content-length: 210000") + &" ".repeat(209_000);
    let slow = loop {
        // The two race for the budget, and either can be the one that is refused.
        let slow = connect(&world, &start).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        let answer = send(&other, &theirs, 150_000).await;
        if answer.status != 200 {
            answer.problem(503, "overloaded");
            break slow;
        }
    };
    other.say(&theirs, "hello").await;
    drop(slow);
    until(200, async || send(&other, &theirs, 150_000).await).await;
}

#[tokio::test]
async fn a_body_counts_for_the_memory_that_parsing_it_would_take() {
    let world = World::limited(|limits| limits.user_body_bytes = 1 << 20).await;
    let (owner, swarm) = (world.user("owner"), json!(vec![json!({ "": 0 }); 20_000]));
    let input = |state| json!({ "threadId": "t", "runId": "r", "messages": [], "state": state });
    owner.run(&input(json!(swarm.to_string()))).await.find("RUN_FINISHED").await;
    owner.post("/v1/ag-ui", input(swarm)).await.problem(429, "too_many");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_never_reads_is_let_go() {
    let world = World::limited(|limits| limits.write_timeout = Duration::from_millis(300)).await;
    let chat = world.user("owner").open().await;
    for _ in 0..8 {
        world
            .chat(&chat)
            .send(format!("/always revoke{}all", " ".repeat(1_000_000)))
            .await
            .unwrap();
    }
    let mut socket =
        connect(&world, &head(&format!("{chat}/stream"), "x: y").replace("POST", "GET")).await;
    socket.read_exact(&mut [0; 12]).await.unwrap();
    while world.runtime.stats().await.subscribers > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_to_come_back() {
    let world = World::limited(|limits| limits.connections = 1).await;
    let first = connect(&world, "").await;
    let response = last_words(connect(&world, "GET /healthz HTTP/1.1\r\n\r\n").await).await;
    assert!(response.starts_with("HTTP/1.1 503") && response.contains("retry-after"), "{response}");
    drop(first);
    while !last_words(connect(&world, "GET /healthz HTTP/1.0\r\n\r\n").await)
        .await
        .contains("200 OK")
    {}
}

#[tokio::test]
async fn a_choice_of_the_wrong_type_is_invalid_and_not_malformed() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    owner.say(&chat, r#"[[["refund", {}]]]"#).await;
    world.paused(&chat).await;
    let decision = decision_path(&owner.get(&chat).await.json(200)["requests"][0]);
    for choice in [json!(1), json!(true), json!(["approve"]), json!({})] {
        let answer = owner.post(&decision, json!({ "choice": choice })).await;
        assert!(answer.problem(422, "invalid").contains("choice"));
    }
    owner.call("POST", &decision, r#"{"choice": 1"#).await.problem(400, "malformed");
}

#[tokio::test]
async fn one_user_s_streams_leave_connections_for_their_own_requests_and_for_others() {
    let world = World::limited(|limits| limits.connections = 32).await;
    let (owner, other) = (world.user("owner"), world.user("other"));
    let (mine, mut sockets) = (owner.open().await, Vec::new());
    let request = head(&format!("{mine}/stream"), "x: y").replace("POST", "GET");
    let status = loop {
        let (mut socket, mut status) = (connect(&world, &request).await, [0; 12]);
        socket.read_exact(&mut status).await.unwrap();
        if &status != b"HTTP/1.1 200" {
            break status;
        }
        sockets.push(socket);
    };
    assert_eq!((&status, sockets.len()), (b"HTTP/1.1 429", 23));
    owner.say(&mine, "hello").await;
    other.stream(&format!("{}/stream", other.open().await)).await.find("standing").await;
}

#[tokio::test]
async fn connections_are_not_kept_alive_while_few_are_free() {
    let world = World::limited(|limits| limits.connections = 8).await;
    let (client, mut idle) = (world.anonymous(), Vec::new());
    assert!(!client.get("/healthz").await.headers.contains_key("connection"));
    for _ in 0..7 {
        let mut socket = connect(&world, "GET /healthz HTTP/1.1\r\n\r\n").await;
        socket.read_exact(&mut [0; 12]).await.unwrap();
        idle.push(socket);
    }
    assert!(last_words(idle.pop().unwrap()).await.contains("connection: close"));
}
