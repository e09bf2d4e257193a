//! Reading and writing rows, each of which ends with a checksum. Every call to redb is guarded.

use std::ops::Bound;

use redb::{AccessGuard, CursorError, ReadableTable, StorageError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key;
use crate::StoreError;
use crate::redb_store::codec::{checksum, decode, encode};
use crate::redb_store::fault::{self, damaged_page, is_local_damage};

pub(crate) type Raw = &'static [u8];
pub(crate) type Table<'a> = redb::Table<'a, Raw, Raw>;

/// Any damage that redb itself meets is in a page.
fn guard<T>(call: impl FnOnce() -> Result<T, redb::Error>) -> Result<T, StoreError> {
    fault::guard(call).map_err(|error| match error {
        StoreError::Damaged(_) => damaged_page(),
        error => error,
    })
}

fn checked<'a>(key: &[u8], stored: &'a [u8]) -> Result<&'a [u8], StoreError> {
    match stored.split_last_chunk() {
        Some((value, sum)) if *sum == checksum(key, value) => Ok(value),
        _ => Err(StoreError::Damaged("a row does not match its checksum".into())),
    }
}

/// Stores a row: `value`, then `tail` as it is, then the checksum.
pub(crate) fn put_with_tail(
    table: &mut Table<'_>,
    key: &[u8],
    value: &impl Serialize,
    tail: &[u8],
) -> Result<(), StoreError> {
    let mut row = Vec::with_capacity(tail.len() + 256);
    write_row(&mut row, key, value, tail);
    guard(|| Ok(table.insert(key, &row[..]).map(drop)?))
}

fn write_row(out: &mut Vec<u8>, key: &[u8], value: &impl Serialize, tail: &[u8]) {
    let start = out.len();
    encode(value, out);
    out.extend_from_slice(tail);
    out.extend(checksum(key, &out[start..]));
}

/// New rows, to be inserted together. redb then builds each page once for a run of adjacent keys.
#[derive(Default)]
pub(crate) struct NewRows {
    bytes: Vec<u8>,
    /// Where each row's key starts, where its value starts, and where that ends.
    rows: Vec<[usize; 3]>,
}

impl NewRows {
    const MOST_BYTES: usize = 128 << 10;

    /// Adds a row as [`put_with_tail`] would, by the time of the next [`NewRows::flush`].
    pub(crate) fn put(
        &mut self,
        table: &mut Table<'_>,
        key: &[u8],
        value: &impl Serialize,
        tail: &[u8],
    ) -> Result<(), StoreError> {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        write_row(&mut self.bytes, key, value, tail);
        self.rows.push([start, start + key.len(), self.bytes.len()]);
        if self.bytes.len() < Self::MOST_BYTES { Ok(()) } else { self.flush(table) }
    }

    pub(crate) fn flush(&mut self, table: &mut Table<'_>) -> Result<(), StoreError> {
        let bytes = &self.bytes;
        let rows =
            self.rows.drain(..).map(|[key, value, end]| (&bytes[key..value], &bytes[value..end]));
        let mut rows = rows.peekable();
        while let Some(&(first, _)) = rows.peek() {
            guard(|| {
                let mut gap = table.lower_bound_mut(Bound::Included(first))?;
                // What is left of a damaged tree can be in the way.
                if gap.peek_next()?.is_some_and(|(key, _)| key.value() == first) {
                    gap.remove_next()?;
                }
                while let Some(&(key, row)) = rows.peek() {
                    match gap.insert_before(key, row) {
                        Err(CursorError::UnorderedKey) if key != first => break,
                        inserted => inserted?,
                    }
                    rows.next();
                }
                Ok(gap.close()?)
            })?;
        }
        drop(rows);
        self.bytes.clear();
        Ok(())
    }
}

/// Stores a value. An index row is only a key, so its value is `()`.
pub(crate) fn put(
    table: &mut Table<'_>,
    key: &[u8],
    value: &impl Serialize,
) -> Result<(), StoreError> {
    put_with_tail(table, key, value, &[])
}

