//! Access modes, approvals, `always`, and the host's verdicts.

use std::time::Duration;

use oda_chat::CallOutcome::{Denied, Failed};
use oda_chat::*;
use serde_json::json;

use crate::harness::*;

fn asking() -> Chat {
    Chat::after(&["/access ask"])
}

fn shell(command: &str) -> Reply {
    Reply::call("shell", json!({ "command": command }))
}

fn verdict(verdict: Verdict) -> Precheck {
    Precheck { verdict, ..Precheck::default() }
}

/// What becomes of the first call of a chat.
fn fate(chat: &Chat) -> &'static str {
    match (chat.running().len(), chat.view().requests.len()) {
        (1, 0) => "runs",
        (0, 1) => "asks",
        _ => {
            chat.result(1, Denied);
            "refused"
        }
    }
}

#[test]
fn each_access_mode_runs_asks_or_refuses_as_its_table_says() {
    for (access, fates) in [
        ("read_only", ["runs", "refused", "refused", "refused", "refused"]),
        ("ask", ["runs", "asks", "asks", "asks", "runs"]),
        ("workspace", ["runs", "runs", "runs", "asks", "runs"]),
        ("full", ["runs", "runs", "runs", "asks", "runs"]),
    ] {
        let found = ["read", "write", "shell", "refund", "note"].map(|tool| {
            let mut chat = Chat::after(&[&format!("/access {access}")]);
            chat.reply(call(tool));
            fate(&chat)
        });
        assert_eq!(found, fates, "{access}");
    }
}

#[test]
fn an_approval_shows_the_tool_its_arguments_and_a_diff() {
    let mut chat = asking();
    chat.precheck = |_| Precheck { diff: Some("+new".into()), ..Precheck::default() };
    chat.reply(Reply::call("write", json!({ "path": "a" })));
    let shown = json!(chat.request());
    assert_eq!([&shown["kind"], &shown["tool"], &shown["diff"]], ["approval", "write", "+new"]);
    assert_eq!(shown["arguments"], json!({ "path": "a" }));
}

#[test]
fn the_approvals_of_a_step_open_together_are_answered_in_any_order_and_run_in_the_models() {
    let mut chat = asking();
    chat.reply(calls(&["write", "write", "write"]));
    let ids: Vec<_> = chat.view().requests.iter().map(|request| request.id).collect();
    chat.decide_as("ana", ids[2], Decision::approve()).unwrap();
    chat.decide_as("ana", ids[1], Decision::deny("not that file")).unwrap();
    assert!(chat.runs.is_empty());
    chat.decide_as("ana", ids[0], Decision::approve()).unwrap();
    chat.finish(1, "written");
    assert_eq!(chat.running(), [3]);
    assert_has(chat.result(2, Denied), "not that file");
}

#[test]
fn a_restart_brings_approvals_back_with_their_ids_and_replays_nothing() {
    let mut chat = asking();
    chat.reply(calls(&["read", "write", "write"]));
    chat.finish(1, "read");
    let open = chat.view().summary.requests;
    chat.restart();
    assert_eq!(chat.view().requests, open);
    chat.decide_as("ana", open[1].id, Decision::approve()).unwrap();
    chat.restart();
    chat.decide(Decision::approve());
    chat.finish(2, "written");
    assert_eq!((chat.running(), chat.runs.len(), chat.model_requests), (vec![3], 3, 1));
}

#[test]
fn a_double_click_runs_the_tool_once() {
    let mut chat = asking();
    chat.reply(call("write"));
    let id = chat.request().id;
    for _ in 0..2 {
        assert_eq!(chat.decide_as("ana", id, Decision::approve()), Ok(()));
    }
    assert_eq!(chat.decide_as("ana", id, Decision::deny("")), Err(ErrorKind::Conflict));
    assert_eq!(chat.runs.len(), 1);
}

#[test]
fn a_decision_taken_during_a_shutdown_is_carried_out_after_the_restart() {
    let mut chat = asking();
    chat.reply(call("write"));
    chat.draining = true;
    chat.decide(Decision::approve());
    assert_eq!((chat.runs.len(), chat.tree.resume_at_ms()), (0, Some(0)));
    chat.restart();
    assert_eq!(chat.running(), [1]);
}

#[test]
fn an_approval_refuses_the_choices_of_other_kinds_and_words_alone() {
    let mut chat = asking();
    chat.reply(call("write"));
    for decision in [Decision::close(), Decision::keep_planning(""), Decision::answer("yes")] {
        assert_eq!(chat.decide_as("ana", chat.request().id, decision), Err(ErrorKind::Invalid));
    }
}

