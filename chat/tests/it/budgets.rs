//! The limits on a turn and on a tree. Each is checked with restarts in between.

use oda_chat::CallOutcome::Failed;
use oda_chat::*;

use crate::harness::*;

fn costing(input_tokens: u64, reply: Reply) -> Reply {
    let mut usage = Usage::new(input_tokens, 0);
    usage.cost_micros = input_tokens;
    reply.with_usage(usage)
}

#[track_caller]
fn assert_limit_and_the_person_can_go_on(chat: &mut Chat, name: &str) {
    assert_has(chat.assert_ended(Outcome::Limit), name);
    chat.restart();
    chat.send("go on");
    chat.reply(costing(1, call("read")));
    chat.finish(chat.running()[0], "read");
    chat.say("done");
    chat.assert_ended(Outcome::Completed);
}

#[test]
fn too_many_steps_end_the_turn() {
    let mut chat = Chat::busy();
    chat.roster.limits.turn_steps = 3;
    for _ in 0..3 {
        chat.restart();
        chat.step("read");
    }
    assert_limit_and_the_person_can_go_on(&mut chat, "turn_steps");
}

#[test]
fn one_failing_call_cannot_loop() {
    let mut chat = Chat::busy();
    while chat.status() == Status::Running {
        chat.restart();
        chat.reply(call("fly"));
    }
    let failed = chat.events("call_finished").into_iter().filter(|r| r["outcome"] == "failed");
    assert_eq!(failed.count(), 8);
    assert_limit_and_the_person_can_go_on(&mut chat, "identical_calls");
}

#[test]
fn one_token_budget_covers_finished_and_running_helpers_and_stops_them_all() {
    let mut chat = Chat::busy();
    chat.roster.limits.turn_tokens = 100;
    chat.reply(costing(30, together([delegate("a"), delegate("b"), delegate("c")])));
    chat.reply_as(chat.helpers[0], costing(30, Reply::say("done")));
    chat.reply_as(chat.helpers[1], costing(30, call("fly")));
    chat.restart();
    assert_eq!(chat.jobs.len(), 2);
    chat.reply_as(chat.helpers[2], costing(10, call("fly")));
    assert_limit_and_the_person_can_go_on(&mut chat, "turn_tokens");
}

#[test]
fn a_background_helper_cannot_outspend_the_tree_while_its_chat_is_idle() {
    let mut chat = Chat::busy();
    chat.roster.limits.tree_steps = 3;
    chat.reply(in_background("dig"));
    chat.say("started");
    chat.restart();
    chat.reply_as(chat.helpers[0], call("fly"));
    assert_limit_and_the_person_can_go_on(&mut chat, "tree_steps");
}

#[test]
fn compact_works_after_the_budget_was_spent() {
    let mut chat = Chat::busy();
    chat.roster.limits.turn_tokens = 100;
    chat.reply(costing(100, call("fly")));
    chat.assert_ended(Outcome::Limit);
    chat.send("/compact");
    assert!(chat.summarising().is_some());
}

#[test]
fn a_helper_at_its_own_limit_fails_and_its_caller_goes_on() {
    let mut chat = Chat::busy();
    chat.roster.limits.turn_steps = 2;
    chat.reply(delegate("loop"));
    (0..2).for_each(|_| chat.reply_as(chat.helpers[0], call("fly")));
    assert_has(chat.result(1, Failed), "turn_steps");
    assert!(chat.asking(chat.id).is_some());
}

#[test]
fn a_delegation_past_the_depth_is_refused_and_the_caller_goes_on() {
    let mut chat = Chat::busy();
    for _ in 0..4 {
        chat.restart();
        chat.reply_as(chat.helpers.last().copied().unwrap_or(chat.id), delegate("deeper"));
    }
    assert_has(chat.result_of(chat.helpers[2], 1, Failed), "helper_depth");
    assert!(chat.helpers.len() == 3 && chat.asking(chat.helpers[2]).is_some());
}

#[test]
fn sixteen_helpers_run_at_once_in_a_tree() {
    let mut chat = Chat::busy();
    chat.reply(together((0..17).map(|_| delegate("fan out"))));
    assert_has(chat.result(17, Failed), "running_helpers");
    chat.restart();
    chat.reply_as(chat.helpers[0], delegate("one more"));
    assert_has(chat.result_of(chat.helpers[0], 1, Failed), "running_helpers");
    assert_eq!(chat.helpers.len(), 16);
}

#[test]
fn reports_that_wake_the_chat_do_not_renew_its_allowance_of_helpers_but_its_person_does() {
    let mut chat = Chat::busy();
    chat.roster.limits.turn_helpers = 2;
    for helper in 0..2 {
        chat.reply(in_background("dig"));
        chat.say("started");
        chat.reply_as(chat.helpers[helper], Reply::say("nothing"));
        chat.restart();
    }
    chat.reply(delegate("dig"));
    assert_has(chat.result(3, Failed), "turn_helpers");
    chat.say("gave up");
    chat.send("go on");
    chat.reply(delegate("dig"));
    assert_eq!(chat.helpers.len(), 3);
}

#[test]
fn usage_adds_up_for_each_helper_and_the_chat_while_they_run_and_after() {
    let mut chat = Chat::busy();
    let used = |chat: &Chat| (chat.view().usage.cost_micros, chat.view().helpers[0].usage.tokens());
    chat.reply(costing(1, delegate("upper")));
    chat.reply_as(chat.helpers[0], costing(10, delegate("lower")));
    chat.reply_as(chat.helpers[1], costing(100, call("fly")));
    assert_eq!(used(&chat), (111, 110));
    chat.reply_as(chat.helpers[1], Reply::say("done"));
    chat.restart();
    assert_eq!(used(&chat), (111, 110));
    chat.cancel();
    assert_eq!(used(&chat), (111, 110));
}

/// A step whose write fails or succeeds, and a step that reads.
fn write_then_read(chat: &mut Chat, end: CallEnd) {
    chat.reply(Reply::call("write", serde_json::json!({ "after": chat.view().seq })));
    chat.end_call(chat.id, chat.running()[0], end);
    if chat.status() == Status::Running {
        chat.step("the file");
    }
}

#[test]
fn a_write_that_keeps_failing_ends_the_turn_whatever_its_errors_and_the_reads_between() {
    let mut chat = Chat::busy();
    for page in 0..9 {
        write_then_read(&mut chat, CallEnd::Failed(format!("Read page {page} first.").into()));
        chat.restart();
    }
    assert_limit_and_the_person_can_go_on(&mut chat, "write failed in 9 steps");
}

#[test]
fn unreadable_calls_between_reads_end_the_turn_too() {
    let mut chat = Chat::busy();
    for length in 0..9 {
        chat.step("the file");
        chat.reply(Reply::call("shell", format!("{{\"command\": \"{}", "x".repeat(length))));
    }
    assert_limit_and_the_person_can_go_on(&mut chat, "identical_calls");
}

#[test]
fn a_write_that_succeeds_starts_that_count_again_and_failed_reads_and_commands_are_not_counted() {
    let mut chat = Chat::busy();
    for _ in 0..2 {
        for _ in 0..8 {
            write_then_read(&mut chat, CallEnd::Failed("Read it first.".into()));
        }
        write_then_read(&mut chat, CallEnd::Done("ok".into(), Vec::new(), None));
    }
    for tool in ["read", "shell"].into_iter().cycle().take(24) {
        chat.reply(call(tool));
        chat.end_call(chat.id, chat.running()[0], CallEnd::Failed("Not found.".into()));
    }
    assert_eq!(chat.status(), Status::Running);
}
