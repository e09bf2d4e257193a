//! Markdown for a terminal. The source is styled where it stands and only its markers are dropped,
//! so nothing in a plan (a link's target, a comment) is hidden from the person who approves it.

use pulldown_cmark::{Event, Parser, Tag};

use super::{Paint, Tone, safe};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    Text(Tone),
    Code,
    Marker,
}

/// The lines of `source`, styled and wrapped to leave `margin` columns free.
pub(super) fn render(source: &str, paint: Paint, margin: usize) -> Vec<String> {
    let source = safe::text(source);
    let Some((columns, _)) = paint.size() else {
        return source.lines().map(str::to_owned).collect();
    };
    let (looks, mut start, mut rows) = (looks(&source, paint.colour), 0, Vec::new());
    for line in source.split_inclusive('\n') {
        let (text, looks) = (line.trim_end_matches('\n'), &looks[start..]);
        start += line.len();
        let (mut styled, mut at) = (String::new(), 0);
        for run in looks[..text.len()].chunk_by(|a, b| a == b) {
            let piece = &text[at..at + run.len()];
            at += run.len();
            match run[0] {
                Look::Text(tone) => styled += &paint.tone(tone, piece),
                Look::Code => styled += &paint.tone(Tone::Accent, piece),
                Look::Marker => {}
            }
        }
        if looks[..text.len()].contains(&Look::Code) || text.starts_with('|') {
            rows.push(styled);
            continue;
        }
        let indent = " ".repeat(hanging_indent(text).min(columns / 2));
        rows.extend(paint.wrap(&styled, margin, &indent));
    }
    rows
}

/// How each byte of `source` is shown.
fn looks(source: &str, colour: bool) -> Vec<Look> {
    let mut looks = vec![Look::Text(Tone::Plain); source.len()];
    for (event, range) in Parser::new(source).into_offset_iter() {
        let text = &source[range.clone()];
        let run_of = |marker| text.len() - text.trim_start_matches(marker).len();
        let (look, before, after) = match event {
            Event::Start(Tag::CodeBlock(_)) => (Look::Code, 0, 0),
            _ if !colour => continue,
            Event::Start(Tag::Heading { .. }) => {
                let marked = text[run_of('#')..].starts_with(' ');
                (Look::Text(Tone::Strong), if marked { run_of('#') + 1 } else { 0 }, 0)
            }
            Event::Start(Tag::Strong) => (Look::Text(Tone::Strong), 2, 2),
            Event::Start(Tag::Emphasis) => (Look::Text(Tone::Slanted), 1, 1),
            Event::Code(_) => (Look::Text(Tone::Accent), run_of('`'), run_of('`')),
            _ => continue,
        };
        looks[range.clone()].fill(look);
        looks[range.start..range.start + before].fill(Look::Marker);
        looks[range.end - after..range.end].fill(Look::Marker);
    }
    looks
}

/// The columns before the words of a line, a list item's marker included.
fn hanging_indent(line: &str) -> usize {
    let words = line.trim_start_matches(' ');
    let numbered = words.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix(". ");
    let item =
        numbered.or_else(|| ["- ", "* ", "+ "].iter().find_map(|mark| words.strip_prefix(mark)));
    line.len() - item.unwrap_or(words).len()
}
