//! Opening, listing, forking, deleting and unloading chats, and what is refused.

use std::time::Duration;

use oda::{
    Access, Agent, Chat, ChatId, Decision, Draft, ErrorKind, File, Mode, NewChat, Pause, Runtime,
    Status, Subscription, tool,
};

use crate::support::*;

#[test]
fn the_handles_can_be_shared_among_threads() {
    fn shared<T: Clone + Send + Sync + 'static>() {}
    fn sent<T: Send>(_: T) {}
    shared::<Runtime>();
    shared::<Chat>();
    let _ = |oda: Runtime, chat: Chat, mut updates: Subscription| {
        sent((oda.open_chat(), chat.send("text"), chat.fork(None), updates.next()));
    };
}

#[tokio::test]
async fn a_refused_message_stores_nothing_and_the_chat_stays_usable() {
    let oda = start(agent()).await;
    let chat = oda.open_chat().await.unwrap();
    let refusals = [
        (" \n".to_owned(), ErrorKind::Invalid),
        ("x".repeat(1024 * 1024 + 1), ErrorKind::TooLarge),
        ("/plna fix it".to_owned(), ErrorKind::CommandRefused),
    ];
    for (text, kind) in refusals {
        assert_eq!(chat.send(text).await.unwrap_err().kind(), kind);
    }
    assert_eq!(events(&chat).await.len(), 1);
    assert_eq!(chat.paused().await.unwrap(), Pause::New);
    assert_eq!(answer(&chat, "hello").await, "heard hello");
}

#[tokio::test]
async fn a_wrong_team_is_refused_by_name_and_leaves_the_store_free() {
    let folder = tempfile::tempdir().unwrap();
    let noop = |name| tool(name, "", async |_: Nothing| ());
    let wrong = [
        (vec![], "no agent"),
        (vec![agent().helper_named("ghost")], "ghost"),
        (vec![agent().tool(noop("twin")).tool(noop("twin"))], "two tools named twin"),
        (vec![agent().tool(noop("delegate"))], "built-in"),
        (vec![agent().tool(noop("has space"))], "letters, digits"),
        (vec![agent(), agent()], "Two different agents"),
    ];
    for (agents, cause) in wrong {
        let error = Runtime::builder().agents(agents).data(&folder).start().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(cause), "{error}");
    }
    let common = Agent::new("common", model());
    let team = agent().helper(common.clone()).helper(Agent::new("other", model()).helper(common));
    Runtime::builder().agent(team).data(&folder).start().await.unwrap();
}

#[tokio::test]
async fn a_store_in_use_is_refused_until_its_runtime_has_shut_down() {
    let folder = tempfile::tempdir().unwrap();
    let start = || Runtime::builder().agent(agent()).data(&folder).start();
    let first = start().await.unwrap();
    let chat = chat_with(&first, "hello").await;
    assert_eq!(start().await.unwrap_err().kind(), ErrorKind::Locked);
    first.shutdown().await;
    assert_eq!(chat.send("late").await.unwrap_err().kind(), ErrorKind::ShuttingDown);
    assert_eq!(&*ended(&start().await.unwrap().chat(chat.id())).await.answer, "heard hello");
}

