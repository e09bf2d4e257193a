//! Finding the text that is most like one that an edit did not find.

use rustc_hash::FxHashMap;
use unicode_normalization::char::{decompose_compatible, is_combining_mark};

use super::text::{ByteRange, TextFile};

/// A larger file is not searched for a similar text.
const COMPARED_BYTES: usize = 4 << 20;
/// The most that is shown of a similar text, and of the rest of its line on either side.
const SHOWN_BYTES: usize = 4000;
const MARGIN_BYTES: usize = 200;

/// Emits what `character` is compared as: without case, accents, spacing or typographic forms.
fn fold(character: char, mut emit: impl FnMut(char)) {
    decompose_compatible(character, |part| match part {
        '\u{2018}'..='\u{201b}' | '\u{2032}' | '\u{2bc}' => emit('\''),
        '\u{201c}'..='\u{201f}' | '«' | '»' => emit('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => emit('-'),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
        _ if part.is_whitespace() || is_combining_mark(part) => {}
        _ => part.to_lowercase().for_each(&mut emit),
    });
}

pub(crate) fn folded(text: &str) -> String {
    let mut all = String::new();
    text.chars().for_each(|character| fold(character, |part| all.push(part)));
    all
}

/// Sentences that show the part of `file` which is most like `wanted`, if any is much like it.
pub(crate) fn similar_text(file: &TextFile, wanted: &str) -> Option<String> {
    let text = (file.body().len() <= COMPARED_BYTES).then(|| file.text().replace("\r\n", "\n"))?;
    let place = closest(&text, wanted)?;
    let line_start = text[..place.start].rfind('\n').map_or(0, |at| at + 1);
    let line_end = text[place.end..].find('\n').map_or(text.len(), |at| place.end + at);
    let start = text.ceil_char_boundary(line_start.max(place.start.saturating_sub(MARGIN_BYTES)));
    let end = line_end.min(place.end + MARGIN_BYTES).min(start + SHOWN_BYTES);
    let shown = &text[start..text.floor_char_boundary(end)];

    let line = 1 + text[..start].matches('\n').count();
    let mut hint = format!("The closest text is at line {line}:\n{shown}\n");
    for (owner, has, lacks) in [("The file", shown, wanted), ("old_text", wanted, shown)] {
        if let Some(odd) = has.chars().find(|c| is_easily_missed(*c) && !lacks.contains(*c)) {
            let (name, code) = (odd.escape_debug(), u32::from(odd));
            hint += &format!("{owner} has {name} (U+{code:04X}) there, and the other does not.\n");
        }
    }
    Some(hint)
}

/// Whether `character` is invisible, or passes for another one.
fn is_easily_missed(character: char) -> bool {
    let differs = || !folded(&character.to_string()).chars().eq(character.to_lowercase());
    character == '\t' || !character.is_ascii() && differs()
}

/// The stretch of `text` that shares most trigrams with `wanted`, if that is at least half.
fn closest(text: &str, wanted: &str) -> Option<ByteRange> {
    let wanted: Vec<_> = folded(wanted).chars().collect();
    let (mut characters, mut offsets) = (Vec::new(), Vec::new());
    for (offset, character) in text.char_indices() {
        fold(character, |part| {
            characters.push(part);
            offsets.push(offset);
        });
    }
    let gram = wanted.len().clamp(1, 3);
    let width = wanted.windows(gram).len();
    // How many more of each trigram `wanted` has than the sliding window.
    let mut lacking = FxHashMap::<&[char], isize>::default();
    wanted.windows(gram).for_each(|trigram| *lacking.entry(trigram).or_default() += 1);
    let trigram = |at: usize| &characters[at..at + gram];
    let (mut shared, mut most, mut best) = (0, 0, 0);
    for at in 0..characters.windows(gram).len() {
        if let Some(count) = at.checked_sub(width).and_then(|left| lacking.get_mut(trigram(left))) {
            *count += 1;
            shared -= usize::from(*count > 0);
        }
        if let Some(count) = lacking.get_mut(trigram(at)) {
            shared += usize::from(*count > 0);
            *count -= 1;
        }
        if shared > most {
            (most, best) = (shared, at);
        }
    }
    if most == 0 || most * 2 < width {
        return None;
    }
    let first =
        ((best + 1).saturating_sub(width)..=best).find(|at| lacking.contains_key(trigram(*at)))?;
    Some(offsets[first]..offsets[best + gram - 1])
}
