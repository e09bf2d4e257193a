//! Any node serves any call.

use std::time::Duration;

use futures_util::future::join_all;
use oda::{Decision, Draft, ErrorKind, File, Mode, Verdict};

use super::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_plan_is_asked_for_reviewed_and_carried_out_through_different_nodes() {
    let database = TestPostgres::start();
    let [a, b, c] = nodes(&database, agent()).await;
    let metadata = serde_json::json!({ "ticket": [1, -2, 0.5, null, "nul \0"] });
    let chat = a.oda.as_user("ann").open(oda::NewChat::new().metadata(metadata)).await.unwrap();
    b.reach(&chat).send(format!("/plan {PRESENT}")).await.unwrap();
    let review = asked(&c.reach(&chat)).await;
    assert_eq!(b.oda.as_user("ann").requests(None, 10).await.unwrap().items, [(*review).clone()]);
    assert_eq!(c.reach(&chat).view().await.unwrap(), chat.view().await.unwrap());

    let stranger = b.oda.as_user("bob");
    assert_eq!(stranger.chat(chat.id()).view().await.unwrap_err().kind(), ErrorKind::NotFound);
    let refused = stranger.decide(review.id, Decision::approve()).await;
    assert_eq!(refused, a.oda.as_user("bob").decide(review.id, Decision::approve()).await);
    assert!(refused.is_err());

    c.oda.as_user("ann").decide(review.id, Decision::approve()).await.unwrap();
    assert_eq!(ended(&b.reach(&chat)).await, ended(&chat).await);
    assert_eq!(b.reach(&chat).view().await.unwrap().summary.mode, Mode::Default);
    assert_eq!(b.oda.stats().await.loaded_chats + c.oda.stats().await.loaded_chats, 0);

    b.reach(&chat).delete().await.unwrap();
    assert_eq!(chat.view().await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_pending_switch_reads_the_same_everywhere_and_any_node_cancels() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let nodes: [_; 3] = nodes(&database, agent().tool(gate.tool())).await;
    let chat = chat_with(&nodes[0].oda, "gate {}").await;
    gate.reached(1).await;
    nodes[1].reach(&chat).send("/plan").await.unwrap();
    for node in &nodes {
        assert_eq!(node.reach(&chat).view().await.unwrap().summary.pending_mode, Some(Mode::Plan));
        assert_eq!(node.oda.chats(None, 1).await.unwrap().items[0].pending_mode, Some(Mode::Plan));
    }
    nodes[2].reach(&chat).cancel().await.unwrap();
    assert_eq!(ended(&chat).await.outcome, oda::Outcome::Cancelled);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn calls_that_one_caller_makes_without_waiting_keep_their_order() {
    let database = TestPostgres::start();
    let [a, b] = nodes(&database, agent()).await;
    let chat = b.reach(&a.oda.open_chat().await.unwrap());
    let texts: Vec<_> = (0..150).map(|number| number.to_string()).collect();
    let added = join_all(texts.iter().map(|text| chat.add_context(&**text))).await;
    assert!(added.iter().all(Result::is_ok), "{added:?}");
    let stored = events_of(&chat, "message").await;
    assert_eq!(stored.iter().map(|it| it["text"].as_str().unwrap()).collect::<Vec<_>>(), texts);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_largest_attachments_cross_between_nodes_and_larger_ones_are_refused_as_such() {
    let database = TestPostgres::start();
    let [a, b] = nodes(&database, agent()).await;
    let chat = b.reach(&a.oda.open_chat().await.unwrap());
    let pdf = |byte| [b"%PDF-1.7", &*vec![byte; (16 << 20) - 13], b"%%EOF"].concat();
    let files = [200, 201].map(|byte| File::new("scan.pdf", "application/pdf", pdf(byte)));
    let draft = files.iter().cloned().fold(Draft::new("read these"), Draft::attach);
    chat.send(draft.clone()).await.unwrap();
    for file in &files {
        assert!(chat.content(file.attachment().digest).await.unwrap() == file.content());
    }
    let refused = chat.send(files.into_iter().fold(draft, Draft::attach)).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_wait_whose_caller_has_gone_is_not_answered() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let [a, b] = nodes(&database, agent().tool(gate.tool())).await;
    let chat = chat_with(&a.oda, "gate {}").await;
    let far = b.reach(&chat);
    tokio::select! {
        pause = far.paused() => panic!("the tool still runs: {pause:?}"),
        () = eventually(async || messages_sent(&database) == 1) => {}
    }
    let is_read = || database.sql("SELECT count(*) FROM oda_messages") == "0";
    eventually(async || messages_sent(&database) == 2 && is_read()).await;
    far.view().await.unwrap();
    gate.open();
    ended(&chat).await;
    a.oda.shutdown().await;
    assert_eq!(messages_sent(&database), 4, "the wait, its end, the view and the view's answer");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_deadline_passes_once_and_retention_deletes_whichever_node_had_the_chat() {
    let (database, gate) = (TestPostgres::start(), Gate::new());
    let within = Duration::from_secs(2);
    let team = || {
        let ask = move |_| async move { Verdict::ask().within(within) };
        Runtime::builder()
            .agent(agent().tool(gate.tool()))
            .before_tool(ask)
            .postgres(database.url())
    };
    let [a, b, c] =
        [team().start().await, team().start().await, team().start().await].map(Result::unwrap);
    let expiring = b.chat(chat_with(&a, "gate {}").await.id());
    eventually(async || !events_of(&expiring, "request_opened").await.is_empty()).await;
    a.shutdown().await;
    eventually(async || !events_of(&expiring, "turn_ended").await.is_empty()).await;
    assert_eq!((events_of(&expiring, "request_closed").await.len(), gate.calls()), (1, 0));

    let waiting = chat_with(&b, &format!("/plan {PRESENT}")).await;
    asked(&waiting).await;
    chat_with(&c, "hello").await;
    let tidy = || team().retention(Duration::from_millis(200)).start();
    let _tidiers = [tidy().await.unwrap(), tidy().await.unwrap()];
    eventually(async || b.chats(None, 10).await.unwrap().items.len() == 1).await;
    assert_eq!(c.chats(None, 10).await.unwrap().items[0].id, waiting.id());
}
