//! `--store` in each command, and `oda migrate`.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::mock::{Answer, Mock, say};
use crate::user::json_lines;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_review_that_was_open_before_a_migration_is_answered_after_it() {
    let (database, user) = (TestPostgres::start(), User::demo());
    let url = database.url();
    user.pipe(&["chat", "--data", "../old"], "/plan Paint the lamp\n").ok();
    let listed = user.run(&["chats", "list", "--json", "--data", "../old"]).ok();
    assert_eq!(json_lines(&listed)[0]["requests"].as_array().unwrap().len(), 1);

    let migrate = ["migrate", "--data", "../old", "--store", &url];
    let (server, _) = node(&user, &["--data", "../old"]);
    user.run(&migrate).refused(&["in use by another process"]);
    server.signal(Signal::TERM);
    let (server, _) = node(&user, &["--store", &url]);
    user.run(&migrate).refused(&["Other nodes are using this database"]);
    server.signal(Signal::TERM);
    user.run(&["migrate", "--data", "../nowhere", "--store", &url]).refused(&["nowhere"]);
    assert!(!user.path("nowhere").exists());
    for _ in 0..2 {
        let out = user.run(&migrate).ok();
        assert!(
            out.starts_with("Copied and verified 1 chat, ") && out.contains("1 open request"),
            "{out}"
        );
    }

    let user = user.with_store(&database);
    assert_eq!(user.chats(), json_lines(&listed));
    user.pipe(&["chat", "--continue"], "/approve\n").ok();
    let chat = &user.chats()[0];
    assert_eq!([&chat["mode"], &chat["requests"]], [&json!("default"), &json!([])]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stored_chats_are_read_backed_up_verified_and_deleted() {
    let (database, mock) = (TestPostgres::start(), Mock::echo());
    let mut user = User::of(&mock).with_store(&database);
    assert_eq!(user.run(&["run", "hello"]).ok(), "Heard <hello>\n");
    let first = user.newest();
    assert!(user.run(&["chats", "show", &first]).ok().contains("Heard <hello>"));
    assert!(user.run(&["store", "verify"]).ok().starts_with("Nothing is damaged: 1 chat, "));
    user.run(&["store", "compact"]).refused(&["VACUUM"]);
    user.run(&["backup", "../copy"]).ok();

    let mut holder = user.start(&["chat"]);
    holder.send("held").until("Heard <held>");
    user.run(&["backup", "../second"]).refused(&["pg_dump"]);
    user.run(&["chats", "delete", &user.newest()]).ok();
    assert_eq!(user.chats().len(), 1);
    drop(holder);

    database.sql("UPDATE oda_segments SET block = 'garbage'");
    user.run(&["store", "verify"]).refused(&[&first, "is damaged"]);
    user.run(&["chats", "delete", &first]).ok();
    assert_eq!(user.chats().len(), 0);
    assert!(!user.path(".local").exists(), "no data folder is made");

    user.flags = vec!["--data".into(), "../copy".into()];
    assert_eq!(user.newest(), first);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_url_can_come_from_the_environment_and_no_tool_inherits_it() {
    let database = TestPostgres::start();
    let mock = Mock::start(|asked| match asked.results() {
        0 => Answer::Call("shell", json!({ "command": "env" })),
        _ => say(asked.last()),
    });
    let mut command = User::of(&mock);
    command.flags.extend(["--access".into(), "full".into()]);
    let output =
        command.command(&["run", "look"]).env("ODA_STORE", database.url()).output().unwrap();
    let out = String::from_utf8_lossy(&output.stdout);
    assert!(out.contains("PATH=") && !out.contains("postgres://"), "{output:?}");
    assert_eq!(database.sql("SELECT count(*) FROM oda_trees"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_url_password_or_schema_gives_one_line_without_the_password() {
    let (database, user) = (TestPostgres::start(), User::demo());
    let (url, wrong) = (database.url(), database.url().replace("test-password", "wrong-password"));
    user.run(&["chats", "list", "--store", &url]).ok();
    assert_eq!(database.sql("SELECT to_regclass('oda_schema') IS NULL").trim(), "t");
    user.run(&["run", "hi", "--store", &url]).ok();
    database.sql("INSERT INTO oda_schema (version) VALUES (99)");
    let cases = [
        (vec!["serve", "--listen", "127.0.0.1:0", "--store", &wrong], "authentication failed"),
        (vec!["run", "hi", "--store", &url], "upgrade Oda"),
        (vec!["load", "--store", &url], "upgrade Oda"),
        (vec!["chats", "list", "--store", "mysql://oda:wrong-password@127.0.0.1/x"], "postgres://"),
        (vec!["chats", "list", "--store", &url, "--data", "x"], "not both"),
        (vec!["chats", "list", "--data", &url], "--store"),
        (vec!["migrate"], "--store"),
        (vec!["migrate", &url], "unexpected argument"),
    ];
    for (arguments, problem) in cases {
        let ran = user.run(&arguments);
        assert!(ran.err.contains(problem) && !ran.err.contains("-password"), "{ran:#?}");
        if ran.code != Some(2) {
            ran.refused(&[]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_turn_of_a_node_that_is_killed_is_finished_by_another_unasked() {
    let (database, stalled) = (TestPostgres::start(), AtomicBool::new(false));
    let mock = Mock::start(move |_| match stalled.swap(true, Ordering::SeqCst) {
        false => Answer::Stall("Let me see "),
        true => say("Finished"),
    });
    let user = User::of(&mock).with_store(&database);
    let _survivor = node(&user, &[]);
    let mut doomed = user.start(&["chat"]);
    doomed.send("hello");
    eventually(|| mock.asked().len() == 1 && user.chats()[0]["status"] == "running");
    doomed.signal(Signal::KILL);
    eventually(|| user.chats()[0]["status"] == "idle");
    assert!(user.run(&["chats", "show", &user.newest()]).ok().contains("Finished"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn libpqs_variables_and_files_can_secure_a_connection_but_not_move_it() {
    let (database, user) = (TestPostgres::start(), User::demo());
    let errors = |url: &str, variable: &str, value: &str| {
        let mut command = user.command(&["chats", "list", "--store", url]);
        let output = command.env(variable, value).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
    };
    let url = database.url();
    for (variable, value, why) in [
        ("PGSSLMODE", "require", "does not support TLS"),
        ("PGREQUIRESSL", "1", "does not support TLS"),
        ("PGCHANNELBINDING", "require", "channel binding"),
        ("PGGSSENCMODE", "require", "PGGSSENCMODE"),
        ("PGSSLCRL", "revoked.crl", "PGSSLCRL"),
    ] {
        assert!(errors(&url, variable, value).unwrap().contains(why), "{variable}");
    }
    assert_eq!(errors(&format!("{url}?sslmode=disable"), "PGSSLMODE", "require"), None);
    assert_eq!(errors(&url, "PGOPTIONS", "-c search_path=elsewhere"), None);
    assert_eq!(errors(&url.replace(":test-password", ""), "PGPASSWORD", "test-password"), None);

    user.write(".postgresql/root.crt", "not a certificate");
    assert!(errors(&url, "PGSSLMODE", "require").unwrap().contains("sslrootcert"));
    assert_eq!(errors(&url, "PGSSLMODE", "prefer"), None);
}
