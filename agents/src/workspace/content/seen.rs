//! Which parts of a file an agent has seen, as the receipts of its earlier calls record them.
//!
//! A receipt names byte ranges of the decoded text, and their hash. So a read hashes only what it
//! shows, and a part counts as seen only while the file still has those bytes in that place.

use std::ops::Range;
use std::path::Path;

use oda_chat::{Receipts, Text};

use super::text::{ByteRange, Replacement};

/// An edit's receipt keeps this many ranges at most. What lies in the rest must be read again.
const MAX_RANGES: usize = 32;

/// The receipt for showing `shown`, which starts at `offset` in the text of a file of `size` bytes.
pub(crate) fn receipt(path: &Path, size: u64, offset: usize, shown: &[u8]) -> Text {
    let (range, sum) = (offset..offset + shown.len(), hash([shown]));
    Receipt { size, sum: &sum, basis: &sum, ranges: vec![range] }.into_text(path)
}

struct Receipt<'a> {
    /// The size of the whole file on disk.
    size: u64,
    /// The hash of the bytes in `ranges`.
    sum: &'a str,
    /// The start of the `sum` of the oldest read or write that this builds on. An edit's result
    /// does not show the text, so its receipt lapses when that one leaves the model's history.
    basis: &'a str,
    ranges: Vec<ByteRange>,
}

impl<'a> Receipt<'a> {
    fn into_text(self, path: &Path) -> Text {
        let Self { size, sum, basis, ranges } = self;
        let ranges: String = ranges.iter().map(|at| format!(" {}-{}", at.start, at.end)).collect();
        format!("{}{size} {sum} {basis:.8}{ranges}", prefix(path)).into()
    }

    fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.split(' ');
        let (size, sum, basis) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        let ranges = words.map(|range| {
            let (start, end) = range.split_once('-')?;
            Some(start.parse().ok()?..end.parse().ok()?)
        });
        Some(Self { size, sum, basis, ranges: ranges.collect::<Option<_>>()? })
    }

    fn matches(&self, text: &[u8]) -> bool {
        let parts: Option<Vec<_>> = self.ranges.iter().map(|at| text.get(at.clone())).collect();
        parts.is_some_and(|parts| hash(parts) == self.sum)
    }
}

/// Sorts `ranges`, and joins those that overlap or touch.
pub(crate) fn merge(ranges: &mut Vec<Range<usize>>) {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}

/// How each receipt for the file at a resolved path starts.
fn prefix(path: &Path) -> String {
    format!("file {:.12} ", hash([path.as_os_str().as_encoded_bytes()]))
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

/// The parts of a file's present text that an agent has seen.
#[derive(Default)]
pub(crate) struct Seen<'a> {
    /// Sorted, with a gap between any two.
    ranges: Vec<ByteRange>,
    basis: Option<&'a str>,
    /// Whether the file is not as the agent last saw it.
    pub(crate) changed: bool,
}

impl<'a> Seen<'a> {
    /// What `receipts` show of `text`, which the file of `size` bytes at `path` holds now.
    pub(crate) fn of(receipts: &'a Receipts, path: &Path, size: u64, text: &[u8]) -> Self {
        let prefix = prefix(path);
        let receipts = receipts.iter().filter_map(|text| text.strip_prefix(&prefix));
        let receipts: Vec<_> = receipts.filter_map(Receipt::parse).collect();
        let resized = receipts.first().is_some_and(|newest| newest.size != size);
        let mut seen = Self { changed: resized, ..Self::default() };
        for receipt in &receipts {
            let is_new = !receipt.ranges.iter().all(|range| seen.covers(range));
            if !is_new || !receipts.iter().any(|other| other.sum.starts_with(receipt.basis)) {
                continue;
            }
            // A receipt with no ranges is never new.
            let start = receipt.ranges[0].start;
            if receipt.matches(text) {
                seen.add(receipt.ranges.iter().cloned());
                seen.basis = Some(receipt.basis);
            } else if !seen.covers(&(start..start + 1)) {
                // An older receipt could match only if someone had undone what the agent saw last.
                seen.changed |= start < text.len();
                break;
            }
        }
        // Text was removed, and nothing shows where.
        if resized && seen.covers(&(0..text.len())) {
            seen.ranges.clear();
        }
        seen
    }

    fn covers(&self, part: &ByteRange) -> bool {
        self.ranges.iter().any(|range| range.start <= part.start && part.end <= range.end)
    }

    fn add(&mut self, ranges: impl Iterator<Item = ByteRange>) {
        self.ranges.extend(ranges.filter(|range| !range.is_empty()));
        merge(&mut self.ranges);
    }

    /// The parts of a text of `length` bytes that have not been seen.
    pub(crate) fn gaps(&self, length: usize) -> Vec<ByteRange> {
        let starts = [0].into_iter().chain(self.ranges.iter().map(|range| range.end));
        let ends = self.ranges.iter().map(|range| range.start).chain([length]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
    }

    /// The receipt for an edit that gave `text`: what was seen before it, and what it put in.
    pub(crate) fn after_edit(
        &self,
        replacements: &[Replacement],
        path: &Path,
        size: u64,
        text: &[u8],
    ) -> Text {
        debug_assert!(replacements.is_sorted_by_key(|made| made.old.start));
        let moved = |offset: usize| {
            let before = replacements.partition_point(|made| made.old.start < offset);
            let last = replacements[..before].last();
            last.map_or(offset, |made| made.new.end + offset.saturating_sub(made.old.end))
        };
        let kept = self.ranges.iter().map(|range| moved(range.start)..moved(range.end));
        let mut after = Seen::default();
        after.add(kept.chain(replacements.iter().map(|made| made.new.clone())));
        after.ranges.truncate(MAX_RANGES);
        let sum = hash(after.ranges.iter().map(|range| &text[range.clone()]));
        let basis = self.basis.unwrap_or(&sum);
        Receipt { size, sum: &sum, basis, ranges: after.ranges }.into_text(path)
    }
}
