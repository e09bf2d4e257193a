//! Colour and wrapping, where the output is a terminal.

use std::io::IsTerminal;

use textwrap::{Options, WordSplitter};

use super::safe;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Strong,
    Slanted,
    Faint,
    Accent,
    Notice,
    Good,
    Bad,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Paint {
    pub(crate) terminal: bool,
    pub(crate) colour: bool,
    indent: usize,
}

impl Paint {
    pub(crate) const PLAIN: Self = Self { terminal: false, colour: false, indent: 0 };

    pub(crate) fn of(output: &impl IsTerminal) -> Self {
        let terminal =
            output.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let colour = terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { terminal, colour, indent: 0 }
    }

    /// For text that will be moved to the right.
    pub(crate) fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// The terminal's columns and rows as they are now.
    pub(crate) fn size(self) -> Option<(usize, usize)> {
        let (columns, rows) = self.terminal.then(crossterm::terminal::size)?.ok()?;
        (columns >= 20).then_some((usize::from(columns).saturating_sub(self.indent), rows.into()))
    }

    /// `text` made safe, in a tone. Every escape sequence that Oda prints itself is written here.
    pub(crate) fn tone(self, tone: Tone, text: &str) -> String {
        let text = safe::text(text);
        let code = match tone {
            _ if !self.colour || text.is_empty() => return text.into_owned(),
            Tone::Plain => return text.into_owned(),
            Tone::Strong => 1,
            Tone::Faint => 2,
            Tone::Slanted => 3,
            Tone::Bad => 31,
            Tone::Good => 32,
            Tone::Notice => 33,
            Tone::Accent => 36,
        };
        let lines: Vec<_> =
            text.split('\n').map(|line| format!("\x1b[{code}m{line}\x1b[0m")).collect();
        lines.join("\n")
    }

    /// The rows of `painted`, leaving `margin` columns free. A path or an address stays in one
    /// piece, but scripts that have no spaces are broken anywhere.
    pub(crate) fn wrap(self, painted: &str, margin: usize, hanging: &str) -> Vec<String> {
        let Some((columns, _)) = self.size() else { return vec![painted.to_owned()] };
        let has_wide = painted.chars().any(|c| width(c) > 1);
        let options = Options::new(columns.saturating_sub(margin + 1)).subsequent_indent(hanging);
        let options = options.break_words(has_wide).word_splitter(WordSplitter::NoHyphenation);
        textwrap::wrap(painted, options).into_iter().map(String::from).collect()
    }

    /// As much of `text` as fits on a row with `used` columns taken.
    pub(crate) fn clip(self, text: &str, used: usize) -> String {
        let room = self.size().map_or(160, |(columns, _)| columns).saturating_sub(used + 2).max(10);
        let text = safe::line(&text[..text.floor_char_boundary(8 * room)]);
        let mut taken = 0;
        let overflow = text.char_indices().find(|(_, c)| {
            taken += width(*c);
            taken > room
        });
        overflow.map_or_else(|| text.clone(), |(at, _)| format!("{}…", &text[..at]))
    }
}

fn width(c: char) -> usize {
    textwrap::core::display_width(c.encode_utf8(&mut [0; 4]))
}
