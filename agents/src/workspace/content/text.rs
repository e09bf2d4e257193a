//! Text files as people save them: with a byte-order mark, in UTF-16, with CRLF line endings.

use std::time::{Duration, Instant};

use encoding_rs::{UTF_16BE, UTF_16LE};
use memchr::memmem;
use similar::{Algorithm, DiffTag};

/// After this long, comparing two texts settles for a coarser answer.
pub(crate) const DIFF_TIME: Duration = Duration::from_secs(1);

/// How a file's text is stored, as its first bytes tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// UTF-8, or an older encoding that extends ASCII.
    Plain,
    MarkedUtf8,
    Utf16Le,
    Utf16Be,
}

/// How much of a file's start is looked at to tell what it is.
pub(crate) const SNIFFED_BYTES: usize = 8192;

impl Encoding {
    /// The encoding of the file that starts with `bytes`, unless it is binary.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        match bytes {
            // UTF-32's mark starts as UTF-16's does.
            [0xff, 0xfe, 0, 0, ..] => None,
            [0xff, 0xfe, ..] => Some(Self::Utf16Le),
            [0xfe, 0xff, ..] => Some(Self::Utf16Be),
            _ if bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0) => None,
            [0xef, 0xbb, 0xbf, ..] => Some(Self::MarkedUtf8),
            _ => Some(Self::Plain),
        }
    }

    /// What a reader should know of it.
    pub(crate) fn description(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::MarkedUtf8 => Some("a byte-order mark"),
            Self::Utf16Le | Self::Utf16Be => Some("a byte-order mark and UTF-16 encoding"),
        }
    }
}

/// A text file that can be changed in one place and saved with every other byte as it was.
pub(crate) struct TextFile {
    pub(super) encoding: Encoding,
    body: Vec<u8>,
}

