//! Trimming and summarising. The harness checks that calls stay with their results.

use oda_chat::*;

use crate::harness::*;

fn long() -> String {
    "word ".repeat(200)
}

fn summarise(chat: &mut Chat, summary: &str) {
    assert!(chat.summarising().is_some(), "a summary is wanted");
    let usage = Usage::new(0, 5);
    chat.end_request(chat.id, |attempt| Input::Summarised(attempt, summary.into(), usage));
}

fn overflow(chat: &mut Chat) {
    chat.end_request(chat.id, |attempt| Input::Overflowed(attempt, "too long".into()));
}

/// Ends the turn with a long answer and starts the next.
fn talk(chat: &mut Chat, next: &str) {
    chat.say(&long());
    chat.send(next);
}

#[test]
fn before_the_window_fills_old_tool_output_is_trimmed_first() {
    let mut chat = Chat::busy();
    chat.main_agent().model.window = Some(2_000);
    (0..7).for_each(|_| chat.step(&long()));
    assert_eq!((chat.events("trimmed").len(), chat.summarising()), (1, None));
    assert_has(chat.texts()[2], "removed");
    assert_eq!(chat.last_text(), long());
}

#[test]
fn what_trimming_cannot_shrink_is_summarised_and_the_log_keeps_everything() {
    let mut chat = Chat::busy();
    chat.main_agent().model.window = Some(2_000);
    while chat.summarising().is_none() {
        talk(&mut chat, "more");
    }
    let replies = chat.events("reply");
    summarise(&mut chat, "They talked.");
    assert_has(chat.texts()[0], "They talked.");
    assert!(chat.texts().len() < 6 && chat.last_text() == "more");
    assert_eq!((chat.events("reply"), chat.view().usage.output_tokens), (replies, 5));
    chat.say("done");
}

#[test]
fn the_providers_own_count_decides_when_the_window_is_filling() {
    let mut chat = Chat::busy();
    chat.main_agent().model.window = Some(10_000);
    let usage = Usage::new(9_000, 0);
    chat.reply(Reply::say(long()).with_usage(usage));
    chat.send("more");
    assert!(chat.summarising().is_some());
}

#[test]
fn an_overflow_error_compacts_and_asks_again() {
    let mut chat = Chat::busy();
    talk(&mut chat, "more");
    overflow(&mut chat);
    summarise(&mut chat, "They talked.");
    chat.say("done");
    chat.assert_ended(Outcome::Completed);
}

#[test]
fn compact_on_an_idle_chat_summarises_and_asks_for_nothing_else() {
    let mut chat = Chat::new();
    assert_has(chat.send("/compact"), "nothing to compact");
    chat.send("the task");
    chat.say(&long());
    chat.send("/compact");
    chat.restart();
    summarise(&mut chat, "They talked.");
    chat.assert_ended(Outcome::Completed);
    assert_eq!((chat.texts().len(), chat.model_requests), (2, 1));
}

#[test]
fn compact_on_a_busy_chat_waits_for_the_step_even_if_it_is_the_last() {
    let ends: [fn(&mut Chat); 2] = [|chat| chat.step("read"), |chat| chat.say("done")];
    for end in ends {
        let mut chat = Chat::busy();
        chat.step("read");
        chat.send("/compact");
        assert_eq!(chat.summarising(), None);
        end(&mut chat);
        summarise(&mut chat, "They read.");
    }
}

#[test]
fn guidance_the_approved_plan_and_the_newest_message_survive_whole_every_time() {
    let mut chat = Chat::reviewing();
    let guidance = chat.texts()[0].to_owned();
    chat.decide(Decision::approve());
    chat.step("half of it");
    chat.cancel();
    chat.send(Draft::new("/plan the next").attach(file()));
    for _ in 0..3 {
        chat.step(&long());
        chat.send("/compact");
        chat.step(&long());
        summarise(&mut chat, "Little.");
        chat.restart();
        let count = |part: &str| chat.texts().iter().filter(|text| text.contains(part)).count();
        assert_eq!([&guidance, PLAN, "the next", "word"].map(count), [1, 1, 1, 1]);
        assert_eq!(chat.texts()[0].matches("It is not new").count(), 1);
        assert!(chat.texts()[0].ends_with("\nthe next"));
        assert_eq!(chat.history_of(chat.id)[0].attachments().len(), 1);
    }
}

#[test]
fn guidance_is_not_restated_once_the_mode_is_off() {
    let mut chat = Chat::reviewing();
    chat.decide(Decision::approve());
    chat.say("carried out");
    chat.send("/compact");
    summarise(&mut chat, "Little.");
    assert!(!chat.is_told_to_plan());
    assert_has(chat.last_text(), PLAN);
}

