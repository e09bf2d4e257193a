//! Shared text, and the few ways in which the rules read it.

/// Text that events, histories and requests share without copying.
pub type Text = std::sync::Arc<str>;

/// Whether `c` takes no room on a screen, as a byte-order mark or a zero-width space.
pub(crate) fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{34f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{feff}')
}

/// `text` without white space or invisible characters around it.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c))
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
