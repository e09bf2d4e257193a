//! The table `segments`: how logs are laid out so that redb's pages fill.
//!
//! redb gives a row that outgrows a page a power of two of them, and leaves the rest of a page empty
//! if the next row does not fit. So a segment is stored in small parts. And a log that grows a step
//! at a time would compress badly, so new records are joined to a last segment that is still small.

use std::iter::Peekable;
use std::ops::Bound::{Included, Unbounded};

use super::codec::{Put, Reader, malformed};
use super::fault::fault;
use super::overlay::LogDelta;
use super::tables::{Row, Rows, Scan, Table, add_checksum, key, remove};
use crate::segment::{self, Page};
use crate::{LogId, StoreError};

/// Four such rows fill a page.
const PART_BYTES: usize = 960;

/// A last segment of at most this many parts is written again with the records after it.
const JOINED_PARTS: u32 = 4;

/// Where a row belongs: after how many records its segment begins, and which part of it this is.
fn place(row: &Row<'_>) -> Result<(u64, u32), StoreError> {
    let mut key = row.key_after(key::LOG_BYTES);
    Ok((key.ordinal()?, u32::from_be_bytes(key.array()?)))
}

/// The last row of the last segment that begins at or before `position`.
fn last_row<'a>(
    table: &'a impl Rows,
    log: LogId,
    position: u64,
) -> Result<Option<Row<'a>>, StoreError> {
    let (first, last) = (key::part(log, 0, 0), key::part(log, position, u32::MAX));
    table.between(Included(&first), Included(&last))?.next_back().transpose()
}

/// How many records the table holds of `log`. Every part starts with its segment's end.
pub(super) fn length(table: &impl Rows, log: LogId) -> Result<u64, StoreError> {
    last_row(table, log, u64::MAX)?.map_or(Ok(0), |row| row.value()?.number())
}

/// Fills `page` from the table.
pub(super) fn read(table: &impl Rows, log: LogId, page: &mut Page) -> Result<(), StoreError> {
    let start = match page.position() {
        0 => 0,
        position => match last_row(table, log, position)? {
            Some(row) if row.value()?.number()? > position => place(&row)?.0,
            _ => return Ok(()),
        },
    };
    let mut rows =
        table.under_from(&key::log(log), Included(&key::part(log, start, 0)))?.peekable();
    while !page.is_full() && rows.peek().is_some() {
        let (position, records) = next_segment(&mut rows)?;
        page.extend(position, &records)?;
    }
    Ok(())
}

/// Joins and expands the parts of a segment, and gives its position and records.
fn next_segment(rows: &mut Peekable<Scan<'_>>) -> Result<(u64, Vec<u8>), StoreError> {
    let (mut position, mut block) = (None, Vec::new());
    while let Some(row) = rows.next_if(|row| {
        let next = row.as_ref().ok().and_then(|row| place(row).ok());
        next.zip(position).is_none_or(|((next, _), position)| next == position)
    }) {
        let row = row?;
        let mut value = row.value()?;
        value.number()?;
        block.extend_from_slice(value.0);
        position = Some(place(&row)?.0);
    }
    Ok((position.ok_or_else(malformed)?, Reader(&block).compressed()?))
}

/// A log's last segment, which is to be written again.
struct Small {
    position: u64,
    parts: u32,
    records: Vec<u8>,
}

/// One that is damaged is left as it is, for its readers to report.
fn last_if_small(table: &Table<'_>, log: LogId) -> Result<Option<Small>, StoreError> {
    let read = || {
        let last = last_row(table, log, u64::MAX)?.as_ref().map(place).transpose()?;
        let Some((position, part)) = last.filter(|(_, part)| *part < JOINED_PARTS) else {
            return Ok(None);
        };
        let rows = table.under_from(&key::log(log), Included(&key::part(log, position, 0)))?;
        Ok(Some(Small {
            position,
            parts: part + 1,
            records: next_segment(&mut rows.peekable())?.1,
        }))
    };
    match read() {
        Err(StoreError::Damaged(_)) => Ok(None),
        small => small,
    }
}

/// Adds the new records of `logs`, which come in the order of their ids.
pub(super) fn append<'a>(
    table: &mut Table<'_>,
    logs: impl Iterator<Item = (LogId, &'a LogDelta)>,
) -> Result<(), StoreError> {
    let mut logs = logs.filter(|(_, log)| !log.runs.is_empty()).peekable();
    let mut cutter = Cutter::default();
    let last = table.under(&[])?.next_back().transpose()?.map(|row| row.key().to_vec());
    while let Some((id, log)) = logs.next_if(|(id, _)| Some(&key::log(*id)[..]) < last.as_deref()) {
        let small = if log.runs[0].0.start > 0 { last_if_small(table, id)? } else { None };
        let parts = cutter.cut(id, small.as_ref(), log, |key, value| {
            table.insert(key, value).map(drop).map_err(fault)
        })?;
        if let Some(small) = small {
            (parts..small.parts)
                .try_for_each(|part| remove(table, &key::part(id, small.position, part)))?;
        }
    }
    // New trees all go at the table's end, where a cursor packs them without another seek.
    let mut end = table.upper_bound_mut(Unbounded::<&[u8]>).map_err(fault)?;
    for (id, log) in logs {
        cutter.cut(id, None, log, |key, value| end.insert_before(key, value).map_err(fault))?;
    }
    end.close().map_err(fault)
}

/// Buffers for making rows.
#[derive(Default)]
struct Cutter {
    records: Vec<u8>,
    block: Vec<u8>,
    value: Vec<u8>,
}

impl Cutter {
    /// Gives `put` the rows of `small` and `log` together, and says how many its first segment has.
    fn cut(
        &mut self,
        id: LogId,
        small: Option<&Small>,
        log: &LogDelta,
        mut put: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
    ) -> Result<u32, StoreError> {
        let position = small.map_or(log.runs[0].0.start, |small| small.position);
        let runs = small.map(|small| &small.records[..]).into_iter();
        let runs = runs.chain(log.runs.iter().map(|(_, run)| &run[..]));
        let mut first_parts = 0;
        segment::split(position, runs, &mut self.records, |start, end, records| {
            self.block.clear();
            self.block.compressed(records);
            for (part, bytes) in (0..).zip(self.block.chunks(PART_BYTES)) {
                let key = key::part(id, start, part);
                self.value.clear();
                self.value.number(end);
                self.value.extend_from_slice(bytes);
                add_checksum(&key, &mut self.value);
                put(&key, &self.value)?;
                first_parts += u32::from(start == position);
            }
            Ok(())
        })?;
        Ok(first_parts)
    }
}
