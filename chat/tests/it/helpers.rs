//! Helpers that their caller waits for: starting, reporting, asking, failing and being stopped.

use oda_chat::CallOutcome::{Cancelled, Denied, Done, Failed};
use oda_chat::*;
use serde_json::json;

use crate::harness::*;

/// A chat with a helper below a helper, and the lower one's id.
fn two_levels(mut chat: Chat) -> (Chat, ChatId) {
    chat.reply(delegate("upper"));
    chat.reply_as(chat.helpers[0], delegate("lower"));
    let lower = chat.helpers[1];
    (chat, lower)
}

#[test]
fn helpers_of_one_step_run_side_by_side_from_their_tasks_alone() {
    let mut chat = Chat::busy();
    chat.reply(together([delegate("left"), delegate("right")]));
    let [left, right] = chat.helpers[..] else { panic!("two helpers started") };
    assert_eq!(chat.history_of(left)[..], [Entry::user(Author::Caller, "left")]);
    chat.reply_as(right, Reply::say("R"));
    chat.reply_as(left, Reply::say("L"));
    assert_eq!(chat.texts()[2..], ["L", "R"]);
    assert!(chat.view().helpers.iter().all(|helper| helper.status == HelperStatus::Done));
}

#[test]
fn a_helper_can_start_from_a_copy_of_its_callers_history() {
    let mut chat = Chat::busy();
    chat.step("found");
    chat.reply(Reply::call("delegate", json!({ "task": "go on", "with_history": true })));
    let helper = chat.helpers[0];
    let texts: Vec<_> = chat.history_of(helper).iter().map(Entry::text).collect();
    assert_eq!(texts, ["the task", "", "found", "go on"]);
    chat.reply_as(helper, call("read"));
    assert_eq!(chat.running(), [2], "its calls do not take the ids of those that it copied");
}

#[test]
fn a_helper_inherits_owner_and_metadata_and_never_has_more_access_than_its_caller() {
    let mut chat = Chat::opened(|opening| opening.metadata = json!({ "ticket": 7 }));
    chat.send("the task");
    let (mut chat, lower) = two_levels(chat);
    let opening = chat.tree.state(lower).unwrap().opening();
    assert_eq!((&*opening.owner, &opening.metadata), ("ana", &json!({ "ticket": 7 })));
    chat.send("/access read_only");
    chat.reply_as(lower, call("write"));
    chat.result_of(lower, 1, Denied);
}

#[test]
fn a_helpers_own_ceiling_holds_in_a_chat_with_full_access() {
    let mut chat = Chat::busy();
    chat.roster.agents.get_mut("worker").unwrap().ceiling = Some(Access::ReadOnly);
    let (mut chat, lower) = two_levels(chat);
    chat.reply_as(lower, call("write"));
    chat.result_of(lower, 1, Denied);
}

#[test]
fn a_bad_delegation_gets_an_error_that_names_the_choices() {
    let mut chat = Chat::busy();
    chat.main_agent().helpers.push("main".into());
    let unknown = Reply::call("delegate", json!({ "task": "a", "agent": "ghost" }));
    let empty = Reply::call("delegate", json!({ "task": " ", "agent": "worker" }));
    chat.reply(together([unknown, delegate("a"), empty, call("delegate")]));
    for (call, cause) in (1..).zip(["\"ghost\"", "worker, main", "empty", "missing field `task`"]) {
        assert_has(chat.result(call, Failed), cause);
    }
    assert_eq!((chat.helpers.len(), chat.model_requests), (0, 2));
}

#[test]
fn a_failed_helpers_error_is_its_result_and_the_caller_goes_on() {
    let (mut chat, lower) = two_levels(Chat::busy());
    let upper = chat.helpers[0];
    chat.end_request(lower, |attempt| Input::ModelFailed(attempt, "unreachable".into()));
    assert_has(chat.result_of(upper, 1, Failed), "unreachable");
    chat.reply_as(upper, delegate("again"));
    chat.input(upper, Input::Abandoned("it kept panicking".into()));
    assert_has(chat.result(1, Failed), "it kept panicking");
    assert_eq!(chat.jobs, [(chat.id, Job::Model(chat.asking(chat.id).unwrap()))]);
}

#[test]
fn a_nested_helpers_approval_surfaces_in_the_root_with_its_path_and_the_decision_goes_back() {
    let (mut chat, lower) = two_levels(Chat::busy());
    chat.reply_as(lower, call("refund"));
    let request = chat.request();
    assert_eq!((request.chat, json!(request.helper_path)), (chat.id, json!(["worker", "worker"])));
    chat.restart();
    assert_eq!((chat.request(), chat.status()), (request, Status::Waiting));
    chat.decide(Decision::approve());
    assert_eq!(chat.jobs, [(lower, Job::Tool(CallId(1)))]);
}

