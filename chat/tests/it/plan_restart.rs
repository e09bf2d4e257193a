//! What plan mode keeps across a restart and a fork.

use oda_chat::*;

use crate::harness::*;

#[test]
fn a_change_that_has_taken_effect_survives_a_restart() {
    let mut chat = Chat::new();
    for (command, mode) in [("/plan", Mode::Plan), ("/plan off", Mode::Default)] {
        chat.send(command);
        chat.restart();
        assert_eq!(chat.modes(), (mode, None));
    }
}

#[test]
fn an_open_review_comes_back_with_the_same_id_and_its_answer_continues_the_step() {
    let mut chat = Chat::reviewing();
    let review = chat.request();
    chat.restart();
    assert_eq!((chat.request(), chat.model_requests), (review, 1));
    chat.decide(Decision::approve());
    assert_eq!((chat.last_text(), chat.model_requests), (APPROVED, 2));
}

#[test]
fn an_acknowledged_approval_survives_though_its_step_had_not_ended() {
    let mut chat = Chat::planning();
    chat.reply(together([present(PLAN), call("put")]));
    chat.decide(Decision::approve());
    chat.send("/plan");
    chat.restart();
    chat.finish(2, "put");
    assert_eq!(chat.modes(), (Mode::Default, None));
}

#[test]
fn a_waiting_change_is_not_kept_and_only_the_person_is_told_so_once() {
    for (mut chat, command, mode, notice) in [
        (Chat::busy(), "/plan", Mode::Default, ENTRY_DROPPED),
        (Chat::planning(), "/plan off", Mode::Plan, EXIT_DROPPED),
    ] {
        chat.reply(call("put"));
        chat.send(command);
        chat.restart();
        assert_eq!(chat.notices(), [notice]);
        chat.restart();
        chat.finish(1, "put");
        chat.say("done");
        assert_eq!((chat.modes(), chat.notices().len()), ((mode, None), 1));
        assert!(!chat.texts().contains(&notice));
    }
}

#[test]
fn a_switch_that_was_cancelled_or_would_change_nothing_leaves_no_notice() {
    for (mut chat, commands) in
        [(Chat::busy(), &["/plan", "/plan off"][..]), (Chat::planning(), &["/plan"])]
    {
        commands.iter().for_each(|command| drop(chat.send(*command)));
        chat.restart();
        assert_eq!(chat.notices(), NOTHING);
    }
}

#[test]
fn a_task_sent_after_a_waiting_entry_is_returned_when_the_entry_is_lost() {
    let losses: [fn(&mut Chat); 2] = [Chat::restart, |chat| drop(chat.send("/plan off"))];
    for lose in losses {
        let mut chat = Chat::busy();
        chat.send(queued("sent before"));
        chat.send("/plan");
        chat.send("steering");
        chat.send(queued("queued"));
        lose(&mut chat);
        assert_eq!(chat.returned(), ["steering", "queued"]);
        chat.say("done");
        assert_eq!(chat.texts(), ["the task", "done", "sent before"]);
    }
}

#[test]
fn the_key_of_a_waiting_switch_goes_with_it_so_that_a_retry_switches_again() {
    let mut chat = Chat::busy();
    let enter = |chat: &mut Chat| chat.keyed("k", Action::Send("/plan".into())).unwrap().unwrap();
    assert_eq!([&*enter(&mut chat), &*enter(&mut chat)], [ENTERING; 2]);
    assert_eq!(chat.events("command").len(), 1);
    chat.restart();
    enter(&mut chat);
    assert_eq!(chat.modes().1, Some(Mode::Plan));
}

#[test]
fn the_key_of_a_switch_that_settled_or_was_cancelled_is_kept() {
    for settles in [true, false] {
        let mut chat = Chat::busy();
        chat.keyed("k", Action::Send("/plan".into())).unwrap();
        if settles {
            chat.say("done");
        }
        chat.send("/plan off");
        chat.restart();
        assert_eq!(chat.keyed("k", Action::Send("/plan".into())), Ok(Some(ENTERING.into())));
        assert_eq!(chat.modes(), (Mode::Default, None));
    }
}

#[test]
fn the_keys_of_waiting_switches_are_bounded() {
    let mut chat = Chat::busy();
    for key in (0..=1_000).chain([1_000, 1, 0]) {
        chat.keyed(&key.to_string(), Action::Send("/plan".into())).unwrap();
    }
    assert_eq!(chat.events("command").len(), 1_002, "only the oldest was forgotten");
}

#[test]
fn a_task_sent_with_a_waiting_entry_is_returned_once_and_never_sent_to_the_model() {
    let mut chat = Chat::busy();
    chat.reply(call("refund"));
    chat.send(Draft::new("/plan drop the table").attach(file()));
    chat.send("and be quick");
    assert_eq!(chat.tree.resume_at_ms(), Some(0));
    chat.restart();
    chat.restart();
    assert_eq!(chat.returned(), ["drop the table", "and be quick"]);
    assert_eq!(chat.events("message_returned")[0]["attachments"][0]["name"], "notes.txt");
    chat.decide(Decision::deny(""));
    assert_has(chat.last_text(), "denied");
    assert!(!chat.texts().contains(&"drop the table"));
}

#[test]
fn a_planned_task_whose_entry_has_settled_survives_a_restart() {
    let mut chat = Chat::busy();
    chat.send(queued("/plan the next"));
    chat.step("read");
    chat.restart();
    chat.say("done");
    assert_eq!((chat.last_text(), chat.modes().0), ("the next", Mode::Plan));
}

#[test]
fn a_fork_continues_a_history_with_the_mode_that_was_settled_at_the_fork_point() {
    let mut chat = Chat::planning();
    let planning = chat.view().seq;
    chat.reply(present(PLAN));
    chat.decide(Decision::approve());
    chat.send("/plan");
    for (seq, mode) in [(planning, Mode::Plan), (chat.view().seq, Mode::Default)] {
        let mut fork = chat.fork(seq);
        fork.restart();
        assert_eq!((fork.modes(), fork.status()), ((mode, None), Status::Idle));
        assert!(chat.texts().starts_with(&fork.texts()) && fork.texts().contains(&"the task"));
        assert_eq!(fork.is_told_to_plan(), mode == Mode::Plan);
    }
}
