//! What the file tools cannot reach.

use std::fs;

use serde_json::json;

use super::{Bench, assert_fails};

#[tokio::test]
async fn no_path_leaves_the_workspace() {
    let bench = Bench::with(&[("../secret", "secret"), ("folder/a", "")]);
    let absolute = bench.outside.join("secret");
    bench.link("up", "..");
    bench.link("relative", "../secret");
    bench.link("absolute", &absolute);
    bench.link("dangling", "../new");
    let paths = ["../secret", "folder/../../secret", "up/secret", "relative", "absolute"];
    for path in paths.into_iter().chain(absolute.to_str()).chain(["dangling", "up/new"]) {
        let search = json!({ "pattern": "secret", "path": path });
        assert_fails(bench.read(path).await, "outside the workspace");
        assert_fails(bench.write(path).await, "outside the workspace");
        assert_fails(bench.edit(path, "secret", "x").await, "outside the workspace");
        assert_fails(bench.call("search", search).await, "outside the workspace");
        assert_fails(bench.call("list_files", json!({ "path": path })).await, "outside");
    }
    assert_fails(bench.write("missing/../../new").await, "does not exist");
    assert_eq!(
        bench.call("search", json!({ "pattern": "sec" })).await.unwrap(),
        "[No matches in the 1 file that was searched.]\n\
         [Skipped what links lead to (give one as path): absolute, dangling, relative, up.]"
    );
    assert_eq!(bench.get("../secret"), "secret");
    assert!(!bench.has("../new"));
}

#[tokio::test]
async fn links_and_absolute_paths_work_inside_the_workspace() {
    let bench = Bench::with(&[("folder/a", "a")]);
    bench.link("link", "folder/a");
    assert_eq!(bench.read(bench.root.join("folder/../link").to_str().unwrap()).await.unwrap(), "a");
    bench.write("link").await.unwrap();
    assert_eq!(bench.get("folder/a"), "changed");
    assert!(bench.root.join("link").is_symlink());
}

#[tokio::test]
async fn the_store_cannot_be_read_or_changed_by_any_name() {
    let mut bench = Bench::with(&[("data/chats", "secret")]);
    bench.protect(&["data"], &[]);
    bench.link("link", "data");
    fs::hard_link(bench.root.join("data/chats"), bench.root.join("twin")).unwrap();
    for path in ["data/chats", "link/chats", "twin", "data/new"] {
        assert_fails(bench.read(path).await, "chat store");
        assert_fails(bench.write(path).await, "chat store");
    }
    assert!(!bench.call("search", json!({ "pattern": "sec" })).await.unwrap().contains("secret"));
    assert_eq!(bench.call("list_files", json!({})).await.unwrap(), "link\ntwin\n");
}

#[tokio::test]
async fn the_team_file_can_be_read_but_not_changed_by_any_name() {
    let mut bench = Bench::with(&[("team.toml", "team")]);
    bench.protect(&[], &["team.toml"]);
    bench.link("link", "team.toml");
    fs::hard_link(bench.root.join("team.toml"), bench.root.join("twin")).unwrap();
    for path in ["team.toml", "./link", "twin"] {
        assert_eq!(bench.read(path).await.unwrap(), "team");
        assert_fails(bench.write(path).await, "protected");
        assert_fails(bench.edit(path, "team", "x").await, "protected");
    }
}

#[tokio::test]
async fn no_hook_or_git_setting_can_be_written() {
    let bench = Bench::with(&[
        ("nested/.git/config", "old"),
        ("split/.git", "gitdir: bare\n"),
        ("split/bare/config", "old"),
        ("nested/scripts/pre-commit", "old"),
    ]);
    bench.link("link", "nested/.git");
    bench.link("nested/.git/hooks", "../scripts");
    for path in [
        ".git",
        ".git/config",
        ".git/hooks/pre-commit",
        ".GIT/config",
        ".g\u{200c}it/config",
        "nested/.git/config",
        "nested/.git/commondir",
        "nested/.git/hooks/pre-commit",
        "link/config",
        "split/.git",
        "split/bare/config",
        "split/bare/hooks/pre-commit",
    ] {
        assert_fails(bench.write(path).await, "git's own");
    }
    assert!(!bench.has(".git"));
    bench.write(".gitignore").await.unwrap();

    fs::hard_link(bench.root.join("nested/.git/config"), bench.root.join("twin")).unwrap();
    bench.read("twin").await.unwrap();
    bench.write("twin").await.unwrap();
    assert_eq!(bench.get("nested/.git/config"), "old");
}

#[tokio::test]
async fn a_bare_repository_can_be_neither_changed_nor_put_together() {
    let bench = Bench::with(&[("a/HEAD", ""), ("a/objects/x", ""), ("a/refs/x", "")]);
    for path in ["b/config", "b/HEAD", "b/objects/x"] {
        bench.write(path).await.unwrap();
    }
    for path in ["a/config", "a/hooks/update", "b/refs/x", "b/commondir"] {
        assert_fails(bench.write(path).await, "git's own");
    }
}
