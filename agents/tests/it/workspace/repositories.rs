//! The repositories that a sandboxed command makes, as git then sees them outside.

use std::fs;
use std::process::Command;

use super::sandbox::{again_as_nobody, assert_each_fails, sandboxed};
use super::{Bench, assert_fails};

/// What git, unconfined and in `folder`, prints for `arguments`.
fn git(bench: &Bench, folder: &str, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(arguments).current_dir(bench.root.join(folder)).env("GIT_CONFIG_GLOBAL", "/dev/null");
    String::from_utf8(git.output().unwrap().stdout).unwrap()
}

#[tokio::test]
#[ignore = "needs bubblewrap and git"]
async fn an_ordinary_new_repository_is_left_as_it_is() {
    let bench = sandboxed(&[]).await;
    let make = "git init -q a && cd a && git config user.name Zoë && git config user.email z@a.test \
        && git commit -qm first --allow-empty && git worktree add -q ../b && git clone -q . ../c \
        && git clone -q --mirror . ../d";
    bench.run(make).await.unwrap();
    for folder in ["a", "b", "c", "d"] {
        assert_eq!(git(&bench, folder, &["log", "--format=%an"]), "Zoë\n");
    }
    assert_each_fails(&bench, &["git -C c config a.b c", "touch d/hooks/update"]).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and git"]
async fn a_new_repository_loses_the_hooks_and_settings_that_run_programs() {
    if again_as_nobody("a_new_repository_loses_the_hooks") {
        return;
    }
    let cases = [
        ("git init -q a", "a/.git", ""),
        ("git init -q --bare a", "a", ""),
        ("git init -q --separate-git-dir 'b ' a", "b ", ""),
        (
            "git init -q --bare a; mkdir a/.git; cp a/HEAD a/.git",
            "a",
            "echo .. >a/.git/commondir; rm a/HEAD",
        ),
        ("git init -q a", "a/.git", "chmod 500 a/.git; chmod 100 a"),
        ("git init -q a", "a/.git", "mv a/.git/config c; ln -s ../../c a/.git/config"),
    ];
    for (make, folder, hide) in cases {
        let bench = sandboxed(&[]).await;
        let arm = format!(
            "git config -f '{folder}/config' user.name Ana; touch '{folder}/hooks/pre-commit'; \
             git config -f '{folder}/config' core.fsmonitor run"
        );
        assert_fails(bench.run(&format!("{make}; {arm}; {hide}")).await, "hooks.untrusted");
        assert!(!bench.has(&format!("{folder}/hooks")), "{make}; {hide}");
        assert!(bench.has(&format!("{folder}/hooks.untrusted/pre-commit")));
        assert!(bench.get(&format!("{folder}/config.untrusted")).contains("fsmonitor"));
        let settings = git(&bench, "a", &["config", "--list"]);
        assert!(!settings.contains("fsmonitor"), "{make}; {hide}");
        assert!(settings.contains("user.name=Ana") || hide.contains("ln -s"), "{make}; {hide}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap and git"]
async fn no_spelling_of_a_setting_gets_past() {
    let spellings = [
        "[core] pager = run",
        "[CORE]\n\tPager=run",
        "[user]\n[core]pager = run ;]",
        "[remote \"a\"] [core] pager = run #\"]",
        "[user]\nname = \\\n[core]\nname = a\n[alias]\nname = !run",
        "[include]\npath = ../run",
        "[remote \"a\"]\nurl = ext::run",
    ];
    for spelling in spellings {
        let bench = sandboxed(&[("settings", spelling)]).await;
        assert_fails(bench.run("git init -q a; cat settings >>a/.git/config").await, "untrusted");
        let settings = git(&bench, "a", &["config", "--local", "--list"]);
        assert!(settings.contains("core.bare") && !settings.contains("run"), "{settings}");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_pointer_to_nowhere_is_set_aside() {
    let bench = sandboxed(&[]).await;
    assert_fails(bench.run("mkdir a; echo 'gitdir: ../b' >a/.git").await, ".git.untrusted");
    assert!(!bench.has("a/.git"));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_pointer_gets_nothing_protected_set_aside() {
    let mut bench = sandboxed(&[("b/config", "team")]).await;
    bench.protect(&[], &["b/config"]);
    assert_fails(bench.run("mkdir a; echo 'gitdir: ../b' >a/.git").await, "it is protected");
    assert_eq!(bench.get("b/config"), "team");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn in_a_large_tree_repositories_are_found_wherever_they_appear_or_move() {
    let bench = sandboxed(&[]).await;
    (0..200).for_each(|n| drop(bench.put(&format!("{n}/a/b/file"), "")));
    bench.run("true").await.unwrap();
    fs::create_dir(bench.root.join("7/empty")).unwrap();
    bench.run("true").await.unwrap();

    bench.put("1/a/b/.git/config", "");
    assert_each_fails(&bench, &["echo >1/a/b/.git/config"]).await;
    fs::rename(bench.root.join("2"), bench.root.join("old")).unwrap();
    fs::rename(bench.root.join("1"), bench.root.join("2")).unwrap();
    assert_each_fails(&bench, &["echo >2/a/b/.git/config"]).await;

    let arm = |folder| format!("mkdir -p {folder}/.git/hooks; touch {folder}/.git/hooks/update");
    assert_fails(bench.run(&arm("3/a/b")).await, "3/a/b/.git/hooks");
    assert_fails(bench.run(&arm("old/a/b/new")).await, "old/a/b/new/.git/hooks");
    let _open = fs::File::open(bench.root.join("7/empty")).unwrap();
    assert_fails(bench.run(&format!("rmdir 7/empty; {}", arm("7/empty"))).await, "7/empty/.git");
    // More changes than the kernel's queue holds come first.
    let flood = "(cd 4; seq 20000 | xargs touch)";
    assert_fails(bench.run(&format!("{flood}; {}", arm("5/a/b"))).await, "5/a/b/.git/hooks");
}
