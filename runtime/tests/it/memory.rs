//! The budgets on what a runtime holds in memory.

use std::time::Duration;

use futures_util::future::join_all;
use oda::{Chat, Delivery, Draft, Event, Limits, Mode, Runtime, Update, Verdict, tool};
use serde_json::json;

use crate::support::*;

async fn limited(gate: &Gate, change: impl FnOnce(&mut Limits)) -> Runtime {
    let builder = Runtime::builder().agent(agent().tool(gate.tool()));
    Place::new().start(builder.limits(limits(change)).threads(1)).await
}

async fn loaded(oda: &Runtime) -> u64 {
    oda.stats().await.loaded_chats
}

#[tokio::test]
async fn reading_a_few_chats_again_and_again_unloads_no_other() {
    let oda = limited(&Gate::new(), |limits| limits.resting_chats = 40).await;
    let mut chats = Vec::new();
    for _ in 0..40 {
        chats.push(oda.open_chat().await.unwrap());
    }
    for chat in chats[..4].iter().cycle().take(600) {
        chat.view().await.unwrap();
    }
    tokio::time::sleep(Duration::from_millis(250)).await;
    assert_eq!(loaded(&oda).await, 40);
}

#[tokio::test]
async fn large_idle_chats_are_unloaded_by_their_size() {
    let oda = limited(&Gate::new(), |limits| limits.resting_bytes = 500_000).await;
    for _ in 0..6 {
        ended(&chat_with(&oda, &"x".repeat(100_000)).await).await;
    }
    // Each holds the message and its echo.
    eventually(async || loaded(&oda).await == 2).await;
}

#[tokio::test]
async fn an_approval_expires_in_an_unloaded_chat_whose_switch_waits() {
    let builder = Runtime::builder()
        .agent(agent().tool(tool("refund", "", async |_: Nothing| "refunded")))
        .limits(limits(|limits| limits.resting_chats = 0))
        .before_tool(async |_| Verdict::ask().within(Duration::from_millis(500)));
    let oda = Place::new().start(builder).await;
    let chat = chat_with(&oda, "refund {}").await;
    asked(&chat).await;
    chat.send("/plan").await.unwrap();
    eventually(async || !events_of(&chat, "turn_ended").await.is_empty()).await;
    assert_eq!(chat.view().await.unwrap().mode, Mode::Plan);
}

/// A chat whose tool runs, with messages queued behind it that are too large to keep in memory.
async fn with_large_queue(oda: &Runtime, gate: &Gate) -> (Chat, [String; 3]) {
    let (chat, texts) =
        (chat_with(oda, "gate {}").await, ["a", "b", "c"].map(|x| x.repeat(100_000)));
    gate.reached(1).await;
    for text in &texts {
        chat.send(Draft::new(&**text).delivery(Delivery::Queue)).await.unwrap();
    }
    (chat, texts)
}

#[tokio::test]
async fn large_waiting_messages_reach_the_model_whole_after_a_crash() {
    let (place, gate) = (Place::new(), Gate::new());
    let builder = || Runtime::builder().agent(agent().tool(gate.tool()));
    let oda = place.start(builder()).await;
    let (chat, texts) = with_large_queue(&oda, &gate).await;
    place.crash(oda);

    let chat = place.start(builder()).await.chat(chat.id());
    ended(&chat).await;
    let replies = events_of(&chat, "reply").await;
    assert!(
        replies[2..]
            .iter()
            .map(|reply| reply["text"].clone())
            .eq(texts.map(|text| format!("heard {text}")))
    );
    assert_eq!(events_of(&chat, "message_loaded").await.len(), 3);
}

#[tokio::test]
async fn large_waiting_messages_come_back_whole_from_a_cancel() {
    let gate = Gate::new();
    let (chat, texts) = with_large_queue(&limited(&gate, |_| {}).await, &gate).await;
    let (_, mut live) = chat.view_and_subscribe().await.unwrap();
    chat.cancel().await.unwrap();
    let returned = |update| match update {
        Update::Event(record) => match &record.event {
            Event::MessageReturned { text, .. } => Some(text.to_string()),
            _ => None,
        },
        _ => None,
    };
    assert!(turn_updates(&mut live).await.into_iter().filter_map(returned).eq(texts.clone()));
    assert!(
        events_of(&chat, "message_returned")
            .await
            .iter()
            .map(|event| event["text"].clone())
            .eq(texts)
    );
}

