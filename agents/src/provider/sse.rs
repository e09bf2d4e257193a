//! Splits a body into lines, wherever the network split it.

use crate::model::{ModelError, ModelErrorKind};

/// The last event of a Responses stream repeats the whole reply on one line.
pub(super) const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Lines {
    unfinished: Vec<u8>,
    after_cr: bool,
}

impl Lines {
    /// Calls `each` with every line that `bytes` completes. A line ends with LF, CRLF or CR.
    pub(super) fn feed(
        &mut self,
        mut bytes: &[u8],
        mut each: impl FnMut(&str) -> Result<(), ModelError>,
    ) -> Result<(), ModelError> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            if self.unfinished.len() + end.unwrap_or(bytes.len()) > MAX_EVENT_BYTES {
                return Err(too_large());
            }
            let Some(end) = end else {
                self.unfinished.extend_from_slice(bytes);
                break;
            };
            let mut line = &bytes[..end];
            if !self.unfinished.is_empty() {
                self.unfinished.extend_from_slice(line);
                line = &self.unfinished;
            }
            match str::from_utf8(line) {
                Ok(line) => each(line)?,
                Err(_) => each(&String::from_utf8_lossy(line))?,
            }
            self.unfinished.clear();
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        Ok(())
    }

    /// What came after the last line end.
    pub(super) fn rest(&self) -> String {
        String::from_utf8_lossy(&self.unfinished).into_owned()
    }
}

pub(super) fn too_large() -> ModelError {
    let message = format!("sent an event of more than {} MiB", MAX_EVENT_BYTES >> 20);
    ModelError::new(ModelErrorKind::Fatal, message)
}

/// One line of an event stream.
pub(super) enum Line<'a> {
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
    pub(super) fn parse(line: &'a str) -> Self {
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
