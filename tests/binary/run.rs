//! `oda run`, `oda check` and `oda completions`.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::mock::{Answer, Mock, say};
use crate::user::{Running, User, json_lines};

#[test]
fn the_answer_goes_to_standard_output_and_progress_to_standard_error() {
    let mock = Mock::start(|asked| match asked.results() {
        0 => Answer::Call("read_file", json!({ "path": "README.md" })),
        _ => say("It is blue."),
    });
    let ran = User::of(&mock).pipe(&["run", "-"], "\u{feff}What\r\ncolour?\r\n");
    assert!(ran.err.contains("read_file README.md") && !ran.err.contains("It is blue."), "{ran:?}");
    assert_eq!(ran.ok(), "It is blue.\n");
    assert_eq!(mock.asked()[0].last(), "What\ncolour?");
}

#[test]
fn another_server_than_the_vendors_gets_a_key_only_by_name() {
    let mock = Mock::start(|asked| match asked.1.as_deref() {
        Some("bearer sk-vendor") => say("Welcome."),
        _ => Answer::Refuse(401, "Who is this?"),
    });
    let user = User::of(&mock);
    let run = |arguments: &[&str]| {
        user.command(arguments).env("OPENAI_API_KEY", "sk-vendor").output().unwrap()
    };
    let refused = String::from_utf8(run(&["run", "Hello"]).stderr).unwrap();
    assert!(refused.contains("401") && refused.contains("--api-key-env"), "{refused}");
    assert_eq!(mock.asked()[0].1, None);
    assert_eq!(run(&["run", "Hello", "--api-key-env", "OPENAI_API_KEY"]).stdout, b"Welcome.\n");
}

#[test]
fn the_debug_log_tells_a_chats_story_with_none_of_its_words() {
    let mock = Mock::start(|asked| match asked.results() {
        0 => Answer::Call("read_file", json!({ "path": "private.md" })),
        _ => say("A private answer."),
    });
    let user = User::of(&mock);
    let ran =
        user.command(&["run", "--json", "A private task"]).env("ODA_LOG", "oda=debug").output();
    let log = String::from_utf8(ran.unwrap().stderr).unwrap();
    let mut lines = log.lines().filter(|line| line.contains("DEBUG"));
    assert!(lines.clone().all(|line| !line.contains("private")), "{log}");
    let story = [
        "message",
        "turn started",
        "step started",
        "model replied",
        "committed",
        "running a tool",
        "call finished",
        "step started",
        "turn ended",
        "committed",
    ];
    for part in story {
        assert!(lines.any(|line| line.contains(part)), "no {part:?} in its place in {log}");
    }
}

#[test]
fn a_reply_that_is_cut_at_the_output_limit_is_printed_and_said_to_be_cut() {
    let mock = Mock::start(|_| Answer::Cut("The first half"));
    let printed = User::of(&mock).run(&["run", "Explain"]).refused(&["cut off", "output limit"]);
    assert_eq!(printed, "The first half\n");
}

