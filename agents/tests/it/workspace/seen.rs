//! No write loses what the agent has not seen.

use std::fs;
use std::sync::Arc;

use serde_json::json;

use super::files::utf16;
use super::{Bench, assert_fails};

/// Checks that replacing `a` is refused with `words`, before an approval too.
async fn assert_refused(bench: &Bench, words: &str) {
    let before = fs::read(bench.root.join("a")).unwrap();
    assert_fails(bench.preview("write_file", json!({ "path": "a", "content": "x" })).await, words);
    assert_fails(bench.write("a").await, words);
    assert_eq!(fs::read(bench.root.join("a")).unwrap(), before);
}

async fn read_lines(bench: &Bench, offset: usize, limit: usize) {
    let page = json!({ "path": "a", "offset": offset, "limit": limit });
    bench.call("read_file", page).await.unwrap();
}

#[tokio::test]
async fn a_file_is_replaced_only_as_it_was_last_read() {
    let bench = Bench::with(&[("a", "one\ntwo\n"), ("b", "one\ntwo\n"), ("empty", "")]);
    bench.read("b").await.unwrap();
    assert_refused(&bench, "a exists, and you have not read what it holds now in lines 1 to 2")
        .await;
    for (changed, words) in [
        (
            "one\ntwo\nthree\n",
            "since you saw it, and you have not read what it holds now in line 3.",
        ),
        ("zero\none\ntwo\n", "lines 1 to 3."),
        ("one\n", "line 1."),
        ("one\nTWO\n", "has changed"),
    ] {
        let path = bench.put("a", "one\ntwo\n");
        let time = path.metadata().unwrap().modified().unwrap();
        bench.read("a").await.unwrap();
        bench.put("a", changed);
        fs::File::open(path).unwrap().set_modified(time).unwrap();
        assert_refused(&bench, words).await;
    }
    bench.link("link", "a");
    bench.read(bench.root.join("./link").to_str().unwrap()).await.unwrap();
    bench.write("a").await.unwrap();
    bench.write("empty").await.unwrap();
    let root = bench.root.to_str().unwrap();
    assert!(bench.receipts.lock().iter().all(|text| text.len() < 80 && !text.contains(root)));
}

#[tokio::test]
async fn pages_count_together() {
    let text = "один\r\ntwo\r\nthree\r\nfour";
    for content in [text.into(), format!("\u{feff}{text}").into(), utf16(text)] {
        let bench = Bench::with(&[]);
        bench.put("a", content);
        read_lines(&bench, 2, 1).await;
        assert_refused(&bench, "lines 1, 3 to 4.").await;
        read_lines(&bench, 3, 9).await;
        assert_refused(&bench, "line 1.").await;
        read_lines(&bench, 1, 1).await;
        bench.write("a").await.unwrap();
    }
}

#[tokio::test]
async fn a_plain_read_is_not_clipped_and_says_where_to_go_on() {
    let bench = Bench::with(&[("a", &"123456789\n".repeat(8000))]);
    let page = bench.read("a").await.unwrap();
    assert!(page.len() <= oda_chat::Limits::default().tool_result_bytes);
    assert!(page.ends_with("More follows at offset 4951.]"));
    assert_refused(&bench, "lines 4951 to 8000.").await;
    read_lines(&bench, 4951, 9999).await;
    bench.write("a").await.unwrap();
}

#[tokio::test]
async fn what_cannot_be_shown_is_never_replaced() {
    let lone_surrogate = [utf16("a"), vec![0, 0xd8]].concat();
    for (content, words) in [
        (b"tea\ncaf\xe9\n".to_vec(), "Line 2 of a has bytes that are not UTF-8"),
        (b"a\0b".to_vec(), "binary"),
        (b"\x89PNG\r\n\x1a\n\0".to_vec(), "binary"),
        (lone_surrogate, "binary"),
        (vec![b'x'; 3 << 20], "you have not read what it holds now in line 1."),
        (vec![b'\n'; (32 << 20) + 1], "only a command"),
    ] {
        let bench = Bench::with(&[]);
        bench.put("a", content);
        let _ = bench.read("a").await;
        assert_refused(&bench, words).await;
    }
}

