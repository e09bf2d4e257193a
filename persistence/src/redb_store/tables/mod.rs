//! The tables of `trees.redb`, their values, and the transactions that read and write them.

pub(crate) mod blobs;
pub(crate) mod key;
mod repair;
pub(crate) mod rows;
pub(crate) mod salvage;
pub(crate) mod segments;
pub(crate) mod sizes;
pub(crate) mod unindexed;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use redb::{Database, ReadOnlyTable, ReadableDatabase, TableDefinition};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use self::rows::{Raw, Rows, Table, put, remove};
use crate::StoreError;
use crate::redb_store::fault::guard;
use crate::redb_store::pages::checked::Pages;
use crate::redb_store::pages::layout::Commit;

pub(crate) const CACHE_BYTES: usize = 4 << 20;

/// The row of `meta` that holds the watermark.
const PROGRESS: &[u8] = b"progress";
/// A row of `meta` that is there while free pages may hold something that was deleted.
const UNERASED: &[u8] = b"unerased";

/// One `T` for each table. `docs/storage.md` gives their keys and values.
macro_rules! tables {
    ($($name:ident),*) => {
        pub(crate) struct Tables<T> {
            $(pub(crate) $name: T,)*
        }

        const NAMES: &[&str] = &[$(stringify!($name)),*];

        impl<T> Tables<T> {
            fn open(
                open: impl Fn(TableDefinition<Raw, Raw>) -> Result<T, redb::TableError>,
            ) -> Result<Self, redb::TableError> {
                Ok(Self { $($name: open(TableDefinition::new(stringify!($name)))?,)* })
            }

            pub(crate) fn all(&self) -> Vec<(&'static str, &T)> {
                vec![$((stringify!($name), &self.$name),)*]
            }
        }
    };
}

tables!(
    meta, trees, segments, snapshots, owners, keys, due, requests, inboxes, totals, contents,
    tree_blobs, blob_trees, shared, loose
);

pub(crate) type WriteTables<'a> = Tables<Table<'a>>;

/// How much of the journal a memtable or the tables include.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Watermark {
    /// The last entry that is included.
    pub(crate) entry: u64,
    /// How many trees had an open request after that entry.
    pub(crate) waiting: u64,
}

/// What the tables say of the journal.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum JournalState {
    /// It may hold entries past the watermark, so it must be replayed.
    InUse,
    /// The tables hold everything, so the journal may be missing or half made.
    Sealed,
}

/// A row of `trees`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TreeRow<Summary = ByteBuf> {
    pub(crate) owner: Arc<str>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) resume_at_ms: Option<u64>,
    pub(crate) summary: Summary,
}

/// The tables as one transaction left them.
pub(crate) struct ReadTables {
    pub(crate) tables: Tables<ReadOnlyTable<Raw, Raw>>,
    pub(crate) watermark: Watermark,
    pub(crate) journal: JournalState,
    pub(crate) is_unerased: bool,
    pub(crate) pages: Arc<Pages>,
    pub(crate) commit: Commit,
}

impl ReadTables {
    pub(crate) fn open(
        database: &impl ReadableDatabase,
        pages: &Arc<Pages>,
    ) -> Result<Self, StoreError> {
        let open = || {
            let tables = guard(|| {
                let transaction = database.begin_read()?;
                Ok(Tables::open(|definition| transaction.open_table(definition))?)
            })?;
            let (watermark, journal) = tables.meta.value(PROGRESS)?.ok_or_else(no_progress)?;
            let (is_unerased, commit) = (tables.meta.has(UNERASED)?, pages.commit()?);
            Ok(Self { tables, watermark, journal, is_unerased, pages: pages.clone(), commit })
        };
        open().map_err(|error| pages.blame(error))
    }
}

fn no_progress() -> StoreError {
    StoreError::Damaged("its first row is missing".into())
}

impl WriteTables<'_> {
    pub(crate) fn set_watermark(
        &mut self,
        watermark: Watermark,
        journal: JournalState,
    ) -> Result<(), StoreError> {
        put(&mut self.meta, PROGRESS, &(watermark, journal))
    }

    pub(crate) fn set_unerased(&mut self, is_unerased: bool) -> Result<(), StoreError> {
        if is_unerased {
            put(&mut self.meta, UNERASED, &())
        } else {
            remove(&mut self.meta, UNERASED)
        }
    }

    pub(crate) fn is_unerased(&self) -> Result<bool, StoreError> {
        self.meta.has(UNERASED)
    }

    pub(crate) fn progress(&self) -> Result<(Watermark, JournalState), StoreError> {
        self.meta.value(PROGRESS)?.ok_or_else(no_progress)
    }
}

/// One durable transaction on the tables. It saves redb's allocator too, so that opening after a
/// crash does not walk the file.
pub(crate) fn transact(
    database: &Database,
    change: impl FnOnce(&mut WriteTables<'_>) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let changed = guard(|| {
        let mut transaction = database.begin_write()?;
        transaction.set_quick_repair(true);
        let mut tables = Tables::open(|definition| transaction.open_table(definition))?;
        // `change` guards its own calls to redb, so a panic from it is Oda's, and passes this guard.
        let changed = panic::catch_unwind(AssertUnwindSafe(|| change(&mut tables)));
        drop(tables);
        if let Ok(Ok(())) = changed {
            transaction.commit()?;
        }
        Ok(changed)
    })?;
    changed.unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Makes a new database a store with no trees.
pub(crate) fn initialize(database: &Database) -> Result<(), StoreError> {
    transact(database, |tables| tables.set_watermark(Watermark::default(), JournalState::Sealed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "a bug of ours"]
    fn a_panic_of_our_own_in_a_transaction_is_not_turned_into_damage() {
        let memory = redb::backends::InMemoryBackend::new();
        let database = Database::builder().create_with_backend(memory).unwrap();
        let _ = transact(&database, |_| panic!("a bug of ours"));
    }
}
