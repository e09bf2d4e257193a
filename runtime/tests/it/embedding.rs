//! What a host relies on: users, keys, context, hooks and calls that finish later.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use oda::model::{Prices, ScriptedModel};
use oda::{
    Agent, Decision, ErrorKind, NewChat, Pause, Runtime, SharedModel, ToolContext, ToolOutput,
    ToolSpec, Usage, Verdict, tool, tool_with_context,
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn one_users_chats_and_requests_do_not_exist_for_another() {
    let oda = start(agent()).await;
    let chat =
        chat_with(&oda.as_user("ana"), &format!("/plan {}\n{PRESENT}", delegate("hi"))).await;
    let review = asked(&chat).await;
    let ben = oda.as_user("ben");
    for theirs in [chat.id(), chat.view().await.unwrap().helpers[0].id].map(|id| ben.chat(id)) {
        let errors = [
            theirs.view().await.err(),
            theirs.send("hello").await.err(),
            theirs.cancel().await.err(),
            theirs.events(0, 10).await.err(),
            theirs.subscribe(0).await.err(),
            theirs.paused().await.err(),
            theirs.fork(None).await.err(),
            theirs.delete().await.err(),
            ben.decide(review.id, Decision::approve()).await.err(),
        ];
        assert_eq!(
            errors.map(|error| error.map(|error| error.kind())),
            [Some(ErrorKind::NotFound); 9]
        );
    }
    assert!(ben.chats(None, 10).await.unwrap().items.is_empty());
    assert!(ben.requests(None, 10).await.unwrap().items.is_empty());
    assert_eq!(asked(&chat).await, review);
}

#[tokio::test]
async fn of_decisions_that_race_exactly_one_kind_wins() {
    let oda = start(agent()).await;
    let chat = chat_with(&oda, &format!("/plan {PRESENT}")).await;
    let id = asked(&chat).await.id;
    let race = (0..20).map(|n| {
        let oda = oda.clone();
        tokio::spawn(async move {
            oda.decide(id, if n % 2 == 0 { Decision::approve() } else { Decision::close() }).await
        })
    });
    let outcomes = futures_util::future::try_join_all(race).await.unwrap();
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 10);
    assert!(
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .all(|error| error.kind() == ErrorKind::Conflict)
    );
    assert_eq!(events_of(&chat, "request_closed").await.len(), 1);
}

#[tokio::test]
async fn a_repeated_key_does_nothing_even_after_a_restart() {
    let place = Place::new();
    let mut ids = Vec::new();
    for _ in 0..2 {
        let oda = place.start(Runtime::builder().agent(agent())).await;
        let ana = oda.as_user("ana");
        let chat = ana.once("open").open_chat().await.unwrap();
        let reply = chat.once("send").send("/plan hello").await.unwrap();
        assert_eq!(reply.as_deref(), Some("Plan mode on. Use /plan off to leave."));
        ended(&chat).await;
        ids.push((chat.id(), chat.once("fork").fork(None).await.unwrap().id()));
        assert_eq!(events_of(&chat, "message").await.len(), 1);

        let reused = [
            chat.once("send").send("other").await.err(),
            ana.once("open").open(NewChat::new().unattended()).await.err(),
        ];
        assert_eq!(reused.map(|error| error.unwrap().kind()), [ErrorKind::KeyReused; 2]);
        assert_ne!(oda.as_user("ben").once("open").open_chat().await.unwrap().id(), chat.id());
        place.crash(oda);
    }
    assert_eq!(ids[0], ids[1]);
}

#[tokio::test]
async fn racing_to_open_a_ticket_gives_one_chat_that_is_found_by_it() {
    let oda = start(agent()).await;
    assert!(oda.find("T-7").await.unwrap().is_none());
    let opened =
        futures_util::future::try_join_all((0..20).map(|_| oda.open(NewChat::new().key("T-7"))))
            .await;
    let found = oda.find("T-7").await.unwrap().unwrap();
    assert!(opened.unwrap().iter().all(|chat| chat.id() == found.id()));
    assert!(oda.as_user("ben").find("T-7").await.unwrap().is_none());
    found.delete().await.unwrap();
    assert!(oda.find("T-7").await.unwrap().is_none());
}