#[tokio::test]
async fn a_diff_shows_bytes_that_are_not_utf8_and_changed_line_endings() {
    let bench = Bench::with(&[]);
    let diff = async |old, new| {
        let edit = json!({ "path": "a", "old_text": old, "new_text": new });
        bench.preview("edit_file", edit).await.unwrap().diff.unwrap()
    };
    bench.put("a", b"caf\xe9 noir\n");
    assert!(diff("noir", "lait").await.ends_with("-caf\\xe9 noir\n+caf\\xe9 lait\n"));
    assert_fails(bench.edit("a", "caf\u{fffd}", "tea").await, "either side");
    bench.put("a", "a\nb\r\nc\n");
    assert!(diff("a\nb\nc", "a\nb\nd").await.ends_with(" a\n-b␍\n-c\n+b\n+d\n"));
}

#[tokio::test]
async fn its_own_changes_count_as_seen_until_someone_undoes_them() {
    let bench = Bench::with(&[]);
    let write = |content| bench.call("write_file", json!({ "path": "a", "content": content }));
    for content in ["\u{feff}marked", "", "one\ntwo\n"] {
        write(content).await.unwrap();
    }
    bench.edit("a", "one\n", "").await.unwrap();
    bench.edit("a", "two", "2\n3").await.unwrap();
    for last in ["one\n", "one\nTWO\n", "one\ntwo\nthree\n"] {
        write("one\ntwo\n").await.unwrap();
        write(last).await.unwrap();
        bench.put("a", "\u{feff}one\ntwo\n");
        assert_refused(&bench, "has changed").await;
    }
}

#[tokio::test]
async fn an_edit_does_not_make_the_rest_of_a_file_seen() {
    let bench = Bench::with(&[("a", "one\ntwo\n")]);
    bench.edit("a", "one\n", "1\n").await.unwrap();
    assert_refused(&bench, "line 2.").await;
    bench.read("a").await.unwrap();
    bench.put("a", "1\ntwo\nthe person's\n");
    bench.edit("a", "two", "2\n2.5").await.unwrap();
    assert_refused(&bench, "line 4.").await;
    read_lines(&bench, 4, 1).await;
    bench.write("a").await.unwrap();
}

#[tokio::test]
async fn an_edit_stands_for_a_read_only_while_the_model_has_that_read() {
    let bench = Bench::with(&[("a", "one\ntwo\n")]);
    bench.read("a").await.unwrap();
    bench.edit("a", "one", "1").await.unwrap();
    bench.edit("a", "two", "2").await.unwrap();
    bench.receipts.lock().remove(0);
    assert_refused(&bench, "lines 1 to 2.").await;
}

