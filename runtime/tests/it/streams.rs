//! Subscriptions.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use oda::model::{ModelError, ModelErrorKind, ModelRequest, Progress};
use oda::{Agent, ErrorKind, Event, Mode, Model, Reply, Runtime, Subscription, Update};
use tokio::sync::Semaphore;

use crate::support::*;

fn seqs(updates: &[Update]) -> Vec<u64> {
    updates
        .iter()
        .filter_map(
            |update| if let Update::Event(record) = update { Some(record.seq) } else { None },
        )
        .collect()
}

/// Streams "Hel" and waits for a pass. The first try then fails, and the next streams "lo".
struct Halting {
    passes: Arc<Semaphore>,
    failed: AtomicBool,
}

#[oda::async_trait]
impl Model for Halting {
    fn name(&self) -> &str {
        "halting"
    }

    async fn reply(
        &self,
        _: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        progress.text("Hel");
        self.passes.acquire().await.unwrap().forget();
        if !self.failed.swap(true, SeqCst) {
            return Err(ModelError::new(ModelErrorKind::Transient, "cut off"));
        }
        progress.text("lo");
        Ok(Reply::say("Hello"))
    }
}

/// Reads up to and including `last`, and gives the kinds of all that came but standings.
async fn read_until(updates: &mut Subscription, last: &str) -> Vec<String> {
    let mut seen: Vec<String> = Vec::new();
    while seen.last().is_none_or(|newest| newest != last) {
        seen.push(match updates.next().await.unwrap() {
            Update::Event(record) => {
                serde_json::json!(record.event)["type"].as_str().unwrap().into()
            }
            Update::Text(text) => text,
            Update::Withdrawn => "withdrawn".into(),
            _ => continue,
        });
    }
    seen
}

#[tokio::test]
async fn text_follows_the_events_before_it_is_withdrawn_on_a_retry_and_is_whole_for_a_latecomer() {
    let (passes, folder) = (Arc::new(Semaphore::new(0)), tempfile::tempdir().unwrap());
    let agent =
        Agent::new("main", Halting { passes: passes.clone(), failed: AtomicBool::new(false) });
    let oda = Runtime::builder().agent(agent).data(&folder).start().await.unwrap();
    let chat = oda.open_chat().await.unwrap();
    let mut updates = chat.subscribe(1).await.unwrap();
    chat.send("hi").await.unwrap();
    assert_eq!(read_until(&mut updates, "Hel").await, ["message", "turn_started", "Hel"]);

    passes.add_permits(1);
    let mut retried = read_until(&mut updates, "Hel").await;
    if !retried.contains(&"retrying".to_owned()) {
        retried.extend(read_until(&mut updates, "retrying").await);
    }
    retried.retain(|kind| kind != "retrying");
    assert_eq!(retried, ["withdrawn", "Hel"]);

    let mut late = chat.subscribe(4).await.unwrap();
    assert!(matches!(late.next().await.unwrap(), Update::Standing(_)));
    passes.add_permits(1);
    assert_eq!(read_until(&mut updates, "reply").await, ["lo", "configured", "reply"]);
    assert_eq!(read_until(&mut late, "reply").await, ["Hello", "configured", "reply"]);
}

#[tokio::test]
async fn a_stalled_reader_holds_nothing_up_and_then_misses_and_repeats_nothing() {
    let oda = start(agent()).await;
    let chat = oda.open_chat().await.unwrap();
    let (mut stalled, mut keen) =
        (chat.subscribe(0).await.unwrap(), chat.subscribe(0).await.unwrap());
    let (mut by_keen, mut by_stalled) = (Vec::new(), Vec::new());
    for turn in 0..150 {
        chat.send(format!("turn {turn}")).await.unwrap();
        by_keen.extend(seqs(&turn_updates(&mut keen).await));
        if turn == 0 {
            by_stalled.extend(seqs(&turn_updates(&mut stalled).await));
        }
    }
    assert_eq!(oda.stats().await.subscribers, 1);
    for _ in 1..150 {
        by_stalled.extend(seqs(&turn_updates(&mut stalled).await));
    }
    let all: Vec<_> = (1..=chat.view().await.unwrap().seq).collect();
    assert!(by_keen == all && by_stalled == all);
}

