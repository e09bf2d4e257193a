//! `oda chats`, `oda backup` and `oda store`.

use std::fs;

use serde_json::json;

use crate::mock::{Answer, Mock, say};
use crate::user::{User, assert_in_order};

#[test]
fn chats_are_read_and_backed_up_while_their_store_is_in_use_and_with_no_model() {
    for mut user in [User::demo(), User::demo().with_data()] {
        let mut holder = user.start(&["chat"]);
        holder.send("/plan Tidy up").until("leave plan mode?");
        user.flags.drain(..2);
        let id = user.newest();
        assert_in_order(&user.run(&["chats", "list"]).ok(), &[&id, "waiting", "plan", "Tidy up"]);
        let shown = user.run(&["chats", "show", &id]).ok();
        assert_in_order(&shown, &["> Tidy up", "Plan review", "# Plan: Tidy up", "helper (done"]);
        let helper =
            shown.split_whitespace().find(|word| word.starts_with(&format!("{id}-"))).unwrap();
        assert!(user.run(&["chats", "show", helper]).ok().contains("scripted demo helper"));
        let document = user.run(&["chats", "export", &id]).ok();
        assert_in_order(
            &document,
            &["# Tidy up", "The lamp is blue.", "## Plan review", "# Helper h"],
        );
        assert!(user.run(&["store", "verify"]).ok().contains("1 chat,"));

        user.run(&["backup", "../copy"]).ok();
        user.run(&["backup", "../copy"]).refused(&["not empty"]);
        user.flags = ["--data", "../copy", "--model", "demo"].map(String::from).into();
        assert!(user.pipe(&["chat", "--continue"], "/approve\n").ok().contains("Plan approved"));
        holder.send("/close").until("nothing was approved");
    }
}

#[test]
fn a_list_is_newest_first_and_says_when_it_is_cut() {
    for user in [User::demo(), User::demo().with_data()] {
        user.write("other/file", "");
        for (task, workspace) in [("First", "."), ("Second", "../other"), ("Third", ".")] {
            user.run(&["run", task, "--workspace", workspace]).ok();
        }
        assert_in_order(&user.run(&["chats", "list"]).ok(), &["Third", "Second", "First"]);
        let cut = user.run(&["chats", "list", "-n", "2", "--json"]);
        assert!(cut.err.contains("--all") && cut.out.lines().count() == 2, "{cut:?}");
        let here = user.run(&["chats", "list", "--workspace", "."]).ok();
        assert!(here.contains("First") && !here.contains("Second"));
    }
}

#[test]
fn deleting_removes_one_chat_and_runs_nothing() {
    for mut user in [User::demo(), User::demo().with_data()] {
        user.run(&["run", "Keep"]).ok();
        user.pipe(&["chat"], "/plan Drop\n").ok();
        user.flags.drain(..2);
        let id = user.newest();
        user.run(&["chats", "delete", &id]).ok();
        user.run(&["chats", "delete", &id]).refused(&["There is no chat"]);
        user.run(&["store", "compact"]).ok();
        assert_eq!(Vec::from_iter(user.chats().iter().map(|chat| &chat["title"])), ["Keep"]);
    }
}

#[test]
fn compacting_gives_a_deleted_chat_s_space_back() {
    let user = User::demo().with_data();
    let noise =
        |seed: u64| format!("{:x}\n", seed.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29));
    user.write("work/big.txt", (0..400_000).map(noise).collect::<String>());
    user.run(&["run", "Keep"]).ok();
    user.run(&["run", "--json", "Drop", "--attach", "big.txt"]);
    let bytes = || fs::metadata(user.path("store/trees.redb")).unwrap().len();
    let before = bytes();
    user.run(&["chats", "delete", &user.newest()]).ok();
    user.run(&["store", "compact"]).ok();
    assert!(bytes() < before / 2, "{} of {before}", bytes());
    assert!(user.run(&["store", "verify"]).ok().contains("1 chat,"));
}

#[test]
fn one_damaged_chat_is_named_and_keeps_no_other_from_being_listed_or_backed_up() {
    let user = User::demo();
    let data =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let data = user.path(data).join("oda");
    user.run(&["run", "Broken"]).ok();
    let (broken, store) = (user.newest(), data.join("chats").read_dir().unwrap().next());
    fs::write(store.unwrap().unwrap().path().join("trees.redb"), [7; 9_000]).unwrap();
    user.run(&["run", "Own"]).ok();
    user.run(&["run", "Shared", "--data", data.to_str().unwrap()]).ok();

    assert_in_order(
        &user.run(&["chats", "list"]).refused(&[&broken, "damaged"]),
        &["Shared", "Own"],
    );
    user.run(&["store", "verify"]).refused(&[&broken, "damaged"]);
    user.run(&["backup", "../copy"]).refused(&[&broken, "damaged"]);
    assert_in_order(&user.run(&["chats", "list", "--data", "../copy"]).ok(), &["Shared", "Own"]);
    user.run(&["chats", "delete", &broken]).ok();
    assert!(user.run(&["store", "verify"]).ok().contains("2 chats"));
}