#[test]
fn always_covers_the_tool_across_restarts_until_it_is_revoked() {
    let mut chat = asking();
    chat.reply(call("write"));
    chat.decide(Decision::always());
    chat.finish(1, "written");
    chat.restart();
    chat.reply(call("write"));
    chat.finish(2, "written");
    assert_eq!(chat.send("/always"), "Always allowed: 1. write");
    chat.refuse_send("/always revoke 2");
    chat.send("/always revoke 1");
    chat.reply(call("write"));
    assert_eq!(chat.status(), Status::Waiting);
}

#[test]
fn always_covers_only_the_exact_command() {
    let mut chat = asking();
    chat.reply(shell("ls"));
    chat.decide(Decision::always());
    chat.finish(1, "listed");
    chat.reply(together([shell("ls"), shell("ls; rm a")]));
    assert_eq!((chat.running(), chat.request().id.0.call), (vec![2], CallId(3)));
}

#[test]
fn revoking_or_lowering_access_reaches_a_call_that_waits_for_its_turn() {
    for command in ["/always revoke all", "/always revoke 1", "/access ask"] {
        let mut chat = asking();
        chat.reply(call("write"));
        if command == "/access ask" {
            chat.decide(Decision::approve());
            chat.send("/access full");
        } else {
            chat.decide(Decision::always());
        }
        chat.finish(1, "written");
        chat.reply(calls(&["read", "write"]));
        chat.send(command);
        chat.finish(2, "read");
        assert_eq!((chat.running().len(), chat.status()), (0, Status::Waiting), "{command}");
    }
}

#[test]
fn an_approved_call_is_still_refused_once_the_chat_is_read_only() {
    let mut chat = asking();
    chat.reply(call("write"));
    chat.send("/access read_only");
    chat.decide(Decision::approve());
    assert_has(chat.result(1, Denied), "read_only");
}

#[test]
fn the_agents_access_is_a_ceiling() {
    let mut chat = Chat::new();
    chat.main_agent().ceiling = Some(Access::Workspace);
    assert_eq!(chat.view().access, Access::Workspace);
    assert_has(chat.refuse_send("/access full").to_string(), "up to workspace");
    assert_has(chat.refuse_send("/access root").to_string(), "read_only, ask, workspace and full");

    let env = Env { roster: &chat.roster, now_ms: 0, draining: false, at_capacity: None };
    let opening = Opening::clone(chat.tree.root().opening());
    let more = Tree::open(chat.id, opening, Some(Access::Full), env, &mut Output::default());
    assert_has(more.unwrap_err().to_string(), "up to workspace");
}

#[test]
fn an_approval_past_its_deadline_expires_as_a_denial_across_a_restart() {
    let mut chat = asking();
    chat.roster.limits.approval_seconds = Some(60);
    chat.reply(call("write"));
    assert_eq!(chat.tree.resume_at_ms(), Some(chat.now_ms + 60_000));
    chat.pass_ms(59_999);
    assert_eq!(chat.status(), Status::Waiting);
    chat.now_ms += 1;
    chat.restart();
    assert_has(chat.result(1, Denied), "nothing was approved");
    assert_eq!(chat.model_requests, 2);
}

#[test]
fn a_decision_after_the_deadline_is_too_late_even_before_any_timer_fires() {
    let mut chat = Chat::busy();
    chat.roster.prechecks_calls = true;
    chat.precheck = |_| verdict(Verdict::ask().within(Duration::from_secs(1)));
    chat.reply(call("write"));
    chat.now_ms += 1_000;
    let late = chat.decide_as("ana", chat.request().id, Decision::approve());
    assert_eq!((late, chat.runs.len()), (Err(ErrorKind::Conflict), 0));
}

#[test]
fn only_the_named_decider_decides_and_the_log_records_who_did() {
    let mut chat = Chat::busy();
    chat.roster.prechecks_calls = true;
    chat.precheck = |_| verdict(Verdict::ask_user("manager"));
    chat.reply(call("refund"));
    let id = chat.request().id;
    assert_eq!(chat.decide_as("ana", id, Decision::approve()), Err(ErrorKind::Forbidden));
    assert_eq!(chat.decide_as("bo", id, Decision::approve()), Err(ErrorKind::NotFound));
    chat.decide_as("manager", id, Decision::always()).unwrap();
    assert_eq!(chat.events("request_closed")[0]["by"], "manager");
    chat.finish(1, "refunded");
    chat.reply(call("refund"));
    assert_eq!(&*chat.request().decider, "manager");
}

