//! Calls that are nearly right.

use oda_chat::Access;
use serde_json::json;

use super::{Bench, assert_fails};

#[tokio::test]
async fn a_change_with_an_unknown_argument_is_refused() {
    let bench = Bench::new(Access::Full);
    bench.put("out.txt", "old");
    let edit = json!({ "path": "out.txt", "old_text": "o", "new_text": "", "dry_run": true });
    for (tool, arguments, words) in [
        ("shell", json!({ "command": "rm out.txt", "cwd": "sub" }), "`cwd` (known: command, "),
        ("write_file", json!({ "path": "new", "content": "", "append": true }), "`append`"),
        ("edit_file", edit, "`dry_run`"),
    ] {
        assert_fails(bench.preview(tool, arguments.clone()).await, words);
        assert_fails(bench.call(tool, arguments).await, words);
    }
    assert!(bench.get("out.txt") == "old" && !bench.has("new"));
    let aliased = json!({ "path": "out.txt", "old_string": "old", "new_string": "new" });
    bench.call("edit_file", aliased).await.unwrap();
}

#[tokio::test]
async fn a_read_takes_plain_values_and_says_what_it_ignored() {
    let bench = Bench::with(&[("a", "one\ntwo\n")]);
    let read = async |arguments| bench.call("read_file", arguments).await.unwrap();
    assert!(read(json!({ "path": "a", "offset": "2", "limit": 1.0 })).await.starts_with("two\n["));
    assert!(read(json!({ "path": "a", "tail": 1 })).await.contains("[Unknown argument `tail`"));
    let search = json!({ "pattern": "ONE", "ignore_case": "true" });
    assert_eq!(bench.call("search", search).await.unwrap(), "a:1:one\n");
}

#[tokio::test]
async fn a_path_for_a_shell_or_another_system_is_refused() {
    let bench = Bench::with(&[]);
    for path in [
        "~",
        "~/notes/a.txt",
        "~ada/a.txt",
        "$HOME/a.txt",
        "${dir}/a.txt",
        "%USERPROFILE%/a.txt",
        "C:/notes/a.txt",
        r"src\a.txt",
        "file:///notes/a.txt",
        "a.txt\n",
        " a.txt",
        "\"a b.txt\"",
    ] {
        assert_fails(bench.write(path).await, "Give a plain path");
        assert_fails(bench.read(path).await, "Give a plain path");
        assert_fails(bench.call("list_files", json!({ "path": path })).await, "Give a plain path");
    }
    assert_eq!(bench.root.read_dir().unwrap().count(), 0);
    for path in ["./~/a", "a~", "~lock.txt", "routes/$ID/a", "$id.tsx", "10:30.txt", r"./a\b"] {
        bench.write(path).await.unwrap();
    }
    assert_eq!(bench.read(r"a\b").await.unwrap(), "changed");
    assert_fails(bench.write("~/a").await, "home folder");
}

#[tokio::test]
async fn an_edit_that_nearly_matches_is_shown_what_is_there() {
    let bench = Bench::with(&[]);
    for (there, given, note) in [
        ("it’s", "it's", "The file has ’ (U+2019)"),
        ("say \"hi\"", "say “hi”", "old_text has “ (U+201C)"),
        ("10\u{a0}km", "10 km", "(U+00A0)"),
        ("cafe\u{301} noir", "café noir", "(U+0301)"),
        ("\tif a {\n\t\tb();", "    if a {\n        b();", r"\t (U+0009)"),
        ("total = price * count;  ", "total = price * count;\n", ""),
        ("let timeout = seconds(30);", "let timeout = seconds(60);", ""),
        ("Привет, мир", "привет мир", ""),
    ] {
        let content = format!("first\n{there}\nlast\n").replace('\n', "\r\n");
        bench.put("a", &content);
        let error = bench.edit("a", given, "x").await.unwrap_err();
        assert!(error.contains(&format!("line 2:\n{there}\n")) && error.contains(note), "{error}");
        assert_eq!(bench.get("a"), content);
    }
    for unlike in ["nothing of the kind", "\t"] {
        assert!(!bench.edit("a", unlike, "x").await.unwrap_err().contains("closest"));
    }
    bench.put("a", format!("{0}it’s here{0}", "é".repeat(50_000)));
    let error = bench.edit("a", "it's here", "x").await.unwrap_err();
    assert!(error.contains("it’s here") && error.len() < 1000, "{error}");
}

#[tokio::test]
async fn a_change_that_changes_nothing_says_so() {
    let bench = Bench::with(&[("a", "one\r\ntwo\r\n")]);
    assert_fails(bench.edit("a", "one", "one").await, "Nothing was changed");
    assert_fails(bench.edit("a", "one\r\n", "one\n").await, "Nothing was changed");
    let same = bench.call("write_file", json!({ "path": "a", "content": "one\ntwo\n" })).await;
    assert_eq!(
        same.unwrap(),
        "a differs from this text only in its line endings or its encoding, which a write keeps. Nothing was changed. To convert the line endings, set line_endings."
    );
}

#[tokio::test]
async fn a_path_that_nearly_exists_is_shown_what_is_there() {
    let files = ["README.md", "src/config.yaml", "src/parser.rs", "Ada’s 9\u{202f}AM.txt", "db/x"];
    let mut bench = Bench::with(&files.map(|path| (path, "text")));
    bench.protect(&["db"], &[]);
    for (given, there) in [
        ("readme.md", "README.md"),
        ("README", "README.md"),
        ("src/config.yml", "src/config.yaml"),
        ("src/praser.rs", "src/parser.rs"),
        ("Src/parser.rs", "src/parser.rs"),
        ("parser.rs", "src/parser.rs"),
        ("Ada's 9 AM.txt", "Ada’s 9\u{202f}AM.txt"),
    ] {
        let hint = format!("{given} does not exist. Did you mean {there}?");
        assert_eq!(bench.read(given).await.unwrap_err(), hint);
        assert_eq!(bench.edit(given, "text", "").await.unwrap_err(), hint);
        assert_fails(bench.call("search", json!({ "pattern": "a", "path": given })).await, &hint);
    }
    for unlike in ["src/lexer.rs", "DB", "x"] {
        assert_fails(bench.read(unlike).await, "Check the path");
    }
    assert!(bench.write("Ada's 9 AM.txt").await.unwrap().contains("is another file"));
}
