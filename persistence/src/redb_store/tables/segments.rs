//! The table `segments`: how logs are laid out so that redb's pages fill.
//!
//! redb gives a row that outgrows a page a power of two of them, and leaves the rest of a page empty
//! if the next row does not fit. So a segment is stored in small parts. And a log that grows a step
//! at a time would compress badly, so new records are joined to a last segment that is still small.

use std::iter::Peekable;
use std::ops::Bound::Included;

use super::key;
use super::rows::{
    NewRows, Row, Rows, Scan, Table, put, put_with_tail, remove, remove_under, unless_damaged,
};
use crate::redb_store::codec::{self, decode, malformed, split};
use crate::segment::{self, Page};
use crate::{LogId, StoreError, TreeId};

/// Four such rows fill a page. Whole segments measured 22% more disk for chats with a slow model.
const PART_BYTES: usize = 960;

/// A last segment of at most this many parts is written again with the records after it.
/// Never doing so measured 24% more disk for chats with a slow model.
const JOINED_PARTS: u32 = 4;

/// Where a row belongs: after how many records its segment begins, and which part of it this is.
fn place(row: &Row<'_>) -> Result<(u64, u32), StoreError> {
    let (position, part) = decode(row.key_after(key::LOG_BYTES))?;
    Ok((u64::from_be_bytes(position), u32::from_be_bytes(part)))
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

/// Replaces the logs of a tree that has lost part of one with a mark, whose key is the tree's alone.
pub(super) fn mark_lost(table: &mut Table<'_>, tree: &[u8]) -> Result<(), StoreError> {
    remove_under(table, tree)?;
    put(table, tree, &())
}

/// Fails if finding nothing of a tree's logs does not mean that there was nothing.
pub(crate) fn check_not_lost(table: &impl Rows, tree: TreeId) -> Result<(), StoreError> {
    match table.has(&key::tree(tree))? {
        true => Err(StoreError::Damaged("a log was on a damaged page".into())),
        false => Ok(()),
    }
}

/// How many records the table holds of `log`. Every part starts with its segment's end.
pub(crate) fn length(table: &impl Rows, log: LogId) -> Result<u64, StoreError> {
    match last_row(table, log, u64::MAX)? {
        Some(row) => decode(row.value()?),
        None => check_not_lost(table, log.tree).map(|()| 0),
    }
}

/// The size of a tree's records before compression, leaving out any that are damaged.
pub(crate) fn bytes(table: &impl Rows, tree: &[u8]) -> Result<u64, StoreError> {
    let mut bytes = 0;
    for row in table.under(tree)? {
        let row = row?;
        if let Ok((_, 0)) = place(&row) {
            bytes += row.value().and_then(decode::<(u64, u64)>).map_or(0, |(_end, length)| length);
        }
    }
    Ok(bytes)
}

/// Fills `page` from the table.
pub(crate) fn read(table: &impl Rows, log: LogId, page: &mut Page) -> Result<(), StoreError> {
    let start = match page.position() {
        0 => 0,
        position => match last_row(table, log, position)? {
            Some(row) if decode::<u64>(row.value()?)? > position => place(&row)?.0,
            Some(_) => return Ok(()),
            None => return check_not_lost(table, log.tree),
        },
    };
    let mut rows =
        table.under_from(&key::log(log), Included(&key::part(log, start, 0)))?.peekable();
    if rows.peek().is_none() {
        return check_not_lost(table, log.tree);
    }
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
        let (_end, part): (u64, _) = split(row.value()?)?;
        block.extend_from_slice(part);
        position = Some(place(&row)?.0);
    }
    Ok((position.ok_or_else(malformed)?, codec::expand(&block)?))
}

/// The position, number of parts and records of the log's last segment, if it is small enough to be rewritten.
fn small_tail(table: &Table<'_>, log: LogId) -> Result<Option<(u64, u32, Vec<u8>)>, StoreError> {
    let last = last_row(table, log, u64::MAX)?.as_ref().map(place).transpose()?;
    let Some((position, last_part)) = last.filter(|(_, part)| *part < JOINED_PARTS) else {
        return Ok(None);
    };
    let rows = table.under_from(&key::log(log), Included(&key::part(log, position, 0)))?;
    let (_, records) = next_segment(&mut rows.peekable())?;
    Ok(Some((position, last_part + 1, records)))
}

/// Adds the runs of records that follow the log's first `position`.
pub(crate) fn append<'a>(
    (table, new): (&mut Table<'_>, &mut NewRows),
    log: LogId,
    position: u64,
    runs: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<(), StoreError> {
    // A damaged tail is left as it is, for its readers to report.
    let tail = if position > 0 { unless_damaged(small_tail(table, log))? } else { None };
    let (position, old_parts, mut records) = tail.unwrap_or((position, 0, Vec::new()));
    records.reserve(runs.clone().map(<[u8]>::len).sum());
    runs.for_each(|run| records.extend_from_slice(run));
    for (start, end, records) in segment::split(position, &records) {
        let (mut parts, block) = (0, codec::compress(records));
        // A row or two among older ones is quicker put in by itself.
        let is_run =
            (start, old_parts) == (0, 0) || block.len() > JOINED_PARTS as usize * PART_BYTES;
        for bytes in block.chunks(PART_BYTES) {
            let key = key::part(log, start, parts);
            match !is_run || (start == position && parts < old_parts) {
                true => put_with_tail(table, &key, &end, bytes)?,
                false => new.put(table, &key, &end, bytes)?,
            }
            parts += 1;
        }
        // The rewritten tail may have fewer parts than the old one.
        for part in (parts..old_parts).filter(|_| start == position) {
            remove(table, &key::part(log, start, part))?;
        }
    }
    Ok(())
}
