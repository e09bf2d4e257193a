//! Shared text, and the few ways in which the rules read it.

/// Text that events, histories and requests share without copying.
pub type Text = std::sync::Arc<str>;

/// `text` without white space, zero-width characters or a byte-order mark around it.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    })
}

/// The first words of `text`, on one line.
pub(crate) fn first_words(text: &str) -> Text {
    const TITLE_BYTES: usize = 60;
    let text = text.trim_start();
    let start = &text[..text.floor_char_boundary(TITLE_BYTES)];
    let line = start.split(char::is_control).next().unwrap_or_default();
    let cut_in_a_word = line.len() == start.len() && start.len() < text.len();
    let words = line.rsplit_once(' ').filter(|_| cut_in_a_word).map_or(line, |(words, _)| words);
    words.trim_end().into()
}
