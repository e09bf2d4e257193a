//! Replies that are empty, refused, cut off, stopped or not JSON, and what they cost.

use std::time::Duration;

use oda_chat::*;
use serde_json::json;

use crate::harness::*;

#[test]
fn an_empty_reply_is_asked_for_again_and_the_third_fails_the_turn() {
    let mut only_thinks = Reply::default();
    only_thinks.reasoning = "Hm.".into();
    for empty in [Reply::default(), Reply::say(" \n"), Reply::say("\u{200b}"), only_thinks] {
        let mut chat = Chat::busy();
        chat.step("read");
        for _ in 0..2 {
            chat.reply(empty.clone());
            chat.restart();
            assert_has(chat.last_text(), "was empty");
        }
        chat.reply(empty);
        assert_has(chat.assert_ended(Outcome::Failed), "empty");
        chat.send("again");
        chat.say("");
        chat.say("done");
        chat.assert_ended(Outcome::Completed);
    }
}

#[test]
fn empty_replies_count_only_in_a_row_and_fail_a_helper_too() {
    let mut chat = Chat::busy();
    for _ in 0..3 {
        (0..2).for_each(|_| chat.say(""));
        chat.step("read");
    }
    chat.reply(delegate("dig"));
    (0..3).for_each(|_| chat.reply_as(chat.helpers[0], Reply::default()));
    assert_has(chat.result(4, CallOutcome::Failed), "empty");
}

#[test]
fn no_call_of_a_refused_reply_runs_or_asks() {
    for stop in [Stop::Refusal, Stop::Other("recitation".into())] {
        let mut chat = Chat::planning();
        chat.reply(
            together([calls(&["read", "write", "refund"]), delegate("a"), present(PLAN)])
                .with_stop(stop),
        );
        chat.restart();
        chat.assert_ended(Outcome::Failed);
        (1..=5).for_each(|call| assert_has(chat.result(call, CallOutcome::Cancelled), "not run"));
        assert!(
            chat.runs.is_empty()
                && chat.helpers.is_empty()
                && chat.events("request_opened").is_empty()
        );
        chat.send("something else");
        chat.say("done");
    }
}

#[test]
fn a_model_whose_calls_are_cut_is_told_to_split_its_work_and_the_third_ends_the_turn() {
    for stop in [Stop::Length, Stop::Finished] {
        let mut chat = Chat::busy();
        for size in 1..=3 {
            let cut = format!("{{\"content\": \"{}", "a".repeat(size));
            chat.reply(Reply::call("write", cut).with_stop(stop.clone()));
        }
        assert_has(chat.result(1, CallOutcome::Failed), "split the work");
        assert_has(chat.assert_ended(Outcome::Failed), "output limit");
        assert!(chat.runs.is_empty());
    }
}

#[test]
fn arguments_that_are_not_json_are_explained_with_their_place() {
    let cases = [
        (
            r#"{"pattern": "\d"}"#,
            "invalid escape at line 1 column 15, near `{\"pattern\": \"\\d\"}`",
        ),
        ("{\n\"é\": 1,}", "line 2 column 9, near `\"é\": 1,}`"),
        ("{'a': 1}", "key must be a string at line 1 column 2"),
        ("{} {}", "trailing characters"),
    ];
    for (arguments, explanation) in cases {
        let mut chat = Chat::busy();
        chat.reply(Reply::call("read", arguments));
        assert_has(chat.result(1, CallOutcome::Failed), explanation);
    }
}

#[test]
fn a_built_in_that_changes_things_refuses_an_argument_that_it_does_not_know() {
    let calls = [
        ("delegate", json!({ "task": "dig", "cwd": "sub" })),
        ("manage_helpers", json!({ "action": "list", "cwd": "sub" })),
        ("exit_plan_mode", json!({ "plan": PLAN, "cwd": "sub" })),
    ];
    for (tool, arguments) in calls {
        let mut chat = Chat::planning();
        chat.reply(Reply::call(tool, arguments));
        assert_has(chat.result(1, CallOutcome::Failed), "unknown field `cwd`");
    }
}

#[test]
fn the_text_of_a_stopped_reply_stays_and_is_marked() {
    let stops: [fn(&mut Chat); 2] =
        [Chat::cancel, |chat| drop(chat.send(Draft::new("no").delivery(Delivery::Interrupt)))];
    for stop in stops {
        let mut chat = Chat::busy();
        chat.produce("First I will");
        stop(&mut chat);
        chat.restart();
        assert_eq!(chat.events("reply")[0]["stop"], "stopped");
        assert_eq!(chat.texts()[1], "First I will");
        assert_has(chat.texts()[2], "was stopped");
    }
    let mut chat = Chat::busy();
    chat.produce("\n");
    chat.cancel();
    assert_eq!(chat.texts(), ["the task"]);
}

#[test]
fn a_call_that_is_cancelled_or_times_out_keeps_its_output_so_far() {
    let time_out: fn(&mut Chat) =
        |chat| chat.end_job(chat.id, Job::Tool(CallId(1)), Input::TimedOut(CallId(1)));
    for (stop, outcome) in [(time_out, CallOutcome::Failed), (Chat::cancel, CallOutcome::Cancelled)]
    {
        let mut chat = Chat::busy();
        chat.reply(call("shell"));
        chat.produce("SO-FAR");
        stop(&mut chat);
        assert_has(chat.result(1, outcome), "output so far:\nSO-FAR");
    }
}

#[test]
fn requests_that_give_no_reply_still_count_towards_the_totals_and_the_budget() {
    let failure = || ModelFailure { usage: Usage::new(40, 10), .."broken".into() };
    let mut chat = Chat::busy();
    chat.input(chat.id, Input::Retrying(chat.asking(chat.id).unwrap(), failure(), Duration::ZERO));
    chat.end_request(chat.id, |attempt| Input::ModelFailed(attempt, failure()));
    assert_eq!(chat.view().usage, Usage::new(80, 20));
    chat.roster.limits.turn_tokens = 50;
    chat.send("again");
    chat.end_request(chat.id, |attempt| Input::Overflowed(attempt, failure()));
    assert_has(chat.assert_ended(Outcome::Limit), "turn_tokens");
}

#[test]
fn with_no_usage_reported_the_budget_uses_an_estimate_and_the_totals_do_not() {
    let mut chat = Chat::busy();
    (chat.setup_tokens, chat.roster.limits.turn_tokens) = (1_000, 3_500);
    chat.reply(delegate("dig"));
    chat.reply_as(chat.helpers[0], Reply::say("dug"));
    chat.step("read");
    chat.restart();
    chat.step("read");
    assert_has(chat.assert_ended(Outcome::Limit), "turn_tokens");
    assert_eq!(chat.view().usage, Usage::default());
}

#[test]
fn a_notice_of_a_helpers_model_reaches_the_person_and_no_model() {
    let mut chat = Chat::busy();
    chat.reply(delegate("dig"));
    let helper = chat.helpers[0];
    chat.input(helper, Input::ModelNotice(chat.asking(helper).unwrap(), "Left out.".into()));
    chat.reply_as(helper, Reply::say("dug"));
    assert_eq!(chat.notices(), ["The helper worker: Left out."]);
    assert_eq!((chat.texts().len(), chat.history_of(helper).len()), (3, 2));
}
