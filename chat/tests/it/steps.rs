//! The step loop: the order of calls, their one result, and what a crash does to them.

use oda_chat::CallOutcome::{Cancelled, Denied, Done, Failed, Unknown};
use oda_chat::*;

use crate::harness::*;

#[test]
fn a_turn_asks_the_model_until_a_reply_has_no_calls() {
    let mut chat = Chat::new();
    assert_eq!(chat.tree.pause(), Some(Pause::New));
    chat.send("the task");
    assert_eq!((chat.tree.pause(), chat.tree.resume_at_ms()), (None, Some(0)));
    chat.step("read");
    chat.say("the answer");
    chat.assert_ended(Outcome::Completed);
    assert!(matches!(chat.tree.pause(), Some(Pause::Ended(end)) if &*end.answer == "the answer"));
    assert_eq!((&*chat.view().title, chat.tree.resume_at_ms()), ("the task", None));
}

#[test]
fn reads_run_side_by_side_and_results_keep_the_models_order() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["read", "read", "read"]));
    assert_eq!(chat.running(), [1, 2, 3]);
    [(3, "c"), (1, "a"), (2, "b")].into_iter().for_each(|(call, text)| chat.finish(call, text));
    assert_eq!(chat.texts()[2..], ["a", "b", "c"]);
}

#[test]
fn a_change_waits_for_all_before_it_and_all_after_it_wait_for_it() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["read", "read", "write", "shell", "read", "read"]));
    for running in [&[1, 2][..], &[3], &[4], &[5, 6]] {
        assert_eq!(chat.running(), running);
        running.iter().for_each(|&call| chat.finish(call, "ran"));
    }
}

#[test]
fn only_a_model_request_may_start_before_its_commit() {
    let call = CallId(1);
    assert!(!Effect::Start(Job::Model(Attempt::default())).needs_commit());
    for job in [Job::Tool(call), Job::Precheck(call), Job::Load(call), Job::Notify] {
        assert!(Effect::Start(job).needs_commit());
    }
}

#[test]
fn the_runtime_mints_call_ids_whatever_the_provider_sent() {
    let mut chat = Chat::busy();
    let mut reply = calls(&["read", "read"]);
    for call in &mut reply.calls {
        (call.id, call.provider_id) = (CallId(7), Some("same".into()));
    }
    chat.reply(reply);
    assert_eq!(chat.running(), [1, 2]);
}

#[test]
fn an_unknown_tool_bad_arguments_and_a_failure_are_results_that_the_model_can_act_on() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["fly", "read"]).and_call("write", "{\"a\":").and_call("write", "[]"));
    chat.end_call(chat.id, 2, CallEnd::Failed("no such file".into()));
    assert_has(chat.result(1, Failed), "no tool named \"fly\"");
    assert_has(chat.result(1, Failed), "write");
    assert_eq!(chat.result(2, Failed), "no such file");
    assert_has(chat.result(3, Failed), "cut off");
    assert_has(chat.result(4, Failed), "not a JSON object");
    assert_eq!((chat.runs.len(), chat.model_requests), (1, 2));
}

#[test]
fn cancel_gives_every_call_one_result_and_drops_late_ones() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["read", "read", "write", "refund"]));
    chat.finish(1, "read");
    chat.cancel();
    chat.input(
        chat.id,
        Input::CallEnded(CallId(2), CallEnd::Done("late".into(), Vec::new(), None)),
    );
    chat.assert_ended(Outcome::Cancelled);
    chat.result(1, Done);
    assert_has(chat.result(2, Cancelled), "may have had part of its effect");
    assert_has(chat.result(3, Cancelled), "before this call ran");
    assert_has(chat.result(4, Cancelled), "nothing was approved");
    chat.send("go on");
    assert_eq!(chat.model_requests, 2);
}

#[test]
fn a_reply_to_an_old_attempt_is_dropped() {
    let mut chat = Chat::busy();
    let attempt = chat.asking(chat.id).unwrap();
    chat.send(Draft::new("instead").delivery(Delivery::Interrupt));
    let (setup, reply) = (SetupUsed::default(), call("write"));
    chat.input(chat.id, Input::Replied { attempt, setup, reply, answer: None });
    chat.input(chat.id, Input::ModelFailed(attempt, "late".into()));
    assert_eq!((chat.texts(), chat.status()), (vec!["the task", "instead"], Status::Running));
}

#[test]
fn cancelling_an_idle_chat_does_nothing() {
    let mut chat = Chat::new();
    chat.cancel();
    assert_eq!(chat.view().seq, 1);
}

#[test]
fn after_a_crash_a_started_tool_is_unknown_and_one_that_had_not_started_runs() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["read", "write", "write"]));
    chat.finish(1, "read");
    chat.restart();
    assert_has(chat.result(2, Unknown), "outcome is unknown");
    assert_eq!(chat.runs.iter().map(|run| run.call.0).collect::<Vec<_>>(), [1, 2, 3]);
}