#[test]
fn json_is_the_whole_log() {
    let user = User::demo();
    let printed = user.run(&["run", "--json", "/plan Tidy up"]).ok();
    let events = json_lines(&printed);
    assert!(events.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(events.last().unwrap()["outcome"], "completed");
    assert_eq!(user.run(&["chats", "export", &user.newest(), "--format", "jsonl"]).ok(), printed);
}

#[test]
fn it_waits_for_background_helpers() {
    let mock = Mock::start(|asked| match asked.results() {
        _ if asked.is_helper() => say("Forty-two."),
        0 => Answer::Call("delegate", json!({ "task": "Count.", "background": true })),
        _ if asked.mentions("Forty-two.") => say("The count is in."),
        _ => say("Counting."),
    });
    assert_eq!(User::of(&mock).run(&["run", "Count"]).ok(), "The count is in.\n");
}

#[test]
fn a_write_needs_an_access_mode_that_allows_it() {
    let mock = Mock::start(|asked| match asked.results() {
        0 => Answer::Call("write_file", json!({ "path": "new.txt", "content": "x" })),
        _ => say("Over."),
    });
    let user = User::of(&mock);
    user.run(&["run", "Write"]).ok();
    assert!(!user.path("work/new.txt").exists());
    user.run(&["run", "Write", "--access", "workspace"]).ok();
    assert!(user.path("work/new.txt").exists());
}

#[test]
fn a_killed_task_is_finished_by_continuing_it() {
    let (stalling, answering) = (Mock::start(|_| Answer::Stall("")), Mock::echo());
    let mut user = User::of(&stalling);
    let mut task = user.start(&["run", "--json", "Sum up"]);
    task.until("turn_started");
    task.signal(Signal::KILL);
    user.flags[3] = answering.url;
    assert_eq!(user.run(&["run", "--continue"]).ok(), "Heard <Sum up>\n");
}

#[test]
fn it_fails_unless_a_turn_completed() {
    let user = User::demo();
    user.run(&["run", "--quiet", "/plan"]).refused(&["No turn ran"]);
    user.pipe(&["chat"], "/plan Tidy up\n").ok();
    user.run(&["run", "--continue"]).refused(&["waits for an answer", &user.newest()]);
}

#[test]
fn the_team_file_comes_from_the_config_folder_and_never_from_the_workspace() {
    const TEAM: &str = "models.demo.api = 'demo'\nagents.main.model = 'demo'\n";
    let user = User::new(&[]);
    ["work/team.toml", "work/oda.toml", "work/oda/team.toml"]
        .iter()
        .for_each(|path| user.write(path, TEAM));
    user.run(&["run", "Hi"]).refused(&["No model was given", "--model"]);
    user.run(&["check"]).refused(&["no team file"]);
    assert!(
        user.command(&["check"]).env("ODA_CONFIG", "team.toml").output().unwrap().status.success()
    );
    let folder = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    user.write(&format!("{folder}/oda/team.toml"), TEAM);
    assert!(user.run(&["check"]).ok().contains("is valid"));
    assert!(user.run(&["run", "Hi"]).ok().contains("demo model"));
}

#[test]
fn bash_takes_the_completion_script() {
    let script = User::new(&[]).run(&["completions", "bash"]).ok();
    let ask = "COMP_WORDS=(oda cha); COMP_CWORD=1; _oda oda cha oda; echo ${COMPREPLY[*]}";
    let output =
        std::process::Command::new("bash").args(["-c", &format!("{script}\n{ask}")]).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "chat chats\n");
}

#[test]
#[ignore = "needs a llama.cpp server at ODA_LOCAL_MODEL_URL"]
fn local_model_answers_a_task_and_a_chat_that_is_continued() {
    let url = std::env::var("ODA_LOCAL_MODEL_URL").expect("ODA_LOCAL_MODEL_URL is set");
    let user = User::new(&["--config", "../team.toml"]);
    let model = format!("api = 'openai', name = 'smol', base_url = '{url}'");
    user.write("team.toml", format!("models.local = {{ {model} }}\nagents.main.model = 'local'\n"));
    assert!(!user.run(&["run", "What is the capital of France?"]).ok().trim().is_empty());

    user.pipe(&["chat"], "What is the capital of France?\n").ok();
    let shown = user.pipe(&["chat", "--continue"], "What is the capital of Italy?\n").ok();
    let events = json_lines(&user.run(&["chats", "export", &user.newest(), "-f", "jsonl"]).ok());
    assert_eq!(events.iter().filter(|event| event["outcome"] == "completed").count(), 2);
    let reply = events.iter().rfind(|event| event["type"] == "reply").unwrap();
    let text = reply["text"].as_str().unwrap().trim();
    assert!(!text.is_empty() && shown.contains(text), "{text:?} in {shown}");
    assert!(reply["usage"]["output_tokens"].as_u64() > Some(0));
}

#[test]
fn a_chat_is_not_continued_into_a_task_and_says_what_resuming_one_changes() {
    for user in [User::demo(), User::demo().with_data()] {
        user.pipe(&["chat"], "/plan Tidy up\n").ok();
        user.run(&["run", "Hi", "--access", "workspace"]).ok();
        assert!(user.pipe(&["chat", "--continue"], "/approve\n").ok().contains("Plan approved"));
        let resumed = user.run(&["chat", "--resume", &user.newest()]);
        assert!(resumed.err.contains("unattended"), "{resumed:?}");
        assert!(resumed.err.contains("--access workspace"), "{resumed:?}");
    }
}

