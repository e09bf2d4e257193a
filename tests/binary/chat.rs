//! `oda chat` with piped input.

use rustix::process::Signal;
use serde_json::json;

use crate::mock::{Answer, Mock, say};
use crate::user::{User, assert_in_order};

const QUESTION: &str = "Approve this plan and leave plan mode?";
const APPROVED: &str =
    "Plan approved — plan mode exited; carry out the plan starting with your next step.";

#[test]
fn a_review_outlives_kill_9_and_its_approval_carries_the_plan_out() {
    let mock = Mock::start(|asked| match asked.results() {
        _ if asked.is_helper() => say("Red paint is in stock."),
        0 => Answer::Call("read_file", json!({ "path": "README.md" })),
        1 => Answer::Call("delegate", json!({ "task": "Find red paint." })),
        2 => Answer::Call("exit_plan_mode", json!({ "plan": "# Repaint\n\n1. Paint it red." })),
        _ => say("The lamp is red now."),
    });
    for user in [User::of(&mock), User::of(&mock).with_data()] {
        let before = mock.asked().len();
        let mut chat = user.start(&["chat"]);
        let shown = chat.send("/plan Repaint the lamp").until(QUESTION);
        assert_in_order(
            &shown,
            &["Plan mode on. Use /plan off to leave.", "read_file", "Red paint is in stock."],
        );
        assert_eq!(chat.signal(Signal::KILL), None);
        assert_eq!(mock.asked().len(), before + 4);

        let again = user.pipe(&["chat", "--continue"], "/approve\n/plan off\n").ok();
        let card = &shown[shown.find("Plan review").unwrap()..];
        assert_in_order(
            &again,
            &[card, APPROVED, "The lamp is red now.", "Plan mode is already inactive."],
        );
        let asked = mock.asked();
        assert_eq!(asked.len(), before + 5);
        assert!(
            asked[before + 4].mentions("The lamp is blue.")
                && asked[before + 4].mentions("Red paint is in stock.")
        );
    }
}

#[test]
fn blank_lines_and_the_end_of_input_decide_nothing() {
    let user = User::demo();
    let shown = user.pipe(&["chat"], "/plan Tidy up\n\n \r\n").ok();
    assert!(shown.contains(QUESTION) && !shown.contains("Plan approved"), "{shown}");
    let chat = &user.chats()[0];
    assert_eq!((&chat["status"], &chat["mode"]), (&json!("waiting"), &json!("plan")));
}

#[test]
fn a_review_is_answered_by_command_or_by_number() {
    let lines = "/plan Tidy up\n/keep be brief\n2\n/approve but slowly\n/close\nGo on\n1\n";
    assert_in_order(
        &User::demo().pipe(&["chat"], lines).ok(),
        &[
            "The user chose to keep planning; their feedback: be brief",
            "The user chose to keep planning; revise the plan and present it again.",
            "The user chose to keep planning; their feedback: but slowly",
            "nothing was approved",
            QUESTION,
            APPROVED,
        ],
    );
}

#[test]
fn input_reads_the_same_with_any_line_end_a_byte_order_mark_or_utf_16() {
    let (mock, lines) = (Mock::echo(), "\u{feff}/plan off\r\nпривет 世界\r\nlast");
    let user = User::of(&mock);
    let clean = user.pipe(&["chat"], "/plan off\nпривет 世界\nlast\n").ok();
    assert_in_order(&clean, &["already inactive", "Heard <привет 世界>", "Heard <last>"]);
    assert_eq!(user.pipe(&["chat"], lines).ok(), clean);
    assert_eq!(user.pipe(&["chat"], lines.replace('\n', "")).ok(), clean);
    let utf_16: Vec<u8> = lines.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(user.pipe(&["chat"], utf_16).ok(), clean);
}

#[test]
fn a_typo_lists_every_command_and_never_reaches_the_model() {
    let mock = Mock::echo();
    let ran = User::of(&mock).pipe(&["chat"], "/plna fix it\n/usr/bin is full\n");
    let shown = ran.refused(&["no such command", "/plan", "/compact", "/approve", "/quit"]);
    assert!(shown.contains("Heard </usr/bin is full>"));
    assert_eq!(mock.asked().len(), 1);
}

