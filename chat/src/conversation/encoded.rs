//! A history in the form in which a provider sends it.
//!
//! Each request extends the one before, so its JSON is kept and only new entries are written. To
//! hold each text once, the history then gives up its own copy of the long ones, and notes where in
//! the JSON they are. The few things that need them again, such as a summary, decode them.

use std::any::Any;
use std::ops::Range;

use bytes::Bytes;

use crate::Entry;

/// A smaller piece is joined to the next, so that a request goes out in few system calls.
const PIECE_BYTES: usize = 4 << 10;

/// The JSON of a history's first entries.
#[doc(hidden)]
pub struct Encoded {
    /// How many entries it covers.
    pub entries: usize,
    /// The JSON, in order.
    pub pieces: Vec<Bytes>,
    /// What the provider needs in order to go on from here.
    pub writer: Box<dyn Any + Send + Sync>,
    moved: Vec<Moved>,
}

/// A text that a provider has written, and where.
#[doc(hidden)]
#[derive(Clone)]
pub struct Written {
    /// Where the text is in memory, which tells the entry that it is part of.
    pub address: Range<usize>,
    /// Its place in the whole JSON.
    pub json: Range<usize>,
    /// Whether it is the inside of a string there, and not JSON itself.
    pub is_escaped: bool,
}

/// Part of an entry's text that only the JSON holds.
#[derive(Clone)]
struct Moved {
    entry: usize,
    /// Which of the entry's texts.
    text: usize,
    /// Its offset in that text.
    at: usize,
    json: Range<usize>,
    is_escaped: bool,
}

/// A longer [`Encoded`], and what is left of the entries that it adds.
#[doc(hidden)]
pub struct Extension {
    pub encoded: Encoded,
    pub(super) outline: Vec<Entry>,
}

impl Extension {
    /// Adds `json`, which encodes `entries`, to `before`.
    pub fn new(
        before: Option<&Encoded>,
        entries: &[Entry],
        json: &[u8],
        mut written: Vec<Written>,
        writer: Box<dyn Any + Send + Sync>,
    ) -> Self {
        let (first, pieces, moved) =
            before.map_or((0, &[][..], &[][..]), |it| (it.entries, &it.pieces, &it.moved));
        let (mut pieces, mut moved) = (pieces.to_vec(), moved.to_vec());
        let small = pieces.pop_if(|last| last.len() < PIECE_BYTES).unwrap_or_default();
        pieces.push([&small[..], json].concat().into());

        written.sort_unstable_by_key(|it| it.address.start);
        let mut outline = entries.to_vec();
        for (entry, outline) in (first..).zip(&mut outline) {
            for (index, text) in outline.texts_mut().into_iter().enumerate() {
                let start = text.as_ptr().addr();
                let (mut rest, mut taken) = (String::new(), 0);
                let from = written.partition_point(|it| it.address.start < start);
                for part in
                    written[from..].iter().take_while(|it| it.address.end <= start + text.len())
                {
                    // Entries can share a text, which is then written more than once.
                    let Some(between) = text.get(taken..part.address.start - start) else {
                        continue;
                    };
                    rest += between;
                    let (at, json) = (taken + between.len(), part.json.clone());
                    moved.push(Moved { entry, text: index, at, json, is_escaped: part.is_escaped });
                    taken = part.address.end - start;
                }
                if taken > 0 {
                    *text = (rest + &text[taken..]).into();
                }
            }
        }
        Self { encoded: Encoded { entries: first + entries.len(), pieces, writer, moved }, outline }
    }
}

impl Encoded {
    /// The size of the JSON.
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    /// Puts the long texts back into the entries that they were taken from.
    pub(super) fn restore(&self, outline: &[Entry]) -> Vec<Entry> {
        let ends = self.pieces.iter().scan(0, |end, piece| {
            *end += piece.len();
            Some(*end)
        });
        let (ends, mut entries) = (Vec::from_iter(ends), outline.to_vec());
        for parts in self.moved.chunk_by(|a, b| (a.entry, a.text) == (b.entry, b.text)) {
            let text = entries[parts[0].entry].texts_mut().swap_remove(parts[0].text);
            let mut whole = text.to_string();
            for Moved { at, json, is_escaped, .. } in parts {
                let index = ends.partition_point(|end| *end < json.end);
                let (piece, end) = (&self.pieces[index], ends[index]);
                let json = &piece[piece.len() + json.start - end..][..json.len()];
                let part: Option<String> = match is_escaped {
                    true => serde_json::from_slice(&[b"\"", json, b"\""].concat()).ok(),
                    false => String::from_utf8(json.into()).ok(),
                };
                whole.insert_str(*at, &part.expect("it was written from a text"));
            }
            *text = whole.into();
        }
        entries
    }
}
