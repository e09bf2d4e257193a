//! Looking after a store: reading it from outside, copying, checking and compacting it.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use redb::backends::InMemoryBackend;
use redb::{
    Builder, CompactionMode, ConcurrencyMode, Database, DatabaseError, Durability,
    ReadOnlyDatabase, ReadableTable, StorageBackend,
};

use super::fault::{contain, fault};
use super::folder::{self, Folder, GATE_FILE, JOURNAL_FILE, TREES_FILE, at};
use super::overlay::Generation;
use super::settle::settle;
use super::shared::{CACHE_BYTES, transact};
use super::tables::{Rows, Stored, definition, key};
use super::view::{Layers, View};
use super::writer::{GenerationSize, Writer};
use super::{blobs, journal};
use crate::{LogId, StoreError, TreeId};

const READ_ATTEMPTS: u32 = 8;

/// Opens the store as it is now, beside any process that is writing it.
pub(super) fn observe(dir: &Path) -> Result<(ReadOnlyDatabase, View), StoreError> {
    folder::check_format(dir)?;
    // An attempt can meet a writer that is starting, stopping or replacing its journal.
    for attempt in 1..READ_ATTEMPTS {
        match contain(|| try_to_observe(dir)) {
            Err(_) => std::thread::sleep(Duration::from_millis(5 << attempt)),
            observed => return observed,
        }
    }
    contain(|| try_to_observe(dir))
}

fn try_to_observe(dir: &Path) -> Result<(ReadOnlyDatabase, View), StoreError> {
    if matches!(dir.join(TREES_FILE).try_exists(), Ok(false)) {
        return Err(folder::missing(&dir.join(TREES_FILE)));
    }
    let open = || {
        Builder::new()
            .set_cache_size(CACHE_BYTES)
            .set_concurrency_mode(ConcurrencyMode::SingleWriter)
            .open_read_only(dir.join(TREES_FILE))
    };
    let database = match open() {
        // The last writer crashed, and none has started since.
        Err(DatabaseError::RepairAborted) => {
            recover(dir)?;
            open()
        }
        database => database,
    };
    let database = database.map_err(fault)?;
    // The journal is copied first, so the tables hold every entry that was trimmed from the copy.
    let copied = copy_journal(dir);
    let stored = Stored::read(&database)?;
    let active = if stored.sealed {
        Generation::after(stored.progress)
    } else {
        let (copied, file) = (copied?, InMemoryBackend::new());
        file.set_len(copied.len() as u64)
            .and_then(|()| file.write(0, &copied))
            .map_err(|error| fault(redb::StorageError::from(error)))?;
        drop(copied);
        journal::replay(Box::new(file), stored.progress)?
    };
    Ok((database, View::new(stored, active)))
}

/// While the gate is locked no commit starts, and one that is under way spares the last one's pages.
fn copy_journal(dir: &Path) -> Result<Vec<u8>, StoreError> {
    let (gate, path) = (dir.join(GATE_FILE), dir.join(JOURNAL_FILE));
    let lock = File::open(&gate).map_err(at(&gate))?;
    lock.lock_shared().map_err(at(&gate))?;
    fs::read(&path).map_err(at(&path))
}

/// Leaves the store closed cleanly, with everything in its tables.
fn recover(dir: &Path) -> Result<(), StoreError> {
    Writer::open(Box::new(Folder::open(dir)?), GenerationSize::default()).map(Writer::close)
}

pub(super) fn backup(view: &View, dir: &Path) -> Result<(), StoreError> {
    let layers = view.0.read().clone();
    Folder::create(dir, |database| copy(&layers, database))
}

pub(super) fn compact(dir: &Path) -> Result<(), StoreError> {
    folder::check_format(dir)?;
    recover(dir)?;
    let folder = Folder::open(dir)?;
    let (_database, view) = contain(|| try_to_observe(dir))?;
    let layers = view.0.into_inner();
    contain(|| folder.rewrite(|database| copy(&layers, database)))
}

