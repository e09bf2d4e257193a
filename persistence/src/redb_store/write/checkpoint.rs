//! A checkpoint: writing a memtable into the tables and their indexes.

use serde_bytes::Bytes as Slice;

use crate::redb_store::codec;
use crate::redb_store::fault::is_local_damage;
use crate::redb_store::memtable::{Delta, Memtable};
use crate::redb_store::tables::rows::{
    NewRows, Rows, put, put_with_tail, remove, remove_under, unless_damaged,
};
use crate::redb_store::tables::{TreeRow, WriteTables, blobs, key, segments, sizes, unindexed};
use crate::{LogId, RequestKey, StoreError, TreeId, Usage};

pub(crate) fn write(tables: &mut WriteTables<'_>, memtable: &Memtable) -> Result<(), StoreError> {
    let mut trees: Vec<_> = memtable.trees.iter().map(|(id, delta)| (*id, delta)).collect();
    trees.sort_unstable_by_key(|(id, _)| *id);
    // Deletions go first, as a new tree may have taken a deleted one's key.
    for (id, _) in trees.iter().filter(|(_, delta)| delta.deleted) {
        delete_tree(tables, *id)?;
    }
    let [mut heads, mut owners, mut segments] = <[NewRows; 3]>::default();
    for (id, delta) in trees {
        write_head(tables, (&mut heads, &mut owners), id, delta)?;
        write_tree(tables, &mut segments, id, delta)?;
    }
    heads.flush(&mut tables.trees)?;
    owners.flush(&mut tables.owners)?;
    segments.flush(&mut tables.segments)?;
    for (digest, bytes) in &memtable.contents {
        blobs::write(tables, digest, bytes)?;
    }
    for digest in &memtable.shared {
        put(&mut tables.shared, digest, &())?;
    }
    for (owner, spent) in &memtable.spent {
        let mut totals = match tables.totals.value(owner.as_bytes()) {
            // A damaged sum is left for its readers to report.
            Err(error) if is_local_damage(&error) => continue,
            before => Usage::from_array(before?.unwrap_or_default()),
        };
        totals += *spent;
        put(&mut tables.totals, owner.as_bytes(), &totals.to_array())?;
    }
    memtable.stored.iter().try_for_each(|(owner, bytes)| sizes::add(tables, owner, *bytes))
}

/// Writes a tree's logs, requests and references to blobs.
fn write_tree(
    tables: &mut WriteTables<'_>,
    new: &mut NewRows,
    tree: TreeId,
    delta: &Delta,
) -> Result<(), StoreError> {
    for log in &delta.logs {
        let id = LogId { tree, number: log.number };
        if let Some((first, _)) = log.runs.first() {
            let runs = log.runs.iter().map(|(_, run)| &run[..]);
            segments::append((&mut tables.segments, new), id, first.start, runs)?;
        }
        if let Some((seq, bytes)) = &log.snapshot {
            put_with_tail(&mut tables.snapshots, &key::log(id), seq, &codec::compress(bytes))?;
        }
    }
    for (id, open) in &delta.requests {
        if !delta.hides_older() {
            close_request(tables, *id)?;
        }
        if let Some(open) = open {
            let request = key::request(*id);
            put(&mut tables.requests, &request, &(&open.decider, Slice::new(&open.body)))?;
            put(&mut tables.inboxes, &key::named(&open.decider, request), &())?;
        }
    }
    for digest in &delta.blobs {
        put(&mut tables.tree_blobs, &key::pair(&key::tree(tree), digest), &())?;
        put(&mut tables.blob_trees, &key::pair(digest, &key::tree(tree)), &())?;
    }
    Ok(())
}

fn write_head(
    tables: &mut WriteTables<'_>,
    (heads, owners): (&mut NewRows, &mut NewRows),
    tree: TreeId,
    delta: &Delta,
) -> Result<(), StoreError> {
    let id = key::tree(tree);
    let (owner, name, was_due_ms) = if let Some(new) = &delta.created {
        owners.put(&mut tables.owners, &key::named(&new.owner, id), &(), &[])?;
        if let Some(name) = &new.key {
            put(&mut tables.keys, &key::named(&new.owner, &**name), &id)?;
        }
        (new.owner.clone(), new.key.clone(), None)
    } else if delta.head.is_some()
        && let Some(row) = unless_damaged(tables.trees.value::<TreeRow>(&id))?
    {
        (row.owner, row.key, row.resume_at_ms)
    } else {
        return Ok(());
    };
    let (resume_at_ms, summary) = delta.head.clone().unwrap_or_default();
    if resume_at_ms != was_due_ms {
        if let Some(at_ms) = was_due_ms {
            remove(&mut tables.due, &key::due(at_ms, tree))?;
        }
        if let Some(at_ms) = resume_at_ms {
            put(&mut tables.due, &key::due(at_ms, tree), &())?;
        }
    }
    let row = TreeRow { owner, key: name, resume_at_ms, summary: Slice::new(&summary) };
    match delta.created {
        Some(_) => heads.put(&mut tables.trees, &id, &row, &[]),
        None => put(&mut tables.trees, &id, &row),
    }
}

fn close_request(tables: &mut WriteTables<'_>, id: RequestKey) -> Result<(), StoreError> {
    let request = key::request(id);
    let decider = tables.requests.value::<String>(&request);
    if let Ok(None) = decider {
        return Ok(());
    }
    if let Some(decider) = unless_damaged(decider)? {
        remove(&mut tables.inboxes, &key::named(&decider, request))?;
    }
    remove(&mut tables.requests, &request)
}

fn delete_tree(tables: &mut WriteTables<'_>, tree: TreeId) -> Result<(), StoreError> {
    let id = key::tree(tree);
    let row = tables.trees.value::<TreeRow>(&id);
    if let Ok(None) = row {
        return Ok(());
    }
    tables.set_unerased(true)?;
    let requests = tables.requests.under(&id)?.map(|row| key::read_request(row?.key()));
    for request in requests.collect::<Result<Vec<_>, _>>()? {
        close_request(tables, request)?;
    }
    if let Some(row) = unless_damaged(row)? {
        remove(&mut tables.owners, &key::named(&row.owner, id))?;
        if let Some(name) = &row.key {
            remove(&mut tables.keys, &key::named(&row.owner, &**name))?;
        }
        if let Some(at_ms) = row.resume_at_ms {
            remove(&mut tables.due, &key::due(at_ms, tree))?;
        }
    }
    for row in tables.tree_blobs.under(&id)? {
        let row = row?;
        let digest = row.key_after(id.len());
        remove(&mut tables.blob_trees, &key::pair(digest, &id))?;
        put(&mut tables.loose, digest, &())?;
    }
    unindexed::forget(&mut tables.meta, tree)?;
    remove_under(&mut tables.tree_blobs, &id)?;
    remove_under(&mut tables.segments, &id)?;
    remove_under(&mut tables.snapshots, &id)?;
    remove(&mut tables.trees, &id)
}
