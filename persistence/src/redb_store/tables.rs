//! The tables of `trees.redb`: their keys, their checksummed rows, and a snapshot to read them by.

use std::ops::Bound;

use redb::{
    AccessGuard, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
};

use super::codec::{Put, Reader};
use super::fault::fault;
use crate::{Head, NewTree, StoreError, TreeId};

pub(super) type Raw = &'static [u8];

/// One `T` for each table. `docs/storage.md` gives their keys and values.
macro_rules! tables {
    ($($name:ident),*) => {
        pub(super) struct Tables<T> {
            $(pub(super) $name: T,)*
        }

        impl<T> Tables<T> {
            fn open(
                open: impl Fn(TableDefinition<Raw, Raw>) -> Result<T, redb::TableError>,
            ) -> Result<Self, StoreError> {
                Ok(Self { $($name: open(definition(stringify!($name))).map_err(fault)?,)* })
            }

            pub(super) fn all(&self) -> Vec<(&'static str, &T)> {
                vec![$((stringify!($name), &self.$name),)*]
            }
        }
    };
}

tables!(
    meta, trees, segments, snapshots, owners, keys, due, requests, inboxes, totals, contents,
    tree_blobs, blob_trees, shared, loose
);

pub(super) fn definition(name: &str) -> TableDefinition<'_, Raw, Raw> {
    TableDefinition::new(name)
}

pub(super) type Table<'a> = redb::Table<'a, Raw, Raw>;

impl<'a> Tables<Table<'a>> {
    pub(super) fn write(transaction: &'a WriteTransaction) -> Result<Self, StoreError> {
        Self::open(|definition| transaction.open_table(definition))
    }
}

/// The tables as one commit left them.
pub(super) struct Stored {
    pub(super) tables: Tables<ReadOnlyTable<Raw, Raw>>,
    pub(super) progress: Progress,
    /// Whether the journal holds nothing of use, so that it may be missing or half made.
    pub(super) sealed: bool,
    /// No tree in the tables has a larger id.
    pub(super) newest: TreeId,
}

impl Stored {
    pub(super) fn read(database: &impl ReadableDatabase) -> Result<Self, StoreError> {
        let transaction = database.begin_read().map_err(fault)?;
        let tables = Tables::open(|definition| transaction.open_table(definition))?;
        let meta = tables.meta.row(META, |mut value| {
            let progress = Progress { entry: value.number()?, waiting: value.number()? };
            Ok((progress, value.byte()? != 0))
        })?;
        let (progress, sealed) =
            meta.ok_or_else(|| StoreError::Damaged("its first row is missing".into()))?;
        let last = tables.trees.last().map_err(fault)?;
        let newest = last.map(|(key, _)| Reader(key.value()).tree()).transpose()?;
        Ok(Self { progress, sealed, newest: newest.unwrap_or_default(), tables })
    }
}

const META: &[u8] = b"progress";

/// How far a layer reaches.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Progress {
    /// The last journal entry that it includes.
    pub(super) entry: u64,
    /// How many trees had an open request after that entry.
    pub(super) waiting: u64,
}

impl Progress {
    pub(super) fn save(self, meta: &mut Table<'_>, sealed: bool) -> Result<(), StoreError> {
        put(meta, META, &mut Vec::new(), |value| {
            value.number(self.entry);
            value.number(self.waiting);
            value.push(sealed.into());
        })
    }
}

/// A row of `trees`.
pub(super) struct TreeRow {
    pub(super) identity: NewTree,
    pub(super) head: Head,
}

impl TreeRow {
    pub(super) fn read(mut value: Reader<'_>) -> Result<Self, StoreError> {
        let owner = value.text()?.into();
        let key = value.optional(Reader::text)?.map(Into::into);
        let resume_at_ms = value.optional(Reader::number)?;
        let head = Head { resume_at_ms, summary: value.bytes()?.to_vec() };
        Ok(Self { identity: NewTree { owner, key }, head })
    }

    pub(super) fn write(value: &mut Vec<u8>, new: &NewTree, resume: Option<u64>, summary: &[u8]) {
        value.text(&new.owner);
        value.optional(new.key.as_deref(), Put::text);
        value.optional(resume, Put::number);
        value.bytes(summary);
    }
}

/// Keys, which sort as their parts do.
pub(super) mod key {
    use super::super::codec::{Put, Reader};
    use crate::{LogId, RequestKey, StoreError, TreeId};

    pub(crate) const LOG_BYTES: usize = 24;

    fn join<const N: usize>(first: &[u8], second: &[u8]) -> [u8; N] {
        let mut key = [0; N];
        key[..first.len()].copy_from_slice(first);
        key[first.len()..].copy_from_slice(second);
        key
    }

    pub(crate) fn tree(tree: TreeId) -> [u8; 16] {
        tree.0.to_be_bytes()
    }

    pub(crate) fn log(log: LogId) -> [u8; LOG_BYTES] {
        join(&tree(log.tree), &log.number.to_be_bytes())
    }

    /// A part of the segment that follows a log's first `position` records.
    pub(crate) fn part(id: LogId, position: u64, part: u32) -> [u8; 36] {
        join(&join::<32>(&log(id), &position.to_be_bytes()), &part.to_be_bytes())
    }

