//! Writing the JSON of a request's messages.

use std::ops::Range;

use oda_chat::Written;

/// A shorter text is not worth taking out of its entry.
const LONG_BYTES: usize = 256;

/// JSON that follows what earlier requests have written.
pub(crate) struct Writer {
    pub(crate) json: Vec<u8>,
    /// The long texts in it.
    pub(crate) written: Vec<Written>,
    /// How many bytes came before it.
    start: usize,
    /// Whether it starts a list.
    is_first: bool,
}

impl Writer {
    pub(crate) fn new(start: usize, is_first: bool, capacity: usize) -> Self {
        Self { json: Vec::with_capacity(capacity), written: Vec::new(), start, is_first }
    }

    /// The offset of the next byte, counting what came before.
    pub(crate) fn position(&self) -> usize {
        self.start + self.json.len()
    }

    pub(crate) fn raw(&mut self, json: &str) -> &mut Self {
        self.json.extend_from_slice(json.as_bytes());
        self
    }

    /// Writes JSON that an entry holds.
    pub(crate) fn value(&mut self, json: &str) -> &mut Self {
        let start = self.position();
        self.raw(json).note(json, start..start + json.len(), false);
        self
    }

    pub(crate) fn string(&mut self, text: &str) -> &mut Self {
        self.paragraphs([text])
    }

    /// Writes one string, with a blank line between the texts.
    pub(crate) fn paragraphs<'a>(&mut self, texts: impl IntoIterator<Item = &'a str>) -> &mut Self {
        self.raw("\"\"");
        for (index, text) in texts.into_iter().enumerate() {
            if index > 0 {
                self.extend_string("\n\n");
            }
            self.extend_string(text);
        }
        self
    }

    /// Adds to the string that was just written.
    pub(crate) fn extend_string(&mut self, text: &str) {
        // The escaped text comes in quotes. The first takes the place of a byte, which is put back.
        let (start, at) = (self.position() - 1, self.json.len() - 2);
        let covered = self.json[at];
        self.json.truncate(at);
        json_escape_simd::escape_into(text, &mut self.json);
        self.json[at] = covered;
        self.note(text, start..self.position() - 1, true);
    }

    /// Starts the next item of the array that is open.
    pub(crate) fn item(&mut self, json: &str) -> &mut Self {
        if !self.json.last().map_or(self.is_first, |last| *last == b'[') {
            self.json.push(b',');
        }
        self.raw(json)
    }

    /// Writes `,"name":"value"` if there is a value.
    pub(crate) fn optional(&mut self, name: &str, value: Option<&str>) -> &mut Self {
        match value {
            Some(value) => self.raw(",\"").raw(name).raw("\":").string(value),
            None => self,
        }
    }

    fn note(&mut self, text: &str, json: Range<usize>, is_escaped: bool) {
        if text.len() >= LONG_BYTES {
            let address = text.as_ptr().addr()..text.as_ptr().addr() + text.len();
            self.written.push(Written { address, json, is_escaped });
        }
    }
}
