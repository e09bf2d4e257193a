//! Stores that earlier versions wrote, which every later one must open and continue.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use oda::model::{ModelError, ModelErrorKind, ScriptedModel};
use oda::{
    Agent, Chat, ChatId, Decision, Delivery, Draft, Event, File, Mode, NewChat, Outcome, Pause,
    Reply, Runtime, SharedModel, ToolOutput, ToolSpec, Usage, tool,
};
use oda_persistence::{Backend, Inventory, LogId, RedbStore};
use serde_json::{Value, json};

use crate::support::{Nothing, PRESENT, answer, asked, ended, events_of, eventually, limits, obey};

/// How many kinds of event the first format began with.
const FIRST_KINDS: usize = 31;

async fn start(folder: &Path) -> Runtime {
    let (flaked, overflowed) = (AtomicBool::new(false), AtomicBool::new(false));
    let model = ScriptedModel::from_fn(move |request| {
        let usage = Usage::new(0, 1);
        match request.history.last().unwrap().text() {
            _ if request.is_summary() => Ok(Reply::say("A summary.")),
            "flake" if !flaked.swap(true, SeqCst) => {
                let mut busy = ModelError::new(ModelErrorKind::Transient, "busy");
                busy.usage = usage;
                Err(busy.retry_after(Duration::ZERO))
            }
            "overflow" if !overflowed.swap(true, SeqCst) => {
                Err(ModelError::new(ModelErrorKind::Overflow, "too long"))
            }
            text if text.len() > 1_000 => Ok(Reply::say("It is long.")),
            _ => Ok(obey(request).with_usage(usage)),
        }
    });
    let model = SharedModel::new(model);
    let agent = Agent::new("main", model.clone())
        .helper_named("main")
        .asks_user()
        .tool(tool("dump", "Says much.", async |_: Nothing| "word ".repeat(1_000)).read_only())
        .tool(tool("write", "Writes.", async |_: Nothing| "written"))
        .tool(tool("order", "Ends later.", async |_: Nothing| ToolOutput::deferred()).never_asks());
    let builder = Runtime::builder().agent(agent).models([model]).data(folder);
    let builder = builder
        .limits(limits(|limits| (limits.tool_result_bytes, limits.waiting_bytes) = (2_000, 0)));
    builder.on_turn_end(async |_| Ok::<_, String>(())).start().await.unwrap()
}

async fn open(oda: &Runtime, key: &str, text: &str) -> Chat {
    let chat = oda.open(NewChat::new().key(key).metadata(json!({ "for": key }))).await.unwrap();
    chat.once("first").send(text).await.unwrap();
    chat.paused().await.unwrap();
    chat
}

fn notes() -> File {
    File::new("notes.txt", "text/plain", "a note\n".repeat(3_000))
}