    pub(crate) fn request(key: RequestKey) -> [u8; 32] {
        join(&log(key.log), &key.call.to_be_bytes())
    }

    pub(crate) fn read_request(mut key: Reader<'_>) -> Result<RequestKey, StoreError> {
        let log = LogId { tree: key.tree()?, number: key.ordinal()? };
        Ok(RequestKey { log, call: key.ordinal()? })
    }

    pub(crate) fn due(at_ms: u64, id: TreeId) -> [u8; 24] {
        join(&at_ms.to_be_bytes(), &tree(id))
    }

    /// `rest`, filed under a person.
    pub(crate) fn named(person: &str, rest: impl AsRef<[u8]>) -> Vec<u8> {
        let mut key = Vec::with_capacity(person.len() + rest.as_ref().len() + 4);
        key.text(person);
        key.extend_from_slice(rest.as_ref());
        key
    }

    pub(crate) fn pair(first: &[u8], second: &[u8]) -> Vec<u8> {
        [first, second].concat()
    }

    /// The least key that is larger than all keys that start with `prefix`.
    pub(crate) fn past(prefix: &[u8]) -> Option<Vec<u8>> {
        let last = prefix.iter().rposition(|byte| *byte < u8::MAX)?;
        let mut key = prefix[..=last].to_vec();
        key[last] += 1;
        Some(key)
    }
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

/// Ends a value with its checksum.
pub(super) fn add_checksum(key: &[u8], value: &mut Vec<u8>) {
    let sum = checksum(key, value);
    value.extend_from_slice(&sum);
}

fn checked<'a>(key: &[u8], stored: &'a [u8]) -> Result<Reader<'a>, StoreError> {
    match stored.split_last_chunk() {
        Some((value, sum)) if *sum == checksum(key, value) => Ok(Reader(value)),
        _ => Err(StoreError::Damaged("a row does not match its checksum".into())),
    }
}

/// Stores the value that `write` makes in `buffer`.
pub(super) fn put(
    table: &mut Table<'_>,
    key: &[u8],
    buffer: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>),
) -> Result<(), StoreError> {
    buffer.clear();
    write(buffer);
    add_checksum(key, buffer);
    table.insert(key, buffer.as_slice()).map(drop).map_err(fault)
}

/// Stores a row that is only a key.
pub(super) fn mark(table: &mut Table<'_>, key: &[u8]) -> Result<(), StoreError> {
    table.insert(key, checksum(key, &[]).as_slice()).map(drop).map_err(fault)
}

pub(super) fn remove(table: &mut Table<'_>, key: &[u8]) -> Result<(), StoreError> {
    table.remove(key).map(drop).map_err(fault)
}

/// Removes the rows whose keys start with `prefix`.
pub(super) fn remove_under(table: &mut Table<'_>, prefix: &[u8]) -> Result<(), StoreError> {
    let past = key::past(prefix);
    let end = past.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
    table.retain_in((Bound::Included(prefix), end), |_, _| false).map_err(fault)
}

pub(super) struct Row<'a>(AccessGuard<'a, Raw>, AccessGuard<'a, Raw>);

impl Row<'_> {
    pub(super) fn key(&self) -> &[u8] {
        self.0.value()
    }

    /// The key without its first `bytes`.
    pub(super) fn key_after(&self, bytes: usize) -> Reader<'_> {
        Reader(self.key().get(bytes..).unwrap_or_default())
    }

    pub(super) fn value(&self) -> Result<Reader<'_>, StoreError> {
        checked(self.key(), self.1.value())
    }
}

/// Reading, in a snapshot or a write transaction.
pub(super) trait Rows: ReadableTable<Raw, Raw> {
    fn row<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(Reader<'_>) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        let stored = self.get(key).map_err(fault)?;
        stored.map(|stored| read(checked(key, stored.value())?)).transpose()
    }

    fn has(&self, key: &[u8]) -> Result<bool, StoreError> {
        Ok(self.get(key).map_err(fault)?.is_some())
    }

    fn between<'a>(
        &'a self,
        start: Bound<&[u8]>,
        end: Bound<&[u8]>,
    ) -> Result<Scan<'a>, StoreError> {
        self.range((start, end)).map(Scan).map_err(fault)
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

pub(super) struct Scan<'a>(redb::Range<'a, Raw, Raw>);

impl<'a> Iterator for Scan<'a> {
    type Item = Result<Row<'a>, StoreError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map(|(key, value)| Row(key, value)).map_err(fault))
    }
}

impl DoubleEndedIterator for Scan<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        Some(self.0.next_back()?.map(|(key, value)| Row(key, value)).map_err(fault))
    }
}

/// Treats a damaged row as an absent one, where one tree must not hold up the others.
pub(super) fn unless_damaged<T>(
    row: Result<Option<T>, StoreError>,
) -> Result<Option<T>, StoreError> {
    match row {
        Err(error @ StoreError::Damaged(_)) => {
            tracing::warn!(%error, "passing over a damaged row");
            Ok(None)
        }
        row => row,
    }
}