#[test]
fn an_approval_shows_the_diff_and_the_helper_that_asks() {
    let mock = Mock::start(|asked| match (asked.is_helper(), asked.results()) {
        (false, 0) => Answer::Call("delegate", json!({ "task": "Repaint." })),
        (true, 0) => Answer::Call("read_file", json!({ "path": "README.md" })),
        (true, step @ 1..4) => {
            let content = format!("The lamp is shade {}.\n", step - 1);
            Answer::Call("write_file", json!({ "path": "README.md", "content": content }))
        }
        _ => say("Finished."),
    });
    let user = User::of(&mock);
    let lines =
        "Repaint\n/deny too dark\n/approve always\n/always\n/helpers\n/transcript h1\n/usage\n";
    assert_in_order(
        &user.pipe(&["chat"], lines).ok(),
        &[
            "Approval for write_file, asked by the helper helper",
            "-The lamp is blue.",
            "+The lamp is shade 0.",
            "Denied: too dark",
            "+The lamp is shade 1.",
            "Always allowed: 1. write_file",
            "h1 helper (done, 170 tokens): Repaint.",
            "Transcript of h1",
            "Their reason: too dark",
            "210 tokens in and 28 out",
        ],
    );
    assert_eq!(
        std::fs::read_to_string(user.path("work/README.md")).unwrap(),
        "The lamp is shade 2.\n"
    );
}

#[test]
fn a_question_takes_an_option_by_number_unless_the_options_are_numbers() {
    let mock = Mock::start(|asked| match asked.results() {
        0 => {
            Answer::Call("ask_user", json!({ "question": "Colour?", "options": ["red", "green"] }))
        }
        1 => Answer::Call("ask_user", json!({ "question": "Coats?", "options": ["3", "5"] })),
        _ => say("Thanks."),
    });
    assert_in_order(
        &User::of(&mock).pipe(&["chat"], "Paint\n2\n2\n").ok(),
        &["Colour?", "Coats?", "Thanks."],
    );
    let answers: Vec<_> = mock.asked().iter().map(|asked| asked.last()).collect();
    assert_eq!(answers, ["Paint", "green", "2"]);
}

#[test]
fn open_requests_are_answered_in_any_order() {
    let ask = |question| ("ask_user", json!({ "question": question }));
    let mock = Mock::start(move |asked| match asked.results() {
        0 => Answer::Calls(vec![ask("Colour?"), ask("Size?")]),
        _ => say(format!("The size is {}.", asked.last())),
    });
    let shown = User::of(&mock).pipe(&["chat"], "Paint\n/next\nlarge\nred\n").ok();
    assert_in_order(
        &shown,
        &["Colour?", "Size?", "Answered: large", "Colour?", "The size is large."],
    );
}

#[test]
fn one_background_helper_can_be_stopped() {
    let mock = Mock::start(|asked| match asked.results() {
        _ if asked.is_helper() => Answer::Stall(""),
        0 => Answer::Call("delegate", json!({ "task": "Watch.", "background": true })),
        _ => say("Noted."),
    });
    let shown = User::of(&mock).pipe(&["chat"], "Watch\n/helpers\n/stop h1\n/helpers\n").ok();
    assert_in_order(&shown, &["h1 helper (running", "Stopped h1.", "h1 helper (stopped"]);
}

#[test]
fn an_attachment_goes_with_the_next_message_and_not_with_plan_off() {
    let mock = Mock::echo();
    let user = User::of(&mock);
    user.write("work/my notes.txt", "\u{feff}first\r\nsecond\r\n");
    let lines = "/attach my notes.txt\n/access\nRead it\n/attach README.md\n/plan off\nBye\n";
    user.pipe(&["chat"], lines).refused(&["Attachments cannot accompany /plan off."]);
    let asked = mock.asked();
    assert!(asked[0].last().contains("first\nsecond") && asked[0].mentions("my notes.txt"));
    assert_eq!(asked[1].last(), "Bye");
}

#[test]
fn text_streams_before_its_reply_ends_and_ctrl_c_cancels_the_turn() {
    let mock = Mock::start(|_| Answer::Stall("Half a thought"));
    let user = User::of(&mock);
    let mut chat = user.start(&["chat"]);
    chat.send("Think").until("Half a thought");
    assert_eq!(chat.signal(Signal::INT), Some(130));
    assert_eq!(user.chats()[0]["status"], "idle");
}

