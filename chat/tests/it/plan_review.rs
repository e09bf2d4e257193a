//! Presenting a plan, and each way in which its review can end.

use oda_chat::CallOutcome::{Cancelled, Done, Failed};
use oda_chat::*;
use serde_json::json;

use crate::harness::*;

fn with_words(choice: Option<Choice>, text: &str) -> Decision {
    choice.map(Decision::from).unwrap_or_default().with_text(text)
}

/// A review, with a read of the same step still running as call 2.
fn reviewing_beside_a_read() -> Chat {
    let mut chat = Chat::planning();
    chat.reply(together([present(PLAN), call("read")]));
    chat
}

#[track_caller]
fn assert_no_review(chat: &Chat, call: u64, cause: &str) {
    let error = chat.result(call, Failed);
    assert_has(&error, cause);
    assert_has(&error, "nothing was approved");
    assert!(chat.view().requests.is_empty() && chat.asking(chat.id).is_some());
}

#[test]
fn a_plan_arrives_in_a_plan_review_card_with_one_question() {
    let chat = Chat::reviewing();
    let card = json!(chat.request());
    assert_eq!(
        [&card["kind"], &card["title"], &card["question"], &card["plan"]],
        ["review", "Plan review", "Approve this plan and leave plan mode?", PLAN]
    );
    assert!(matches!(chat.tree.pause(), Some(Pause::Review(_))));
}

#[test]
fn presenting_a_plan_does_not_end_the_mode_and_the_review_waits() {
    let chat = Chat::reviewing();
    assert_eq!((chat.modes(), chat.status()), ((Mode::Plan, None), Status::Waiting));
    assert!(chat.jobs.is_empty() && chat.tree.is_resting());
}

#[test]
fn approve_leaves_plan_mode_and_goes_on_with_its_result_as_the_only_line() {
    let mut chat = Chat::reviewing();
    chat.decide(Decision::approve());
    assert_eq!(chat.result(1, Done), APPROVED);
    assert_eq!((chat.modes(), chat.model_requests), ((Mode::Default, None), 2));
    assert_eq!((chat.last_text(), chat.notices().len()), (APPROVED, 0));
}

#[test]
fn a_blank_written_answer_counts_as_none() {
    let mut chat = Chat::reviewing();
    chat.decide(with_words(Some(Choice::Approve), " \r\n"));
    assert_eq!(chat.result(1, Done), APPROVED);
}

#[test]
fn keep_planning_stays_in_plan_mode_and_the_plan_is_presented_again() {
    let mut chat = Chat::reviewing();
    let first = chat.request().id;
    chat.decide(Choice::KeepPlanning.into());
    assert_eq!(
        chat.result(1, Done),
        "The user chose to keep planning; revise the plan and present it again."
    );
    assert_eq!(chat.modes(), (Mode::Plan, None));
    chat.reply(present("# Better"));
    assert!(chat.request().id != first && chat.request().subject() == "# Better");
}

#[test]
fn words_are_feedback_with_keep_planning_with_approve_or_alone() {
    for choice in [Some(Choice::KeepPlanning), Some(Choice::Approve), None] {
        let mut chat = Chat::reviewing();
        chat.decide(with_words(choice, "add tests"));
        assert_eq!(chat.last_text(), "The user chose to keep planning; their feedback: add tests");
        assert_eq!((chat.modes(), chat.model_requests), ((Mode::Plan, None), 2));
    }
}

#[test]
fn only_the_approve_choice_approves() {
    let mut chat = Chat::reviewing();
    let request = chat.request().id;
    for decision in
        [Decision::always(), Decision::deny(""), Decision::answer(" "), Decision::default()]
    {
        assert_eq!(
            chat.refuse(Action::Decide { request, decision, by: None }).kind(),
            ErrorKind::Invalid
        );
    }
    chat.decide(Decision::answer("approve"));
    assert_eq!(chat.modes().0, Mode::Plan);
}

#[test]
fn the_rest_of_the_step_finishes_under_the_plan_after_an_approval() {
    let mut chat = reviewing_beside_a_read();
    chat.decide(Decision::approve());
    assert_eq!(chat.modes(), (Mode::Plan, None));
    chat.finish(2, "read");
    assert_eq!(chat.modes(), (Mode::Default, None));
}

#[test]
fn an_approval_yields_to_a_switch_made_after_it() {
    let mut chat = reviewing_beside_a_read();
    chat.decide(Decision::approve());
    assert_eq!(chat.send("/plan"), ENTERING);
    chat.finish(2, "read");
    assert_eq!((chat.modes(), chat.notices()), ((Mode::Plan, None), vec![TO_PLAN.to_owned()]));
    assert!(chat.is_told_to_plan());
}

#[test]
fn an_approval_discards_a_switch_made_before_it() {
    let mut chat = Chat::reviewing();
    assert_eq!((chat.send("/plan").as_str(), chat.status()), (ENTERING, Status::Waiting));
    chat.decide(Decision::approve());
    assert_eq!(chat.modes(), (Mode::Default, None));
}

