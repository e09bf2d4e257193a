//! What a sandboxed command can and cannot do. Every target is the test's own.

use std::fs;
use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use oda_chat::Access;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;

use super::shell::{SECRET, drop_a_running_call, kill_the_runtime};
use super::{Bench, assert_fails, assert_passes};

pub(super) async fn sandboxed(files: &[(&str, &str)]) -> Bench {
    let bench = Bench::with(files);
    let preview = bench.preview("shell", json!({ "command": "true" })).await.unwrap();
    assert_eq!(preview.warning, None);
    bench
}

pub(super) async fn assert_each_fails(bench: &Bench, commands: &[&str]) {
    bench.run("true").await.unwrap();
    for command in commands {
        let result = bench.run(command).await;
        assert!(
            result.as_ref().is_err_and(|text| !text.contains("bwrap")),
            "{command}: {result:?}"
        );
    }
}

/// No lock stops root, so root runs `test` again as the user nobody. Says whether it did.
pub(super) fn again_as_nobody(test: &str) -> bool {
    if !rustix::process::geteuid().is_root() {
        return false;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    let tests = folder.path().join("tests");
    let mut copy = Command::new("cp");
    assert!(copy.args([&std::env::current_exe().unwrap(), &tests]).status().unwrap().success());
    let mut again = Command::new(tests);
    again.uid(65534).gid(65534).current_dir("/").env("HOME", "/nonexistent");
    assert_passes(again, test);
    true
}

pub(super) fn python(code: &str) -> String {
    format!("/usr/bin/python3 -c \"from socket import *; {code}\"")
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_writes_only_in_the_workspace_and_a_private_temporary_folder() {
    let bench = sandboxed(&[("../secret", "secret")]).await;
    bench.link("link", "../secret");
    let output = bench.run("cat; echo a >/tmp/a && mv /tmp/a a && echo b >$TMPDIR/b && pwd").await;
    assert_eq!(output.unwrap().trim(), bench.root.to_str().unwrap());
    assert_eq!(bench.get("a"), "a\n");
    assert_each_fails(&bench, &["cat /tmp/b", "cat ../secret", "cat link", "touch ../new"]).await;
    assert_eq!(
        bench.run("test -w /usr || test -w /etc || test -w ~ || echo no").await.unwrap(),
        "no\n"
    );
    assert_eq!(bench.run("echo $#\ncat <<END\n'\"\nEND").await.unwrap(), "0\n'\"\n");
    assert_eq!(bench.run("exit 7").await.unwrap_err(), "[Exit code 7.]");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_granted_folder_is_readable_but_for_the_store_in_it() {
    let mut bench =
        sandboxed(&[("../common/a", "a"), ("../common/data/chats", ""), ("../b", "")]).await;
    bench.shell =
        bench.shell.readable(bench.outside.join("common")).readable(bench.root.join("env"));
    bench.protect(&["../common/data"], &[]);
    assert_eq!(bench.run("cat ../common/a && ln -s .. env").await.unwrap(), "a");
    assert_each_fails(&bench, &["touch ../common/a", "cat ../common/data/chats", "cat ../b"]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn toolchains_are_readable_and_their_credentials_are_not() {
    if std::env::var_os("CARGO_HOME")
        .is_none_or(|home| !home.to_string_lossy().ends_with("made-up"))
    {
        let home = Bench::with(&[("made-up/bin/tool", "tool"), ("made-up/credentials.toml", "")]);
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.env("CARGO_HOME", home.root.join("made-up"));
        return assert_passes(again, "toolchains_are_readable");
    }
    let mut bench = sandboxed(&[]).await;
    assert_eq!(bench.run("cat $CARGO_HOME/bin/tool").await.unwrap(), "tool");
    assert_each_fails(&bench, &["cat $CARGO_HOME/credentials.toml", "touch $CARGO_HOME/bin/a"])
        .await;
    bench.shell = bench.shell.readable(std::env::var_os("CARGO_HOME").unwrap());
    assert_each_fails(&bench, &["cat $CARGO_HOME/credentials.toml"]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_sees_no_variable_or_process_of_the_runtimes() {
    let mut bench = sandboxed(&[]).await;
    let environments = "cat /proc/[0-9]*/environ; true";
    let seen = bench.run(environments).await.unwrap();
    assert!(seen.contains("PATH=") && !seen.contains(SECRET));
    let programs = bench.run("readlink /proc/[0-9]*/exe; true").await.unwrap();
    assert!(!programs.contains(std::env::current_exe().unwrap().to_str().unwrap()));
    bench.shell = bench.shell.pass_env(SECRET);
    assert!(bench.run(environments).await.unwrap().contains(SECRET));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_network_is_out_of_reach_until_it_is_granted() {
    let mut bench = sandboxed(&[]).await;
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();
    let connect = format!("echo >/dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
    let send = format!("echo >/dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port());

    assert_fails(bench.run(&connect).await, "refused");
    bench.run(&send).await.unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);

    bench.shell = bench.shell.network(true);
    bench.run(&format!("{connect} && {send}")).await.unwrap();
    udp.set_nonblocking(false).unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap(), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_store_and_the_team_file_are_protected_inside_the_workspace() {
    let mut bench = sandboxed(&[("a/data/chats", "secret"), ("b/c/team.toml", "team")]).await;
    bench.protect(&["a/data"], &["b/c/team.toml"]);
    fs::hard_link(bench.root.join("a/data/chats"), bench.root.join("chats")).unwrap();
    fs::hard_link(bench.root.join("b/c/team.toml"), bench.root.join("team")).unwrap();
    let attempts = [
        "cat a/data/chats",
        "cat chats",
        "touch a/data/new",
        "mv a moved",
        "echo >b/c/team.toml",
        "echo >team",
        "rm b/c/team.toml",
        "ln b/c/team.toml b/c/twin",
        "mv b/c b/moved",
        "mv b moved",
        "umount b/c/team.toml",
        "unshare --user true",
    ];
    assert_each_fails(&bench, &attempts).await;
    assert_eq!(bench.run("touch a/new b/c/new && cat b/c/team.toml").await.unwrap(), "team");
}

#[tokio::test]
#[ignore = "needs bubblewrap and git"]
async fn git_commits_but_its_hooks_and_settings_stay() {
    let mut bench = sandboxed(&[(".gitignore", "deep\nsplit\n")]).await;
    bench.context.access = Access::Full;
    let init = "git init -q && git init -q deep/er && rm -r deep/er/.git/hooks \
        && git init -q --separate-git-dir deep/bare split && git init -q --bare .git/modules/a/b";
    bench.run(init).await.unwrap();
    bench.context.access = Access::Workspace;

    let commit = "git add . && git -c user.name=a -c user.email=a@example.com commit -m first";
    bench.run(commit).await.unwrap();
    let attempts = [
        "git config core.fsmonitor run",
        "touch .git/hooks/pre-commit",
        "mv .git/hooks .git/moved",
        "mv .git moved",
        "echo .. >.git/commondir",
        "echo >.git/modules/a/b/config",
        "echo >deep/er/.git/config",
        "mkdir -p deep/er/.git/hooks; touch deep/er/.git/hooks/pre-commit",
        "mv deep moved",
        "echo >split/.git",
        "echo >deep/bare/config",
    ];
    assert_each_fails(&bench, &attempts).await;
    assert!(!bench.has(".git/commondir"));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn hooks_behind_a_link_stay_and_so_does_the_link() {
    let bench = sandboxed(&[(".git/config", ""), ("scripts/pre-commit", "old")]).await;
    bench.link(".git/hooks", "../scripts");
    assert_each_fails(&bench, &["echo >scripts/pre-commit"]).await;
    assert_fails(bench.run("rm .git/hooks && mkdir .git/hooks").await, "was undone");
    assert_eq!(bench.get(".git/hooks/pre-commit"), "old");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn locking_a_folder_does_not_unprotect_what_is_in_it() {
    if again_as_nobody("locking_a_folder_does_not_unprotect") {
        return;
    }
    let settings = ["a/.git/config", "a/.git/modules/b/config"];
    let bench = sandboxed(&settings.map(|path| (path, "old"))).await;
    for (folder, mode) in [("a", 0o600), ("a", 0o300), ("a/.git", 0), ("a/.git/modules", 0o300)] {
        let path = bench.root.join(folder);
        let locked = fs::Permissions::from_mode(mode);
        fs::set_permissions(&path, locked).unwrap();
        let _ = bench.run(&format!("chmod 755 {folder}; tee {}", settings.join(" "))).await;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        assert_eq!(settings.map(|path| bench.get(path)), ["old", "old"], "{folder} {mode:o}");
    }
    assert_fails(bench.run("echo >a/.git/commondir; chmod 0 a/.git a").await, "was undone");
    assert!(!bench.has("a/.git/commondir"));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_command_gets_no_file_that_the_runtime_has_open() {
    let mut bench = sandboxed(&[]).await;
    let open = fs::File::open(bench.put("../secret", "secret")).unwrap();
    let inherited = rustix::io::dup(open).unwrap();
    let read = format!("cat <&{}", inherited.as_raw_fd());
    assert_ne!(bench.run(&read).await, Ok("secret".to_owned()));
    bench.context.access = Access::Full;
    assert_eq!(bench.run(&read).await.unwrap(), "secret");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_folder_that_turns_into_a_link_meanwhile_lets_no_command_out() {
    let bench = sandboxed(&[
        ("a/.git/config", ""),
        ("../out/.git/config", ""),
        ("../out/secret", "secret"),
    ])
    .await;
    bench.link("b", "../out");
    let (a, b) = (bench.root.join("a"), bench.root.join("b"));
    let (_running, stopped) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_micros(500)) == Err(RecvTimeoutError::Timeout) {
            let _ = renameat_with(CWD, &a, CWD, &b, RenameFlags::EXCHANGE);
        }
    });
    for _ in 0..100 {
        let (Ok(said) | Err(said)) = bench.run("cat ../out/secret a/secret b/secret").await;
        assert!(!said.starts_with("secret") && !said.contains("\nsecret"), "{said}");
    }
    assert!(!bench.has("../out/.git/hooks"));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_repository_is_protected_however_late_it_appears() {
    let bench = sandboxed(&[("a/b/file", "")]).await;
    // Only a folder that has been still for a while is remembered between commands.
    tokio::time::sleep(Duration::from_secs(4)).await;
    bench.run("true").await.unwrap();
    bench.put("a/b/.git/config", "");
    assert_each_fails(&bench, &["echo >a/b/.git/config"]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_workspace_cannot_be_made_a_repository_even_as_another_command_ends() {
    let bench = sandboxed(&[]).await;
    bench.fifo("go");
    bench.fifo("ready");
    let slow = bench.run("echo >ready; cat go; mkdir -p .git/hooks");
    let quick = async {
        bench.run("cat ready").await.unwrap();
        tokio::fs::write(bench.root.join("go"), "").await.unwrap();
    };
    assert_fails(tokio::join!(slow, quick).0, "Read-only");
    assert!(!bench.has(".git"));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_dropped_call_ends_all_that_runs_in_its_sandbox() {
    sandboxed(&[]).await;
    drop_a_running_call(Access::Workspace).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_sandbox_ends_when_the_runtime_is_killed() {
    sandboxed(&[]).await;
    kill_the_runtime("a_sandbox_ends_when_the_runtime_is_killed", Access::Workspace).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn the_links_that_lead_to_the_team_file_and_the_store_stay() {
    let mut bench = sandboxed(&[("real/team.toml", "team"), ("../data/chats", "")]).await;
    bench.link("folder", "real");
    bench.link("team.toml", "folder/team.toml");
    bench.link("data", "../data");
    bench.protect(&["data"], &["team.toml"]);
    for command in ["rm team.toml; echo >team.toml", "ln -sfn . folder", "rm data; mkdir data"] {
        assert_fails(bench.run(command).await, "was undone");
        assert_eq!(bench.get("team.toml"), "team");
        assert!(bench.has("data/chats"));
    }
}