#[test]
fn chats_run_side_by_side_and_each_resumes_only_itself() {
    let mock =
        Mock::start(
            |asked| if asked.mentions("Slow") { Answer::Stall("Hm") } else { say("Quick.") },
        );
    let user = User::of(&mock);
    let mut slow = user.start(&["chat"]);
    slow.send("Slow").until("Hm");
    let id = user.newest();
    user.run(&["chat", "--resume", &id]).refused(&[&id, "in use by another process"]);
    assert_eq!(user.run(&["run", "Other"]).ok(), "Quick.\n");
    assert_eq!(slow.signal(Signal::TERM), Some(143));

    assert!(user.run(&["run", "--continue", "More"]).ok().contains("Quick."));
    assert_eq!(mock.asked().len(), 3);
    user.start(&["chat", "--resume", &id]).until("Hm");
}

#[test]
fn a_chat_runs_only_in_the_workspace_that_it_recorded() {
    let mock = Mock::start(|asked| match asked.last().as_str() {
        "Read" => Answer::Call("read_file", json!({ "path": "README.md" })),
        last => say(last),
    });
    for user in [User::of(&mock), User::of(&mock).with_data()] {
        user.write("other/README.md", "The other one.");
        user.pipe(&["chat", "--workspace", "../other"], "Hello\n").ok();
        let id = user.newest();
        user.run(&["chat", "--continue"]).refused(&["no chat to continue"]);
        user.run(&["chat", "--resume", &id, "--workspace", "."])
            .refused(&["runs only in", "other"]);
        assert!(user.pipe(&["chat", "--resume", &id], "Read\n").ok().contains("The other one."));
        std::fs::remove_dir_all(user.path("other")).unwrap();
        user.run(&["chat", "--resume", &id]).refused(&["other", "is gone"]);
    }
}

#[test]
fn a_chat_in_which_nothing_happened_is_not_kept() {
    for user in [User::demo(), User::demo().with_data()] {
        user.pipe(&["chat"], "Hello\n").ok();
        assert_eq!(user.start(&["chat"]).finish(), Some(0));
        assert_eq!(user.chats().len(), 1);
    }
}

#[test]
fn no_text_can_steer_the_terminal_in_any_subcommand() {
    const HOSTILE: &str = "odd\u{202e}b\x1b]0;title\x07\u{9b}2J\rc";
    let mock = Mock::start(|asked| match asked.results() {
        _ if asked.last() == "Fail" => Answer::Refuse(400, HOSTILE),
        _ if asked.is_helper() => say(HOSTILE),
        0 => Answer::Call("delegate", json!({ "task": HOSTILE })),
        1 => Answer::Call("read_file", json!({ "path": HOSTILE })),
        2 => Answer::Call("exit_plan_mode", json!({ "plan": format!("# {HOSTILE}") })),
        3 => Answer::Call(
            "write_file",
            json!({ "path": format!("./{HOSTILE}"), "content": HOSTILE }),
        ),
        4 => Answer::Call("ask_user", json!({ "question": HOSTILE, "options": [HOSTILE] })),
        _ => say(HOSTILE),
    });
    let user = User::of(&mock);
    let typed = HOSTILE.replace('\r', "");
    user.write(&format!("work/{typed}"), HOSTILE);
    let lines =
        format!("/attach {typed}\n/plan {typed}\n1\n3\n1\n/helpers\n/transcript h1\nFail\n");
    let chat = user.pipe(&["chat"], lines);
    assert!(chat.out.contains("Approval for write_file"), "{chat:?}");
    let id = user.newest();
    let others: [&[&str]; 9] = [
        &["run", "Go"],
        &["run", "--json", "Go"],
        &["run", "Fail"],
        &["chats", "list"],
        &["chats", "list", "--json"],
        &["chats", "show", &id],
        &["chats", "export", &id],
        &["chats", "export", &id, "--format", "jsonl"],
        &["check", "--config", &HOSTILE.repeat(2)],
    ];
    for ran in others.map(|arguments| user.run(arguments)).into_iter().chain([chat]) {
        let all = ran.out + &ran.err;
        assert!(all.contains("odd"), "{all}");
        assert!(!all.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}', '\r']), "{all:?}");
    }
}
