//! Repairs for the invalid JSON that servers' own libraries write.

use std::fmt::Write;

/// `bytes` with the faults mended that leave no doubt about what was meant.
///
/// - In a string, invalid UTF-8 and half a surrogate pair become U+FFFD. A control character, or a
///   backslash that starts no escape, stands for itself.
/// - `NaN`, `Infinity` and numbers that overflow become strings.
/// - A byte-order mark or a stray byte between values becomes a space.
pub(super) fn repair(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let (mut rest, mut json, mut in_string) = (&*text, String::with_capacity(text.len()), false);
    while let Some(next) = rest.chars().next() {
        let mut taken = next.len_utf8();
        match next {
            '"' => {
                in_string = !in_string;
                json.push(next);
            }
            '\\' if in_string => taken = escape(rest, &mut json),
            _ if in_string && next < ' ' => drop(write!(json, "\\u{:04x}", u32::from(next))),
            _ if in_string => json.push(next),
            _ if is_in_word(next) => {
                let word = rest.split(|c| !is_in_word(c)).next().unwrap_or(rest);
                let is_not_finite = word.parse::<f64>().is_ok_and(|number| !number.is_finite());
                let quote = if is_not_finite { "\"" } else { "" };
                json.extend([quote, word, quote]);
                taken = word.len();
            }
            '!'..='~' => json.push(next),
            _ => json.push(' '),
        }
        rest = &rest[taken..];
    }
    json
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.')
}

/// Adds the escape that `text` starts with to `json`, and gives its length in `text`.
fn escape(text: &str, json: &mut String) -> usize {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
    };
    let (valid, length) = match (unit(0), unit(6)) {
        (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => (&text[..12], 12),
        (Some(0xD800..0xE000), _) => ("\u{FFFD}", 6),
        (Some(_), _) => (&text[..6], 6),
        _ if text[1..].starts_with(['"', '\\', '/', 'b', 'f', 'n', 'r', 't']) => (&text[..2], 2),
        _ => ("\\\\", 1),
    };
    json.push_str(valid);
    length
}
