//! Subscriptions to chats that another node holds.

use oda::model::{ModelError, ModelErrorKind, ModelRequest, Progress};
use oda::{ErrorKind, Mode, Model, Reply, Subscription, Update};
use tokio::sync::{Mutex, mpsc};

use super::*;
use crate::support::*;

/// Streams what it is told to. `fail` ends a try with an error, and `end` with the reply.
struct Puppet(Mutex<mpsc::UnboundedReceiver<String>>);

#[oda::async_trait]
impl Model for Puppet {
    fn name(&self) -> &str {
        "puppet"
    }

    async fn reply(
        &self,
        _: &ModelRequest,
        progress: &mut dyn Progress,
    ) -> Result<Reply, ModelError> {
        let mut orders = self.0.lock().await;
        loop {
            match &*orders.recv().await.unwrap_or_else(|| "end".into()) {
                "fail" => return Err(ModelError::new(ModelErrorKind::Transient, "cut off")),
                "end" => return Ok(Reply::say("done")),
                "think" => progress.reasoning("hm"),
                text => progress.text(text),
            }
        }
    }
}

fn puppet() -> (Agent, impl Fn(&str)) {
    let (orders, heard) = mpsc::unbounded_channel();
    (Agent::new("main", Puppet(heard.into())), move |order: &str| {
        orders.send(order.into()).unwrap()
    })
}

/// Reads until what is shown of the reply satisfies `is_enough`, and calls `nudge` while nothing comes.
async fn show(
    updates: &mut Subscription,
    shown: &mut String,
    nudge: impl Fn(),
    is_enough: impl Fn(&str) -> bool,
) {
    let mut quiet = 0;
    while !is_enough(shown) {
        match tokio::time::timeout(std::time::Duration::from_millis(50), updates.next()).await {
            Ok(Ok(Update::Text(more) | Update::Reasoning(more))) => *shown += &more,
            Ok(Ok(Update::Withdrawn)) => shown.clear(),
            Ok(other) => drop(other.unwrap()),
            Err(_) => {
                quiet += 1;
                assert!(quiet < 1_200, "only {shown:?} came");
                nudge();
            }
        }
    }
}

