//! A whole plan cycle that edits real files, while the person edits one of them too.

use std::fs;
use std::io::BufRead;

use serde_json::{Value, json};

use crate::mock::{Answer, Mock, say};
use crate::serve::Server;
use crate::user::{User, assert_in_order};

const TASK: &str = "/plan Repaint the lamp";
const NOTES: &str = "Buy paint.\r\n";
const EDITED_NOTES: &str = "Buy paint.\r\nCall Zoë.\r\n";

/// Reads, plans, edits the README, and then adds a line to the notes as it first read them. When
/// that is refused, it reads them again and adds the line to what it finds.
fn model() -> Mock {
    Mock::start(|asked| {
        let read = |path| ("read_file", json!({ "path": path }));
        let add_note = |notes: &str| {
            let content = format!("{notes}Painted.\n");
            Answer::Call("write_file", json!({ "path": "notes.txt", "content": content }))
        };
        match asked.results() {
            0 => Answer::Calls(vec![read("README.md"), read("notes.txt")]),
            2 => Answer::Call("exit_plan_mode", json!({ "plan": "# Repaint\n\n1. Paint it red." })),
            3 => Answer::Call(
                "edit_file",
                json!({ "path": "README.md", "old_text": "blue", "new_text": "red" }),
            ),
            4 => add_note("Buy paint.\n"),
            5 => Answer::Calls(vec![read("notes.txt")]),
            6 => {
                let result = asked.last();
                let lines =
                    result.lines().take_while(|line| !line.is_empty() && !line.starts_with('['));
                add_note(&lines.flat_map(|line| [line, "\n"]).collect::<String>())
            }
            _ => say("The lamp is red now."),
        }
    })
}

#[track_caller]
fn assert_files(user: &User, readme: &str, notes: &str) {
    let read = |path| fs::read_to_string(user.path(path)).unwrap();
    assert_eq!([read("work/README.md"), read("work/notes.txt")], [readme, notes]);
}

#[track_caller]
fn assert_carried_out(user: &User, mock: &Mock) {
    assert_files(user, "The lamp is red.\n", "Buy paint.\r\nCall Zoë.\r\nPainted.\r\n");
    let asked = mock.asked();
    assert_eq!(asked.len(), 7);
    assert_in_order(&asked[4].last(), &["notes.txt has changed", "Nothing was changed"]);
}

#[test]
fn a_plan_is_carried_out_in_the_terminal_and_keeps_the_persons_edit() {
    let mock = model();
    let user = User::of(&mock);
    user.write("work/notes.txt", NOTES);
    let mut chat = user.start(&["chat"]);

    let review = chat.send(TASK).until("Approve this plan and leave plan mode?");
    assert_in_order(&review, &["read_file", "Plan review", "Paint it red."]);
    let edit = chat.send("/approve").until("+The lamp is red.");
    assert_in_order(&edit, &["Plan approved", "Approval for edit_file", "-The lamp is blue."]);
    assert_files(&user, "The lamp is blue.\n", NOTES);

    user.write("work/notes.txt", EDITED_NOTES);
    let write = chat.send("/approve").until("+Painted.");
    assert_in_order(&write, &["notes.txt has changed", "Approval for write_file", " Call Zoë."]);
    assert_files(&user, "The lamp is red.\n", EDITED_NOTES);

    chat.send("/approve").until("The lamp is red now.");
    assert_eq!(chat.finish(), Some(0));
    assert_carried_out(&user, &mock);
    let chat = &user.chats()[0];
    assert_eq!([&chat["status"], &chat["mode"]], ["idle", "default"]);
}

#[test]
fn a_plan_is_carried_out_over_http_and_keeps_the_persons_edit() {
    let mock = model();
    let user = User::of(&mock);
    user.write("work/notes.txt", NOTES);
    let server = Server::with_token(&user, &["--workspace", "."]);
    let chat = server.open();
    let mut events = server.send(&format!("GET {chat}/stream"), "").lines().filter_map(|line| {
        serde_json::from_str::<Value>(line.unwrap().strip_prefix("data:")?).ok()
    });
    let mut next = |kind: &str| events.find(|event| event["type"] == kind).unwrap();
    let approve = |request: &Value| {
        let route = format!("POST /v1/requests/{}/decision", request["id"].as_str().unwrap());
        let status = server.send(&route, r#"{"choice": "approve"}"#).lines().next();
        assert!(status.unwrap().unwrap().starts_with("HTTP/1.0 2"));
    };

    server.call(&format!("POST {chat}/messages"), &json!({ "text": TASK }).to_string());
    let review = &next("request_opened")["request"];
    assert_eq!(review["plan"], "# Repaint\n\n1. Paint it red.");
    approve(review);
    let edit = &next("request_opened")["request"];
    assert_in_order(edit["diff"].as_str().unwrap(), &["-The lamp is blue.", "+The lamp is red."]);
    assert_files(&user, "The lamp is blue.\n", NOTES);

    user.write("work/notes.txt", EDITED_NOTES);
    approve(edit);
    let write = &next("request_opened")["request"];
    assert_in_order(write["diff"].as_str().unwrap(), &[" Call Zoë.", "+Painted."]);
    assert_files(&user, "The lamp is red.\n", EDITED_NOTES);

    approve(write);
    assert_eq!(next("turn_ended")["outcome"], "completed");
    assert_carried_out(&user, &mock);
    let view = server.call(&format!("GET {chat}"), "");
    assert_eq!([&view["status"], &view["mode"]], ["idle", "default"]);
}