#[test]
fn an_owner_cannot_raise_access_to_get_round_the_chats_decider() {
    let mut chat = Chat::opened(|opening| opening.decider = Some("manager".into()));
    chat.send("/access ask");
    assert_has(chat.refuse_send("/access full").to_string(), "Someone else decides");
}

#[test]
fn the_host_can_allow_deny_or_ask_but_never_lets_a_read_only_chat_write() {
    type Vet = fn(&ToolCall) -> Precheck;
    let cases: [(&str, &str, Vet, &str); 4] = [
        ("/access ask", "write", |_| verdict(Verdict::Allow), "runs"),
        ("/access full", "read", |_| verdict(Verdict::Deny("private".into())), "refused"),
        ("/access full", "read", |_| verdict(Verdict::ask()), "asks"),
        ("/access read_only", "write", |_| verdict(Verdict::Allow), "refused"),
    ];
    for (access, tool, precheck, expected) in cases {
        let mut chat = Chat::after(&[access]);
        (chat.roster.prechecks_calls, chat.precheck) = (true, precheck);
        chat.reply(call(tool));
        assert_eq!(fate(&chat), expected);
    }
}

#[test]
fn a_command_that_would_run_unconfined_asks_and_says_so() {
    let mut chat = Chat::after(&["/access workspace"]);
    chat.precheck =
        |_| Precheck { warning: Some("It runs unconfined.".into()), ..Precheck::default() };
    chat.reply(shell("ls"));
    assert_eq!(json!(chat.request())["warning"], "It runs unconfined.");
}

#[test]
fn nobody_is_asked_about_a_call_that_must_fail_unless_an_earlier_one_may_mend_it() {
    let mut chat = asking();
    chat.precheck = |call| Precheck {
        error: (&*call.name == "put").then(|| "no file".into()),
        ..Precheck::default()
    };
    chat.reply(calls(&["put", "write", "put"]));
    assert_eq!((chat.result(1, Failed).as_str(), chat.view().requests.len()), ("no file", 2));
    assert_has(json!(chat.view().requests[1])["warning"].to_string(), "cannot be shown");
}

#[test]
fn in_an_unattended_chat_an_approval_fails_at_once() {
    let mut chat = Chat::opened(|opening| opening.unattended = true);
    chat.send("the task");
    chat.reply(call("refund"));
    assert_has(chat.result(1, Denied), "Nothing was approved");
    assert_eq!(chat.model_requests, 2);
}

#[test]
fn words_with_an_approval_are_refused_and_not_dropped() {
    let mut chat = asking();
    chat.reply(call("write"));
    for choice in [Choice::Approve, Choice::Always] {
        let decision = Decision::from(choice).with_text("but not there");
        assert_eq!(chat.decide_as("ana", chat.request().id, decision), Err(ErrorKind::Invalid));
    }
}

#[test]
fn an_approval_covers_the_changes_that_it_showed_and_no_new_warning() {
    let mut chat = asking();
    chat.precheck =
        |_| Precheck { diff: Some("@@ -1 +1 @@\n a\n-old\n+new".into()), ..Precheck::default() };
    chat.reply(call("put"));
    chat.decide(Decision::approve());
    chat.restart();
    let shown = chat.running_call().approved.unwrap();
    let moved = Some("@@ -7 +7 @@\n a\n-old\n+new");
    let elsewhere = Some("@@ -7 +7 @@\n b\n-old\n+new");
    assert_has(shown.check(elsewhere, None).unwrap_err(), "no longer");
    assert_eq!((shown.check(moved, None), shown.check(Some(""), None)), (Ok(()), Ok(())));
    assert_has(shown.check(Some("-newer\n+new"), None).unwrap_err(), "no longer");
    assert_has(shown.check(moved, Some("It runs unconfined.")).unwrap_err(), "unconfined");
}

#[test]
fn an_approval_shows_every_digit_of_a_number() {
    let mut chat = asking();
    let long = ["18446744073709551617", "0.12345678901234567891"];
    chat.reply(Reply::call(
        "write",
        format!(r#"{{"a": {}, "b": [{{"c": {}}}, 1.5, 7]}}"#, long[0], long[1]),
    ));
    let shown = serde_json::json!({ "a": long[0], "b": [{ "c": long[1] }, 1.5, 7] });
    assert_eq!(chat.request().arguments(), Some(&shown));
}
