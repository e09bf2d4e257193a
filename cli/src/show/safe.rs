//! Text from models, tools, files and errors, made unable to steer a terminal.

use std::borrow::Cow;

/// Controls (C0, DEL and C1), and the characters that reorder or break a line unseen.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its lines and tabs, and every other control spelled out, as in `\u001b`. JSON
/// keeps its meaning.
pub(crate) fn text(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c| c != '\n' && c != '\t' && is_control(c);
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) { shown += &format!("\\u{:04x}", u32::from(c)) } else { shown.push(c) }
    }
    shown.into()
}

/// Like [`text`], on one line.
pub(crate) fn line(lines: &str) -> String {
    let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
    text(&lines.collect::<Vec<_>>().join(" ")).replace('\t', " ")
}

/// `value` as one line of JSON.
pub(crate) fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(text(&serde_json::to_string(value)?).into_owned())
}