impl TextFile {
    /// The text in `bytes`, unless they are binary.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let encoding = Encoding::of(bytes)?;
        let utf16 = |order: &'static encoding_rs::Encoding| {
            order.decode_without_bom_handling_and_without_replacement(&bytes[2..])
        };
        let body = match encoding {
            Encoding::Plain => bytes.to_vec(),
            Encoding::MarkedUtf8 => bytes[3..].to_vec(),
            Encoding::Utf16Le => utf16(UTF_16LE)?.into_owned().into(),
            Encoding::Utf16Be => utf16(UTF_16BE)?.into_owned().into(),
        };
        Some(Self { encoding, body })
    }

    /// Like [`TextFile::decode`], but takes binary bytes as they are.
    pub(crate) fn decode_or_raw(bytes: &[u8]) -> Self {
        Self::decode(bytes)
            .unwrap_or_else(|| Self { encoding: Encoding::Plain, body: bytes.into() })
    }

    /// The text without its byte-order mark, and UTF-16 as UTF-8.
    pub(crate) fn body(&self) -> &[u8] {
        &self.body
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let utf16 = |bytes: fn(u16) -> [u8; 2]| {
            [0xfeff].into_iter().chain(self.text().encode_utf16()).flat_map(bytes).collect()
        };
        match self.encoding {
            Encoding::Plain => self.body.clone(),
            Encoding::MarkedUtf8 => ["\u{feff}".as_bytes(), &self.body].concat(),
            Encoding::Utf16Le => utf16(u16::to_le_bytes),
            Encoding::Utf16Be => utf16(u16::to_be_bytes),
        }
    }

    pub(crate) fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    pub(crate) fn is_unicode(&self) -> bool {
        str::from_utf8(&self.body).is_ok()
    }

    /// Whether it has lines that end in CRLF, and no other line feed or carriage return.
    pub(crate) fn is_all_crlf(&self) -> bool {
        let crlf = memmem::find_iter(&self.body, "\r\n").count();
        crlf > 0 && 2 * crlf == memchr::memchr2_iter(b'\r', b'\n', &self.body).count()
    }

    /// `text` in this file's encoding. A reader is not shown line endings, so each line that stays
    /// keeps its own, and a new one gets the ending that is in use at its place.
    pub(crate) fn rewritten(&self, text: &str) -> Self {
        let text = match self.encoding {
            Encoding::Plain => text,
            _ => text.trim_start_matches('\u{feff}'),
        };
        if memmem::find(&self.body, b"\r\n").is_none() {
            return Self { encoding: self.encoding, body: text.into() };
        }
        let stored = self.text();
        let shown = stored.replace("\r\n", "\n");
        let [stored, shown, new] =
            [&*stored, &shown, text].map(|text| Vec::from_iter(text.split_inclusive('\n')));
        let deadline = Some(Instant::now() + DIFF_TIME);
        let mut body = String::with_capacity(text.len());
        for part in similar::capture_diff_slices_deadline(Algorithm::Myers, &shown, &new, deadline)
        {
            let up_to_here = &stored[..stored.len().min(part.old_range().start + 1)];
            let ended = up_to_here.iter().rfind(|line| line.ends_with('\n'));
            body += &match part.tag() {
                DiffTag::Equal => stored[part.old_range()].concat(),
                _ if ended.is_some_and(|line| line.ends_with("\r\n")) => {
                    new[part.new_range()].concat().replace("\r\n", "\n").replace('\n', "\r\n")
                }
                _ => new[part.new_range()].concat(),
            };
        }
        Self { encoding: self.encoding, body: body.into() }
    }

    /// This file with every line ending in `ending`.
    pub(crate) fn with_line_ending(&self, ending: &str) -> Self {
        let body = self.text().replace("\r\n", "\n").replace('\n', ending).into();
        Self { encoding: self.encoding, body }
    }

    /// Where `wanted` stands, whichever line endings it and the file have. Places may overlap.
    pub(crate) fn find(&self, wanted: &str) -> Vec<ByteRange> {
        let mut plain = Vec::with_capacity(self.body.len());
        // The offsets in `plain` of the line feeds that lost a carriage return.
        let mut returns = Vec::new();
        let mut copied = 0;
        for at in memmem::find_iter(&self.body, "\r\n") {
            plain.extend_from_slice(&self.body[copied..at]);
            returns.push(plain.len());
            copied = at + 1;
        }
        plain.extend_from_slice(&self.body[copied..]);
        let in_body = |offset| offset + returns.partition_point(|at| *at < offset);

        let wanted = wanted.replace("\r\n", "\n");
        let finder = memmem::Finder::new(&wanted);
        let next = |from: usize| Some(from + finder.find(plain.get(from..)?)?);
        std::iter::successors(next(0), |start| next(start + 1))
            .take(MAX_PLACES + 1)
            .map(|start| in_body(start)..in_body(start + wanted.len()))
            .collect()
    }

    /// The number of the line that holds the byte at `offset`.
    pub(crate) fn line_at(&self, offset: usize) -> usize {
        1 + memchr::memchr_iter(b'\n', &self.body[..offset]).count()
    }

    /// This file with `text` in each of `places` that overlaps no earlier one, with the line ending
    /// that is in use there.
    pub(crate) fn replaced(&self, places: &[ByteRange], text: &str) -> (Self, Vec<Replacement>) {
        let with_lf = text.replace("\r\n", "\n");
        let with_crlf = with_lf.replace('\n', "\r\n");
        let last_line_end = memchr::memrchr(b'\n', &self.body).unwrap_or(0);
        let (mut body, mut copied, mut made) = (Vec::new(), 0, Vec::new());
        for place in places {
            if place.start < copied {
                continue;
            }
            let from = place.start.min(last_line_end);
            let line_end =
                from + memchr::memchr(b'\n', &self.body[from..=last_line_end]).unwrap_or(0);
            let crlf = self.body[..=line_end].ends_with(b"\r\n");
            body.extend_from_slice(&self.body[copied..place.start]);
            let start = body.len();
            body.extend_from_slice(if crlf { &with_crlf } else { &with_lf }.as_bytes());
            copied = place.end;
            made.push(Replacement { old: place.clone(), new: start..body.len() });
        }
        body.extend_from_slice(&self.body[copied..]);
        (Self { encoding: self.encoding, body }, made)
    }
}

/// Where a text stood before an edit, and where the one that took its place stands after it.
pub(crate) struct Replacement {
    pub(crate) old: ByteRange,
    pub(crate) new: ByteRange,
}

/// A range of bytes in a [`TextFile`].
pub(crate) type ByteRange = std::ops::Range<usize>;

/// [`TextFile::find`] stops at one more than this.
pub(crate) const MAX_PLACES: usize = 10_000;
