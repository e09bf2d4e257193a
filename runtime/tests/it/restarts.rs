//! Crashes and shutdowns.

use oda::model::ScriptedModel;
use oda::{
    Agent, CallOutcome, Decision, ErrorKind, Mode, NewChat, Reply, Runtime, SharedModel, Status,
    tool,
};

use crate::support::*;

#[tokio::test]
async fn an_open_review_comes_back_with_its_id_and_its_approval_continues_the_step() {
    let place = Place::new();
    let oda = place.start(Runtime::builder().agent(agent())).await;
    let review = asked(&chat_with(&oda, &format!("/plan {PRESENT}")).await).await;
    place.crash(oda);

    let oda = place.start(Runtime::builder().agent(agent())).await;
    let chat = oda.chat(review.chat);
    assert_eq!(asked(&chat).await, review);
    oda.decide(review.id, Decision::approve()).await.unwrap();
    assert!(ended(&chat).await.answer.starts_with("Plan approved"));
    assert_eq!(chat.view().await.unwrap().mode, Mode::Default);
}

#[tokio::test]
async fn unfinished_work_resumes_unasked_and_only_an_idempotent_tool_runs_again() {
    for (idempotent, calls, outcome) in
        [(false, 1, CallOutcome::Unknown), (true, 2, CallOutcome::Done)]
    {
        let (place, gate) = (Place::new(), Gate::new());
        let tool = if idempotent { gate.tool().idempotent() } else { gate.tool() };
        let builder = || Runtime::builder().agent(agent().tool(tool.clone()));
        let oda = place.start(builder()).await;
        let id = chat_with(&oda, "gate {}").await.id();
        gate.reached(1).await;
        place.crash(oda);

        gate.open();
        let chat = place.start(builder()).await.chat(id);
        eventually(async || !events_of(&chat, "turn_ended").await.is_empty()).await;
        assert_eq!((gate.calls(), results(&chat).await[0].outcome), (calls, outcome));
    }
}

#[tokio::test]
async fn resuming_on_demand_leaves_other_chats_alone() {
    let (place, gate) = (Place::new(), Gate::new());
    let builder = || Runtime::builder().agent(agent().tool(gate.tool()));
    let oda = place.start(builder()).await;
    let ids = [chat_with(&oda, "gate {}").await.id(), chat_with(&oda, "gate {}").await.id()];
    gate.reached(2).await;
    place.crash(oda);

    let oda = place.start(builder().resume_on_demand()).await;
    ended(&oda.chat(ids[0])).await;
    let listed = oda.chats(None, 10).await.unwrap().items;
    assert_eq!((listed[0].status, listed[1].status), (Status::Running, Status::Idle));
}

#[tokio::test]
async fn a_restart_forgets_a_waiting_switch_and_returns_its_message() {
    let place = Place::new();
    let builder =
        || Runtime::builder().agent(agent().tool(tool("asks", "", async |_: Nothing| ())));
    let oda = place.start(builder()).await;
    let chat = chat_with(&oda, "asks {}").await;
    asked(&chat).await;
    chat.send("/plan the next task").await.unwrap();
    place.crash(oda);

    let oda = place.start(builder()).await;
    let chat = oda.chat(chat.id());
    eventually(async || !events_of(&chat, "message_returned").await.is_empty()).await;
    assert_eq!(events_of(&chat, "message_returned").await[0]["text"], "the next task");
    let listed = &oda.chats(None, 1).await.unwrap().items[0];
    assert_eq!((listed.mode, listed.pending_mode), (Mode::Default, None));
}

#[tokio::test]
async fn a_shutdown_lets_a_running_tool_finish_and_starts_no_other() {
    let (place, gate) = (Place::new(), Gate::new());
    let builder = || {
        Runtime::builder()
            .agent(agent().tool(gate.tool()))
            .limits(limits(|l| l.shutdown_seconds = 600))
    };
    let oda = place.start(builder()).await;
    let id = chat_with(&oda, "gate {}\ngate {}").await.id();
    gate.reached(1).await;
    let let_through = async {
        eventually(async || oda.health().is_err()).await;
        gate.open();
    };
    tokio::join!(oda.shutdown(), let_through);
    assert_eq!(gate.calls(), 1);

    let chat = place.start(builder()).await.chat(id);
    eventually(async || !events_of(&chat, "turn_ended").await.is_empty()).await;
    assert_eq!((&*ended(&chat).await.answer, gate.calls()), ("passed|passed", 2));
}

#[tokio::test]
async fn a_chat_whose_agent_has_left_the_team_is_readable_and_refuses_messages() {
    let (place, gate) = (Place::new(), Gate::new());
    let oda = place
        .start(
            Runtime::builder().agent(agent()).agent(Agent::new("old", model()).tool(gate.tool())),
        )
        .await;
    let chat = oda.open(NewChat::new().agent("old")).await.unwrap();
    chat.send("gate {}").await.unwrap();
    gate.reached(1).await;
    place.crash(oda);

    let chat = place.start(Runtime::builder().agent(agent())).await.chat(chat.id());
    assert!(ended(&chat).await.error.unwrap().contains("no agent \"old\""));
    assert_eq!(chat.send("hello").await.unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(events_of(&chat, "message").await[0]["text"], "gate {}");
}

#[tokio::test]
async fn a_long_chat_stays_in_its_window_and_is_the_same_after_a_restart() {
    const WINDOW: u64 = 2_000;
    let model = ScriptedModel::from_fn(|request| match request.tools() {
        [] => Ok(Reply::say("A summary.")),
        _ => Ok(obey(request)),
    })
    .recording();
    let builder = || {
        Runtime::builder()
            .agent(Agent::new("main", SharedModel::new(model.clone()).context_tokens(WINDOW)))
    };
    let place = Place::new();
    let oda = place.start(builder()).await;
    let chat = oda.open_chat().await.unwrap();
    for turn in 0..40 {
        answer(&chat, &format!("{turn} {}", "word ".repeat(60))).await;
    }
    chat.send("/compact").await.unwrap();
    ended(&chat).await;
    answer(&chat, "before").await;
    let before = model.requests().pop().unwrap().history;
    assert!(events_of(&chat, "compacted").await.len() > 2 && before.len() < 5);
    let tokens = |request: &oda::model::ModelRequest| {
        request.history.iter().map(oda::Entry::estimated_tokens).sum::<u64>()
    };
    assert!(model.requests().iter().all(|request| tokens(request) <= WINDOW));
    place.crash(oda);

    answer(&place.start(builder()).await.chat(chat.id()), "after").await;
    assert!(model.requests().pop().unwrap().history.starts_with(&before));
}

#[tokio::test]
async fn the_chosen_model_answers_from_the_next_step_and_after_a_restart() {
    let other =
        SharedModel::new(ScriptedModel::from_fn(|_| Ok(Reply::say("other speaks"))).named("other"));
    let builder = || Runtime::builder().agent(agent()).models([other.clone()]);
    let place = Place::new();
    let oda = place.start(builder()).await;
    let chat = chat_with(&oda, "/model other").await;
    place.crash(oda);
    assert_eq!(
        answer(&place.start(builder()).await.chat(chat.id()), "hello").await,
        "other speaks"
    );
}