/// Stands in for a row that was lost. It has no checksum, so reading it is an error.
pub(crate) fn put_damaged(table: &mut Table<'_>, key: &[u8]) -> Result<(), StoreError> {
    guard(|| Ok(table.insert(key, &[][..]).map(drop)?))
}

pub(crate) fn remove(table: &mut Table<'_>, key: &[u8]) -> Result<(), StoreError> {
    guard(|| Ok(table.remove(key).map(drop)?))
}

/// Removes the rows whose keys start with `prefix`.
pub(crate) fn remove_under(table: &mut Table<'_>, prefix: &[u8]) -> Result<(), StoreError> {
    let past = key::past(prefix);
    let end = past.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
    guard(|| Ok(table.retain_in((Bound::Included(prefix), end), |_, _| false)?))
}

type Guard<'a> = AccessGuard<'a, Raw>;

pub(crate) struct Row<'a>(Guard<'a>, Guard<'a>);

impl<'a> Row<'a> {
    /// redb slices the page only when a key or value is asked for, so that is tried here, under the
    /// caller's guard.
    fn new(
        found: Option<Result<(Guard<'a>, Guard<'a>), StorageError>>,
    ) -> Result<Option<Self>, redb::Error> {
        let Some((key, value)) = found.transpose()? else { return Ok(None) };
        let _ = (key.value(), value.value());
        Ok(Some(Self(key, value)))
    }

    pub(crate) fn key(&self) -> &[u8] {
        self.0.value()
    }

    /// The key without its first `bytes`.
    pub(crate) fn key_after(&self, bytes: usize) -> &[u8] {
        self.key().get(bytes..).unwrap_or_default()
    }

    pub(crate) fn value(&self) -> Result<&[u8], StoreError> {
        checked(self.key(), self.1.value())
    }
}

/// Reading, in a read or a write transaction.
pub(crate) trait Rows: ReadableTable<Raw, Raw> {
    /// What `read` makes of a row's bytes.
    fn row<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(&[u8]) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        let Some(found) = guard(|| Ok(self.get(key)?))? else { return Ok(None) };
        read(checked(key, guard(|| Ok(found.value()))?)?).map(Some)
    }

    fn value<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>, StoreError> {
        self.row(key, |bytes| decode(bytes))
    }

    fn has(&self, key: &[u8]) -> Result<bool, StoreError> {
        guard(|| Ok(self.get(key)?.is_some()))
    }

    fn between<'a>(
        &'a self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> Result<Scan<'a>, StoreError> {
        guard(|| Ok(Scan(self.range((start, end))?)))
    }

    /// The rows from `start` on whose keys start with `prefix`.
    fn under_from<'a>(
        &'a self,
        prefix: &[u8],
        start: Bound<&[u8]>,
    ) -> Result<Scan<'a>, StoreError> {
        self.between(start, key::past(prefix).as_deref().map_or(Bound::Unbounded, Bound::Excluded))
    }

    fn under<'a>(&'a self, prefix: &[u8]) -> Result<Scan<'a>, StoreError> {
        self.under_from(prefix, Bound::Included(prefix))
    }
}

impl<T: ReadableTable<Raw, Raw>> Rows for T {}

pub(crate) struct Scan<'a>(redb::Range<'a, Raw, Raw>);

impl<'a> Iterator for Scan<'a> {
    type Item = Result<Row<'a>, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        guard(|| Row::new(self.0.next())).transpose()
    }
}

impl DoubleEndedIterator for Scan<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        guard(|| Row::new(self.0.next_back())).transpose()
    }
}

/// Treats a damaged row as an absent one, where one tree must not hold up the others.
pub(crate) fn unless_damaged<T>(
    row: Result<Option<T>, StoreError>,
) -> Result<Option<T>, StoreError> {
    match row {
        Err(error) if is_local_damage(&error) => {
            tracing::warn!(%error, "passing over a damaged row");
            Ok(None)
        }
        row => row,
    }
}
