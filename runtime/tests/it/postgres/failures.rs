//! Nodes that die, freeze and leave, and a database that restarts.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, mpsc};

use oda::{CallOutcome, ErrorKind, Event};

use super::*;
use crate::spans::{AT_TOOL, SPANS};
use crate::support::*;

async fn outcomes(chat: &Chat) -> Vec<CallOutcome> {
    results(chat).await.iter().map(|result| result.outcome).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_dead_nodes_chats_resume_unasked_and_a_wait_follows_its_chat() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let [mut a, b, _c] = nodes(&database, agent().tool(gate.tool())).await;
    let unasked = b.reach(&chat_with(&a.oda, "gate {}").await);
    let awaited = b.reach(&chat_with(&a.oda, "gate {}").await);
    gate.reached(2).await;
    tokio::join!(ended(&awaited), async {
        eventually(async || messages_sent(&database) == 1).await;
        a.cut_off(&database).await;
    });
    eventually(async || !events_of(&unasked, "turn_ended").await.is_empty()).await;
    assert_eq!([outcomes(&unasked).await, outcomes(&awaited).await], [[CallOutcome::Unknown]; 2]);
    assert_eq!(gate.calls(), 2);
    eventually(async || a.oda.stats().await.loaded_chats == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_call_whose_holder_dies_before_it_answers_is_applied_once() {
    let database = TestPostgres::start();
    let [mut a, b] = nodes(&database, agent()).await;
    let chat = b.reach(&a.oda.open_chat().await.unwrap());
    database.sql(&format!("ALTER TABLE oda_messages ADD CHECK (sender <> {})", a.id().0));
    let (sent, ()) = tokio::join!(chat.send("once"), async {
        eventually(async || !events_of(&chat, "message").await.is_empty()).await;
        a.cut_off(&database).await;
    });
    sent.unwrap();
    assert_eq!(&*ended(&chat).await.answer, "heard once");
    assert_eq!(events_of(&chat, "message").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_frozen_between_a_commit_and_its_tool_does_not_start_the_tool() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let ((thaw, thawing), frozen) = (mpsc::channel::<()>(), Arc::<AtomicUsize>::default());
    let (thawing, freezes) = (Mutex::new(thawing), frozen.clone());
    let freeze = Arc::new(move || {
        freezes.fetch_add(1, SeqCst);
        let _ = thawing.lock().unwrap().recv();
    });
    LazyLock::force(&SPANS);
    let agent = agent().tool(gate.tool().read_only());
    let team = Runtime::builder().agent(agent.clone()).in_actor(move |_, record| {
        if matches!(record.event, Event::CallStarted { .. }) {
            AT_TOOL.set(Some(freeze.clone()));
        }
    });
    let a = Node::start(&database, team).await;
    let [b] = nodes(&database, agent).await;
    let chat = chat_with(&a.oda, "gate {}\ngate {}").await;
    eventually(async || frozen.load(SeqCst) == 1).await;
    let lease = a.id();
    a.expire(&database);
    eventually(async || a.id() != lease && a.oda.health().is_ok()).await;
    ended(&b.reach(&chat)).await;

    // The first call reaches the tools' threads, and the second keeps the tree from being dropped.
    thaw.send(()).unwrap();
    eventually(async || frozen.load(SeqCst) == 2).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    drop(thaw);
    eventually(async || a.oda.stats().await.loaded_chats == 0).await;
    assert_eq!(answer(&chat, "back").await, "heard back");
    assert_eq!((outcomes(&chat).await, gate.calls()), (vec![CallOutcome::Unknown; 2], 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_shuts_down_hands_over_at_once_all_but_the_chats_whose_tools_still_run() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let patient = limits(|limits| limits.shutdown_seconds = 600);
    let team = Runtime::builder().agent(agent().tool(gate.tool())).limits(patient).threads(1);
    let a = Node::start(&database, team).await;
    let [b] = nodes(&database, agent().tool(gate.tool())).await;
    let busy = b.reach(&chat_with(&a.oda, "gate {}").await);
    let idle = b.reach(&a.oda.open_chat().await.unwrap());
    gate.reached(1).await;
    tokio::join!(a.oda.shutdown(), async {
        eventually(async || a.oda.health().is_err()).await;
        assert_eq!(answer(&idle, "hello").await, "heard hello");
        let before = messages_sent(&database);
        let (sent, ()) = tokio::join!(busy.add_context("meanwhile"), async {
            eventually(async || messages_sent(&database) >= before + 2).await;
            gate.open();
        });
        sent.unwrap();
    });
    ended(&busy).await;
    assert_eq!((outcomes(&busy).await, gate.calls()), (vec![CallOutcome::Done], 1));
    assert_eq!(database.sql("SELECT id FROM oda_nodes"), b.id().0.to_string());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn while_the_database_is_down_writes_are_refused_and_afterwards_all_goes_on() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let [a, b] = nodes(&database, agent().tool(gate.tool())).await;
    let chat = chat_with(&a.oda, "gate {}").await;
    let far = b.reach(&chat);
    let mut updates = far.subscribe(0).await.unwrap();
    gate.reached(1).await;
    tokio::join!(ended(&far), turn_updates(&mut updates), async {
        database.stop();
        for chat in [&chat, &far] {
            let refusal = chat.send("lost").await.unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Unavailable);
            assert!(refusal.to_string().contains("PostgreSQL"), "{refusal}");
        }
        eventually(async || a.oda.health().is_err() && b.oda.health().is_err()).await;
        gate.open();
        database.resume();
    });
    eventually(async || a.oda.health().is_ok() && b.oda.health().is_ok()).await;
    assert_eq!(answer(&far, "again").await, "heard again");
    assert_eq!((events_of(&far, "message").await.len(), gate.calls()), (2, 1));
}
