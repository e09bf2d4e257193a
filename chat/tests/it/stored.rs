//! What is stored: forks, snapshots, ids, and input that could make a log unreadable.

use oda_chat::*;
use serde_json::{Value, json};

use crate::harness::*;

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!({ "a": inner }))
}

#[test]
fn a_fork_keeps_the_settings_and_no_grant_key_helper_or_waiting_message() {
    let mut chat = Chat::after(&["/access ask", "/model large"]);
    chat.reply(together([in_background("dig"), call("write")]));
    let request = chat.request().id;
    chat.decide(Decision::always());
    chat.finish(2, "written");
    chat.keyed("k", Action::Send(queued("later"))).unwrap();

    let mut fork = chat.fork(chat.view().seq);
    fork.restart();
    let view = fork.view();
    assert_eq!((view.access, view.model.as_deref()), (Access::Ask, Some("large")));
    assert!(view.grants.is_empty() && view.helpers.is_empty() && fork.jobs.is_empty());
    assert_eq!(fork.texts(), chat.texts());
    assert_eq!(fork.decide_as("ana", request, Decision::always()), Err(ErrorKind::NotFound));
    fork.keyed("k", Action::Send("go on".into())).unwrap();
    fork.reply(call("write"));
    assert_eq!(fork.request().id.0, CallRef { chat: fork.id, call: CallId(3) });
}

#[test]
fn a_chat_is_not_between_steps_while_a_call_is_open() {
    let mut chat = Chat::reviewing();
    assert!(!chat.tree.root().is_between_steps());
    chat.decide(Decision::approve());
    assert!(chat.tree.root().is_between_steps());
}

#[test]
fn a_snapshot_leaves_out_the_pending_switch() {
    let mut chat = Chat::busy();
    chat.send("/plan");
    let snapshot: State = serde_json::from_value(json!(chat.tree.root())).unwrap();
    assert_eq!(snapshot.standing().pending_mode, None);
}

#[test]
fn the_bytes_that_a_step_adds_to_the_log_do_not_grow_with_the_chat() {
    let mut chat = Chat::busy();
    (0..60).for_each(|_| chat.step("read"));
    for kind in ["reply", "call_started", "call_finished"] {
        let sizes: Vec<_> = chat.events(kind).iter().map(|event| event.to_string().len()).collect();
        assert!(sizes[59] < sizes[0] + 10, "{kind}: {sizes:?}");
    }
    assert_eq!(chat.view().seq, 4 + 3 * 60);
}

#[test]
fn ids_read_back_from_their_text_and_other_text_is_refused() {
    let mut chat = Chat::busy();
    chat.reply(delegate("pay"));
    chat.reply_as(chat.helpers[0], call("refund"));
    let id = chat.request().id;
    assert_eq!((id.to_string().parse(), id.0.chat.root()), (Ok(id), chat.id));
    for text in ["", "r", "語", &format!("+{}", "0".repeat(31)), &format!("{}-1", chat.id)] {
        assert!(text.parse::<ChatId>().is_err() && text.parse::<RequestId>().is_err());
    }
}

#[test]
fn no_depth_of_arguments_makes_the_log_unreadable() {
    for depth in [32, 65, 125, 127, 200] {
        let mut chat = Chat::busy();
        chat.roster.notifies = true;
        chat.reply(Reply::call("refund", nested(depth)));
        if depth == 32 {
            assert_eq!(chat.status(), Status::Waiting);
        } else {
            let cause = if depth < 128 { "nested" } else { "recursion limit" };
            assert_has(chat.result(1, CallOutcome::Failed), cause);
        }
    }
}

#[test]
fn metadata_and_declared_tools_that_are_nested_too_deeply_to_read_back_are_refused() {
    let mut chat = Chat::opened(|opening| opening.metadata = nested(32));
    let tool = ToolSpec::new("pick", "", nested(126));
    assert_has(chat.refuse(Action::DeclareTools(vec![tool])).to_string(), "nested");

    let env = Env { roster: &chat.roster, now_ms: 0, draining: false, at_capacity: None };
    let mut opening = Opening::new("main", "");
    opening.metadata = nested(126);
    let opened = Tree::open(chat.id, opening, None, env, &mut Output::default());
    assert_has(opened.unwrap_err().to_string(), "nested");
}