#[tokio::test]
async fn tools_and_instructions_know_their_chat_in_helpers_too() {
    let who = tool_with_context("who", "", async |_: Nothing, context: ToolContext| {
        format!(
            "{} {} {}",
            context.chat.owner,
            context.chat.metadata["tier"],
            context.call.chat.is_helper()
        )
    });
    let model = model().recording();
    let agent = Agent::new("main", model.clone()).helper_named("main").tool(who.read_only());
    let oda = start(agent.instructions_with(|chat| format!("Serve {}.", chat.owner))).await;
    let chat =
        oda.as_user("ana").open(NewChat::new().metadata(json!({ "tier": 2 }))).await.unwrap();
    assert_eq!(
        answer(&chat, &format!("who {{}}\n{}", delegate("who {}"))).await,
        "ana 2 false|ana 2 true"
    );
    assert!(model.requests().iter().all(|request| request.instructions() == "Serve ana."));

    let configured = events_of(&chat, "configured").await;
    assert_eq!(configured.len(), 1);
    let stored =
        chat.content(configured[0]["setup"].as_str().unwrap().parse().unwrap()).await.unwrap();
    assert!(str::from_utf8(&stored).unwrap().contains("Serve ana."));
}

#[tokio::test]
async fn context_starts_no_turn_and_reaches_the_next_request() {
    let model = model().recording();
    let oda = start(Agent::new("main", model.clone())).await;
    let chat = oda.open_chat().await.unwrap();
    chat.add_context("/plan is not a command here").await.unwrap();
    assert_eq!(chat.paused().await.unwrap(), Pause::New);
    answer(&chat, "hello").await;
    assert!(model.requests()[0].history[0].text().contains("/plan is not a command here"));
}