#[test]
fn a_write_whose_file_was_edited_since_its_diff_was_shown_is_not_run() {
    let write = json!({ "path": "a.txt", "content": "new\n" });
    let edit = json!({ "path": "a.txt", "old_text": "old", "new_text": "new" });
    for (tool, arguments, reason) in [
        ("write_file", write, "has changed since you saw it"),
        ("edit_file", edit, "no longer what the user approved"),
    ] {
        let mock = Mock::start(move |asked| match asked.results() {
            0 => Answer::Call("read_file", json!({ "path": "a.txt" })),
            1 => Answer::Call(tool, arguments.clone()),
            _ => say("Over."),
        });
        let user = User::of(&mock);
        user.write("work/a.txt", "old\n");
        assert!(user.pipe(&["chat"], "Write\n").ok().contains(&format!("Approval for {tool}")));
        user.write("work/a.txt", "old and mine\n");
        user.pipe(&["chat", "--continue"], "/approve\n").ok();
        assert_eq!(std::fs::read_to_string(user.path("work/a.txt")).unwrap(), "old and mine\n");
        assert!(mock.asked()[2].mentions(reason), "{}", mock.asked()[2].last());
    }
}

#[test]
fn a_limit_that_makes_no_sense_is_refused_by_name() {
    let user = User::new(&["--config", "../team.toml"]);
    for (name, value) in [("turn_steps", 0), ("resting_seconds", i64::MAX)] {
        let team = "models.demo.api = 'demo'\nagents.main.model = 'demo'";
        user.write("team.toml", format!("{team}\nlimits.{name} = {value}"));
        user.run(&["check"]).refused(&[name]);
    }
}

#[test]
fn a_reopened_chat_keeps_the_model_or_team_file_that_it_last_had() {
    let (first, second) = (Mock::start(|_| say("First")), Mock::start(|_| say("Second")));
    let user = User::new(&[]);
    let answer = |flags: &[&str]| user.run(&[&["run", "Hi"], flags].concat()).ok();
    let flags = ["--model", "openai:m", "--base-url", &first.url, "--api-key-env", "PATH"];
    assert_eq!(answer(&flags), "First\n");
    let id = user.newest();
    assert!(user.pipe(&["chat", "--resume", &id], "Hi\n").ok().contains("First"));
    assert_eq!(answer(&["--continue", "--base-url", &second.url]), "Second\n");
    assert_eq!(answer(&["--continue"]), "Second\n");
    let keys = |mock: &Mock| Vec::from_iter(mock.asked().iter().map(|asked| asked.1.is_some()));
    assert_eq!([keys(&first), keys(&second)], [[true; 2], [false; 2]]);

    let model = format!("models.m = {{ api = 'openai', name = 'm', base_url = '{}' }}", first.url);
    user.write("work/team.toml", format!("{model}\nagents.main.model = 'm'"));
    assert_eq!(answer(&["--continue", "--config", "team.toml"]), "First\n");
    let mut elsewhere = user.command(&["run", "Hi", "--resume", &id]);
    assert_eq!(elsewhere.current_dir(user.path("")).output().unwrap().stdout, b"First\n");
    user.run(&["run", "Hi"]).refused(&["No model was given"]);
}

#[test]
fn a_store_that_is_named_chooses_no_model() {
    let user = User::new(&[]);
    user.run(&["run", "Hi", "--model", "demo"]).ok();
    let data =
        if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let named = ["run", "--continue", "--data", &format!("../{data}/oda")];
    user.run(&named).refused(&["No model was given"]);
}

#[test]
fn a_hangup_stops_a_server_in_good_order_unless_it_runs_under_nohup() {
    let user = User::demo();
    let mut server = user.start(&["serve", "--listen", "127.0.0.1:0"]);
    server.until("listening on");
    assert_eq!(server.signal(Signal::HUP), Some(0));

    let oda = user.command(&["chat"]);
    let mut nohup = Command::new("nohup");
    nohup.arg(oda.get_program()).args(oda.get_args()).current_dir(user.path("work"));
    nohup.env_clear().envs(oda.get_envs().filter_map(|(name, value)| Some((name, value?))));
    nohup.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut chat = Running::spawn(nohup);
    chat.send("/usage").until("have used");
    chat.nudge(Signal::HUP);
    chat.send("/plan Tidy up").until("leave plan mode?");
    assert_eq!(chat.finish(), Some(0));
}