#[tokio::test]
async fn a_file_may_come_or_go_meanwhile_and_a_write_may_be_repeated() {
    let bench = Bench::with(&[]);
    bench.preview("write_file", json!({ "path": "a", "content": "changed" })).await.unwrap();
    let path = bench.put("a", "the person's");
    assert_refused(&bench, "a exists").await;
    bench.read("a").await.unwrap();
    fs::remove_file(path).unwrap();
    assert!(bench.write("a").await.unwrap().starts_with("Created"));
    bench.receipts.lock().clear();
    assert!(bench.write("a").await.unwrap().contains("already holds"));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_agents_that_read_the_same_text_only_one_replaces_it() {
    let bench = Arc::new(Bench::with(&[("a", "old")]));
    bench.read("a").await.unwrap();
    let mut writes = tokio::task::JoinSet::new();
    for n in 0..16 {
        let (tool, context) = (bench.tool("write_file"), bench.next_context());
        let arguments = json!({ "path": "a", "content": n.to_string() }).to_string();
        writes.spawn(async move { tool.call(&arguments, &context).await.ok().map(|_| n) });
    }
    let written: Vec<_> = writes.join_all().await.into_iter().flatten().collect();
    assert_eq!(written, [bench.get("a").parse::<i32>().unwrap()]);
}

#[tokio::test]
async fn whatever_the_agent_and_a_person_do_no_unseen_line_is_lost() {
    let mut replaced = 0;
    for seed in 0..40 {
        let (mut random, bench) = (fastrand::Rng::with_seed(seed), Bench::with(&[("a", "<>\n")]));
        let mut shown = String::new();
        for turn in 0..30 {
            let before = bench.get("a");
            let mut lines: Vec<_> = before.split_inclusive('\n').collect();
            let (at, new) = (random.usize(..lines.len()), format!("<{turn}>\n"));
            match random.u8(..6) {
                0 => {
                    let removed = random.usize(..2);
                    lines.splice(at..at + removed, [new.as_str()]);
                    bench.put("a", lines.concat());
                }
                1 | 2 => {
                    let page = json!({ "path": "a", "offset": at + 1, "limit": random.u8(1..4) });
                    shown += &bench.call("read_file", page).await.unwrap();
                }
                3 => {
                    let both = format!("{}{new}", lines[at]);
                    bench.edit("a", lines[at], &both).await.unwrap();
                    shown += &both;
                }
                _ => {
                    let content = format!("{new}<{turn}b>\n");
                    let write = json!({ "path": "a", "content": content });
                    if bench.call("write_file", write).await.is_ok() {
                        assert!(lines.iter().all(|line| shown.contains(line)), "seed {seed}");
                        shown += &content;
                        replaced += 1;
                    }
                }
            }
        }
    }
    assert!(replaced > 40, "{replaced}");
}

#[tokio::test]
async fn pages_fit_a_small_window_and_add_up_to_a_whole_read() {
    let text = ["short\r\n".repeat(300), "世界é".repeat(900), "\r\nlast".into()].concat();
    for (content, room) in [(text.clone().into_bytes(), 512), (utf16(&text), 4096)] {
        let mut bench = Bench::with(&[]);
        bench.context.result_bytes = room;
        bench.put("a", content);
        let (mut next, mut shown) = (Some(json!({ "path": "a" })), String::new());
        while let Some(arguments) = next {
            assert_refused(&bench, "you have not read").await;
            let page = bench.call("read_file", arguments).await.unwrap();
            assert!(page.len() <= room, "{page}");
            shown += page.split('[').next().unwrap();
            let number =
                |name| page.split_once(name)?.1.split([' ', '.']).next()?.parse::<u32>().ok();
            next = number("at offset ").map(|offset| {
                json!({ "path": "a", "offset": offset, "skip_bytes": number("skip_bytes ") })
            });
        }
        assert_eq!(shown.replace(['\r', '\n'], ""), text.replace("\r\n", ""));
        bench.write("a").await.unwrap();
    }
    let mut bench = Bench::with(&[]);
    bench.context.result_bytes = 1000;
    bench.put("a", [0xe9; 5000]);
    assert!(bench.read("a").await.unwrap().len() <= 1000);
}

#[tokio::test]
async fn an_approved_diff_stands_for_a_read_only_while_it_shows_all_that_is_lost() {
    let mut bench = Bench::with(&[("a", "one\ntwo\n")]);
    let diff =
        "--- a/a\n+++ b/a\n@@ -1,2 +1 @@\n-one\n-two\n+changed\n\\ No newline at end of file\n";
    bench.context.approved_diff = Some(diff.into());
    for other in [&b"one\ntwo\nmine\n"[..], b"one\r\ntwo\n", b"one\ntwo\xe9\n"] {
        bench.put("a", other);
        assert_refused(&bench, "Nothing was changed").await;
    }
    bench.put("a", "one\ntwo\n");
    bench.write("a").await.unwrap();
    assert_eq!(bench.get("a"), "changed");
}
