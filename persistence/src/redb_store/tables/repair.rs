//! Making a copy that lacks some rows give no wrong answer.
//!
//! What other rows imply is made again. What is gone for good is replaced by something that reads
//! as damage, so that it is never taken for something that was not there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use super::rows::{Rows, Table, put, put_damaged, remove_under};
use super::unindexed::{self, Lost};
use super::{JournalState, PROGRESS, TreeRow, Watermark, WriteTables, blobs, key, segments, sizes};

use crate::redb_store::codec::{decode, split};
use crate::redb_store::fault::is_local_damage;
use crate::{StoreError, TreeId};

const TREE_BYTES: usize = 16;
const DIGEST_BYTES: usize = 32;

/// A run of lost rows, between the keys of two that were kept.
pub(super) struct Gap {
    pub(super) after: Option<Vec<u8>>,
    pub(super) before: Option<Vec<u8>>,
    /// What the key of each reads as, which may be wrong. `None` is any number of rows.
    pub(super) rows: Vec<Option<Vec<u8>>>,
}

impl Gap {
    fn covers(&self, key: &[u8]) -> bool {
        self.after.as_deref().is_none_or(|after| after < key)
            && self.before.as_deref().is_none_or(|before| key < before)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let starts_before_end =
            |a: &Self, b: &Self| a.after.is_none() || b.before.is_none() || a.after < b.before;
        starts_before_end(self, other) && starts_before_end(other, self)
    }

    /// The trees that may have had a row in it, in a table whose keys start with a tree.
    fn trees(&self, heads: &Table<'_>) -> Result<BTreeSet<Vec<u8>>, StoreError> {
        let [first, last] = [&self.after, &self.before].map(|key| {
            key.as_ref().and_then(|key| key.get(..TREE_BYTES)).map_or(Unbounded, Included)
        });
        let mut trees = BTreeSet::new();
        for row in heads.between(first, last)? {
            trees.insert(row?.key().to_vec());
        }
        // No row of a tree sorts before one whose key is otherwise zeros.
        if let Some((tree, rest)) =
            self.before.as_ref().and_then(|key| key.split_at_checked(TREE_BYTES))
            && rest.iter().all(|byte| *byte == 0)
        {
            trees.remove(tree);
        }
        // Damage does not turn one tree's id into a neighbour's, so keys that all name one are believed.
        let named =
            self.rows.iter().map(|key| trees.get(key.as_ref()?.get(..TREE_BYTES)?).cloned());
        Ok(named.collect::<Option<_>>().unwrap_or(trees))
    }
}

/// By table. One with no gap is left out.
pub(super) struct Gaps(pub(super) BTreeMap<&'static str, Vec<Gap>>);

impl Gaps {
    fn of(&self, table: &str) -> &[Gap] {
        self.0.get(table).map_or(&[], Vec::as_slice)
    }

    fn any(&self, tables: &[&str]) -> bool {
        tables.iter().any(|table| self.0.contains_key(table))
    }

    fn cover(&self, table: &str, key: &[u8]) -> bool {
        self.of(table).iter().any(|gap| gap.covers(key))
    }
}

pub(super) fn repair(
    tables: &mut WriteTables<'_>,
    gaps: &Gaps,
    progress: Option<(u64, JournalState)>,
) -> Result<(), StoreError> {
    if gaps.any(&["trees", "totals"]) {
        mark_heads_and_totals(tables, gaps)?;
    }
    if gaps.any(&["owners"]) {
        note_unowned(tables, gaps)?;
    }
    mark_logs(tables, gaps)?;
    if gaps.any(&["owners", "keys", "due"]) {
        index_heads(tables)?;
    }
    if gaps.any(&["requests", "inboxes"]) {
        match_requests(tables, gaps)?;
    }
    if gaps.any(&["contents", "tree_blobs", "blob_trees", "shared", "loose"]) {
        match_blobs(tables, gaps)?;
    }
    if let (false, Some((entry, journal))) = (tables.meta.has(PROGRESS)?, progress) {
        let trees = tables.requests.under(&[])?.map(|row| key::read_tree(row?.key()));
        let waiting = trees.collect::<Result<BTreeSet<_>, _>>()?.len() as u64;
        tables.set_watermark(Watermark { entry, waiting }, journal)?;
    }
    tables.progress()?;
    sizes::recount(tables)
}

fn mark_heads_and_totals(tables: &mut WriteTables<'_>, gaps: &Gaps) -> Result<(), StoreError> {
    let mark = |table: &mut Table<'_>, name, key: &[u8]| {
        if gaps.cover(name, key) && !table.has(key)? { put_damaged(table, key) } else { Ok(()) }
    };
    for row in tables.owners.under(&[])? {
        if let Ok((owner, tree)) = split::<&str>(row?.key()) {
            mark(&mut tables.trees, "trees", tree)?;
            mark(&mut tables.totals, "totals", owner.as_bytes())?;
        }
    }
    if gaps.any(&["owners"]) {
        for table in [&tables.segments, &tables.snapshots, &tables.requests, &tables.tree_blobs] {
            for row in table.under(&[])? {
                mark(&mut tables.trees, "trees", &key::tree(key::read_tree(row?.key())?))?;
            }
        }
    }
    Ok(())
}

