//! Reading, writing and editing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use oda_chat::{Access, ToolKind};
use serde_json::json;

use super::{Bench, assert_fails, context_in};

pub(super) fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn only_the_reads_are_idempotent() {
    let tools = oda_agents::workspace::tools();
    let traits = tools.iter().map(|t| (&*t.spec().name, t.traits().kind, t.traits().idempotent));
    let expected = [
        ("read_file", ToolKind::Read, true),
        ("write_file", ToolKind::Write, false),
        ("edit_file", ToolKind::Write, false),
        ("list_files", ToolKind::Read, true),
        ("search", ToolKind::Read, true),
        ("shell", ToolKind::Command, false),
    ];
    assert_eq!(traits.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_chat_with_no_workspace_is_told_so() {
    let mut bench = Bench::with(&[]);
    bench.context = context_in(None, Access::Full);
    assert_fails(bench.read("a").await, "no workspace");
    assert_fails(bench.run("true").await, "no workspace");
}

#[tokio::test]
async fn a_file_is_read_whole_or_by_its_lines() {
    let bench = Bench::with(&[("a", "один\n二\nthree"), ("empty", "")]);
    let range = |offset, limit| {
        bench.call("read_file", json!({ "path": "a", "offset": offset, "limit": limit }))
    };
    assert_eq!(bench.read("a").await.unwrap(), "один\n二\nthree");
    assert_eq!(range(2, 1).await.unwrap(), "二\n[Lines 2 to 2. More follows at offset 3.]");
    assert_eq!(range(3, 9).await.unwrap(), "three\n[Lines 3 to 3, where the file ends.]");
    assert_fails(range(9, 1).await, "ends at line 3");
    assert_eq!(bench.read("empty").await.unwrap(), "[The file is empty.]");
}

#[tokio::test]
async fn line_endings_marks_and_binary_files_are_told_apart() {
    let bench = Bench::with(&[("crlf", "a\r\nb\r\n"), ("marked", "\u{feff}a\n"), ("bin", "a\0b")]);
    bench.put("wide", utf16("é\n"));
    bench.put("latin", b"caf\xe9\n");
    let has = |what| format!("[The file has {what}, which edits keep.]");
    assert_eq!(bench.read("crlf").await.unwrap(), format!("a\nb\n{}", has("CRLF line endings")));
    assert_eq!(bench.read("marked").await.unwrap(), format!("a\n{}", has("a byte-order mark")));
    assert!(bench.read("wide").await.unwrap().starts_with("é\n[The file has a byte-order mark"));
    assert!(bench.read("latin").await.unwrap().starts_with("caf\u{fffd}\n[The file is not UTF-8"));
    assert_fails(bench.read("bin").await, "binary file of 3 bytes");
    assert_fails(bench.edit("bin", "a", "c").await, "binary");
}

#[tokio::test]
async fn a_picture_is_given_as_a_file() {
    let bench = Bench::with(&[]);
    let picture = [&b"\x89PNG\r\n\x1a\n"[..], &[0; 10_000]].concat();
    bench.put("plot", &picture);
    let output = bench.output("read_file", json!({ "path": "plot" })).await.unwrap();
    assert_eq!(&*output.files[0].attachment().media_type, "image/png");
    assert_eq!(output.files[0].content()[..], picture);
}

#[tokio::test]
async fn a_huge_file_or_line_is_read_in_part() {
    let lines = format!("{}\n", "x".repeat(1023)).repeat(3000);
    let bench = Bench::with(&[("lines", &lines), ("line", &"x".repeat(3 << 20))]);
    assert!(bench.read("lines").await.unwrap().ends_with("More follows at offset 49.]"));
    let cut = "[Line 1 is cut after 49500 bytes. More follows at offset 1 with skip_bytes 49500.]";
    assert!(bench.read("line").await.unwrap().ends_with(cut));
}

#[tokio::test]
async fn what_is_not_an_ordinary_file_is_refused_at_once() {
    let bench = Bench::with(&[("folder/a", "")]);
    bench.fifo("pipe");
    assert_fails(bench.read("pipe").await, "not an ordinary file");
    assert_fails(bench.write("pipe").await, "not an ordinary file");
    assert_fails(bench.read("pipe/a").await, "pipe/a");
    assert_fails(bench.read("folder").await, "is a folder");
    assert_fails(bench.write(".").await, "is a folder");
    assert_fails(bench.read("missing").await, "does not exist");
    assert_fails(bench.edit("missing", "a", "b").await, "does not exist");
}

#[tokio::test]
async fn a_write_makes_folders_keeps_permissions_and_leaves_nothing_else() {
    let bench = Bench::with(&[]);
    assert_eq!(bench.write("a/b/c").await.unwrap(), "Created a/b/c (7 bytes).");
    let path = bench.put("a/b/c", "old");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o750)).unwrap();
    bench.read("a/b/c").await.unwrap();
    assert_eq!(bench.write("a/b/c").await.unwrap(), "Replaced a/b/c (7 bytes).");
    assert_eq!(bench.get("a/b/c"), "changed");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(fs::read_dir(bench.root.join("a/b")).unwrap().count(), 1);

    fs::set_permissions(&path, fs::Permissions::from_mode(0o440)).unwrap();
    assert_fails(bench.write("a/b/c").await, "read-only");
}