/// Writes every row and the overlay into an empty database, and seals it.
fn copy(layers: &Layers, database: &mut Database) -> Result<(), StoreError> {
    let stored = layers.stored.clone()?;
    for (name, source) in stored.tables.all() {
        let mut transaction = database.begin_write().map_err(fault)?;
        transaction.set_durability(Durability::None).map_err(fault)?;
        let mut target = transaction.open_table(definition(name)).map_err(fault)?;
        let mut end = target.upper_bound_mut(std::ops::Bound::<&[u8]>::Unbounded).map_err(fault)?;
        for row in source.iter().map_err(fault)? {
            let (key, value) = row.map_err(fault)?;
            end.insert_before(key.value(), value.value()).map_err(fault)?;
        }
        end.close().map_err(fault)?;
        drop(target);
        transaction.commit().map_err(fault)?;
    }
    transact(database, |tables| {
        layers.generations().rev().try_for_each(|generation| settle(tables, generation))?;
        blobs::collect(tables, &blobs::Pins::default())?;
        layers.active.progress.save(&mut tables.meta, true)
    })?;
    // The file grows by doubling, and this cuts off what was not used.
    database.compact(CompactionMode::Balanced).map(drop).map_err(fault)
}

/// What [`RedbStore::verify`](crate::RedbStore::verify) found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// How many trees were read.
    pub trees: u64,
    /// How many records were read.
    pub records: u64,
    /// The trees that cannot be read whole or that an index lacks, each with the reason.
    pub damaged: Vec<(TreeId, String)>,
    /// Damage that was not traced to one tree.
    pub problems: Vec<String>,
}

impl Verification {
    /// Whether nothing is wrong.
    pub fn is_sound(&self) -> bool {
        self.damaged.is_empty() && self.problems.is_empty()
    }
}

pub(super) fn verify(live: &View) -> Result<Verification, StoreError> {
    let layers = live.0.read().clone();
    let (stored, counted) = (layers.stored.clone()?, layers.active.progress.waiting);
    let view = View(layers.into());
    let mut found = Verification::default();
    for (name, table) in stored.tables.all() {
        let rows = contain(|| table.under(&[])?.try_for_each(|row| row?.value().map(drop)));
        found.problems.extend(damage(rows)?.map(|what| format!("in the table `{name}`, {what}")));
    }
    let mut waiting = 0;
    let listed = contain(|| {
        let mut before = None;
        loop {
            let trees = view.tree_ids(before, 4096)?;
            let Some(last) = trees.last() else { return Ok(()) };
            before = Some(*last);
            for tree in trees {
                found.trees += 1;
                let read = contain(|| verify_tree(&view, &stored, tree, &mut found, &mut waiting));
                found.damaged.extend(damage(read)?.map(|what| (tree, what)));
            }
        }
    });
    found.problems.extend(damage(listed)?);
    if found.is_sound() && waiting != counted {
        found
            .problems
            .push(format!("{waiting} trees wait for a decision, but {counted} are counted"));
    }
    Ok(found)
}

fn damage(outcome: Result<(), StoreError>) -> Result<Option<String>, StoreError> {
    match outcome {
        Err(StoreError::Damaged(what)) => Ok(Some(what)),
        outcome => outcome.map(|()| None),
    }
}

fn verify_tree(
    view: &View,
    stored: &Stored,
    id: TreeId,
    found: &mut Verification,
    waiting: &mut u64,
) -> Result<(), StoreError> {
    let lacking = |what: &str| StoreError::Damaged(format!("{what} is missing"));
    let tree = view.tree(id)?.ok_or_else(|| lacking("its head"))?;
    *waiting += u64::from(!tree.requests.is_empty());
    let contents = view.contents(id)?;
    for number in contents.numbers {
        let (log, mut seq) = (LogId { tree: id, number }, 0);
        while let count @ 1.. = view.read(log, seq, usize::MAX)?.count() {
            seq += count;
        }
        found.records += seq;
        if view.snapshot(log)?.is_some_and(|snapshot| snapshot.seq > seq) {
            return Err(lacking("the end of a log"));
        }
    }
    for digest in &contents.blobs {
        view.blob(id, digest)?;
    }
    // The indexes of a tree with changes in the overlay are written when those are.
    if view.0.read().generations().any(|generation| generation.trees.contains_key(&id)) {
        return Ok(());
    }
    let tables = &stored.tables;
    let mut entries = vec![(&tables.owners, key::named(&tree.owner, key::tree(id)))];
    entries.extend(tree.key.map(|name| (&tables.keys, key::named(&tree.owner, &*name))));
    entries.extend(tree.head.resume_at_ms.map(|at_ms| (&tables.due, key::due(at_ms, id).into())));
    for request in &tree.requests {
        entries.push((&tables.inboxes, key::named(&request.decider, key::request(request.key))));
    }
    for digest in contents.blobs {
        entries.push((&tables.blob_trees, key::pair(&digest, &key::tree(id))));
    }
    for (table, entry) in entries {
        if !table.has(&entry)? {
            return Err(lacking("an index entry"));
        }
    }
    Ok(())
}
