//! Cutting text from people, models and servers to a bounded size.

use std::borrow::Cow;

/// Stands where text was left out.
pub(crate) const GAP: &str = "\n[… part left out …]\n";

/// `text` with no line break or control character, cut to `most` characters.
pub(crate) fn one_line(text: &str, most: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty());
    let mut characters = words.flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut line: String = characters.by_ref().take(most).collect();
    line.extend(characters.next().map(|_| '…'));
    line
}

/// The head and tail of `text`, if it is longer than `bytes`.
pub(crate) fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(bytes / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - bytes / 2)..];
    format!("{head}{GAP}{tail}").into()
}

/// The longest name of a tool that every provider takes.
#[cfg(feature = "providers")]
pub(crate) const MAX_NAME_BYTES: usize = 64;

/// `name` cut to `bytes`, with `_` for each character that some provider refuses in a tool's name.
#[cfg(feature = "providers")]
pub(crate) fn portable_name(name: &str, bytes: usize) -> Cow<'_, str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.len() <= bytes && name.chars().all(allowed) {
        return name.into();
    }
    name.chars().map(|c| if allowed(c) { c } else { '_' }).take(bytes).collect()
}