async fn write_store(folder: &Path) {
    let oda = start(folder).await;
    let long = open(&oda, "long", "dump {}").await;
    for text in ["overflow", "flake", "/model scripted", "/access ask", "/compact"] {
        answer(&long, text).await;
    }
    let pick = ToolSpec::new("pick", "Picks.", json!({ "type": "object" }));
    long.declare_tools(vec![pick]).await.unwrap();
    long.send("write {}").await.unwrap();
    let approval = asked(&long).await;
    long.send("/plan returned").await.unwrap();
    long.send("/plan off").await.unwrap();
    long.send("/plan joined").await.unwrap();
    oda.decide(approval.id, Decision::always()).await.unwrap();
    ended(&long).await;
    answer(&long, r#"delegate {"task": "look", "with_history": true}"#).await;
    eventually(async || !events_of(&long, "notified").await.is_empty()).await;
    long.fork(None).await.unwrap();

    let review = open(&oda, "review", &format!("/plan {PRESENT}")).await;
    review.send(Draft::new("afterwards").attach(notes()).delivery(Delivery::Queue)).await.unwrap();
    open(&oda, "approval", r#"delegate {"task": "write {}"}"#).await;
    open(&oda, "question", r#"ask_user {"question": "Which?", "options": ["red"]}"#).await;
    open(&oda, "deferred", "order {}").await;
    oda.shutdown().await;
    RedbStore::compact(folder).unwrap();
}

/// Whether `now` has all that `then` had.
fn keeps(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(then)) => then.iter().all(|(name, then)| keeps(&now[name], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
        }
        _ => now == then,
    }
}

/// Checks that each event reads as it was written, and gives their kinds.
async fn read_events(folder: &Path) -> BTreeSet<String> {
    let store = RedbStore::open(folder).unwrap();
    assert!(store.verify().await.unwrap().is_sound());
    let mut kinds = BTreeSet::new();
    for tree in store.tree_ids(None, usize::MAX).await.unwrap() {
        for number in store.contents(tree).await.unwrap().numbers {
            for bytes in store.read(LogId { tree, number }, 0, usize::MAX).await.unwrap().iter() {
                let (_, _, written): (u64, u64, Value) = rmp_serde::from_slice(bytes).unwrap();
                let read = oda::testing::decode_record(ChatId::default(), bytes).unwrap().event;
                assert!(keeps(&json!(read), &written), "{written} reads as {read:?}");
                kinds.insert(written["type"].as_str().unwrap().to_owned());
            }
        }
    }
    store.close().await;
    kinds
}

async fn continue_chats(folder: &Path) {
    let oda = start(folder).await;
    let find = async |key| oda.find(key).await.unwrap().unwrap();
    let chats = oda.chats(None, 100).await.unwrap().items;
    assert_eq!((chats.len(), oda.requests(None, 100).await.unwrap().items.len()), (6, 3));
    assert!(oda.usage().await.unwrap().output_tokens > 0);

    for (key, decision, last_answer) in [
        ("review", Decision::approve(), "heard afterwards"),
        ("approval", Decision::approve(), "written"),
        ("question", Decision::answer("green"), "green"),
    ] {
        let chat = find(key).await;
        oda.decide(asked(&chat).await.id, decision).await.unwrap();
        let end = ended(&chat).await;
        assert_eq!((end.outcome, &*end.answer), (Outcome::Completed, last_answer));
        assert_eq!(chat.view().await.unwrap().mode, Mode::Default);
    }
    let content = find("review").await.content(notes().attachment().digest).await.unwrap();
    assert_eq!(content, notes().content());

    let deferred = find("deferred").await;
    let Pause::Deferred(calls) = deferred.paused().await.unwrap() else { panic!("no call waits") };
    oda.finish_call(calls[0], "shipped").await.unwrap();
    deferred.once("first").send("order {}").await.unwrap();
    assert_eq!(&*ended(&deferred).await.answer, "shipped", "its key is still known");

    let long = find("long").await;
    assert_eq!(answer(&long, "write {}").await, "written", "it is still always allowed");
    let planning = chats.iter().filter(|chat| chat.mode == Mode::Plan && chat.requests.is_empty());
    assert_eq!(planning.clone().count(), 2, "the long chat and its fork");
    for chat in planning {
        assert_eq!(answer(&oda.chat(chat.id), "hello").await, "heard hello");
    }
    oda.shutdown().await;
}

fn copy(from: &Path, to: &Path) {
    for file in from.read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

#[tokio::test]
async fn every_committed_store_opens_and_its_waiting_chats_go_on() {
    let stores = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores");
    let stores: Vec<_> = stores.read_dir().unwrap().map(|store| store.unwrap().path()).collect();
    assert!(!stores.is_empty());
    for store in stores {
        let folder = tempfile::tempdir().unwrap();
        copy(&store, folder.path());
        assert!(read_events(folder.path()).await.len() >= FIRST_KINDS);
        continue_chats(folder.path()).await;
        let format = std::fs::read_to_string(folder.path().join("format")).unwrap();
        assert_eq!(format, "oda store format 2\n", "earlier versions must refuse it now");
    }
}

/// `ODA_KEEP_STORE` names a new folder to keep the store in.
#[tokio::test]
async fn a_store_of_this_version_holds_every_kind_of_event_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    write_store(folder.path()).await;
    if let Some(kept) = std::env::var_os("ODA_KEEP_STORE").map(PathBuf::from) {
        std::fs::create_dir(&kept).expect("ODA_KEEP_STORE names a new folder");
        copy(folder.path(), &kept);
    }
    // The error for an unknown kind lists the known ones.
    let unknown = serde_json::from_value::<Event>(json!({ "type": "" })).unwrap_err().to_string();
    let every_kind = unknown.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    assert_eq!(read_events(folder.path()).await, every_kind);
    continue_chats(folder.path()).await;
}