#[tokio::test]
async fn a_user_whose_running_chats_hold_too_much_is_refused_and_nobody_else() {
    let gate = Gate::new();
    let oda = limited(&gate, |limits| limits.user_running_bytes = 150_000).await;
    let (ana, task) = (oda.as_user("ana"), format!("gate {{}}\n{}", "x".repeat(100_000)));
    let chats = [chat_with(&ana, &task).await, chat_with(&ana, &task).await];
    gate.reached(2).await;

    let idle = ana.open_chat().await.unwrap();
    for refused in [idle.send("hello").await, chats[0].send(&*task).await] {
        assert!(refused.unwrap_err().to_string().contains("user_running_bytes"));
    }
    chats[0].send("a short one").await.unwrap();
    assert_eq!(answer(&oda.as_user("ben").open_chat().await.unwrap(), "hi").await, "heard hi");
    chats[1].cancel().await.unwrap();
    assert_eq!(answer(&idle, "hello").await, "heard hello");
}

#[tokio::test]
async fn forks_that_together_pass_pending_bytes_take_turns_and_all_succeed() {
    let oda = limited(&Gate::new(), |limits| limits.pending_bytes = 300_000).await.as_user("ana");
    let chat = chat_with(&oda, &"x".repeat(100_000)).await;
    ended(&chat).await;
    for fork in join_all((0..10).map(|_| chat.fork(None))).await {
        assert_eq!(events_of(&fork.unwrap(), "reply").await.len(), 1);
    }
}

#[tokio::test]
async fn lists_of_large_plans_are_cut_by_size_and_lose_none() {
    let oda = start(agent()).await;
    let plan = json!({ "plan": format!("# Plan\n{}", "x".repeat(250_000)) });
    for _ in 0..20 {
        asked(&chat_with(&oda, &format!("/plan exit_plan_mode {plan}")).await).await;
    }
    let first = oda.chats(None, 1_000).await.unwrap();
    let rest = oda.chats(first.next.as_deref(), 1_000).await.unwrap();
    assert_eq!((first.items.len(), rest.items.len(), rest.next), (17, 3, None));
    let first = oda.requests(None, 1_000).await.unwrap();
    let rest = oda.requests(first.next.as_deref(), 1_000).await.unwrap();
    assert_eq!((first.items.len(), rest.items.len(), rest.next), (17, 3, None));
}

#[tokio::test]
async fn a_list_of_many_small_chats_comes_in_full_pages() {
    let oda = start(agent()).await;
    let opened = join_all((0..130).map(|_| oda.open_chat())).await;
    let first = oda.chats(None, 128).await.unwrap();
    let rest = oda.chats(first.next.as_deref(), 2).await.unwrap();
    assert_eq!((first.items.len(), rest.next), (128, None));
    let mut ids: Vec<_> = opened.into_iter().map(|chat| chat.unwrap().id()).collect();
    ids.sort_by(|a, b| b.cmp(a));
    assert!(first.items.iter().chain(&rest.items).map(|chat| chat.id).eq(ids));
}

#[tokio::test]
async fn a_subscriber_gets_events_too_large_for_its_queue_whole_and_in_order() {
    let chat = start(agent()).await.open_chat().await.unwrap();
    let (view, mut updates) = chat.view_and_subscribe().await.unwrap();
    for bytes in [10, 900_000, 70_000, 70_000, 10] {
        answer(&chat, &"x".repeat(bytes)).await;
    }
    let stored = events(&chat).await.split_off(view.seq as usize);
    let mut given: Vec<Event> = Vec::new();
    while given.len() < stored.len() {
        if let Update::Event(record) = updates.next().await.unwrap() {
            given.push(record.event.clone());
        }
    }
    assert!(given == stored);
}
