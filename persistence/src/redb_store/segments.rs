//! The table `segments`: how logs are laid out so that redb's pages fill.
//!
//! redb gives a row that outgrows a page a power of two of them, and leaves the rest of a page empty
//! if the next row does not fit. So a segment is stored in small parts. And a log that grows a step
//! at a time would compress badly, so new records are joined to a last segment that is still small.

use std::iter::Peekable;
use std::ops::Bound::{Excluded, Included};

use redb::CursorMut;

use super::codec::{Put, Reader};
use super::fault::fault;
use super::overlay::LogDelta;
use super::tables::{Raw, Rows, Scan, Table, add_checksum, checked, key};
use crate::segment::{self, Page};
use crate::{LogId, StoreError};

/// Four such rows fill a page.
const PART_BYTES: usize = 970;

/// A last segment with at most this many parts is written again with the records after it.
const JOINED_PARTS: u32 = 4;

/// The records that follow a log's first `position`.
struct Segment {
    position: u64,
    records: Vec<u8>,
}

impl Segment {
    fn decode(stored: &[u8]) -> Result<Self, StoreError> {
        let mut value = Reader(stored);
        Ok(Self { position: value.number()?, records: value.compressed()? })
    }
}

/// Fills `page` from the table.
pub(super) fn read(table: &impl Rows, log: LogId, page: &mut Page) -> Result<(), StoreError> {
    let Some(next) = page.position().checked_add(1) else { return Ok(()) };
    let mut rows = table.under_from(&key::log(log), Included(&key::segment(log, next)))?.peekable();
    let mut stored = Vec::new();
    while !page.is_full() && gather(&mut rows, &mut stored)? {
        let Segment { position, records } = Segment::decode(&stored)?;
        page.extend(position, &records)?;
    }
    Ok(())
}

/// Puts the parts of the next segment together, if there is one.
fn gather(rows: &mut Peekable<Scan<'_>>, stored: &mut Vec<u8>) -> Result<bool, StoreError> {
    let Some(first) = rows.next().transpose()? else { return Ok(false) };
    stored.clear();
    stored.extend_from_slice(first.value()?.0);
    while let Some(row) =
        rows.next_if(|row| row.as_ref().map_or(true, |row| row.key().starts_with(first.key())))
    {
        stored.extend_from_slice(row?.value()?.0);
    }
    Ok(true)
}

/// Adds the new records of `logs`, which come in the order of their ids.
pub(super) fn append<'a>(
    table: &mut Table<'_>,
    logs: impl Iterator<Item = (LogId, &'a LogDelta)>,
) -> Result<(), StoreError> {
    let mut logs = logs.filter(|(_, log)| !log.runs.is_empty()).peekable();
    let mut buffers = Buffers::default();
    while let Some((id, _)) = logs.peek() {
        let past = key::segment(*id, u64::MAX);
        let mut gap = table.upper_bound_mut(Excluded(&past[..])).map_err(fault)?;
        // New trees all go at the table's end, where one cursor packs them without another seek.
        let is_at_end = gap.peek_next().map_err(fault)?.is_none();
        for (id, log) in logs.by_ref().take(if is_at_end { usize::MAX } else { 1 }) {
            buffers.write(&mut gap, id, log)?;
        }
        gap.close().map_err(fault)?;
    }
    Ok(())
}

#[derive(Default)]
struct Buffers {
    records: Vec<u8>,
    stored: Vec<u8>,
    row: Vec<u8>,
}

impl Buffers {
    fn write(
        &mut self,
        gap: &mut CursorMut<'_, Raw, Raw>,
        id: LogId,
        log: &LogDelta,
    ) -> Result<(), StoreError> {
        let length = log.runs[0].0.start;
        let last = if length > 0 { take_if_small(gap, &key::segment(id, length))? } else { None };
        let position = last.as_ref().map_or(length, |last| last.position);
        let runs = log.runs.iter().map(|(_, run)| &run[..]);
        let runs = last.iter().map(|last| &last.records[..]).chain(runs);
        segment::split(position, runs, &mut self.records, |start, end, records| {
            self.stored.clear();
            self.stored.number(start);
            self.stored.compressed(records);
            for (part, bytes) in (0..).zip(self.stored.chunks(PART_BYTES)) {
                let whole = key::part(key::segment(id, end), part);
                let key = if part == 0 { &whole[..key::SEGMENT_BYTES] } else { &whole[..] };
                self.row.clear();
                self.row.extend_from_slice(bytes);
                add_checksum(key, &mut self.row);
                gap.insert_before(key, &self.row[..]).map_err(fault)?;
            }
            Ok(())
        })
    }
}

/// Removes the segment named `name`, which ends at the gap, and gives it, if it is small. One that
/// is damaged is left for its readers to report.
fn take_if_small(
    gap: &mut CursorMut<'_, Raw, Raw>,
    name: &[u8],
) -> Result<Option<Segment>, StoreError> {
    let last = gap.peek_prev().map_err(fault)?.and_then(|(key, _)| {
        let part = key.value().strip_prefix(name)?;
        Some(part.first_chunk().copied().map_or(0, u32::from_be_bytes))
    });
    let Some(last) = last.filter(|last| *last < JOINED_PARTS) else { return Ok(None) };
    let mut parts = Vec::new();
    for _ in 0..=last {
        let Some((key, value)) = gap.prev().map_err(fault)? else { break };
        let bytes = checked(key.value(), value.value()).ok();
        parts.push(bytes.filter(|_| key.value().starts_with(name)).map(|bytes| bytes.0.to_vec()));
    }
    let count = parts.len();
    let stored = parts.into_iter().rev().collect::<Option<Vec<_>>>();
    let segment = stored.and_then(|parts| Segment::decode(&parts.concat()).ok());
    for _ in 0..count {
        match segment {
            Some(_) => gap.remove_next().map_err(fault)?,
            None => gap.next().map_err(fault)?,
        };
    }
    Ok(segment)
}