#[tokio::test]
async fn a_cancelled_write_changes_nothing() {
    let bench = Bench::with(&[("a", "old")]);
    bench.read("a").await.unwrap();
    oda_agents::internal::cancellation(&bench.context).cancel();
    assert_fails(bench.write("a").await, "cancelled");
    assert_eq!(bench.get("a"), "old");
    assert_eq!(fs::read_dir(&bench.root).unwrap().count(), 1);
}

#[tokio::test]
async fn an_edit_that_matches_never_or_twice_changes_nothing() {
    let bench = Bench::with(&[("a", "x = 1\ny = 1\nzzz")]);
    assert_fails(bench.edit("a", "= 2", "").await, "was not found");
    assert_fails(bench.edit("a", "= 1", "").await, "2 times in a (lines 1, 2)");
    assert_fails(bench.edit("a", "zz", "").await, "2 times");
    assert_fails(bench.edit("a", "", "b").await, "empty");
    assert_eq!(bench.get("a"), "x = 1\ny = 1\nzzz");

    let all = json!({ "path": "a", "old_text": "1", "new_text": "11", "replace_all": true });
    bench.call("edit_file", all).await.unwrap();
    assert_eq!(bench.get("a"), "x = 11\ny = 11\nzzz");
}

#[tokio::test]
async fn an_edit_keeps_every_other_byte_and_follows_the_line_endings() {
    let bench = Bench::with(&[]);
    let cases: [(&[u8], &[u8]); 6] = [
        (b"a\nb\nc", b"a\nx\ny\nz"),
        (b"a\r\nb\r\nc\r\n", b"a\r\nx\r\ny\r\nz\r\n"),
        (b"a\nb\r\nc\r\nd\n", b"a\nx\r\ny\r\nz\r\nd\n"),
        (b"\xef\xbb\xbfb\nc", b"\xef\xbb\xbfx\ny\nz"),
        (b"\xe9\nb\nc", b"\xe9\nx\ny\nz"),
        (&utf16("é\r\nb\r\nc"), &utf16("é\r\nx\r\ny\r\nz")),
    ];
    for (before, after) in cases {
        let path = bench.put("a", before);
        bench.edit("a", "b\nc", "x\ny\nz").await.unwrap();
        assert_eq!(fs::read(path).unwrap(), after);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn edits_of_one_file_at_once_are_all_kept() {
    let numbered = |word| (0..16).map(|n| format!("{word} {n};\n")).collect::<String>();
    let bench = Arc::new(Bench::with(&[("a", &numbered("old"))]));
    let mut edits = tokio::task::JoinSet::new();
    for n in 0..16 {
        let bench = bench.clone();
        edits.spawn(
            async move { bench.edit("a", &format!("old {n};"), &format!("new {n};")).await },
        );
    }
    edits.join_all().await.into_iter().for_each(|edit| drop(edit.unwrap()));
    assert_eq!(bench.get("a"), numbered("new"));
}

#[tokio::test]
async fn a_preview_shows_the_diff_and_changes_nothing() {
    let bench = Bench::with(&[("a", "one\ntwo\n")]);
    let edit = json!({ "path": "a", "old_text": "two", "new_text": "2" });
    let diff = bench.preview("edit_file", edit).await.unwrap().diff.unwrap();
    assert_eq!(diff, "--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n");
    let write = json!({ "path": "new/b", "content": "b\n" });
    let diff = bench.preview("write_file", write).await.unwrap().diff.unwrap();
    assert_eq!(diff, "--- /dev/null\n+++ b/new/b\n@@ -0,0 +1 @@\n+b\n");
    assert_eq!(bench.get("a"), "one\ntwo\n");
    assert!(!bench.has("new"));
    assert_fails(bench.preview("write_file", json!({ "path": "a" })).await, "content");
}

#[tokio::test]
async fn a_file_that_is_written_anew_keeps_its_line_endings_and_encoding() {
    let bench = Bench::with(&[]);
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let cases = [
        ("\u{feff}a\r\nb\r\n".into(), "\u{feff}a\r\né\r\n".into()),
        (wide("\u{feff}a\r\nb\r\n"), wide("\u{feff}a\r\né\r\n")),
        ("a\nb\r\n".into(), "a\né\r\n".into()),
        ("a\r\nb\n".into(), "a\r\né\n".into()),
    ];
    for (old, new) in cases {
        let (path, write) = (bench.put("a", old), json!({ "path": "a", "content": "a\né\n" }));
        bench.read("a").await.unwrap();
        let diff = bench.preview("write_file", write.clone()).await.unwrap().diff.unwrap();
        assert!(diff.contains("\n a") && diff.contains("\n+é"), "{diff}");
        bench.call("write_file", write).await.unwrap();
        assert_eq!(fs::read(path).unwrap(), new);
    }
}

#[tokio::test]
async fn an_edit_does_not_mix_encodings() {
    let bench = Bench::with(&[]);
    let path = bench.put("a", b"caf\xe9 noir");
    assert_fails(bench.edit("a", "noir", "crème").await, "not UTF-8");
    bench.edit("a", "noir", "au lait").await.unwrap();
    assert_eq!(fs::read(path).unwrap(), b"caf\xe9 au lait");
}
