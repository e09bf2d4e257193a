//! A reply that arrives in pieces.

use super::{Paint, Tone, markdown, safe};

/// What has been streamed of one reply, and how much of that is shown.
#[derive(Default)]
pub(super) struct Stream {
    text: String,
    shown: usize,
    in_fence: bool,
}

impl Stream {
    pub(super) fn has_shown(&self) -> bool {
        self.shown > 0
    }

    /// Takes a piece, and gives what can now be printed for good: on a terminal, whole lines.
    pub(super) fn push(&mut self, piece: &str, paint: Paint) -> String {
        let (old, piece) = (
            self.text.len(),
            if self.text.is_empty() { piece.trim_start_matches(['\r', '\n']) } else { piece },
        );
        self.text += piece;
        let end = match piece.rfind('\n') {
            _ if !paint.terminal => self.text.trim_end().len(),
            Some(newline) => old + newline + 1,
            None => self.shown,
        };
        self.show(end, paint)
    }

    /// Takes the whole reply, and gives the rest of it. None if it is not what was shown so far.
    pub(super) fn finish(&mut self, reply: &str, paint: Paint) -> Option<String> {
        let shown = self.text[..self.shown].trim();
        let rest = match shown {
            "" => reply.trim_start_matches(['\r', '\n']),
            shown => reply.trim_start().strip_prefix(shown)?,
        };
        let blank = &self.text[self.text[..self.shown].trim_end().len()..self.shown];
        let rest = rest.strip_prefix(blank).unwrap_or(rest).trim_end();
        (self.text, self.shown) = (rest.to_owned(), 0);
        Some(self.flush(paint))
    }

    /// The last rows of the line that is still being written.
    pub(super) fn unfinished(&self, paint: Paint) -> Vec<String> {
        let (columns, rows) = paint.size().unwrap_or((80, 24));
        let line = &self.text[self.shown..];
        let line = &line[line.ceil_char_boundary(line.len().saturating_sub(columns * rows / 2))..];
        if line.is_empty() || !paint.terminal { Vec::new() } else { self.rows(line, paint) }
    }

    /// Gives all that has not been shown, and starts afresh.
    pub(super) fn flush(&mut self, paint: Paint) -> String {
        let rest = self.show(self.text.len(), paint);
        *self = Self::default();
        rest
    }

    fn show(&mut self, end: usize, paint: Paint) -> String {
        let text = self.text[self.shown..end].to_owned();
        self.shown = end;
        if !paint.terminal {
            return safe::text(&text).into_owned();
        }
        let mut out = String::new();
        for line in text.lines() {
            let is_fence = line.trim_start().starts_with("```");
            self.in_fence ^= is_fence;
            let rows =
                if is_fence { vec![paint.tone(Tone::Faint, line)] } else { self.rows(line, paint) };
            out += &(rows.join("\n") + "\n");
        }
        out
    }

    fn rows(&self, line: &str, paint: Paint) -> Vec<String> {
        if self.in_fence {
            return vec![paint.tone(Tone::Accent, line)];
        }
        // On its own, an indented line of a list would be read as code.
        let words = line.trim_start_matches(' ');
        let indent = " ".repeat((line.len() - words.len()).min(12));
        let rows = markdown::render(words, paint, indent.len());
        rows.iter().map(|row| format!("{indent}{row}")).collect()
    }
}