/// Finds the damaged heads that are in no owner's list. Where the logs are lost too, a made-up tree
/// stands for however many there were.
fn note_unowned(tables: &mut WriteTables<'_>, gaps: &Gaps) -> Result<(), StoreError> {
    let mut unowned = BTreeMap::new();
    for row in tables.trees.under(&[])? {
        let row = row?;
        if let (Err(_), tree) = (row.value(), key::read_tree(row.key())?) {
            unowned.insert(tree, tree);
        }
    }
    for row in tables.owners.under(&[])? {
        unowned.remove(&key::read_tree(split::<&str>(row?.key())?.1)?);
    }
    let has_lost_logs = |gap: &&Gap| gaps.of("segments").iter().any(|logs| logs.overlaps(gap));
    for gap in gaps.of("trees").iter().filter(has_lost_logs) {
        let [after, before] =
            [&gap.after, &gap.before].map(|key| key.as_deref().map(key::read_tree));
        let first = TreeId(after.transpose()?.map_or(0, |tree| tree.0 + 1));
        let last = TreeId(before.transpose()?.map_or(u128::MAX, |tree| tree.0.saturating_sub(1)));
        if first <= last && !tables.trees.has(&key::tree(last))? {
            put_damaged(&mut tables.trees, &key::tree(last))?;
            segments::mark_lost(&mut tables.segments, &key::tree(last))?;
            unowned.insert(last, first);
        }
    }
    let meta = &mut tables.meta;
    unowned.into_iter().try_for_each(|(tree, first)| unindexed::note(meta, Lost::Head, first, tree))
}

/// A tree loses its logs with any part of one, or with a row that its index cannot give back.
fn mark_logs(tables: &mut WriteTables<'_>, gaps: &Gaps) -> Result<(), StoreError> {
    let mut lost = Vec::from_iter(gaps.of("segments"));
    for (table, index) in [("requests", "inboxes"), ("tree_blobs", "blob_trees")] {
        lost.extend(gaps.of(table).iter().filter(|_| gaps.any(&[index])));
    }
    for gap in lost {
        for tree in gap.trees(&tables.trees)? {
            segments::mark_lost(&mut tables.segments, &tree)?;
            remove_under(&mut tables.snapshots, &tree)?;
        }
    }
    Ok(())
}

fn index_heads(tables: &mut WriteTables<'_>) -> Result<(), StoreError> {
    for row in tables.trees.under(&[])? {
        let row = row?;
        let Ok(head) = row.value().and_then(decode::<TreeRow>) else { continue };
        let tree = key::read_tree(row.key())?;
        put(&mut tables.owners, &key::named(&head.owner, key::tree(tree)), &())?;
        if let Some(name) = &head.key {
            put(&mut tables.keys, &key::named(&head.owner, &**name), &key::tree(tree))?;
        }
        if let Some(at_ms) = head.resume_at_ms {
            put(&mut tables.due, &key::due(at_ms, tree), &())?;
        }
    }
    Ok(())
}

/// A request whose row is lost stays open, with an empty body.
fn match_requests(tables: &mut WriteTables<'_>, gaps: &Gaps) -> Result<(), StoreError> {
    for row in tables.inboxes.under(&[])? {
        if let Ok((decider, request)) = split::<&str>(row?.key())
            && gaps.cover("requests", request)
        {
            put(&mut tables.requests, request, &(decider, ""))?;
        }
    }
    for row in tables.requests.under(&[])? {
        let row = row?;
        if let Ok(decider) = row.value().and_then(decode::<&str>) {
            put(&mut tables.inboxes, &key::named(decider, row.key()), &())?;
        }
    }
    for gap in gaps.of("requests").iter().filter(|_| gaps.any(&["inboxes"])) {
        for tree in gap.trees(&tables.trees)? {
            let tree = key::read_tree(&tree)?;
            unindexed::note(&mut tables.meta, Lost::Request, tree, tree)?;
        }
    }
    Ok(())
}

fn match_blobs(tables: &mut WriteTables<'_>, gaps: &Gaps) -> Result<(), StoreError> {
    let mirror = |from: &Table<'_>, to: &mut Table<'_>, first_bytes| {
        from.under(&[])?.try_for_each(|row| match row?.key().split_at_checked(first_bytes) {
            Some((first, second)) => put(to, &key::pair(second, first), &()),
            None => Ok(()),
        })
    };
    mirror(&tables.tree_blobs, &mut tables.blob_trees, TREE_BYTES)?;
    mirror(&tables.blob_trees, &mut tables.tree_blobs, DIGEST_BYTES)?;
    // What is left of damaged content goes, so that storing it again makes it whole.
    for key in gaps.of("contents").iter().flat_map(|gap| [&gap.after, &gap.before]).flatten() {
        let digest = decode(key)?;
        match blobs::read(&tables.contents, &digest) {
            Err(error) if is_local_damage(&error) => remove_under(&mut tables.contents, &digest)?,
            read => drop(read?),
        }
    }
    // Content that no tree refers to was shared, or was waiting to be removed.
    for row in tables.contents.under(&[])? {
        let digest: [u8; DIGEST_BYTES] = decode(row?.key())?;
        if tables.blob_trees.under(&digest)?.next().is_none() && !tables.loose.has(&digest)? {
            let table =
                if gaps.cover("shared", &digest) { &mut tables.shared } else { &mut tables.loose };
            put(table, &digest, &())?;
        }
    }
    Ok(())
}
