//! `oda load`.

use std::process::Command;

use rustix::process::Signal;

use crate::user::{Running, User, json_lines};

const STUCK: &str = "messages = ['Hi']\nmodel.latency = '1h'\nagents.main = [{ say = 'Hi' }]";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// The served model, `oda serve` on its team file, and the flags that aim at that.
fn serve(user: &User, scenario: &str) -> (Running, Running, String) {
    let line =
        format!("load --scenario {scenario} --serve-model 127.0.0.1:0 --write-team team.toml");
    let mut model = user.start(&words(&line));
    model.until("/v1\n");
    let mut server = user.start(&words("serve --config team.toml --listen 127.0.0.1:0"));
    let url = server.until("\n").replace("listening on", "");
    let token = server.until("\n").replace("token:", "");
    user.write("work/tokens", format!("\u{feff}# One user.\r\n{}\r\n", token.trim()));
    (model, server, format!("load --scenario {scenario} --tokens tokens --target {}", url.trim()))
}

#[test]
fn a_run_prints_its_figures_and_writes_its_page() {
    let user = User::new(&[]);
    let out = user.run(&words("load --chats 3 --cycles 2 --json --report page.html")).ok();
    let [report] = &json_lines(&out)[..] else { panic!("{out}") };
    assert_eq!([&report["steps"], &report["completed"], &report["failed"]], [42, 6, 0]);
    for field in ["wall_s", "cpu_s", "steps_per_s", "cpu_us_per_step", "disk_bytes_per_chat"] {
        assert!(report[field].as_f64() > Some(0.0), "{field} in {out}");
    }
    assert!(std::fs::read_to_string(user.path("work/page.html")).unwrap().contains("<polyline"));
}

#[test]
fn a_missed_threshold_sets_the_exit_code() {
    let ran = User::new(&[]).run(&words("load --chats 2 --latency 5ms --max-p99 step=1ms"));
    assert_eq!(ran.code, Some(3), "{ran:#?}");
    assert!(ran.out.contains("2 completed") && ran.err.contains("p99 of step"), "{ran:#?}");
}

#[test]
fn a_server_is_put_under_a_built_in_scenario_and_once_dead_gives_no_result() {
    let user = User::new(&[]);
    let (_model, server, target) = serve(&user, "cycle");
    let line = format!("{target} --chats 4 --json");
    assert_eq!(json_lines(&user.run(&words(&line)).ok())[0]["steps"], 28);
    drop(server);
    assert_eq!(user.run(&words(&line)).refused(&["Nothing answers at http://127.0.0.1:"]), "");
}

#[test]
fn ctrl_c_deletes_the_chats_that_were_made() {
    let user = User::new(&[]).with_data();
    user.write("work/stuck.toml", STUCK);
    let (_model, _server, target) = serve(&user, "stuck.toml");
    let tester = User::new(&[]);
    tester.write("work/stuck.toml", STUCK);
    tester.write("work/tokens", std::fs::read(user.path("work/tokens")).unwrap());
    let load = tester.start(&words(&format!("{target} --chats 3")));
    let start = std::time::Instant::now();
    while user.chats().len() < 3 {
        assert!(start.elapsed() < crate::user::PATIENCE);
    }
    assert_eq!(load.signal(Signal::INT), Some(130));
    assert_eq!(user.chats().len(), 0);
}

#[test]
fn a_low_limit_on_open_files_is_an_error_and_no_result() {
    let user = User::new(&[]);
    let (_model, _server, target) = serve(&user, "cycle");
    let script = format!("ulimit -n 200; exec \"$0\" {target} --chats 500");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_oda")]).current_dir(user.path("work"));
    let output = shell.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the limit is 200"), "{output:?}");
}

#[test]
fn bad_input_gets_one_line_and_overwrites_nothing() {
    let user = User::new(&[]);
    user.write("work/wrong.toml", "messages = ['Hi']\nthnik = '1s'");
    user.write("work/unscripted.toml", "messages = ['Hi']");
    user.write(
        "work/typo.toml",
        "messages = ['Hi']\nagents.main = [{ say = 'Hi' }]\n[tools.refnd]",
    );
    let cases = [
        ("--scenario typo.toml", "typo.toml, line 3: no step calls `refnd`"),
        ("--rate 9 --duration 1s --ramp 3s", "cannot be longer"),
        ("--scenario long --leave-parked", "never sends /plan"),
        ("--chats 2 --write-team team.toml", "needs --serve-model"),
        ("--scenario wrong.toml", "wrong.toml, line 2: unknown key `thnik`"),
        ("--scenario unscripted.toml", "scripts no agent"),
        ("--scenario cylce", "Give cycle, park, long or a file"),
        ("--chats 0", "no chats to run"),
        ("--rate 0 --duration 1s", "above 0"),
        ("--errors 2", "from 0 to 1"),
        ("--report nowhere/page.html", "cannot be written"),
        ("--serve-model 127.0.0.1:0 --write-team README.md", "was not written by oda load"),
    ];
    for (flags, problem) in cases {
        assert_eq!(user.run(&words(&format!("load {flags}"))).refused(&[problem]), "");
    }
    assert_eq!(std::fs::read(user.path("work/README.md")).unwrap(), b"The lamp is blue.\n");
}
