//! Keeping an edit from splitting a character of an older East Asian encoding.
//!
//! In Shift-JIS, GBK, GB18030, Big5, EUC-KR and ISO-2022-JP, part of a character can be a byte that
//! is ASCII by itself. A file does not say which encoding it has, so an edit must be safe in all.

use memchr::memmem;

use super::text::{ByteRange, TextFile};

/// No lower byte is ever the second of a pair.
const LOWEST_TRAIL_BYTE: u8 = b'0';
const ESCAPE: u8 = 0x1b;

/// Removes the `places` that may start or end inside a character, and returns how many those were.
pub(crate) fn drop_split_characters(file: &TextFile, places: &mut Vec<ByteRange>) -> usize {
    let body = file.body();
    let splits = if !file.is_unicode() {
        splits_pair
    } else if memmem::find(body, b"\x1b$").is_some() {
        splits_escaped_text
    } else {
        return 0;
    };
    places.extract_if(.., |place| splits(body, place.start) || splits(body, place.end)).count()
}

/// Whether the byte at `offset` may be the second of a pair.
fn splits_pair(body: &[u8], offset: usize) -> bool {
    let (before, after) = body.split_at(offset);
    // An ASCII byte always ends a character, so pairs can be counted from the last one.
    let run = before.iter().rev().take_while(|byte| !byte.is_ascii());
    match after.first() {
        None | Some(..LOWEST_TRAIL_BYTE) => false,
        Some(0x80..) => run.take(1).count() == 1,
        Some(_) => {
            let run = &before[offset - run.count()..];
            // Only Shift-JIS has characters of one byte above ASCII.
            let leads_in_shift_jis = |byte: &u8| matches!(byte, 0x81..=0x9f | 0xe0..=0xfc);
            run.len() % 2 == 1
                || run.iter().fold(false, |is_open, byte| !is_open && leads_in_shift_jis(byte))
        }
    }
}

/// Whether `offset` is inside an escape of ISO-2022-JP, or in the pairs that follow `ESC $`.
fn splits_escaped_text(body: &[u8], offset: usize) -> bool {
    let last = memchr::memrchr2(ESCAPE, b'\n', &body[..offset]);
    last.is_some_and(|at| matches!(body[at..offset], [ESCAPE, b'$', ..] | [ESCAPE] | [ESCAPE, _]))
}
