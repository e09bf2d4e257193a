//! Panics, failing disks and damaged logs, and that each stays where it happened.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};

use oda::model::ScriptedModel;
use oda::testing::tree_id;
use oda::{Agent, Builder, ChatId, ErrorKind, Event, Outcome, Runtime, tool};
use oda_persistence::{Append, Backend, Claim, LogWrite, Records};

use crate::spans::{AT_TOOL, SPANS};
use crate::support::*;

#[tokio::test]
async fn a_panic_in_a_tool_fails_that_call_only() {
    let boom = tool("boom", "", async |_: Nothing| -> () { panic!("a secret") }).read_only();
    let chat = start(agent().tool(boom)).await.open_chat().await.unwrap();
    let said = answer(&chat, &format!("boom {{}}\n{}", delegate("fine"))).await;
    assert!(
        said.starts_with("The tool panicked.")
            && said.ends_with("|heard fine")
            && !said.contains("secret")
    );
}

#[tokio::test]
async fn a_panic_in_a_model_client_fails_that_turn_only() {
    let model = ScriptedModel::from_fn(|request| {
        assert!(request.history.len() > 1, "a fault in the client");
        Ok(obey(request))
    });
    let chat = chat_with(&start(Agent::new("main", model)).await, "first").await;
    assert_eq!(ended(&chat).await.outcome, Outcome::Failed);
    assert_eq!(answer(&chat, "second").await, "heard second");
}

/// A runtime whose actors panic, up to `times`, on taking a reply that says "heard boom".
fn panicking(times: usize, panics: &Arc<AtomicUsize>) -> Builder {
    let panics = panics.clone();
    Runtime::builder().agent(agent()).in_actor(move |_: ChatId, record| {
        if matches!(&record.event, Event::Reply(reply) if &*reply.text == "heard boom")
            && panics.load(SeqCst) < times
        {
            panics.fetch_add(1, SeqCst);
            panic!("a fault in the actor");
        }
    })
}

#[tokio::test]
async fn an_actor_that_panics_restarts_from_its_log() {
    let panics = Arc::default();
    let oda = Place::new().start(panicking(2, &panics)).await;
    let chat = chat_with(&oda, "boom").await;
    assert_eq!(&*ended(&chat).await.answer, "heard boom");
    assert_eq!((oda.stats().await.restarts, events_of(&chat, "reply").await.len()), (2, 1));
}

#[tokio::test]
async fn a_chat_that_keeps_panicking_is_set_aside_and_others_go_on() {
    let panics = Arc::default();
    let oda = Place::new().start(panicking(usize::MAX, &panics)).await;
    let chat = chat_with(&oda, "boom").await;
    eventually(async || chat.view().await.is_err_and(|error| error.kind() == ErrorKind::Damaged))
        .await;
    assert_eq!(answer(&oda.open_chat().await.unwrap(), "hello").await, "heard hello");
    assert_eq!(panics.load(SeqCst), 4);
    assert_eq!(events_of(&chat, "message").await[0]["text"], "boom");
    chat.delete().await.unwrap();
}

#[tokio::test]
async fn a_helper_that_keeps_panicking_gives_its_caller_an_error() {
    let panics = Arc::default();
    let oda = Place::new().start(panicking(usize::MAX, &panics)).await;
    let chat = chat_with(&oda, &delegate("boom")).await;
    assert_eq!(&*ended(&chat).await.answer, "The helper failed: It kept panicking (restarts).");
}

#[tokio::test]
async fn a_caller_hears_of_the_death_of_its_helpers_actor_and_no_tool_runs_twice() {
    LazyLock::force(&SPANS);
    let gate = Gate::new();
    gate.open();
    // A tool's span is opened by the actor that owns the call.
    let team = Runtime::builder().agent(agent().tool(gate.tool())).in_actor(|chat, record| {
        if chat.is_helper() && matches!(record.event, Event::CallStarted { .. }) {
            AT_TOOL.set(Some(Arc::new(|| panic!("a fault in the helper's actor"))));
        }
    });
    let oda = Place::new().start(team).await;
    let said = answer(&oda.open_chat().await.unwrap(), &delegate("gate {}")).await;
    assert!(said.contains("its outcome is unknown"), "{said}");
    assert_eq!((oda.stats().await.restarts, gate.calls()), (1, 0));
}

#[tokio::test]
async fn a_chat_whose_log_is_damaged_is_set_aside_and_can_be_deleted() {
    let place = Place::new();
    let oda = place.start(Runtime::builder().agent(agent())).await;
    let (bad, good) = (oda.open_chat().await.unwrap().id(), oda.open_chat().await.unwrap().id());
    oda.shutdown().await;

    let (store, tree, mut records) = (place.0.open().unwrap(), tree_id(bad), Records::default());
    let Claim::Held(epoch) = store.claim(tree).await.unwrap() else { panic!("not held") };
    records.push(b"not an event");
    let logs = vec![LogWrite { position: 1, records, ..LogWrite::default() }];
    assert_eq!(
        store.append(vec![Append { tree, epoch, logs, ..Append::default() }]).await,
        [Ok(())]
    );
    store.close().await;

    let oda = place.start(Runtime::builder().agent(agent())).await;
    assert_eq!(oda.chat(bad).send("hello").await.unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(oda.as_user("ben").chat(bad).view().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(answer(&oda.chat(good), "hello").await, "heard hello");
    oda.chat(bad).delete().await.unwrap();
}

#[tokio::test]
async fn on_a_full_disk_writes_are_refused_no_tool_runs_and_all_recovers_with_the_disk() {
    let (place, gate, later) = (Place::new(), Gate::new(), Arc::new(AtomicUsize::new(0)));
    let count = later.clone();
    let second = tool("second", "", move |_: Nothing| {
        std::future::ready(count.fetch_add(1, SeqCst).to_string())
    });
    let oda = place
        .start(Runtime::builder().agent(agent().tool(gate.tool()).tool(second.never_asks())))
        .await;
    let chat = chat_with(&oda, "gate {}\nsecond {}").await;
    let mut updates = chat.subscribe(0).await.unwrap();
    gate.reached(1).await;

    place.0.set_full(true);
    gate.open();
    eventually(async || oda.stats().await.loaded_chats == 0).await;
    assert_eq!(oda.open_chat().await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(oda.health().is_err());
    assert_eq!(later.load(SeqCst), 0);

    place.0.heal();
    turn_updates(&mut updates).await;
    assert_eq!((gate.calls(), later.load(SeqCst), oda.health()), (1, 1, Ok(())));
}
