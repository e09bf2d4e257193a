//! Changes to files in older encodings, and to line endings alone.

use std::fs;

use serde_json::json;

use super::{Bench, assert_fails};

#[tokio::test]
async fn an_edit_never_splits_a_character_of_an_older_encoding() {
    let cases: [(&[u8], &str); 8] = [
        (b"\x95\x5c\n", "\\"),         // 表 in Shift-JIS
        (b"\xb1\x83\x41BC\n", "ABC"),  // ｱア, of one byte and of two
        (b"\xd6\xd0\x81\x40\n", "@"),  // 中丂 in GBK
        (b"\xb3\x5c\xa5\x5cn", "\\n"), // 許功 in Big5
        (b"\x81\x30\x81\x37\n", "7"),  // four bytes of GB18030
        (b"\x8c\x63\n", "c"),          // 똠 in EUC-KR
        (b"\x88\xc3\xa9\n", "é"),      // UTF-8 only by chance
        (b"\x1b$BF|K\\\x1b(B\n", "K"), // 日本 in ISO-2022-JP
    ];
    for (content, old_text) in cases {
        let bench = Bench::with(&[]);
        let path = bench.put("a", content);
        assert_fails(bench.edit("a", old_text, "/").await, "middle of a character");
        assert_eq!(fs::read(path).unwrap(), content);
    }
}

#[tokio::test]
async fn whole_characters_beside_those_of_an_older_encoding_are_edited() {
    let bench = Bench::with(&[]);
    let path = bench.put("a", b"\x95\x5c\\a \x93\xfa\\b caf\xe9 \\c");
    let all = json!({ "path": "a", "old_text": "\\", "new_text": "/", "replace_all": true });
    let said = bench.call("edit_file", all).await.unwrap();
    assert!(said.contains("in 3 places") && said.contains("1 more were left alone"), "{said}");
    assert_eq!(fs::read(path).unwrap(), b"\x95\x5c/a \x93\xfa/b caf\xe9 /c");
}

#[tokio::test]
async fn a_write_that_would_change_nothing_says_why_and_asks_nobody() {
    for (held, words) in [
        ("a\nb\n", "already holds"),
        ("a\r\nb\r\n", "set line_endings"),
        ("a\nb\r\n", "set line_endings"),
        ("\u{feff}a\nb\n", "its encoding"),
    ] {
        let (bench, write) =
            (Bench::with(&[("a", held)]), json!({ "path": "a", "content": "a\nb\n" }));
        assert_fails(bench.preview("write_file", write.clone()).await, words);
        assert!(bench.call("write_file", write).await.unwrap().contains(words));
        assert_eq!(bench.get("a"), held);
    }
}

#[tokio::test]
async fn a_write_converts_line_endings_when_told_to_and_its_diff_shows_that() {
    for (held, content, endings, written, shown) in [
        ("a\r\n", "a\n", Some("lf"), "a\n", "-a␍\n+a\n"),
        ("a\nb\r\n", "a\nb\n", Some("crlf"), "a\r\nb\r\n", "-a\n+a␍\n b␍\n"),
        ("a\n", "\u{feff}a\n", None, "\u{feff}a\n", "-a\n+\\ufeffa\n"),
    ] {
        let bench = Bench::with(&[("a", held)]);
        let write = json!({ "path": "a", "content": content, "line_endings": endings });
        assert_fails(bench.call("write_file", write.clone()).await, "you have not read");
        bench.read("a").await.unwrap();
        let diff = bench.preview("write_file", write.clone()).await.unwrap().diff.unwrap();
        assert!(diff.ends_with(shown), "{diff}");
        bench.call("write_file", write).await.unwrap();
        assert_eq!(bench.get("a"), written);
    }
}

#[tokio::test]
async fn utf_32_is_not_taken_for_utf_16() {
    let (bench, content) = (Bench::with(&[]), b"\xff\xfe\0\0x\0\0\0");
    let path = bench.put("a", content);
    assert_fails(bench.edit("a", "x", "yy").await, "binary");
    assert_eq!(fs::read(path).unwrap(), content);
}
