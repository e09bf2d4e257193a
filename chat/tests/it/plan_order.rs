//! Changes that come after a plan in the same reply.

use oda_chat::*;

use crate::harness::*;

/// A planning chat whose model has presented a plan and then made these calls.
fn after_a_plan(then: Reply) -> Chat {
    let mut chat = Chat::planning();
    chat.act(Action::DeclareTools(vec![ToolSpec::new("clients", "", ().into())])).unwrap();
    chat.reply(together([present(PLAN), then]));
    chat
}

fn changes() -> [Reply; 5] {
    [call("write"), call("shell"), call("refund"), call("clients"), delegate("do it")]
}

/// Whether anything has been done about the second call.
fn has_begun(chat: &Chat) -> bool {
    let asks = chat.events("request_opened").len() > 1;
    asks || !chat.events("call_started").is_empty() || !chat.events("call_deferred").is_empty()
}

#[test]
fn a_change_waits_for_the_review_across_a_restart_and_runs_on_approval() {
    for change in changes() {
        let mut chat = after_a_plan(change);
        chat.restart();
        assert!(!has_begun(&chat) && chat.tree.is_resting());
        chat.decide(Decision::approve());
        assert!(has_begun(&chat));
    }
}

#[test]
fn no_other_end_of_the_review_lets_it_run() {
    let ends: [fn(&mut Chat); 5] = [
        |chat| chat.decide(Decision::keep_planning("")),
        |chat| chat.decide(Decision::approve().with_text("but")),
        |chat| chat.decide(Decision::close()),
        |chat| drop(chat.send("wait")),
        |chat| drop(chat.send("/plan off")),
    ];
    for (change, end) in changes().iter().flat_map(|change| ends.map(|end| (change.clone(), end))) {
        let mut chat = after_a_plan(change);
        end(&mut chat);
        assert_has(chat.result(2, CallOutcome::Denied), "plan that was not approved");
        assert!(!has_begun(&chat));
    }
}

#[test]
fn it_does_not_run_after_a_plan_that_opened_no_review_but_may_be_made_again() {
    let mut chat = Chat::planning();
    chat.reply(together([present("no heading"), call("write")]));
    assert_has(chat.result(2, CallOutcome::Denied), "not approved");
    chat.reply(call("write"));
    assert_eq!(chat.running(), [3]);
}

#[test]
fn reads_wait_only_behind_the_change() {
    let mut chat = after_a_plan(calls(&["read", "write", "read"]));
    assert_eq!(chat.running(), [2]);
    chat.finish(2, "read");
    chat.decide(Decision::keep_planning(""));
    assert_eq!(chat.running(), [4]);
}

#[test]
fn a_change_before_the_plan_or_outside_plan_mode_is_not_held() {
    let mut chat = Chat::planning();
    chat.reply(together([call("write"), present(PLAN)]));
    assert_eq!(chat.running(), [1]);
    let mut chat = Chat::busy();
    chat.reply(together([present(PLAN), call("write")]));
    assert_eq!(chat.running(), [2]);
}