#[test]
fn a_switch_and_a_message_that_arrive_during_a_summary_are_kept() {
    let mut chat = Chat::busy();
    chat.say("done");
    chat.send("/compact");
    chat.send("/plan the next");
    summarise(&mut chat, "Little.");
    assert!(chat.is_told_to_plan() && chat.asking(chat.id).is_some());
    assert_eq!(chat.last_text(), "the next");
}

#[test]
fn a_persons_answers_are_never_trimmed() {
    let mut chat = Chat::reviewing();
    chat.decide(Decision::keep_planning("keep ".repeat(100)));
    (0..4).for_each(|_| chat.step(&long()));
    overflow(&mut chat);
    assert_eq!(chat.events("trimmed").len(), 1);
    assert!(chat.texts().iter().any(|text| text.matches("keep").count() > 100));
}

#[test]
fn a_message_that_cannot_fit_ends_the_turn_with_the_reason_and_the_next_one_works() {
    let mut chat = Chat::new();
    chat.send(long());
    overflow(&mut chat);
    assert_has(chat.assert_ended(Outcome::Failed), "compacting it cannot help");
    chat.send("something shorter");
    overflow(&mut chat);
    summarise(&mut chat, "A long message.");
    assert!(!chat.texts().contains(&long().as_str()));
    chat.say("done");
}

#[test]
fn a_lone_summary_is_not_summarised_again() {
    let mut chat = Chat::busy();
    talk(&mut chat, "more");
    overflow(&mut chat);
    summarise(&mut chat, &long());
    overflow(&mut chat);
    assert_has(chat.assert_ended(Outcome::Failed), "too long");
}

#[test]
fn a_summary_that_fails_or_is_empty_loses_nothing() {
    let ends: [fn(&mut Chat); 2] = [overflow, |chat| summarise(chat, " \n")];
    for end in ends {
        let mut chat = Chat::busy();
        chat.say("done");
        chat.send("/compact");
        end(&mut chat);
        assert_has(chat.assert_ended(Outcome::Failed), "could not be compacted");
        assert_eq!(chat.texts(), ["the task", "done"]);
    }
}

#[test]
fn outside_compaction_each_request_extends_the_last_across_switches_reports_and_restarts() {
    let moves: [fn(&mut Chat); 7] = [
        |chat| chat.reply(in_background("dig")),
        |chat| drop(chat.send("/plan")),
        |chat| chat.reply_as(chat.helpers[0], Reply::say("gold")),
        |chat| drop(chat.send("/model large")),
        |chat| {
            chat.reply(present(PLAN));
            chat.decide(Decision::approve());
        },
        |chat| drop(chat.send("/plan more")),
        |chat| drop(chat.send("/plan off")),
    ];
    let mut chat = Chat::busy();
    for next in moves {
        let before = chat.history_of(chat.id).clone();
        next(&mut chat);
        chat.step("read");
        chat.restart();
        assert!(chat.history_of(chat.id).starts_with(&before));
    }
    assert_eq!(chat.notices(), [TO_PLAN, TO_PLAN, TO_DEFAULT]);
}

#[test]
fn a_message_larger_than_a_known_window_is_never_sent() {
    let mut chat = Chat::busy();
    chat.main_agent().model.window = Some(8_192);
    talk(&mut chat, &long().repeat(200));
    assert_has(chat.assert_ended(Outcome::Failed), "context_tokens");
    assert_eq!(chat.model_requests, 1);
}

#[test]
fn the_results_of_a_step_share_the_window_and_each_is_stored_whole() {
    let mut chat = Chat::busy();
    chat.main_agent().model.window = Some(32_768);
    chat.reply(calls(&["read", "read", "read"]));
    (1..=3).for_each(|call| chat.finish(call, &call.to_string().repeat(44_000)));
    let shown = &chat.texts()[2..];
    assert!(shown.iter().all(|text| text.len() > 10_000 && text.contains(READ_OUTPUT)));
    assert!(shown.concat().len() <= 32_768);
    assert_eq!((chat.blobs.len(), chat.summarising()), (3, None));
}

