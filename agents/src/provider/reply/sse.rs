//! The lines of an event stream, as model servers write them.

/// One line of an event stream.
pub(crate) enum Line<'a> {
    /// Ends an event.
    Blank,
    /// Names an event.
    Event(&'a str),
    Data(&'a str),
    /// A field of llama.cpp's own.
    Error(&'a str),
    /// A comment, or a field that is of no use here.
    Skipped,
    /// No part of the format: perhaps plain JSON.
    Bare(&'a str),
}

impl<'a> Line<'a> {
    pub(crate) fn parse(line: &'a str) -> Self {
        if let Some(data) = line.strip_prefix("data:") {
            return Self::data(data);
        }
        let line = line.trim_start_matches('\u{feff}').trim_ascii();
        match line.split_once(':') {
            None if line.is_empty() => Self::Blank,
            Some(("data", data)) => Self::data(data),
            Some(("event", name)) => Self::Event(name.trim_ascii()),
            Some(("error", error)) => Self::Error(error),
            Some(("" | "id" | "retry", _)) => Self::Skipped,
            _ => Self::Bare(line),
        }
    }

    fn data(data: &'a str) -> Self {
        match data.trim_ascii() {
            data if data.is_empty() || data.starts_with(':') => Self::Skipped,
            data => Self::Data(data),
        }
    }
}
