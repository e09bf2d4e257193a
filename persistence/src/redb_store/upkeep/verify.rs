//! Checking every row, log and index of a store.

use crate::redb_store::fault::is_local_damage;
use crate::redb_store::read::view::View;
use crate::redb_store::tables::rows::Rows;
use crate::redb_store::tables::{ReadTables, key};
use crate::redb_store::write::engine::Engine;
use crate::{LogId, StoreError, TreeId};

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

pub(crate) fn verify(engine: &Engine) -> Result<Verification, StoreError> {
    let mut found = engine.check_read(engine.read(verify_view))?;
    if engine.reads_a_copy() {
        found.problems.push("a page fails its checksum; compacting keeps all that is sound".into());
    } else if engine.view.0.read().stored.as_ref().is_ok_and(|stored| stored.pages.is_flipped()) {
        found.problems.push("a bit is flipped; nothing is lost, and compacting mends it".into());
    }
    Ok(found)
}

fn verify_view(current: &View) -> Result<Verification, StoreError> {
    let layers = current.0.read().clone();
    let (stored, counted) = (layers.stored.clone()?, layers.active.watermark.waiting);
    let view = View(layers.into());
    let mut found = Verification::default();
    for (name, table) in stored.tables.all() {
        let rows = table.under(&[])?.try_for_each(|row| row?.value().map(drop));
        found.problems.extend(damage(rows)?.map(|what| format!("in the table `{name}`, {what}")));
    }
    let mut waiting = 0;
    let mut verify_trees = || {
        let mut before = None;
        loop {
            let trees = view.tree_ids(before, 4096)?;
            let Some(last) = trees.last() else { return Ok(()) };
            before = Some(*last);
            for tree in trees {
                found.trees += 1;
                let read = verify_tree(&view, &stored, tree, &mut found, &mut waiting);
                found.damaged.extend(damage(read)?.map(|what| (tree, what)));
            }
        }
    };
    let listed = verify_trees();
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
        Err(ref error @ StoreError::Damaged(ref what)) if is_local_damage(error) => {
            Ok(Some(what.clone()))
        }
        outcome => outcome.map(|()| None),
    }
}

fn verify_tree(
    view: &View,
    stored: &ReadTables,
    id: TreeId,
    found: &mut Verification,
    waiting: &mut u64,
) -> Result<(), StoreError> {
    let lacking = |what: &str| StoreError::Damaged(format!("{what} is missing"));
    let tree = view.tree(id)?.ok_or_else(|| lacking("its head"))?;
    *waiting += u64::from(!tree.requests.is_empty());
    if tree.requests.iter().any(|request| request.body.is_empty()) {
        return Err(lacking("the text of an open request"));
    }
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
    // The indexes of a tree with changes in a memtable are written when those are.
    if view.0.read().memtables().any(|memtable| memtable.trees.contains_key(&id)) {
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