fn records(updates: Vec<Update>) -> impl Iterator<Item = oda::Record> {
    updates.into_iter().filter_map(|update| match update {
        Update::Event(record) => Some((*record).clone()),
        _ => None,
    })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn live_text_reaches_other_nodes_whole_for_a_latecomer_and_is_withdrawn_on_a_retry() {
    let (database, (agent, say)) = (TestPostgres::start(), puppet());
    let [a, b] = nodes(&database, agent).await;
    let chat = chat_with(&a.oda, "hi").await;
    let long = "日本語".repeat(3_000);
    say("think");
    say(&long);
    let (mut updates, mut shown) = (b.reach(&chat).subscribe(0).await.unwrap(), String::new());
    show(&mut updates, &mut shown, || say("."), |shown| shown.ends_with('.')).await;
    assert_eq!(shown.trim_end_matches('.'), format!("hm{long}"));

    let (mut late, mut shown_late) = (b.reach(&chat).subscribe(0).await.unwrap(), String::new());
    say("!");
    show(&mut updates, &mut shown, || {}, |shown| shown.ends_with('!')).await;
    show(&mut late, &mut shown_late, || {}, |shown| shown.ends_with('!')).await;
    assert_eq!(shown, shown_late);

    say("fail");
    show(&mut updates, &mut shown, || {}, str::is_empty).await;
    say("anew");
    show(&mut updates, &mut shown, || {}, |shown| shown == "anew").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_gap_in_live_text_is_filled() {
    let (database, (agent, say)) = (TestPostgres::start(), puppet());
    replace_notify(
        &database,
        "INSERT INTO notified VALUES ($2); SELECT real_notify($1, $2) WHERE length($2) < 2000",
    );
    let [a, b] = nodes(&database, agent).await;
    let chat = chat_with(&a.oda, "hi").await;
    let (mut updates, mut shown) = (b.reach(&chat).subscribe(0).await.unwrap(), String::new());
    show(&mut updates, &mut shown, || say("."), |shown| !shown.is_empty()).await;
    let lost = "x".repeat(3_000);
    say(&lost);
    eventually(async || database.sql("SELECT max(length(payload)) > 2000 FROM notified") == "t")
        .await;
    database.sql("CREATE OR REPLACE FUNCTION pg_notify(text, text) RETURNS void LANGUAGE sql AS 'SELECT real_notify($1, $2)'");
    show(&mut updates, &mut shown, || say("!"), |shown| shown.ends_with('!')).await;
    assert_eq!(shown.trim_matches(['.', '!']), lost);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn events_reach_another_node_without_its_reading_the_log() {
    let (database, (agent, say)) = (TestPostgres::start(), puppet());
    let [a] = nodes(&database, agent.clone()).await;
    database.sql("CREATE ROLE watcher SUPERUSER LOGIN PASSWORD 'test-password'");
    let url = database.url().replace("//oda:", "//watcher:");
    let b = Node::start_at(&url, Runtime::builder().agent(agent)).await;
    let chat = chat_with(&a.oda, "hi").await;
    let mut updates = b.reach(&chat).subscribe(0).await.unwrap();
    show(&mut updates, &mut String::new(), || say("."), |shown| !shown.is_empty()).await;
    database.sql(
        "GRANT ALL ON ALL TABLES IN SCHEMA public TO watcher;
         REVOKE ALL ON oda_segments FROM watcher; ALTER ROLE watcher NOSUPERUSER",
    );
    assert!(b.reach(&chat).events(0, 1).await.is_err());
    say("end");
    let seen: Vec<_> = records(turn_updates(&mut updates).await).collect();
    assert!(seen.len() > 1 && chat.events(0, 100).await.unwrap().ends_with(&seen));
}

/// Follows a chat from another node through a switch, large and small events, and its deletion.
async fn follow_from_afar(database: &TestPostgres) {
    let gate = Gate::new();
    let [a, b] = nodes(database, agent().tool(gate.tool())).await;
    let chat = chat_with(&a.oda, "gate {}").await;
    gate.reached(1).await;
    let (mut updates, mut seen) = (b.reach(&chat).subscribe(0).await.unwrap(), Vec::new());
    while !matches!(seen.last(), Some(Update::Standing(_))) {
        seen.push(updates.next().await.unwrap());
    }
    b.reach(&chat).send("/plan").await.unwrap();
    while !matches!(seen.last(), Some(Update::Standing(now)) if now.pending_mode == Some(Mode::Plan))
    {
        seen.push(updates.next().await.unwrap());
    }
    gate.open();
    seen.extend(turn_updates(&mut updates).await);
    chat.send("large ".repeat(5_000)).await.unwrap();
    seen.extend(turn_updates(&mut updates).await);
    assert_eq!(records(seen).collect::<Vec<_>>(), chat.events(0, 100).await.unwrap());

    chat.delete().await.unwrap();
    let end = loop {
        if let Err(end) = updates.next().await {
            break end;
        }
    };
    assert_eq!(end.kind(), ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_stream_on_another_node_has_every_event_and_standing_and_ends_with_its_chat() {
    follow_from_afar(&TestPostgres::start()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_lost_when_every_notification_is() {
    let database = TestPostgres::start();
    replace_notify(&database, "INSERT INTO notified VALUES ($2)");
    follow_from_afar(&database).await;
    assert_ne!(database.sql("SELECT count(*) FROM notified"), "0");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_stream_follows_its_chat_from_holder_to_holder() {
    let database = TestPostgres::start();
    let [mut a, b, watcher] = nodes(&database, agent()).await;
    let chat = chat_with(&a.oda, "first").await;
    let mut updates = watcher.reach(&chat).subscribe(0).await.unwrap();
    let mut seen = turn_updates(&mut updates).await;
    a.cut_off(&database).await;
    b.reach(&chat).send("second").await.unwrap();
    seen.extend(turn_updates(&mut updates).await);
    b.oda.shutdown().await;
    watcher.reach(&chat).send("third").await.unwrap();
    seen.extend(turn_updates(&mut updates).await);
    assert_eq!(
        records(seen).collect::<Vec<_>>(),
        watcher.reach(&chat).events(0, 100).await.unwrap()
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_chat_that_no_other_node_watches_sends_nothing_between_nodes() {
    let database = TestPostgres::start();
    replace_notify(&database, "INSERT INTO notified VALUES ($2); SELECT real_notify($1, $2)");
    let [a, _b] = nodes(&database, agent()).await;
    let chat = a.oda.open_chat().await.unwrap();
    for _ in 0..20 {
        answer(&chat, "hello").await;
    }
    let notified: u64 = database.sql("SELECT count(*) FROM notified").parse().unwrap();
    assert!(notified <= 2, "each node greets the other, but {notified} notifications were sent");
    assert_eq!(messages_sent(&database), 0);
}