#[test]
fn a_page_too_long_for_the_window_ends_sooner_and_says_where() {
    let mut chat = Chat::busy();
    let agent = chat.main_agent();
    agent.model.window = Some(8_192);
    agent.tools.insert(READ_OUTPUT.into(), agent.tools["read"]);
    chat.reply(Reply::call(READ_OUTPUT, r#"{"id": "a", "offset": 100}"#));
    chat.finish(1, &"x".repeat(30_000));
    let (page, note) = chat.last_text().split_once('\n').unwrap();
    assert!(page.len() < 8_192 && chat.blobs.is_empty());
    assert_eq!(note, format!("[read on at offset {}]", 100 + page.len()));
}

#[test]
fn an_unread_result_is_never_trimmed_and_is_summarised_only_when_nothing_else_can_go() {
    let (mut chat, unread) = (Chat::busy(), long().repeat(10));
    chat.step(&long());
    chat.step(&unread);
    overflow(&mut chat);
    summarise(&mut chat, "They read.");
    assert_eq!(chat.last_text(), unread);
    overflow(&mut chat);
    assert_eq!((chat.summarising(), chat.events("trimmed").len()), (Some(chat.texts().len()), 0));
}

#[test]
fn a_plan_is_restated_as_current_only_until_its_work_has_ended() {
    let compact = |chat: &mut Chat| {
        chat.send("/compact");
        summarise(chat, "Little.");
        chat.texts().into_iter().find(|text| text.contains(PLAN)).map(str::to_owned)
    };
    let mut chat = Chat::reviewing();
    chat.decide(Decision::approve());
    chat.step("half of it");
    chat.cancel();
    assert_has(compact(&mut chat).unwrap(), "approved for this work");
    chat.send("go on");
    chat.say("carried out");
    assert_has(compact(&mut chat).unwrap(), "has since ended");
    chat.send("something else");
    chat.say("an answer");
    let mut fork = chat.fork(chat.view().seq);
    assert_eq!([compact(&mut chat), compact(&mut fork)], [None, None]);
}

#[test]
fn a_plan_stays_current_while_background_helpers_carry_it_out() {
    let mut chat = Chat::reviewing();
    chat.decide(Decision::approve());
    chat.reply(in_background("do it"));
    chat.say("started");
    chat.send("how is it going?");
    chat.say("well");
    chat.send("/compact");
    summarise(&mut chat, "Little.");
    assert_has(chat.last_text(), "approved for this work");
}

/// Talks for 20 turns to a server that counts `scale` times our guess, and gives the summaries made.
fn summaries_in_twenty_turns(chat: &mut Chat, scale: f64) -> usize {
    for _ in 0..20 {
        if chat.summarising().is_some() {
            summarise(chat, "They talked.");
        }
        let history: u64 = chat.history_of(chat.id).iter().map(Entry::estimated_tokens).sum();
        let counted = ((chat.setup_tokens + history) as f64 * scale) as u64;
        chat.reply(Reply::say("word ".repeat(80)).with_usage(Usage::new(counted, 100)));
        chat.send("more");
    }
    chat.events("compacted").len()
}

#[test]
fn where_instructions_and_tools_fill_the_window_summaries_are_rare_and_the_cause_is_named_once() {
    for (setup_tokens, scale) in [(8_300, 1.0), (6_000, 1.4)] {
        let mut chat = Chat::busy();
        (chat.main_agent().model.window, chat.setup_tokens) = (Some(10_000), setup_tokens);
        assert!((1..=2).contains(&summaries_in_twenty_turns(&mut chat, scale)));
        assert_eq!(chat.notices().len(), 1);
        assert_has(&chat.notices()[0], "instructions and tools take about");
    }
}

#[test]
fn a_server_that_cuts_its_input_in_silence_is_noticed_once_and_does_not_hold_compaction_back() {
    let mut chat = Chat::busy();
    chat.main_agent().model.window = Some(32_000);
    let mut turns = 0;
    while chat.summarising().is_none() {
        let sent: u64 = chat.history_of(chat.id).iter().map(Entry::estimated_tokens).sum();
        chat.reply(Reply::say(long()).with_usage(Usage::new(sent.min(4_096), 250)));
        chat.send(long());
        turns += 1;
        assert!(turns < 60, "it never compacts");
    }
    assert_eq!(chat.notices().len(), 1);
    assert_has(&chat.notices()[0], "counted only 4096");
}

#[test]
fn a_receipt_lasts_only_while_the_model_can_read_its_whole_result() {
    let read = |chat: &mut Chat, text: String, receipt: &str| {
        chat.reply(Reply::call("read", serde_json::json!({ "for": receipt })));
        let end = CallEnd::Done(text.into(), Vec::new(), Some(receipt.into()));
        chat.end_call(chat.id, chat.running()[0], end);
    };
    // What a write that the model made now would be given.
    let receipts = |chat: &Chat| {
        let mut fork = chat.fork(chat.view().seq);
        fork.send("write it");
        fork.reply(call("write"));
        fork.running_call().receipts.iter().map(str::to_owned).collect::<Vec<_>>()
    };
    let mut chat = Chat::busy();
    read(&mut chat, long(), "old");
    read(&mut chat, long().repeat(100), "clipped");
    read(&mut chat, long(), "new");
    chat.restart();
    assert_eq!(receipts(&chat), ["new", "old"]);
    assert_eq!(receipts(&chat.fork(chat.view().seq)), ["new", "old"]);
    overflow(&mut chat);
    assert_eq!((chat.events("trimmed").len(), receipts(&chat)), (1, vec!["new".to_owned()]));
}