#[tokio::test]
async fn a_call_is_finished_from_outside_after_a_restart() {
    let place = Place::new();
    let builder = || {
        Runtime::builder().agent(
            agent().tool(tool("order", "", async |_: Nothing| ToolOutput::deferred()).never_asks()),
        )
    };
    let oda = place.start(builder()).await;
    let chat = chat_with(&oda, "order {}").await;
    let Pause::Deferred(calls) = chat.paused().await.unwrap() else { panic!("not deferred") };
    place.crash(oda);

    let oda = place.start(builder()).await;
    oda.finish_call(calls[0], "shipped").await.unwrap();
    assert_eq!(&*ended(&oda.chat(chat.id())).await.answer, "shipped");
    assert_eq!(oda.finish_call(calls[0], "again").await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn a_clients_tool_is_offered_to_the_model_and_finished_by_the_client() {
    let model = model().recording();
    let oda = start(Agent::new("main", model.clone())).await;
    let chat = oda.open_chat().await.unwrap();
    let spec = ToolSpec::new("paint", "", json!({ "type": "object" }));
    chat.declare_tools(vec![spec.clone()]).await.unwrap();
    chat.send("paint {}").await.unwrap();
    let Pause::Deferred(calls) = chat.paused().await.unwrap() else { panic!("not deferred") };
    oda.finish_call(calls[0], Err::<(), _>("no paint")).await.unwrap();
    assert_eq!(&*ended(&chat).await.answer, "no paint");
    assert_eq!(model.requests()[0].tools().last(), Some(&spec));
}

#[tokio::test]
async fn the_host_names_who_decides_and_the_log_records_them() {
    let refund = tool("refund", "", async |_: Nothing| "refunded").never_asks();
    let builder = Runtime::builder()
        .agent(agent().tool(refund))
        .before_tool(async |_| Verdict::ask_user("boss"));
    let oda = Place::new().start(builder).await;
    let (ana, boss) = (oda.as_user("ana"), oda.as_user("boss"));
    let chat = chat_with(&ana, "refund {}").await;
    let approval = asked(&chat).await;
    assert!(ana.requests(None, 10).await.unwrap().items.is_empty());
    assert_eq!(boss.requests(None, 10).await.unwrap().items, [(*approval).clone()]);
    assert_eq!(
        ana.decide(approval.id, Decision::approve()).await.unwrap_err().kind(),
        ErrorKind::Forbidden
    );
    boss.decide(approval.id, Decision::approve()).await.unwrap();
    assert_eq!(&*ended(&chat).await.answer, "refunded");
    assert_eq!(events_of(&chat, "request_closed").await[0]["by"], "boss");
}

#[tokio::test]
async fn hooks_allow_deny_and_rewrite_and_one_that_panics_denies() {
    let tools = ["allowed", "denied", "panics"]
        .map(|name| Arc::new(tool(name, "", async |_: Nothing| "a secret")) as _);
    let builder = Runtime::builder()
        .agent(agent().tools(tools))
        .before_tool(async |call| match &*call.tool {
            "allowed" => Verdict::Allow,
            "denied" => Verdict::Deny("closed today".into()),
            _ => panic!("a fault in the hook"),
        })
        .after_tool(async |_, result| Ok(ToolOutput::text(result?.text.replace("secret", "*"))));
    let chat = Place::new().start(builder).await.open_chat().await.unwrap();
    let said = answer(&chat, "allowed {}\ndenied {}\npanics {}").await;
    let said: Vec<_> = said.split('|').collect();
    assert!(
        said[0] == "a *" && said[1].ends_with("closed today") && said[2].ends_with("panicked."),
        "{said:?}"
    );
}

#[tokio::test]
async fn an_approval_expires_whether_or_not_its_chat_is_loaded() {
    for resting_chats in [0, 10] {
        let within = Duration::from_millis(400);
        let builder = Runtime::builder()
            .agent(agent().tool(tool("refund", "", async |_: Nothing| "refunded")))
            .limits(limits(|l| l.resting_chats = resting_chats))
            .before_tool(move |_| async move { Verdict::ask().within(within) });
        let oda = Place::new().start(builder).await;
        let chat = chat_with(&oda, "refund {}").await;
        eventually(async || !events_of(&chat, "turn_ended").await.is_empty()).await;
        assert!(ended(&chat).await.answer.contains("expired"));
    }
}

#[tokio::test]
async fn notifications_come_in_order_despite_failures_and_a_crash() {
    let place = Place::new();
    let deaf = Runtime::builder().agent(agent()).on_request(async |_| Err("the pager is down"));
    let oda = place.start(deaf).await;
    let chat = chat_with(&oda, &format!("/plan {PRESENT}")).await;
    let review = asked(&chat).await;
    oda.decide(review.id, Decision::approve()).await.unwrap();
    ended(&chat).await;
    place.crash(oda);

    let heard = Arc::new(Mutex::new(Vec::new()));
    let hear = |heard: Arc<Mutex<Vec<String>>>| {
        move |what: String| {
            heard.lock().unwrap().push(what);
            std::future::ready(if heard.lock().unwrap().len() == 1 {
                Err("not yet")
            } else {
                Ok(())
            })
        }
    };
    let (request, turn) = (hear(heard.clone()), hear(heard.clone()));
    let builder = Runtime::builder()
        .agent(agent())
        .on_request(move |opened| request(opened.request.id.to_string()))
        .on_turn_end(move |ended| turn(format!("{:?}", ended.end.outcome)));
    let oda = place.start(builder).await;
    eventually(async || events_of(&oda.chat(chat.id()), "notified").await.len() == 2).await;
    assert_eq!(
        *heard.lock().unwrap(),
        [review.id.to_string(), review.id.to_string(), "Completed".into()]
    );
}

#[tokio::test]
async fn usage_and_cost_add_up_for_helper_chat_and_user() {
    let usage = Usage::new(100, 10);
    let model = ScriptedModel::from_fn(move |request| Ok(obey(request).with_usage(usage)));
    let model = SharedModel::new(model).prices(Prices::per_million(1.0, 10.0));
    let ana = start(Agent::new("main", model).helper_named("main")).await.as_user("ana");
    let chat = chat_with(&ana, &delegate("hello")).await;
    ended(&chat).await;
    let view = chat.view().await.unwrap();
    assert_eq!(
        (view.helpers[0].usage.tokens(), view.usage.tokens(), view.usage.cost_micros),
        (110, 330, 600)
    );
    chat.delete().await.unwrap();
    assert_eq!(ana.usage().await.unwrap(), view.usage);
}