#[test]
fn a_planned_task_that_an_approval_overtakes_is_returned() {
    let mut chat = Chat::reviewing();
    chat.send(queued("/plan the next"));
    chat.decide(Decision::approve());
    assert_eq!(chat.returned(), ["the next"]);
}

#[test]
fn plan_off_after_an_approval_adds_no_notice() {
    let mut chat = reviewing_beside_a_read();
    chat.decide(Decision::approve());
    assert_eq!(chat.send("/plan off"), LEAVING);
    chat.finish(2, "read");
    assert_eq!((chat.modes(), chat.status()), ((Mode::Default, None), Status::Running));
    assert_eq!(chat.notices(), NOTHING);
}

#[test]
fn an_approval_takes_effect_at_the_end_of_a_cancelled_step_too() {
    let mut chat = reviewing_beside_a_read();
    chat.decide(Decision::approve());
    chat.cancel();
    assert_eq!((chat.modes(), chat.status()), ((Mode::Default, None), Status::Idle));
}

#[test]
fn after_an_approval_another_task_needs_plan_again() {
    let mut chat = Chat::reviewing();
    chat.decide(Decision::approve());
    chat.reply(present(PLAN));
    assert_no_review(&chat, 2, "not in plan mode");
    chat.say("done");
    chat.send("/plan another");
    chat.reply(present(PLAN));
    assert_eq!(chat.status(), Status::Waiting);
}

#[test]
fn closing_the_review_decides_nothing_and_waits_for_a_message() {
    let mut chat = Chat::reviewing();
    chat.decide(Decision::close());
    assert_has(chat.result(1, Cancelled), "nothing was approved");
    chat.assert_ended(Outcome::ReviewClosed);
    chat.restart();
    assert_eq!((chat.modes(), chat.model_requests), ((Mode::Plan, None), 1));
    chat.send("shorter");
    assert!(chat.is_told_to_plan() && chat.model_requests == 2);
}

#[test]
fn a_closed_review_lets_the_rest_of_its_step_finish_before_the_turn_ends() {
    let mut chat = reviewing_beside_a_read();
    chat.decide(Decision::close());
    chat.finish(2, "read");
    chat.assert_ended(Outcome::ReviewClosed);
}

#[test]
fn a_message_while_the_review_is_open_closes_it_and_is_answered() {
    let interrupt = Draft::new("yes, do it").delivery(Delivery::Interrupt);
    for draft in ["yes, do it".into(), "/plan yes, do it".into(), interrupt] {
        let mut chat = Chat::reviewing();
        chat.send(draft);
        assert_has(chat.result(1, Cancelled), "nothing was approved");
        assert_eq!((chat.modes(), chat.status()), ((Mode::Plan, None), Status::Running));
        assert_eq!((chat.last_text(), chat.model_requests), ("yes, do it", 2));
    }
}

#[test]
fn a_queued_message_only_waits_and_the_review_stays_open() {
    let mut chat = Chat::reviewing();
    chat.send(queued("afterwards"));
    chat.decide(Decision::approve());
    assert_eq!(chat.last_text(), APPROVED);
    chat.say("carried out");
    assert_eq!(chat.last_text(), "afterwards");
}

#[test]
fn plan_off_withdraws_an_open_review_and_ends_the_turn() {
    let mut chat = Chat::reviewing();
    let review = chat.request().id;
    assert_eq!(chat.send("/plan off"), LEAVING);
    assert_has(chat.result(1, Cancelled), "nothing was approved");
    chat.assert_ended(Outcome::ReviewClosed);
    assert_eq!((chat.modes(), chat.notices()), ((Mode::Default, None), vec![TO_DEFAULT.into()]));
    assert_eq!(chat.decide_as("ana", review, Decision::approve()), Err(ErrorKind::Conflict));
}

#[test]
fn plan_off_that_is_pending_when_the_plan_arrives_withdraws_the_review() {
    let mut chat = Chat::planning();
    chat.send("/plan off");
    chat.reply(present(PLAN));
    assert_has(chat.result(1, Cancelled), "nothing was approved");
    chat.assert_ended(Outcome::ReviewClosed);
    assert_eq!(chat.modes(), (Mode::Default, None));
}

#[test]
fn cancel_while_the_review_is_open_approves_nothing_and_stays_in_plan_mode() {
    let mut chat = Chat::reviewing();
    chat.cancel();
    assert_has(chat.result(1, Cancelled), "nothing was approved");
    chat.assert_ended(Outcome::Cancelled);
    assert_eq!(chat.modes(), (Mode::Plan, None));
}

#[test]
fn a_plan_is_markdown_that_starts_with_a_heading_of_any_level_and_either_style() {
    let plans = [
        "# A",
        "###### A\nb",
        "A\n===",
        "A\r\n---\r\nb",
        "\n\n  # A",
        "\u{feff}# A",
        "# `a`",
        "# *计划*",
    ];
    for plan in plans {
        let mut chat = Chat::planning();
        chat.reply(present(plan));
        assert_eq!(chat.request().subject(), plan);
    }
}

