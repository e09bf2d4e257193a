//! Following a chat.

use std::time::Duration;

use serde_json::{Value, json};

use crate::world::{World, each, events};

fn durable(events: Vec<Value>) -> Vec<Value> {
    events.into_iter().filter(|event| event.get("seq").is_some()).collect()
}

#[tokio::test]
async fn a_reader_that_keeps_reconnecting_gets_each_event_once() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    owner.say(&chat, Value::from_iter((0..30).map(|n| json!([["lookup", { "n": n }]])))).await;
    let mut seen: Vec<Value> = Vec::new();
    while each(&seen, "turn_ended", "seq").is_empty() {
        let reader = owner.with("last-event-id", seen.len());
        let mut stream = reader.stream(&format!("{chat}/stream?after=1")).await;
        let enough = seen.len() + 7;
        while seen.len() < enough && seen.last().is_none_or(|last| last["type"] != "turn_ended") {
            seen.extend(durable(vec![stream.next().await.unwrap()]));
        }
    }
    assert_eq!(seen, events(&owner, &chat).await);
    assert!(seen.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    let page = owner.get(&format!("{chat}/events?after=3&limit=2")).await.json(200);
    assert_eq!(page["events"], json!(seen[3..5]));
    let end = owner.get(&format!("{chat}/events?after={}", seen.len())).await.json(200);
    assert_eq!(end, json!({ "events": [] }));
}

#[tokio::test]
async fn a_reply_streams_and_a_failed_try_is_withdrawn() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    let mut stream = owner.stream(&format!("{chat}/stream")).await;
    stream.find("standing").await;
    owner.say(&chat, json!(["stumble"])).await;
    assert_eq!(stream.find("reasoning_delta").await["text"], "secret-reasoning");
    assert_eq!(stream.next().await.unwrap(), json!({ "type": "text_delta", "text": "half of a " }));
    world.gate.add_permits(1);
    stream.find("withdrawn").await;
    assert_eq!(stream.find("reply").await["text"], "stumble");
}

#[tokio::test]
async fn every_tab_sees_a_pending_switch_and_none_does_after_a_restart() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    let path = format!("{chat}/stream");
    owner.say(&chat, json!([[["refund", {}]]])).await;
    world.paused(&chat).await;
    let standing = |pending: Value| json!({ "type": "standing", "status": "waiting", "mode": "default", "pending_mode": pending });
    let mut early = owner.stream(&path).await;
    assert_eq!(early.find("standing").await, standing(Value::Null));
    owner.say(&chat, "/plan").await;
    assert_eq!(early.find("standing").await, standing(json!("plan")));
    assert_eq!(owner.stream(&path).await.find("standing").await, standing(json!("plan")));
    assert_eq!(owner.get("/v1/chats").await.json(200)["chats"][0]["pending_mode"], "plan");

    let world = world.restart().await;
    let late = world.user("owner").stream(&path).await.find("standing").await;
    assert_eq!(late, standing(Value::Null));
}

#[tokio::test]
async fn a_stalled_reader_holds_nothing_up_and_then_misses_nothing() {
    let world = World::new().await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    let mut stalled = owner.stream(&format!("{chat}/stream")).await;
    stalled.find("standing").await;
    // More bytes than the sockets hold, and then more events than a subscriber's buffer.
    for _ in 0..12 {
        owner
            .say(
                &chat,
                format!("/always {}", " ".repeat(10)) + "revoke" + &" ".repeat(1_000_000) + "all",
            )
            .await;
    }
    owner.say(&chat, Value::from_iter((0..150).map(|n| json!([["lookup", { "n": n }]])))).await;
    world.paused(&chat).await;
    let last = world.chat(&chat).view().await.unwrap().seq;
    let seen = durable(stalled.until("turn_ended").await);
    assert!(seen.iter().map(|event| event["seq"].as_u64().unwrap()).eq(2..=last));
}

#[tokio::test]
async fn a_quiet_stream_is_kept_alive_and_ends_when_its_chat_is_deleted() {
    let world = World::limited(|limits| limits.keep_alive = Duration::from_millis(20)).await;
    let owner = world.user("owner");
    let chat = owner.open().await;
    let mut stream = owner.stream(&format!("{chat}/stream")).await;
    stream.find("standing").await;
    assert_eq!(stream.block().await, Some(":"));
    owner.call("DELETE", &chat, "").await;
    assert_eq!(stream.next().await, Some(json!({ "type": "deleted" })));
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn a_reader_that_hangs_up_is_forgotten_without_another_event() {
    let world = World::limited(|limits| limits.keep_alive = Duration::from_secs(86_400)).await;
    let owner = world.user("owner");
    let mut stream = owner.stream(&format!("{}/stream", owner.open().await)).await;
    stream.find("standing").await;
    assert_eq!(world.runtime.stats().await.subscribers, 1);
    drop(stream);
    while world.runtime.stats().await.subscribers > 0 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn stopping_the_server_ends_its_streams_cleanly() {
    let world = World::new().await;
    let owner = world.user("owner");
    let mut stream = owner.stream(&format!("{}/stream", owner.open().await)).await;
    stream.find("standing").await;
    world.stop().await;
    assert_eq!(stream.next().await, None);
}

#[tokio::test]
async fn streams_that_nobody_reads_are_held_to_their_users_bytes() {
    let world = World::limited(|limits| limits.user_body_bytes = 1_500_000).await;
    let (owner, other) = (world.user("owner"), world.user("other"));
    let (mine, theirs) = (owner.open().await, other.open().await);
    let large = format!("/always revoke{}all", " ".repeat(1_000_000));
    for chat in [&mine, &theirs] {
        for _ in 0..24 {
            world.chat(chat).send(&*large).await.unwrap();
        }
    }
    let path = format!("{mine}/stream");
    let unread = [owner.stream(&path).await, owner.stream(&path).await];
    while world.runtime.stats().await.subscribers == 2 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    other.stream(&format!("{theirs}/stream")).await.until("standing").await;

    let mut refusals = 0;
    for mut stream in unread {
        while let Some(block) =
            stream.block().await.filter(|block| !block.contains(r#""standing""#))
        {
            refusals += usize::from(block.starts_with(": ") && block.contains("user_body_bytes"));
        }
    }
    assert_eq!(refusals, 1);
    owner.stream(&path).await.until("standing").await;
}
