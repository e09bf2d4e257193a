//! `/plan`: its replies, when a switch takes effect, and what the model sees of it.

use oda_chat::*;

use crate::harness::*;

#[test]
fn the_menu_describes_plan_and_gives_its_hint() {
    let plan = COMMANDS.iter().find(|command| command.name == "plan").unwrap();
    assert_eq!((plan.description, plan.hint), ("Enter or leave plan mode", "[off|message]"));
}

#[test]
fn a_new_chat_cannot_start_in_plan_mode() {
    let opening = serde_json::from_str(r#"{"agent": "main", "mode": "plan"}"#).unwrap();
    let chat = Chat::opened(|default| *default = opening);
    assert_eq!(chat.modes(), (Mode::Default, None));
}

#[test]
fn plan_on_its_own_applies_at_once_when_idle_and_the_next_message_is_the_task() {
    let mut chat = Chat::new();
    assert_eq!(chat.send("/plan"), ON);
    assert_eq!((chat.modes(), chat.status()), ((Mode::Plan, None), Status::Idle));
    assert_eq!(chat.model_requests, 0);
    chat.send("move the files");
    assert!(chat.is_told_to_plan());
    assert_eq!((chat.last_text(), chat.model_requests), ("move the files", 1));
}

#[test]
fn plan_with_a_message_turns_the_mode_on_and_sends_the_task() {
    let mut chat = Chat::new();
    assert_eq!(chat.send("/plan move the files"), ON);
    assert!(chat.is_told_to_plan());
    assert_eq!((chat.last_text(), chat.status()), ("move the files", Status::Running));
}

#[test]
fn plan_when_already_planning_and_idle_replies_the_same_and_adds_nothing() {
    let mut chat = Chat::new();
    assert_eq!([chat.send("/plan"), chat.send("/plan")], [ON, ON]);
    assert_eq!(chat.texts().len(), 1);
}

#[test]
fn plan_off_applies_at_once_when_idle_and_needs_no_review() {
    let mut chat = Chat::planning();
    chat.say("no plan yet");
    assert_eq!(chat.send("/plan off"), "Plan mode off.");
    assert_eq!(chat.modes(), (Mode::Default, None));
    assert!(!chat.is_told_to_plan());
    assert_eq!(chat.notices(), NOTHING);
}

#[test]
fn plan_off_says_that_the_mode_is_already_inactive_whether_idle_or_busy() {
    for mut chat in [Chat::new(), Chat::busy()] {
        let entries = chat.texts().len();
        assert_eq!(chat.send("/plan off"), "Plan mode is already inactive.");
        assert_eq!((chat.modes(), chat.texts().len()), ((Mode::Default, None), entries));
    }
}

#[test]
fn an_entry_lets_the_running_step_finish_and_applies_from_the_next() {
    let mut chat = Chat::busy();
    assert_eq!(chat.send("/plan"), ENTERING);
    chat.reply(call("write"));
    assert_eq!((chat.modes(), chat.running()), ((Mode::Default, Some(Mode::Plan)), vec![1]));
    chat.finish(1, "written");
    assert_eq!(chat.modes(), (Mode::Plan, None));
    assert!(chat.is_told_to_plan());
}

#[test]
fn leaving_lets_the_running_step_finish_and_applies_from_the_next() {
    let mut chat = Chat::planning();
    assert_eq!(chat.send("/plan off"), LEAVING);
    assert_eq!(chat.send("/plan off"), LEAVING);
    chat.reply(call("read"));
    assert_eq!(chat.modes(), (Mode::Plan, Some(Mode::Default)));
    chat.finish(1, "read");
    assert_eq!(chat.modes(), (Mode::Default, None));
    assert!(!chat.is_told_to_plan());
}

#[test]
fn a_switch_that_settles_after_a_step_adds_one_notice_that_the_model_sees_too() {
    let mut chat = Chat::busy();
    for (command, notice) in [("/plan", TO_PLAN), ("/plan off", TO_DEFAULT)] {
        chat.send(command);
        chat.send(command);
        chat.step("read");
        assert_eq!(chat.last_text(), notice);
    }
    assert_eq!(chat.notices(), [TO_PLAN, TO_DEFAULT]);
}

#[test]
fn plan_off_cancels_a_waiting_entry_with_no_notice() {
    let mut chat = Chat::busy();
    chat.send("/plan");
    assert_eq!(chat.send("/plan off"), "Plan mode entry cancelled.");
    assert_eq!(chat.modes(), (Mode::Default, None));
    chat.say("done");
    assert_eq!(chat.texts(), ["the task", "done"]);
}

#[test]
fn a_switch_that_would_change_nothing_does_not_show_as_pending() {
    let mut chat = Chat::planning();
    assert_eq!(chat.send("/plan"), ENTERING);
    assert_eq!(chat.modes(), (Mode::Plan, None));
    chat.step("read");
    assert_eq!(chat.notices(), NOTHING);
}

#[test]
fn the_newest_switch_wins() {
    let mut chat = Chat::planning();
    chat.send("/plan off");
    assert_eq!(chat.send("/plan"), ENTERING);
    chat.step("read");
    assert_eq!((chat.modes(), chat.notices().len()), ((Mode::Plan, None), 0));
}

#[test]
fn a_step_includes_its_retries() {
    let mut chat = Chat::busy();
    chat.send("/plan");
    let attempt = chat.asking(chat.id).unwrap();
    chat.input(chat.id, Input::Retrying(attempt, "busy".into(), Default::default()));
    assert_eq!(chat.events("retrying").len(), 1);
    assert_eq!(chat.modes(), (Mode::Default, Some(Mode::Plan)));
}

#[test]
fn a_step_that_waits_for_an_approval_is_still_running() {
    let mut chat = Chat::busy();
    chat.reply(call("refund"));
    assert_eq!(chat.send("/plan"), ENTERING);
    assert_eq!(chat.modes(), (Mode::Default, Some(Mode::Plan)));
}

#[test]
fn a_chat_with_a_pending_switch_is_not_unloaded_without_it() {
    let mut chat = Chat::busy();
    chat.reply(call("refund"));
    assert!(chat.tree.is_resting());
    chat.send("/plan");
    assert!(chat.tree.pending_switch().is_some() && chat.tree.resume_at_ms() == Some(0));
}

#[test]
fn an_idle_chat_never_has_a_pending_switch_however_its_last_step_ended() {
    let ends: [fn(&mut Chat); 3] = [
        |chat| chat.say("done"),
        Chat::cancel,
        |chat| chat.end_request(chat.id, |attempt| Input::ModelFailed(attempt, "down".into())),
    ];
    for end in ends {
        let mut chat = Chat::busy();
        chat.send("/plan");
        end(&mut chat);
        assert_eq!((chat.status(), chat.modes()), (Status::Idle, (Mode::Plan, None)));
        assert_eq!(chat.notices(), [TO_PLAN]);
    }
}

#[test]
fn attachments_are_allowed_with_an_entry_and_a_bare_plan_sends_them_as_the_message() {
    for (command, task) in [("/plan use this", "use this"), ("/plan", "")] {
        let mut chat = Chat::new();
        assert_eq!(chat.send(Draft::new(command).attach(file())), ON);
        let message = chat.history_of(chat.id).last().unwrap();
        assert_eq!((message.text(), &message.attachments()[0]), (task, file().attachment()));
        assert_eq!(chat.blobs[&file().attachment().digest], b"some notes");
        assert_eq!(chat.model_requests, 1);
    }
}

#[test]
fn plan_off_refuses_attachments_and_changes_nothing() {
    let mut entering = Chat::busy();
    entering.send("/plan");
    for mut chat in [Chat::new(), Chat::planning(), Chat::reviewing(), entering] {
        let refusal = chat.refuse_send(Draft::new("/plan off").attach(file()));
        assert_eq!(refusal.to_string(), "Attachments cannot accompany /plan off.");
        assert_eq!(refusal.kind(), ErrorKind::CommandRefused);
    }
}

#[test]
fn a_refused_task_does_not_turn_the_mode_on() {
    let mut chat = Chat::new();
    chat.roster.limits.attachment_bytes = 1;
    assert_eq!(chat.refuse_send(Draft::new("/plan it").attach(file())).kind(), ErrorKind::TooLarge);
}

#[test]
fn a_task_sent_with_a_waiting_entry_runs_under_the_plan_whatever_its_delivery() {
    for delivery in [Delivery::Steer, Delivery::Queue, Delivery::Interrupt] {
        let mut chat = Chat::busy();
        chat.send(Draft::new("/plan the next").delivery(delivery));
        if delivery != Delivery::Interrupt {
            chat.say("done");
        }
        assert_eq!((chat.last_text(), chat.status()), ("the next", Status::Running));
        assert!(chat.is_told_to_plan());
    }
}

#[test]
fn a_task_whose_entry_is_cancelled_is_returned_and_not_run() {
    let mut chat = Chat::busy();
    chat.send("/plan drop the table");
    chat.send("/plan off");
    assert_eq!(chat.returned(), ["drop the table"]);
    chat.say("done");
    assert_eq!(chat.texts(), ["the task", "done"]);
}

#[test]
fn white_space_and_letter_case_are_ignored() {
    let mut chat = Chat::new();
    for (on, off) in [("  /PLAN\r\n", "\t/Plan   OFF \n"), ("\u{feff}/plan\u{3000}", "/plan\nOff")]
    {
        assert_eq!([chat.send(on), chat.send(off)], [ON, "Plan mode off."]);
    }
    assert_eq!(chat.model_requests, 0);
}

#[test]
fn words_that_only_start_with_off_are_tasks() {
    for task in ["offline sync", "off the migration", "/plan off"] {
        let mut chat = Chat::new();
        assert_eq!(chat.send(format!("/plan {task}")), ON);
        assert_eq!((chat.last_text(), chat.modes().0), (task, Mode::Plan));
    }
}

#[test]
fn a_mistyped_command_is_refused_with_the_list_of_commands() {
    let refusal = Chat::new().refuse_send("/plna fix it");
    assert_eq!(refusal.kind(), ErrorKind::CommandRefused);
    COMMANDS.iter().for_each(|known| assert_has(refusal.to_string(), &format!("/{}", known.name)));
}

#[test]
fn a_path_or_a_verbatim_command_is_a_plain_message() {
    for draft in ["/usr/bin is full".into(), "/ it".into(), Draft::new("/plan").verbatim()] {
        let mut chat = Chat::new();
        assert_eq!(chat.send(draft), "");
        assert_eq!((chat.modes().0, chat.model_requests), (Mode::Default, 1));
    }
}

#[test]
fn commands_and_their_replies_are_in_the_log_and_never_sent_to_the_model() {
    let chat = Chat::after(&["/plan", "/access", "/model", "/always", "/plan off"]);
    let commands = chat.events("command");
    assert_eq!(commands.len(), 5);
    assert_eq!([&commands[0]["text"], &commands[0]["reply"]], ["/plan", ON]);
    for command in commands {
        assert!(
            chat.texts().iter().all(|text| command["text"] != *text && command["reply"] != *text)
        );
    }
}

#[test]
fn each_chat_keeps_its_own_mode() {
    let first = Chat::busy();
    let mut second = first.fork(1);
    second.send("/plan");
    assert_eq!((first.modes().0, second.modes().0), (Mode::Default, Mode::Plan));
}

#[test]
fn every_view_of_a_chat_reads_the_same_modes() {
    let mut chat = Chat::planning();
    chat.send("/plan off");
    let tree = &chat.tree;
    for standing in [tree.standing(), tree.summary().standing(), chat.view().standing()] {
        assert_eq!((standing.mode, standing.pending_mode), (Mode::Plan, Some(Mode::Default)));
    }
}

#[test]
fn guidance_is_appended_and_withdrawn_in_the_users_role_and_the_setup_stays_the_same() {
    let mut chat = Chat::busy();
    chat.say("one");
    for command in ["/plan", "/plan off"] {
        let before = chat.history_of(chat.id).clone();
        chat.send(command);
        let added = chat.history_of(chat.id).strip_prefix(&before[..]).unwrap();
        assert!(matches!(added, [Entry::User { from: Author::Runtime, .. }]));
        chat.send("go on");
        chat.say("more");
    }
    assert_eq!(chat.events("configured").len(), 1);
}

#[test]
fn an_agent_can_have_its_own_guidance() {
    let mut chat = Chat::new();
    chat.main_agent().plan_guidance = Some("Investigate first.".into());
    chat.send("/plan it");
    assert_eq!(chat.texts(), ["Investigate first.", "it"]);
}

#[test]
fn plan_mode_is_guidance_and_every_tool_stays_available() {
    let mut chat = Chat::planning();
    chat.reply(calls(&["read", "write", "shell"]));
    (1..=3).for_each(|call| chat.finish(call, "ran"));
    assert_eq!(chat.runs.len(), 3);
}

#[test]
fn plan_mode_is_not_an_access_mode() {
    for access in ["read_only", "ask", "workspace", "full"] {
        let [default, plan] = ["/plan off", "/plan"].map(|mode| {
            let mut chat = Chat::after(&[&format!("/access {access}"), mode]);
            chat.reply(calls(&["write", "shell"]));
            (chat.view().access, chat.view().requests.len(), chat.running())
        });
        assert_eq!(default, plan);
    }
}

#[test]
fn a_command_with_punctuation_stuck_to_it_is_refused_but_a_path_is_a_message() {
    let typos = [
        "/plan: write it",
        "/PLAN, go",
        "/plan:write",
        "/plan.",
        "/plan... go",
        "/plan：写",
        "/plan\"x\"",
        "/plan\u{200b} go",
        "/plan- go",
        "/plan/ go",
        "/plan// go",
        "/\u{200b}plan go",
        "/pl\u{ad}an go",
        "／plan go",
        "/access=full",
        "/compact!",
    ];
    for typo in typos {
        assert_has(Chat::new().refuse_send(typo).to_string(), "The commands are /plan,");
    }
    for path in ["/plan.md is old", "/plan/notes", "/model-cache is full", "/access_log", "/plan2"]
    {
        let mut chat = Chat::new();
        chat.send(path);
        assert_eq!((chat.last_text(), chat.modes().0), (path, Mode::Default));
    }
}

#[test]
fn a_zero_width_character_before_plan_does_not_hide_the_command() {
    for invisible in ['\u{ad}', '\u{3164}', '\u{200b}', '\u{200e}', '\u{2060}', '\u{feff}'] {
        let mut chat = Chat::new();
        chat.send(format!("{invisible}/plan go"));
        assert_eq!((chat.last_text(), chat.modes().0), ("go", Mode::Plan));
    }
}
