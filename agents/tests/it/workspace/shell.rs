//! Commands, where they need no sandbox.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use oda_chat::Access;
use serde_json::json;

use super::{Bench, assert_fails, assert_passes, context_in};

/// Cargo sets this for every test, so it stands for a secret of the runtime's.
pub(super) const SECRET: &str = "CARGO_MANIFEST_DIR";

/// Runs for an hour in a grandchild, which holds the pipe `life` open.
const LINGER: &str = "(trap '' TERM; exec sleep 3600 >life) & wait";

/// Waits until the lingering command runs.
async fn started(bench: &Bench) -> File {
    let life = bench.root.join("life");
    tokio::task::spawn_blocking(|| File::open(life)).await.unwrap().unwrap()
}

/// Returns only once every process that held `life` has ended.
async fn ended(mut life: File) {
    let reading = tokio::task::spawn_blocking(move || life.read(&mut [0]));
    assert_eq!(reading.await.unwrap().unwrap(), 0);
}

pub(super) async fn drop_a_running_call(access: Access) {
    let bench = Bench::new(access);
    bench.fifo("life");
    let life = tokio::select! {
        result = bench.run(LINGER) => panic!("the command ended: {result:?}"),
        life = started(&bench) => life,
    };
    ended(life).await;
}

/// Runs `test` again in a process that plays the runtime, and kills that process.
pub(super) async fn kill_the_runtime(test: &str, access: Access) {
    const WORKSPACE: &str = "ODA_TEST_WORKSPACE";
    let mut bench = Bench::new(access);
    if let Some(workspace) = std::env::var_os(WORKSPACE) {
        bench.context = context_in(Some(workspace.as_ref()), access);
        std::fs::remove_dir_all(&bench.outside).unwrap();
        panic!("the command ended: {:?}", bench.run(LINGER).await);
    }
    bench.fifo("life");
    let mut runtime = Command::new(std::env::current_exe().unwrap())
        .args([test, "--include-ignored"])
        .env(WORKSPACE, &bench.root)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let life = started(&bench).await;
    runtime.kill().unwrap();
    runtime.wait().unwrap();
    ended(life).await;
}

#[tokio::test]
async fn a_command_gives_its_output_errors_and_exit_code() {
    let bench = Bench::new(Access::Full);
    let output = bench.run("pwd; echo two >&2; cat; echo three").await.unwrap();
    assert_eq!(output, format!("{}\ntwo\nthree\n", bench.root.display()));
    assert_eq!(bench.run("true").await.unwrap(), "[Done, with no output.]");
    assert_eq!(bench.run("printf no; exit 3").await.unwrap_err(), "no\n[Exit code 3.]");
    assert_eq!(bench.run("kill -9 $$").await.unwrap_err(), "[Ended by signal 9.]");
}

#[tokio::test]
async fn an_unconfined_command_gets_only_the_variables_that_it_is_given_by_name() {
    let mut bench = Bench::new(Access::Full);
    assert!(!bench.run("env").await.unwrap().contains(SECRET));
    bench.shell = bench.shell.pass_env(SECRET);
    assert!(bench.run("env").await.unwrap().contains(SECRET));
}

#[tokio::test]
async fn a_flood_of_output_keeps_its_head_and_tail() {
    let bench = Bench::new(Access::Full);
    let output = bench.run("echo head; head -c 50000000 /dev/zero; echo tail").await.unwrap();
    assert!(output.starts_with("head\n") && output.ends_with("tail\n"));
    assert!(output.contains(&format!("[{} bytes were dropped here.]", 50_000_010 - (2 << 20))));
    assert!(output.len() < 3 << 20);
}

#[tokio::test]
async fn a_command_past_its_own_time_limit_is_ended() {
    let bench = Bench::new(Access::Full);
    let arguments = json!({ "command": "sleep 3600", "timeout_seconds": 1 });
    assert_fails(bench.call("shell", arguments).await, "timed out");
}

#[tokio::test]
async fn the_output_so_far_outlives_a_call_that_is_dropped() {
    let bench = Bench::new(Access::Full);
    bench.fifo("life");
    // The pipe holds less than this, so the first lines have been read once it is written.
    let command = format!("echo SO-FAR; echo wrong >&2; head -c 1500000 /dev/zero; {LINGER}");
    tokio::select! {
        result = bench.run(&command) => panic!("the command ended: {result:?}"),
        _ = started(&bench) => {}
    }
    assert!(bench.context.partial.take().unwrap().starts_with("SO-FAR\nwrong\n"));
}

#[tokio::test]
async fn what_a_command_leaves_running_ends_with_it() {
    let bench = Bench::new(Access::Full);
    bench.fifo("life");
    let (ran, life) =
        tokio::join!(bench.run("exec 3>life; sleep 3600 & echo left"), started(&bench));
    assert_eq!(ran.unwrap(), "left\n");
    ended(life).await;
}

#[tokio::test]
async fn a_dropped_call_ends_the_whole_process_group() {
    drop_a_running_call(Access::Full).await;
}

#[tokio::test]
async fn an_unconfined_command_ends_when_the_runtime_is_killed() {
    kill_the_runtime("an_unconfined_command_ends_when_the_runtime_is_killed", Access::Full).await;
}

#[tokio::test]
async fn a_workspace_that_contains_the_home_folder_warns_of_each_command() {
    let mut bench = Bench::new(Access::Workspace);
    let home = std::env::home_dir().unwrap();
    for workspace in [&home, Path::new("/")] {
        bench.context = context_in(Some(workspace), Access::Workspace);
        let preview = bench.preview("shell", json!({ "command": "true" })).await.unwrap();
        let warning = preview.warning.unwrap();
        assert!(warning.contains("home folder") && warning.contains("unconfined"), "{warning}");
    }
    bench.context.access = Access::Full;
    assert_eq!(bench.preview("shell", json!({ "command": "true" })).await.unwrap().warning, None);
}

#[tokio::test]
async fn without_bubblewrap_each_command_warns_and_then_runs_unconfined() {
    const NO_PROGRAMS: &str = "/no-programs";
    if std::env::var_os("PATH").is_none_or(|path| path != NO_PROGRAMS) {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.env("PATH", NO_PROGRAMS);
        return assert_passes(again, "without_bubblewrap_each_command_warns");
    }
    let bench = Bench::new(Access::Workspace);
    let preview = bench.preview("shell", json!({ "command": "true" })).await.unwrap();
    assert!(preview.warning.unwrap().contains("will run unconfined"));
    bench.run("echo out >../outside").await.unwrap();
    assert_eq!(bench.get("../outside"), "out\n");
}