#[test]
fn after_a_crash_an_idempotent_tool_and_a_model_request_are_repeated() {
    let mut chat = Chat::busy();
    chat.restart();
    chat.reply(call("put"));
    chat.restart();
    assert_eq!((chat.model_requests, chat.runs.len(), chat.running()), (2, 2, vec![1]));
}

#[test]
fn an_interrupted_call_that_may_no_longer_run_is_unknown_and_not_said_never_to_have_run() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["put", "put"]));
    chat.send("/access read_only");
    chat.restart();
    chat.result(1, Unknown);
    chat.result(2, Denied);
}

#[test]
fn a_shutdown_lets_running_tools_finish_and_holds_the_rest_for_the_restart() {
    let mut chat = Chat::busy();
    chat.reply(calls(&["write", "write"]));
    chat.draining = true;
    chat.finish(1, "written");
    assert_eq!((chat.jobs.len(), chat.tree.resume_at_ms()), (0, Some(0)));
    chat.restart();
    assert_eq!(chat.running(), [2]);
}

#[test]
fn a_model_that_fails_or_stops_short_ends_the_turn_with_the_reason_and_the_next_message_works() {
    let mut chat = Chat::busy();
    chat.end_request(chat.id, |attempt| Input::ModelFailed(attempt, "unreachable".into()));
    assert_eq!(chat.assert_ended(Outcome::Failed), "unreachable");
    let stops = [
        (Stop::Length, "cut off"),
        (Stop::Refusal, "declined"),
        (Stop::Other("odd".into()), "odd"),
    ];
    for (stop, reason) in stops {
        chat.send("again");
        chat.reply(Reply::say("half").with_stop(stop));
        assert_has(chat.assert_ended(Outcome::Failed), reason);
    }
}

#[test]
fn a_long_result_is_stored_whole_and_the_model_gets_its_head_and_tail() {
    let mut chat = Chat::busy();
    chat.roster.limits.tool_result_bytes = 1_001;
    let whole = format!("head{}tail", "語".repeat(1_000));
    chat.step(&whole);
    let (shown, digest) = (chat.last_text(), Digest::of(whole.as_bytes()));
    assert!(shown.len() <= 1_001 && shown.starts_with("head") && shown.ends_with("tail"));
    assert_has(shown, READ_OUTPUT);
    assert_has(shown, &digest.to_string());
    assert_eq!(chat.blobs[&digest], whole.as_bytes());
    chat.step(&"a".repeat(1_001));
    assert_eq!((chat.last_text().len(), chat.blobs.len()), (1_001, 1));
}

fn answer(chat: &mut Chat, id: ChatId, answer: Result<&str, &str>) {
    let (setup, reply) = (SetupUsed::default(), Reply::say("Here it is."));
    let answer = Some(answer.map(Text::from).map_err(Text::from));
    chat.end_request(id, |attempt| Input::Replied { attempt, setup, reply, answer });
}

#[test]
fn a_wrong_answer_is_sent_back_and_the_right_one_is_the_result() {
    let mut chat = Chat::busy();
    chat.reply(delegate("count"));
    let (helper, root) = (chat.helpers[0], chat.id);
    answer(&mut chat, helper, Err("n is missing"));
    assert_has(chat.history_of(helper).last().unwrap().text(), "n is missing");
    answer(&mut chat, helper, Ok("{\"n\":1}"));
    assert_eq!(chat.result(1, Done), "{\"n\":1}");
    answer(&mut chat, root, Ok("2"));
    assert_eq!(chat.view().last_turn.unwrap().parse::<u8>().unwrap(), 2);
}

#[test]
fn a_wrong_answer_is_sent_back_a_bounded_number_of_times_across_restarts() {
    let mut chat = Chat::busy();
    for _ in 0..=chat.roster.limits.answer_retries {
        chat.restart();
        let root = chat.id;
        answer(&mut chat, root, Err("not JSON"));
    }
    assert_has(chat.assert_ended(Outcome::Failed), "answer_retries");
}

#[test]
fn the_model_command_shows_and_switches_among_the_teams_models() {
    let mut chat = Chat::new();
    assert_has(chat.send("/model"), "The model is small");
    assert_has(chat.refuse_send("/model huge").to_string(), "small, large");
    chat.send("/model large");
    chat.restart();
    assert_eq!(chat.view().model.as_deref(), Some("large"));
}

#[test]
fn the_host_hears_of_requests_and_ended_turns_in_order_and_at_least_once() {
    let mut chat = Chat::planning();
    chat.roster.notifies = true;
    chat.reply(present(PLAN));
    chat.decide(Decision::close());
    let owed = |chat: &Chat| match chat.tree.work(chat.id, Job::Notify, &chat.roster) {
        Some(Work::Notify(_, notification)) => Some(notification),
        _ => None,
    };
    chat.restart();
    assert!(matches!(owed(&chat), Some(Notification::RequestOpened(_))) && !chat.tree.is_resting());
    chat.end_job(chat.id, Job::Notify, Input::Notified);
    chat.restart();
    assert!(matches!(owed(&chat), Some(Notification::TurnEnded(_))));
    chat.end_job(chat.id, Job::Notify, Input::Notified);
    assert!(owed(&chat).is_none() && chat.tree.is_resting());
}
