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
        assert_eq!(found.unwrap(), "a:1:needle\n");
    }
}