#[test]
fn a_helpers_approval_is_not_taken_for_its_callers_call_of_the_same_number() {
    let mut chat = Chat::busy();
    chat.reply(together([in_background("pay"), call("refund")]));
    let helper = chat.helpers[0];
    chat.reply_as(helper, calls(&["fly", "refund"]));
    chat.decide_as("ana", chat.view().requests[1].id, Decision::approve()).unwrap();
    assert_eq!(chat.runs, [CallRef { chat: helper, call: CallId(2) }]);
}

#[test]
fn a_helpers_approval_fails_at_once_in_an_unattended_chat() {
    let mut chat = Chat::opened(|opening| opening.unattended = true);
    chat.send("the task");
    let (mut chat, lower) = two_levels(chat);
    chat.reply_as(lower, call("refund"));
    assert_has(chat.result_of(lower, 1, Denied), "unattended");
}

#[test]
fn cancel_goes_down_the_tree_and_withdraws_its_requests() {
    let (mut chat, lower) = two_levels(Chat::busy());
    chat.reply_as(lower, calls(&["read", "refund"]));
    let request = chat.request().id;
    chat.cancel();
    chat.assert_ended(Outcome::Cancelled);
    chat.restart();
    chat.assert_ended(Outcome::Cancelled);
    for (id, call) in [(chat.id, 1), (chat.helpers[0], 1), (lower, 1), (lower, 2)] {
        chat.result_of(id, call, Cancelled);
    }
    assert_eq!(chat.decide_as("ana", request, Decision::approve()), Err(ErrorKind::Conflict));
}

#[test]
fn a_person_can_stop_one_helper_with_all_below_it_and_the_rest_go_on() {
    let mut chat = Chat::busy();
    chat.reply(together([delegate("left"), delegate("right")]));
    let [left, right] = chat.helpers[..] else { panic!("two helpers started") };
    chat.reply_as(left, delegate("lower"));
    chat.act_on(left, Action::Cancel).unwrap();
    assert_has(chat.result(1, Cancelled), "stopped by the user");
    assert_eq!(chat.jobs, [(right, Job::Model(chat.asking(right).unwrap()))]);
}

#[test]
fn only_its_caller_can_send_anything_to_a_helper() {
    let (mut chat, lower) = two_levels(Chat::planning());
    let refusal = chat.act_on(lower, Action::Send("/plan off".into())).unwrap_err();
    assert_eq!((refusal.kind(), chat.modes()), (ErrorKind::Invalid, (Mode::Plan, None)));
}

#[test]
fn a_helper_whose_agent_has_left_the_team_fails_and_its_caller_goes_on() {
    let (mut chat, _) = two_levels(Chat::busy());
    chat.roster.agents.remove("worker");
    chat.restart();
    assert_has(chat.result(1, Failed), "no agent \"worker\"");
    chat.say("done alone");
    chat.assert_ended(Outcome::Completed);
}

#[test]
fn a_chat_whose_agent_has_left_the_team_ends_its_turn_and_stays_readable() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["write", "write"]));
    chat.roster.agents.remove("main");
    chat.restart();
    assert_has(chat.assert_ended(Outcome::Failed), "no agent \"main\"");
    assert_has(chat.refuse_send("hello").to_string(), "no agent \"main\"");
    assert_eq!(&*chat.view().title, "the task");
}

#[test]
fn a_crash_at_every_commit_of_a_two_level_delegation_starts_and_reports_each_helper_once() {
    let moves: [fn(&mut Chat); 8] = [
        |chat| chat.reply(delegate("upper")),
        |chat| chat.reply_as(chat.helpers[0], delegate("lower")),
        |chat| chat.reply_as(chat.helpers[1], call("put")),
        |chat| chat.decide(Decision::approve()),
        |chat| chat.end_call(chat.helpers[1], 1, CallEnd::Done("put".into(), Vec::new(), None)),
        |chat| chat.reply_as(chat.helpers[1], Reply::say("from below")),
        |chat| chat.reply_as(chat.helpers[0], Reply::say("from above")),
        |chat| chat.say("done"),
    ];
    for crashes in 0..1_u32 << moves.len() {
        let mut chat = Chat::after(&["/access ask"]);
        for (index, next) in moves.iter().enumerate() {
            if crashes >> index & 1 == 1 {
                chat.restart();
            }
            next(&mut chat);
        }
        chat.assert_ended(Outcome::Completed);
        assert_eq!(chat.result_of(chat.helpers[0], 1, Done), "from below");
        assert_eq!(chat.texts(), ["the task", "", "from above", "done"]);
        assert_eq!(chat.helpers.len(), 2);
    }
}