#[test]
fn a_chat_whose_head_is_damaged_is_named_and_no_older_one_is_continued_in_its_place() {
    let user = User::demo().with_data();
    user.pipe(&["chat"], "Older\n").ok();
    user.pipe(&["chat"], "Newer\n").ok();
    let (broken, path) = (user.newest(), user.path("store/trees.redb"));
    let (mut bytes, title) = (fs::read(&path).unwrap(), b"title\xa5Newer");
    let places = Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(title)));
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| bytes[at + 1] ^= 3);
    fs::write(path, bytes).unwrap();

    user.pipe(&["chat", "--continue"], "More\n").refused(&[&broken, "damaged"]);
    assert!(user.run(&["chats", "list"]).refused(&[&broken, "damaged"]).contains("Older"));
}

#[test]
fn backing_up_or_compacting_a_damaged_row_is_done_and_fails() {
    let mut user = User::demo().with_data();
    user.run(&["run", "Zqxjkv"]).ok();
    let broken = user.newest();
    user.run(&["run", "Sound"]).ok();
    let mut bytes = fs::read(user.path("store/trees.redb")).unwrap();
    let found = Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"Zqxjkv")));
    found.into_iter().for_each(|at| bytes[at] ^= 3);
    fs::write(user.path("store/trees.redb"), bytes).unwrap();

    for (command, done) in
        [(["backup", "../copy"], "was made"), (["store", "compact"], "was compacted")]
    {
        let ran = user.run(&command);
        assert_eq!((ran.code, &*ran.out), (Some(1), ""), "{ran:#?}");
        assert_in_order(&ran.err, &[&broken, "damaged", done]);
    }
    user.flags = ["--data", "../copy"].map(String::from).into();
    assert!(user.run(&["chats", "list"]).out.contains("Sound"));
    fs::remove_file(user.path("copy/trees.redb")).unwrap();
    user.run(&["store", "verify"]).refused(&["trees.redb is missing"]);
}

#[test]
fn an_export_has_the_whole_of_a_result_that_was_cut_for_the_model() {
    let mock = Mock::start(|asked| match asked.results() {
        0 => Answer::Call("shell", json!({ "command": "seq 30000" })),
        _ => say("Counted."),
    });
    let user = User::of(&mock);
    user.run(&["run", "Count", "--access", "full"]).ok();
    assert!(!mock.asked()[1].mentions("\\n15000\\n"));
    let export = |format| user.run(&["chats", "export", &user.newest(), "--format", format]).ok();
    assert!(export("markdown").contains("\n15000\n"));
    assert!(export("jsonl").contains("\\n15000\\n"));
}

#[test]
fn an_export_has_more_helpers_than_a_chat_lists() {
    let mock = Mock::start(|asked| match asked.results() {
        done @ ..260 if !asked.is_helper() => {
            let call = |at| ("delegate", json!({ "task": format!("Part {}.", done + at) }));
            Answer::Calls((0..13).map(call).collect())
        }
        _ => say("Done."),
    });
    let user = User::new(&["--config", "../team.toml"]);
    let team = "agents.main = { model = 'm', helpers = ['aide'] }\n\
        agents.aide = { model = 'm', description = 'Helps.' }\nlimits.turn_helpers = 260";
    let model = format!("models.m = {{ api = 'openai', name = 'm', base_url = '{}' }}", mock.url);
    user.write("team.toml", format!("{model}\n{team}"));
    user.run(&["run", "Share it out"]).ok();
    let document = user.run(&["chats", "export", &user.newest()]).ok();
    assert_eq!(document.matches("\n# Helper h").count(), 260);
    assert_in_order(&document, &["# Helper h1: Part 0.", "# Helper h260: Part 259."]);
}

#[test]
fn commands_that_only_read_leave_a_killed_store_in_its_format_and_so_does_a_backup() {
    let user = User::demo().with_data();
    let mut holder = user.start(&["chat"]);
    holder.send("/plan Tidy up").until("leave plan mode?");
    holder.signal(rustix::process::Signal::KILL);
    let (old, new) = ("oda store format 1\n", "oda store format 2\n");
    let format = |store: &str| fs::read_to_string(user.path(store).join("format")).unwrap();
    user.write("store/format", old);

    let id = user.newest();
    for command in [&["chats", "show", &id][..], &["store", "verify"], &["backup", "../copy"]] {
        user.run(command).ok();
    }
    assert_eq!([format("store"), format("copy")], [old; 2]);
    user.pipe(&["chat", "--continue"], "/approve\n").ok();
    assert_eq!(format("store"), new);
}

#[test]
fn a_store_whose_journal_is_ruined_is_refused_and_still_backed_up() {
    let user = User::demo().with_data();
    user.run(&["run", "Kept"]).ok();
    let mut holder = user.start(&["chat"]);
    holder.send("/plan Tidy up").until("leave plan mode?");
    holder.signal(rustix::process::Signal::KILL);
    user.write("store/journal.redb", "not a database".repeat(1_000));
    user.run(&["chats", "list"]).refused(&["damaged", "journal"]);
    let ran = user.run(&["backup", "../copy"]);
    assert!(ran.code == Some(1) && ran.err.contains("without the journal"), "{ran:#?}");
    let copy = User::new(&["--data", user.path("copy").to_str().unwrap()]);
    assert!(copy.run(&["chats", "list"]).ok().contains("Kept"));
}
