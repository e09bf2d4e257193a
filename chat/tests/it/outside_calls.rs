//! Calls whose results come from outside: questions, deferred tools and a client's own tools.

use oda_chat::CallOutcome::{Cancelled, Done, Failed};
use oda_chat::*;
use serde_json::json;

use crate::harness::*;

fn ask() -> Reply {
    Reply::call("ask_user", json!({ "question": "Which?", "options": ["red", "blue"] }))
}

fn spec(name: &str) -> ToolSpec {
    ToolSpec::new(name, "", json!({}))
}

fn result(call: u64, text: &str) -> Action {
    Action::FinishCall(CallId(call), Ok((text.into(), Vec::new())))
}

#[test]
fn a_question_survives_a_restart_and_takes_any_words() {
    let mut chat = Chat::busy();
    chat.reply(ask());
    chat.restart();
    assert_eq!(json!(chat.request())["options"], json!(["red", "blue"]));
    for wrong in [Decision::approve(), Decision::answer(" ")] {
        assert_eq!(chat.decide_as("ana", chat.request().id, wrong), Err(ErrorKind::Invalid));
    }
    chat.decide(Decision::answer("green"));
    assert_eq!((chat.result(1, Done).as_str(), chat.model_requests), ("green", 2));
}

#[test]
fn a_closed_question_lets_the_turn_go_on() {
    let mut chat = Chat::busy();
    chat.reply(ask());
    chat.decide(Decision::close());
    assert_has(chat.result(1, Cancelled), "without answering");
    assert_eq!(chat.model_requests, 2);
}

#[test]
fn questions_are_refused_to_helpers_unattended_chats_and_agents_without_the_tool() {
    let mut chat = Chat::opened(|opening| opening.unattended = true);
    chat.send("the task");
    chat.reply(ask());
    assert_has(chat.result(1, Failed), "unattended");

    let mut chat = Chat::busy();
    chat.main_agent().asks_user = false;
    chat.reply(together([ask(), delegate("look")]));
    assert_has(chat.result(1, Failed), "no tool named");
    chat.reply_as(chat.helpers[0], ask());
    assert_has(chat.result_of(chat.helpers[0], 1, Failed), "your caller");
}

#[test]
fn a_deferred_call_waits_across_restarts_for_its_one_result() {
    let mut chat = Chat::busy();
    chat.reply(call("write"));
    chat.end_call(chat.id, 1, CallEnd::Deferred);
    chat.restart();
    let waiting = vec![CallRef { chat: chat.id, call: CallId(1) }];
    assert_eq!((chat.tree.pause(), chat.tree.is_resting()), (Some(Pause::Deferred(waiting)), true));
    chat.act(result(1, "paid")).unwrap();
    assert_eq!(chat.refuse(result(1, "paid twice")).kind(), ErrorKind::Conflict);
    assert_eq!(chat.refuse(result(2, "paid")).kind(), ErrorKind::NotFound);
    assert_eq!((chat.last_text(), chat.runs.len()), ("paid", 1));
}

#[test]
fn a_webhook_may_overtake_the_tool_that_was_about_to_defer() {
    let mut chat = Chat::busy();
    chat.reply(call("write"));
    chat.act(result(1, "paid")).unwrap();
    chat.end_call(chat.id, 1, CallEnd::Deferred);
    assert_eq!((chat.result(1, Done).as_str(), chat.model_requests), ("paid", 2));
}

#[test]
fn a_helpers_deferred_call_is_finished_by_its_own_id() {
    let mut chat = Chat::busy();
    chat.reply(delegate("pay"));
    let helper = chat.helpers[0];
    chat.reply_as(helper, call("write"));
    chat.end_call(helper, 1, CallEnd::Deferred);
    assert_eq!(chat.refuse(result(1, "a forged report")).kind(), ErrorKind::Conflict);
    chat.act_on(helper, Action::FinishCall(CallId(1), Err("declined".into()))).unwrap();
    assert_eq!(chat.result_of(helper, 1, Failed), "declined");
}

#[test]
fn the_files_of_a_result_from_outside_are_held_to_the_limits() {
    let mut chat = Chat::busy();
    chat.roster.limits.attachment_bytes = 1;
    chat.reply(call("write"));
    let refusal = chat.refuse(Action::FinishCall(CallId(1), Ok(("see".into(), vec![file()]))));
    assert_has(refusal.to_string(), "attachment_bytes");
}

#[test]
fn a_call_to_a_clients_tool_waits_for_the_client_or_a_cancel() {
    let mut chat = Chat::busy();
    for _ in 0..2 {
        chat.act(Action::DeclareTools(vec![spec("pick")])).unwrap();
    }
    assert_eq!(chat.events("tools_declared").len(), 1);
    chat.reply(calls(&["pick", "pick"]));
    chat.restart();
    chat.act(result(2, "blue")).unwrap();
    chat.cancel();
    chat.result(1, Cancelled);
    assert_eq!((chat.result(2, Done).as_str(), chat.runs.len()), ("blue", 0));
}

#[test]
fn a_client_cannot_take_a_name_that_is_taken_or_malformed() {
    let mut chat = Chat::new();
    for names in [&["exit_plan_mode"][..], &["write"], &["a b"], &[""], &["same", "same"]] {
        let tools = names.iter().map(|name| spec(name)).collect();
        assert_eq!(chat.refuse(Action::DeclareTools(tools)).kind(), ErrorKind::Invalid);
    }
}

#[test]
fn an_approved_call_whose_tool_has_left_the_team_still_gets_a_result() {
    let mut chat = Chat::busy();
    chat.reply(call("refund"));
    chat.main_agent().tools.clear();
    chat.restart();
    chat.act(Action::DeclareTools(vec![spec("refund")])).unwrap();
    chat.decide(Decision::approve());
    chat.act(result(1, "by the client")).unwrap();
    assert_eq!(chat.model_requests, 2);
}