#[tokio::test]
async fn a_chat_may_take_less_access_than_its_agent_but_not_more() {
    let oda = start(agent()).await;
    let chat = oda.open(NewChat::new().access(Access::ReadOnly)).await.unwrap();
    assert_eq!(chat.view().await.unwrap().access, Access::ReadOnly);
    for new in [NewChat::new().access(Access::Full), NewChat::new().agent("ghost")] {
        assert_eq!(oda.open(new).await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(oda.chats(None, 10).await.unwrap().items.len(), 1);
}

#[tokio::test]
async fn chats_are_listed_newest_first_a_page_at_a_time() {
    let oda = start(agent()).await;
    for number in 0..5 {
        ended(&chat_with(&oda, &format!("chat {number}")).await).await;
    }
    let (mut titles, mut cursor) = (Vec::new(), None);
    for _ in 0..3 {
        let page = oda.chats(cursor.as_deref(), 2).await.unwrap();
        titles.extend(page.items.iter().map(|chat| chat.title.to_string()));
        cursor = page.next;
    }
    assert_eq!(titles, ["chat 4", "chat 3", "chat 2", "chat 1", "chat 0"]);
    assert_eq!(cursor, None);
    assert_eq!(oda.chats(Some("nonsense"), 2).await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn waiting_chats_unload_and_a_decision_brings_each_back() {
    let builder =
        Runtime::builder().agent(agent()).limits(limits(|l| l.resting_chats = 0)).threads(3);
    let oda = Place::new().start(builder).await;
    for _ in 0..10 {
        asked(&chat_with(&oda, &format!("/plan {PRESENT}")).await).await;
    }
    eventually(async || oda.stats().await.loaded_chats == 0).await;
    let inbox = oda.requests(None, 100).await.unwrap().items;
    let stats = oda.stats().await;
    assert_eq!((inbox.len(), stats.waiting_chats, stats.loaded_chats), (10, 10, 0));
    for review in inbox {
        oda.decide(review.id, Decision::approve()).await.unwrap();
        assert!(ended(&oda.chat(review.chat)).await.answer.starts_with("Plan approved"));
    }
}

#[tokio::test]
async fn a_pending_switch_and_its_key_outlast_the_unloading_of_their_chat() {
    let asks = tool("asks", "", async |_: Nothing| ());
    let builder =
        Runtime::builder().agent(agent().tool(asks)).limits(limits(|l| l.resting_chats = 0));
    let oda = Place::new().start(builder).await;
    let chat = chat_with(&oda, "asks {}").await;
    let approval = asked(&chat).await;
    let reply = chat.once("key").send("/plan").await.unwrap();
    ended(&chat_with(&oda, "another").await).await;
    eventually(async || oda.stats().await.loaded_chats == 0).await;
    assert_eq!(chat.once("key").send("/plan").await.unwrap(), reply);
    assert_eq!(events_of(&chat, "command").await.len(), 1);
    assert_eq!(oda.chats(None, 10).await.unwrap().items[1].pending_mode, Some(Mode::Plan));
    oda.decide(approval.id, Decision::approve()).await.unwrap();
    ended(&chat).await;
    assert_eq!(chat.view().await.unwrap().mode, Mode::Plan);
}

#[tokio::test]
async fn a_fork_continues_between_steps_and_outlives_its_source() {
    let oda = start(agent()).await;
    let chat = oda.open_chat().await.unwrap();
    let file = File::new("notes.txt", "text/plain", "kept");
    chat.send(Draft::new(format!("/plan {PRESENT}")).attach(file.clone())).await.unwrap();
    asked(&chat).await;

    let fork = chat.fork(None).await.unwrap();
    let view = fork.view().await.unwrap();
    assert_eq!((view.mode, view.status, view.requests.len()), (Mode::Plan, Status::Idle, 0));
    assert_eq!(chat.fork(Some(1)).await.unwrap().view().await.unwrap().mode, Mode::Default);
    for seq in [0, 999] {
        assert_eq!(chat.fork(Some(seq)).await.unwrap_err().kind(), ErrorKind::Invalid);
    }
    chat.delete().await.unwrap();
    assert_eq!(fork.content(file.attachment().digest).await.unwrap(), "kept");
    assert_eq!(answer(&fork, "go on").await, "heard go on");
}

#[tokio::test]
async fn deleting_a_chat_stops_it_and_removes_its_helpers_requests_and_files() {
    let gate = Gate::new();
    let oda = start(agent().tool(gate.tool())).await;
    let chat = oda.open_chat().await.unwrap();
    let file = File::new("notes.txt", "text/plain", "gone");
    chat.send(Draft::new(format!("/plan {}\n{PRESENT}", delegate("gate {}"))).attach(file.clone()))
        .await
        .unwrap();
    gate.reached(1).await;
    let helper = oda.chat(chat.view().await.unwrap().helpers[0].id);

    chat.delete().await.unwrap();
    let gone = [
        chat.view().await.err(),
        helper.view().await.err(),
        chat.delete().await.err(),
        chat.content(file.attachment().digest).await.err(),
    ];
    assert!(
        gone.iter().all(|error| error.as_ref().is_some_and(|e| e.kind() == ErrorKind::NotFound)),
        "{gone:?}"
    );
    assert!(oda.requests(None, 10).await.unwrap().items.is_empty());
    assert_eq!(oda.stats().await.running_chats, 0);
}

#[tokio::test]
async fn retention_deletes_idle_chats_and_keeps_waiting_ones() {
    let oda = Place::new()
        .start(Runtime::builder().agent(agent()).retention(Duration::from_secs(2)))
        .await;
    let waiting = chat_with(&oda, &format!("/plan {PRESENT}")).await;
    asked(&waiting).await;
    chat_with(&oda, "hello").await;
    let listed = async || {
        oda.chats(None, 10).await.unwrap().items.iter().map(|chat| chat.id).collect::<Vec<ChatId>>()
    };
    eventually(async || listed().await.len() < 2).await;
    assert_eq!(listed().await, [waiting.id()]);
}

#[tokio::test]
async fn a_user_with_too_many_running_chats_is_refused_and_others_are_not() {
    let gate = Gate::new();
    let builder = Runtime::builder()
        .agent(agent().tool(gate.tool()))
        .limits(limits(|l| l.user_running_chats = 1));
    let oda = Place::new().start(builder).await;
    let ana = oda.as_user("ana");
    let busy = chat_with(&ana, "gate {}").await;
    let second = ana.open_chat().await.unwrap();
    let error = second.send("hello").await.unwrap_err();
    assert!(error.kind() == ErrorKind::TooMany && error.to_string().contains("user_running_chats"));
    second.send("/plan off").await.unwrap();
    busy.send("more for the running one").await.unwrap();
    ended(&chat_with(&oda.as_user("ben"), "hello").await).await;
    gate.open();
    ended(&busy).await;
    assert_eq!(answer(&second, "hello").await, "heard hello");
}

#[tokio::test]
async fn overload_is_refused_at_the_door() {
    let oda = Place::new()
        .start(Runtime::builder().agent(agent()).limits(limits(|l| l.pending_calls = 0)))
        .await;
    assert_eq!(oda.open_chat().await.unwrap_err().kind(), ErrorKind::Overloaded);
    assert_eq!(oda.stats().await.refusals[&ErrorKind::Overloaded], 1);
}

#[tokio::test]
async fn a_crowd_that_fills_several_batches_of_commits_is_all_answered() {
    let oda = Place::new().start(Runtime::builder().agent(agent()).threads(1)).await;
    let talk = async |_| answer(&oda.open_chat().await.unwrap(), "hello").await;
    let answers = futures_util::future::join_all((0..3_000).map(talk)).await;
    assert!(answers.iter().all(|answer| answer == "heard hello"));
    assert_eq!(oda.stats().await.steps, 3_000);
}