#[test]
fn an_invalid_plan_gets_an_error_that_names_the_cause_and_opens_no_review() {
    let plans = [
        "",
        " \n",
        "#",
        "# \nb",
        "#A",
        "a\n\n# A",
        "> # A",
        "- # A",
        "    # A",
        "```\n# A\n```",
        "####### A",
    ];
    for plan in plans {
        let mut chat = Chat::planning();
        chat.reply(present(plan));
        assert_no_review(&chat, 1, "starts with a heading");
        assert_eq!(chat.modes().0, Mode::Plan);
    }
}

#[test]
fn a_missing_or_oversized_plan_opens_no_review() {
    let mut chat = Chat::planning();
    chat.reply(call("exit_plan_mode"));
    assert_no_review(&chat, 1, "missing field `plan`");
    chat.roster.limits.plan_bytes = 4;
    chat.reply(present(PLAN));
    assert_no_review(&chat, 2, "plan_bytes");
}

#[test]
fn a_plan_that_was_cut_off_says_that_nothing_was_approved() {
    let mut chat = Chat::planning();
    chat.reply(Reply::call("exit_plan_mode", r##"{"plan": "# Pl"##));
    assert_no_review(&chat, 1, "cut off");
}

#[test]
fn a_plan_outside_plan_mode_opens_no_review_even_with_an_entry_waiting() {
    let mut chat = Chat::busy();
    chat.send("/plan");
    chat.reply(present(PLAN));
    assert_no_review(&chat, 1, "not in plan mode");
}

#[test]
fn a_second_plan_in_the_same_step_gets_an_error() {
    let mut chat = Chat::planning();
    chat.reply(together([present(PLAN), present("# Other")]));
    assert_eq!((chat.view().requests.len(), chat.request().subject()), (1, PLAN));
    chat.decide(Choice::KeepPlanning.into());
    assert_no_review(&chat, 2, "already presented");
}

#[test]
fn a_chat_that_cannot_show_the_review_reports_it_and_plan_off_remains_the_way_out() {
    let mut chat = Chat::opened(|opening| opening.unattended = true);
    chat.send("/plan it");
    chat.reply(present(PLAN));
    assert_no_review(&chat, 1, "No review can be shown");
    assert_has(chat.last_text(), "/plan off");
    chat.say("the plan");
    assert_eq!(chat.send("/plan off"), "Plan mode off.");
}

#[test]
fn a_helper_at_any_depth_gets_the_guidance_and_cannot_open_a_review() {
    let mut chat = Chat::planning();
    let mut caller = chat.id;
    for depth in 0..3 {
        chat.reply_as(caller, delegate("look"));
        caller = chat.helpers[depth];
        assert!(is_told_to_plan(chat.history_of(caller)));
        assert_has(chat.history_of(caller)[0].text(), "plan to your caller");
        chat.reply_as(caller, present(PLAN));
        let error = chat.result_of(caller, 1, Failed);
        assert_has(&error, "A helper cannot open a review");
        assert_has(&error, "your caller");
    }
    assert_eq!((chat.modes().0, chat.status()), (Mode::Plan, Status::Running));
}

#[test]
fn no_access_mode_allow_rule_time_out_or_shutdown_answers_a_review() {
    let mut chat = Chat::after(&["/access full", "/plan"]);
    (chat.roster.limits.approval_seconds, chat.roster.prechecks_calls) = (Some(1), true);
    chat.precheck = |_| Precheck { verdict: Verdict::Allow, ..Precheck::default() };
    chat.reply(present(PLAN));
    let review = chat.request();
    chat.send("/access read_only");
    chat.send("/access full");
    chat.act(Action::AddContext("approved".into())).unwrap();
    let finish = Action::FinishCall(CallId(1), Ok((APPROVED.into(), Vec::new())));
    assert_eq!(chat.refuse(finish).kind(), ErrorKind::Conflict);
    chat.draining = true;
    chat.pass_ms(u64::MAX / 2);
    chat.restart();
    assert_eq!((chat.request(), chat.modes().0), (review, Mode::Plan));
}

#[test]
fn the_first_decision_wins_the_same_again_does_nothing_and_another_conflicts() {
    let mut chat = Chat::reviewing();
    let review = chat.request().id;
    chat.decide(Decision::approve());
    chat.restart();
    let before = chat.view();
    assert_eq!(chat.decide_as("ana", review, Decision::approve()), Ok(()));
    for other in [Decision::close(), with_words(Some(Choice::Approve), "but")] {
        assert_eq!(chat.decide_as("ana", review, other), Err(ErrorKind::Conflict));
    }
    assert_eq!(chat.view(), before);
}

#[test]
fn a_late_answer_to_an_earlier_review_does_not_decide_the_next() {
    let mut chat = Chat::reviewing();
    let first = chat.request().id;
    chat.decide(Decision::keep_planning("again"));
    chat.reply(present(PLAN));
    assert_eq!(chat.decide_as("ana", first, Decision::approve()), Err(ErrorKind::Conflict));
    assert_eq!(chat.status(), Status::Waiting);
}
