//! Listing and searching.

use serde_json::json;

use super::{Bench, assert_fails};

fn project() -> Bench {
    Bench::with(&[
        (".gitignore", "target/\n*.log\n"),
        (".github/ci.yml", "needle\n"),
        ("src/a.rs", "before\nlet needle = (1);\nafter\n"),
        ("src/b.txt", "\u{feff}Needle\r\n"),
        ("src/c.log", "needle\n"),
        ("src/d.bin", "\0needle\n"),
        ("target/e.rs", "needle\n"),
    ])
}

#[tokio::test]
async fn a_listing_is_sorted_and_honours_ignore_files() {
    let bench = project();
    let list = async |arguments| bench.call("list_files", arguments).await.unwrap();
    let all = ".github/\n.github/ci.yml\n.gitignore\nsrc/\nsrc/a.rs\nsrc/b.txt\nsrc/d.bin\n";
    assert_eq!(list(json!({})).await, all);
    bench.put(".git/HEAD", "");
    assert_eq!(list(json!({})).await, all);
    assert_eq!(list(json!({ "depth": 1 })).await, ".github/\n.gitignore\nsrc/\n");
    assert_eq!(list(json!({ "glob": "*.{rs,log}" })).await, "src/a.rs\n");
    assert_eq!(list(json!({ "path": "target" })).await, "target/e.rs\n");
    assert!(list(json!({ "path": "src", "limit": 1 })).await.starts_with("src/a.rs\n[Stopped"));
    assert_fails(bench.call("list_files", json!({ "path": "nope" })).await, "does not exist");
}

#[tokio::test]
async fn a_search_finds_lines_in_text_files_that_are_not_ignored() {
    let bench = project();
    let search = async |arguments| bench.call("search", arguments).await.unwrap();
    let line = "src/a.rs:2:let needle = (1);\n";
    assert_eq!(
        search(json!({ "pattern": "needle" })).await,
        format!(".github/ci.yml:1:needle\n{line}")
    );
    assert_eq!(search(json!({ "pattern": "= (", "literal": true })).await, line);
    assert_eq!(search(json!({ "pattern": "needle", "glob": "*.rs" })).await, line);
    let whole_line = json!({ "pattern": "^needle$", "ignore_case": true, "path": "src" });
    assert_eq!(search(whole_line).await, "src/b.txt:1:Needle\n");
    let around = json!({ "pattern": "needle", "path": "src/a.rs", "context": 1 });
    assert_eq!(search(around).await, format!("src/a.rs-1-before\n{line}src/a.rs-3-after\n"));
    assert_fails(bench.call("search", json!({ "pattern": "(" })).await, "pattern is not valid");
    assert_fails(bench.call("search", json!({ "pattern": "a", "glob": "[" })).await, "glob");
}

#[tokio::test]
async fn a_search_bounds_its_matches_and_their_length() {
    let long = format!("{0}needle{0}", "x".repeat(9000));
    let bench = Bench::with(&[("many", &"hay\n".repeat(500)), ("long", &long)]);
    let many = bench.call("search", json!({ "pattern": "hay" })).await.unwrap();
    assert_eq!(many.lines().count(), 201);
    assert!(many.contains("There are more matches"));
    let long = bench.call("search", json!({ "pattern": "needle" })).await.unwrap();
    assert!(long.contains("needle") && long.len() < 500, "{long}");
}

#[tokio::test]
async fn pipes_do_not_hang_a_walk_even_as_ignore_files() {
    let bench = Bench::with(&[("a", "needle\n"), ("odd/b", "")]);
    for pipe in ["pipe", "odd/.gitignore", ".ignore"] {
        bench.fifo(pipe);
        let found = bench.call("search", json!({ "pattern": "needle" })).await;
        let skipped = if pipe == "pipe" { "" } else { "[Skipped what could not be read: odd.]" };
        assert_eq!(found.unwrap(), format!("a:1:needle\n{skipped}"));
    }
}

#[tokio::test]
async fn a_glob_may_start_at_the_workspace_or_at_the_path() {
    let files = ["pkg/a.py", "pkg/src/b.py", "pkg/[id]/c.ts", "top.py", "#d"];
    let bench = Bench::with(&files.map(|path| (path, "needle\n")));
    let absolute = format!("{}/pkg/*.py", bench.root.display());
    for (path, glob, expected) in [
        ("pkg", "src/*.py", "pkg/src/b.py"),
        ("pkg", "pkg/src/*.py", "pkg/src/b.py"),
        ("./pkg/", "./*.py", "pkg/a.py"),
        ("pkg", "*.py", "pkg/a.py pkg/src/b.py"),
        ("pkg", "!src/**", "pkg/[id]/c.ts pkg/a.py"),
        ("pkg/src", ".", "pkg/src/b.py"),
        (".", "./pkg/*.py", "pkg/a.py"),
        (".", "./*.py", "top.py"),
        (".", "pkg//./*.py", "pkg/a.py"),
        (".", &absolute, "pkg/a.py"),
        (".", "pkg/src/", "pkg/src/b.py"),
        (".", "src", "pkg/src/b.py"),
        (".", "pkg/[id]/*.ts", "pkg/[id]/c.ts"),
        (".", "[ab].py", "pkg/a.py pkg/src/b.py"),
        (".", "#*", "#d"),
    ] {
        let listed = bench.call("list_files", json!({ "path": path, "glob": glob })).await.unwrap();
        assert_eq!(listed.trim().replace('\n', " "), expected, "{glob} in {path}");
        let search = json!({ "pattern": "needle", "path": path, "glob": glob });
        assert_eq!(bench.call("search", search).await.unwrap().replace(":1:needle", ""), listed);
    }
    let above = json!({ "path": "pkg", "glob": "../*.py" });
    assert_fails(bench.call("list_files", above).await, "Give the folder as path");
}

#[tokio::test]
async fn finding_nothing_says_what_was_skipped() {
    let bench = project();
    let search = async |arguments| bench.call("search", arguments).await.unwrap();
    assert_eq!(
        search(json!({ "pattern": "^needle", "glob": "!*.yml" })).await,
        "[No matches in the 3 files that were searched.]\n\
         [Skipped what ignore files name (set include_ignored): src/c.log, target.]\n\
         [Skipped binary files: src/d.bin.]"
    );
    let logs = json!({ "pattern": "needle", "glob": "*.log", "include_ignored": true });
    assert_eq!(search(logs).await, "src/c.log:1:needle\n");
    assert_eq!(
        search(json!({ "pattern": "needle", "path": "src/d.bin" })).await,
        "[No file was searched.]\n[Skipped binary files: src/d.bin.]"
    );
    let unmatched = search(json!({ "pattern": "needle", "glob": "*.rs,*.txt" })).await;
    assert!(unmatched.starts_with("[No file was searched.]\n[Other files do not match the glob"));

    bench.put("old/menu", b"caf\xe9\n");
    let accented = search(json!({ "pattern": "café", "path": "old" })).await;
    assert!(accented.ends_with("files that are not UTF-8: old/menu.]"), "{accented}");
    bench.put("deep/er/still/f.log", "needle\n");
    let deep = search(json!({ "pattern": "needle", "path": "deep" })).await;
    assert!(deep.ends_with("ignore files name (set include_ignored).]"), "{deep}");

    let list = async |arguments| bench.call("list_files", arguments).await.unwrap();
    assert!(list(json!({ "glob": "target/*.rs" })).await.contains("include_ignored): target.]"));
    assert!(list(json!({ "glob": "*.rs", "depth": 1 })).await.contains("down to this depth"));
}