#[tokio::test]
async fn every_reader_sees_a_pending_switch_and_then_the_settled_mode() {
    let gate = Gate::new();
    let chat = chat_with(&start(agent().tool(gate.tool())).await, "gate {}").await;
    gate.reached(1).await;
    let early = chat.subscribe(0).await.unwrap();
    chat.send("/plan").await.unwrap();
    let mut readers = [early, chat.subscribe(0).await.unwrap()];
    for wanted in [(Mode::Default, Some(Mode::Plan)), (Mode::Plan, None)] {
        for reader in &mut readers {
            while !matches!(reader.next().await.unwrap(), Update::Standing(s) if (s.mode, s.pending_mode) == wanted)
            {
            }
        }
        gate.open();
    }
    assert!(events(&chat).await.iter().any(|event| matches!(event, Event::Notice { .. })));
}

#[tokio::test]
async fn a_stream_ends_with_its_chat_or_its_runtime() {
    let oda = start(agent()).await;
    let mut ends = Vec::new();
    for deletes in [true, false] {
        let chat = oda.open_chat().await.unwrap();
        let mut updates = chat.subscribe(1).await.unwrap();
        updates.next().await.unwrap();
        if deletes {
            chat.delete().await.unwrap()
        } else {
            oda.shutdown().await
        }
        ends.push(updates.next().await.unwrap_err().kind());
    }
    assert_eq!(ends, [ErrorKind::NotFound, ErrorKind::ShuttingDown]);
}

#[tokio::test]
async fn what_was_streamed_and_used_before_a_cancel_stays_in_the_log() {
    struct Stalls;
    #[oda::async_trait]
    impl oda::Model for Stalls {
        fn name(&self) -> &str {
            "stalls"
        }
        async fn reply(
            &self,
            _: &oda::model::ModelRequest,
            progress: &mut dyn oda::model::Progress,
        ) -> Result<oda::Reply, oda::model::ModelError> {
            progress.text("void");
            progress.retrying(
                &oda::model::ModelError::new(oda::model::ModelErrorKind::Transient, "cut"),
                Default::default(),
            );
            progress.used(oda::Usage::new(900, 2));
            progress.text("So far");
            std::future::pending().await
        }
    }
    let chat = start(oda::Agent::new("main", Stalls)).await.open_chat().await.unwrap();
    let mut updates = chat.subscribe(0).await.unwrap();
    chat.send("hello").await.unwrap();
    while updates.next().await.unwrap() != Update::Text("So far".into()) {}
    chat.cancel().await.unwrap();
    let reply = &events_of(&chat, "reply").await[0];
    assert_eq!([&reply["text"], &reply["stop"]], ["So far", "stopped"]);
    assert_eq!(chat.view().await.unwrap().usage, oda::Usage::new(900, 2));
}

#[tokio::test]
async fn a_request_that_a_cancel_a_delete_or_a_shutdown_drops_is_counted() {
    /// Answers the first message, and then reports its usage and stalls.
    struct Costly(Arc<tokio::sync::Notify>);
    #[oda::async_trait]
    impl oda::Model for Costly {
        fn name(&self) -> &str {
            "costly"
        }
        async fn reply(
            &self,
            request: &oda::model::ModelRequest,
            progress: &mut dyn oda::model::Progress,
        ) -> Result<oda::Reply, oda::model::ModelError> {
            if request.history.len() == 1 && !request.is_summary() {
                return Ok(oda::Reply::say("first"));
            }
            progress.used(oda::Usage::new(900, 0));
            self.0.notify_one();
            std::future::pending().await
        }
    }
    let (place, asked) = (Place::new(), Arc::new(tokio::sync::Notify::new()));
    let builder = || oda::Runtime::builder().agent(oda::Agent::new("main", Costly(asked.clone())));
    let oda = place.start(builder()).await;
    let stalled = async |text| {
        let chat = oda.open_chat().await.unwrap();
        answer(&chat, "hello").await;
        chat.send(text).await.unwrap();
        asked.notified().await;
        chat
    };
    stalled("/compact").await.cancel().await.unwrap();
    stalled("more").await.delete().await.unwrap();
    stalled("more").await;
    oda.shutdown().await;
    let oda = place.start(builder().resume_on_demand()).await;
    assert_eq!(oda.usage().await.unwrap().input_tokens, 3 * 900);
}
