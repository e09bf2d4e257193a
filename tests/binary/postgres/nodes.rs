//! Three servers under `oda load`, while things go wrong.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use oda::{CallOutcome, Event, Store};
use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::mock::{Answer, Mock, say};
use crate::user::json_lines;

const CHATS: usize = 15;
const CYCLES: usize = 4;
const COMMANDS: usize = 3;
const LEASE: Duration = Duration::from_secs(8);

/// Each chat has a plan reviewed and then runs commands, each of which writes a number of its own.
fn model() -> Mock {
    let numbers = AtomicU64::new(0);
    Mock::start(move |asked| match asked.results() {
        0 => Answer::Call("exit_plan_mode", json!({ "plan": "# Count" })),
        1..=COMMANDS => {
            let number = numbers.fetch_add(1, Ordering::Relaxed);
            Answer::Call("shell", json!({ "command": format!("echo {number} >> ran; sleep 0.2") }))
        }
        _ => say("All counted."),
    })
}

/// Does `mishap` while the load is at its height, and checks that all ends well. Gives how many
/// calls were cut short.
fn survive(mishap: impl FnOnce(&TestPostgres, &mut Vec<Running>)) -> usize {
    let (database, model) = (TestPostgres::start(), model());
    let user = User::of(&model).with_store(&database);
    let tester = User::new(&[]);
    tester.write("work/count.toml", "messages = ['/plan Count']");
    let serve = || {
        let mut command = user.command(&["serve", "--listen", "127.0.0.1:0"]);
        command.args(["--workspace", ".", "--access", "full"]).env("ODA_TOKEN", "shared-token");
        Running::spawn(command)
    };
    let mut nodes = vec![serve(), serve(), serve()];
    let mut line = format!(
        "load --scenario count.toml --chats {CHATS} --cycles {CYCLES} --token shared-token \
         --real-model --real-tools --ride-out 60s --timeout 80s --keep --json"
    );
    for node in &mut nodes {
        line += node.until("\n").replace("listening on", " --target").trim_end();
    }
    let mut load = tester.start(&line.split(' ').collect::<Vec<_>>());

    let ran = || -> Vec<String> {
        let text = std::fs::read_to_string(user.path("work/ran")).unwrap_or_default();
        text.lines().map(String::from).collect()
    };
    eventually(|| ran().len() >= 2 * CHATS);
    mishap(&database, &mut nodes);

    let report = &json_lines(&load.until("\n"))[0];
    assert_eq!(load.finish(), Some(0), "{report}");
    assert_eq!([&report["completed"], &report["verified"]], [CHATS * CYCLES; 2], "{report}");
    let ran = ran();
    assert_eq!(ran.iter().collect::<BTreeSet<_>>().len(), ran.len(), "a command ran twice");

    let chats = json_lines(&user.run(&["chats", "list", "--all", "--json"]).ok());
    assert_eq!(chats.len(), CHATS * CYCLES);
    assert!(chats.iter().all(|chat| chat["status"] == "idle"));
    let outcomes = outcomes(&database);
    let unknown = outcomes.iter().filter(|outcome| **outcome == CallOutcome::Unknown).count();
    let done = outcomes.iter().filter(|outcome| **outcome == CallOutcome::Done).count();
    assert_eq!(done + unknown, CHATS * CYCLES * (1 + COMMANDS));
    assert!(ran.len() >= CHATS * CYCLES * COMMANDS - unknown);
    unknown
}

/// How every call in the database ended.
fn outcomes(database: &TestPostgres) -> Vec<CallOutcome> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::connect(&database.url()).await.unwrap();
        let mut outcomes = Vec::new();
        for chat in store.chats(None, None, 1_000).await.unwrap().items {
            for record in store.events(chat.id, 0, 1_000).await.unwrap() {
                if let Event::CallFinished(result) = record.event {
                    outcomes.push(result.outcome);
                }
            }
        }
        outcomes
    })
}

fn leases(database: &TestPostgres) -> String {
    database.sql("SELECT count(*) FROM oda_nodes")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_is_killed() {
    survive(|_, nodes| assert_eq!(nodes.remove(0).signal(Signal::KILL), None));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_is_frozen_past_its_lease_and_thawed() {
    survive(|database, nodes| {
        nodes[0].nudge(Signal::STOP);
        let stopped = Instant::now();
        // On a busy machine, another node may lose its lease first.
        eventually(|| stopped.elapsed() > LEASE && leases(database) == "2");
        nodes[0].nudge(Signal::CONT);
        eventually(|| {
            nodes.iter_mut().for_each(Running::assert_alive);
            leases(database) == "3"
        });
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_crashes_and_restarts() {
    survive(|database, _| {
        database.stop();
        database.resume();
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_is_told_to_stop_gives_up_its_lease_and_cuts_no_call_short() {
    let cut_short = survive(|database, nodes| {
        assert_eq!(nodes.remove(0).signal(Signal::TERM), Some(0));
        assert_eq!(leases(database), "2");
    });
    assert_eq!(cut_short, 0);
}
