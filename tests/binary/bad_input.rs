//! Each kind of bad input gets one line and a non-zero exit, and harms nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::mock::{Answer, Mock, say};
use crate::user::User;

const USES_OF_A_STORE: [&[&str]; 6] = [
    &["chat"],
    &["run", "Hi"],
    &["chats", "list"],
    &["backup", "../copy"],
    &["store", "verify"],
    &["store", "compact"],
];

fn stored(user: &User) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = user.path("store").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn assert_store_is_refused_untouched(file: &str, content: &str, cause: &str) {
    let user = User::demo().with_data();
    user.run(&["run", "Hi"]).ok();
    user.write(file, content);
    let before = stored(&user);
    for arguments in USES_OF_A_STORE {
        user.run(arguments).refused(&[cause]);
    }
    assert!(stored(&user) == before);
}

#[test]
fn a_wrong_team_file_is_named_with_its_line() {
    let user = User::new(&["--config", "../team.toml"]);
    user.run(&["chat"]).refused(&["team.toml"]);
    user.write("team.toml", "[models.demo]\napi = 'demo'\n[agents.main]\nmodle = 'demo'\n");
    for arguments in [&["chat"][..], &["run", "Hi"], &["check"]] {
        user.run(arguments).refused(&["team.toml", "line 4", "modle"]);
    }
}

#[test]
fn a_missing_key_is_named() {
    let user = User::new(&["--config", "../team.toml"]);
    let model = format!(
        "api = 'openai', name = 'm', base_url = '{}', api_key_env = 'LAMP_KEY'",
        Mock::echo().url
    );
    user.write("team.toml", format!("models.m = {{ {model} }}\nagents.main.model = 'm'\n"));
    for arguments in [&["chat"][..], &["run", "Hi"], &["check"]] {
        user.run(arguments).refused(&["LAMP_KEY"]);
    }
}

#[test]
fn a_wrong_model_workspace_or_id_is_named() {
    let user = User::new(&[]);
    user.run(&["chat", "--model", "gpt"]).refused(&["\"gpt\" is not a model", "openai:NAME"]);
    user.run(&["chat", "--model", "demo", "--workspace", "nowhere"])
        .refused(&["workspace nowhere"]);
    user.run(&["chat", "--model", "demo", "--resume", "7"]).refused(&["\"7\" is not a chat's id"]);
    user.run(&["chats", "show", &"0".repeat(32)]).refused(&["There is no chat"]);
}

#[test]
fn an_unreachable_model_fails_the_turn_and_the_chat_goes_on_once_it_is_back() {
    // A socket that is bound and does not listen refuses connections, and keeps its port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let user = User::new(&["--config", "../team.toml"]);
    let model = format!("api = 'openai', name = 'm', base_url = 'http://{address}/v1'");
    let retry = "retry = { attempts = 2, first_delay_ms = 1 }";
    user.write(
        "team.toml",
        format!("models.m = {{ {model}, {retry} }}\nagents.main.model = 'm'\n"),
    );
    assert_eq!(user.run(&["run", "--quiet", "Hi"]).refused(&[&address]), "");
    assert!(user.pipe(&["chat"], "Hi\n").refused(&[&address]).contains("Trying again"));

    let mock = Mock::echo();
    let back = ["chat", "--continue", "--model", "openai:m", "--base-url", &mock.url];
    assert!(user.pipe(&back, "Again\n").ok().contains("Again>"));
}

#[test]
fn a_refused_request_fails_one_turn() {
    let mock = Mock::start(|asked| {
        if asked.mentions("Two") { say("Fine.") } else { Answer::Refuse(400, "No such lamp") }
    });
    assert!(
        User::of(&mock).pipe(&["chat"], "One\nTwo\n").refused(&["No such lamp"]).contains("Fine.")
    );
}

#[test]
fn a_locked_store_is_refused_and_its_holder_goes_on() {
    let mock = Mock::echo();
    let user = User::of(&mock).with_data();
    let mut holder = user.start(&["chat"]);
    holder.send("One").until("Heard <One>");
    for arguments in
        [&["chat"][..], &["run", "Hi"], &["store", "compact"], &["chats", "delete", &user.newest()]]
    {
        user.run(arguments).refused(&["in use by another process"]);
    }
    holder.send("Two").until("Heard <Two>");
}

#[test]
fn a_damaged_store_is_refused_untouched() {
    assert_store_is_refused_untouched(
        "store/trees.redb",
        &"not a database".repeat(1_000),
        "damaged",
    );
}

#[test]
fn a_page_on_which_redb_panics_gets_one_line() {
    let user = User::demo().with_data();
    user.run(&["run", "Hi"]).ok();
    let (path, mut bytes) =
        stored(&user).into_iter().find(|(path, _)| path.ends_with("trees.redb")).unwrap();
    bytes[4096..].chunks_mut(4096).for_each(|page| page[4..12].fill(0x7b));
    fs::write(path, bytes).unwrap();
    for arguments in USES_OF_A_STORE {
        user.run(arguments).refused(&["damaged"]);
    }
}

#[test]
fn a_store_of_a_newer_format_is_refused_untouched() {
    assert_store_is_refused_untouched("store/format", "oda store format 999\n", "upgrade Oda");
}

#[test]
fn an_empty_or_oversized_task_leaves_no_chat() {
    let user = User::demo();
    user.run(&["run", " "]).refused(&["The message is empty."]);
    user.run(&["run", "-"]).refused(&["The message is empty."]);
    user.pipe(&["run", "-"], "x".repeat(3 << 20)).refused(&["message_bytes"]);
    assert!(user.chats().is_empty());
}

#[test]
fn the_line_after_a_refused_one_is_answered() {
    let mock = Mock::echo();
    let user = User::of(&mock);
    user.write("work/lamp.bin", b"\0\x01\x02\xff");
    fs::File::create(user.path("work/huge.txt")).unwrap().set_len(21 << 20).unwrap();
    let oversized = "x".repeat(3 << 20);
    let refused: [(&[u8], &str); 9] = [
        (oversized.as_bytes(), "message_bytes"),
        (b"caf\xe9", "not UTF-8"),
        (b"H\0i\0", "not UTF-8"),
        (b"/attach lamp.bin", "not UTF-8 text"),
        (b"/attach huge.txt", "attachment_bytes"),
        (b"/attach missing.txt", "missing.txt cannot be attached"),
        (b"/approve", "No request is open"),
        (b"/stop h9", "no helper h9"),
        (b"/access full", "up to ask. To raise that, set its `access`"),
    ];
    for (line, cause) in refused {
        let shown = user.pipe(&["chat"], [line, b"\nNext\n"].concat()).refused(&[cause]);
        assert_eq!(shown, "> Next\n\nHeard <Next>\n");
    }
}

#[test]
fn an_mcp_server_that_cannot_be_reached_is_one_line_from_every_command() {
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let user = User::new(&["--config", "../team.toml"]);
    let url = format!("http://{}/mcp?key=hunter2", closed.local_addr().unwrap());
    let team = "[models.m]\napi = 'demo'\n[agents.main]\nmodel = 'm'\ntools = ['far']";
    user.write("team.toml", format!("{team}\n[mcp.far]\nurl = '{url}'\n"));
    for command in [&["serve", "--listen", "127.0.0.1:0"][..], &["chat"], &["run", "Go"]] {
        user.run(command).refused(&["MCP server far", "Connection refused"]);
    }
}
