//! Writes a generation of the overlay into the tables.

use super::codec::Put;
use super::overlay::{Delta, Generation};
use super::tables::{
    Rows, Table, Tables, TreeRow, key, mark, put, remove, remove_under, unless_damaged,
};
use super::{blobs, segments};
use crate::{LogId, RequestKey, StoreError, TreeId};

pub(super) fn settle(
    tables: &mut Tables<Table<'_>>,
    generation: &Generation,
) -> Result<(), StoreError> {
    let mut trees: Vec<_> = generation.trees.iter().map(|(id, delta)| (*id, delta)).collect();
    trees.sort_unstable_by_key(|(id, _)| *id);
    let mut settler = Settler { tables, value: Vec::new() };
    // Deletions go first, as a new tree may have taken a deleted one's key.
    for (id, _) in trees.iter().filter(|(_, delta)| delta.deleted) {
        settler.delete(*id)?;
    }
    for (id, delta) in &trees {
        settler.tree(*id, delta)?;
    }
    let Settler { tables, mut value } = settler;
    let logs = trees.iter().flat_map(|&(tree, delta)| {
        delta.logs.iter().map(move |log| (LogId { tree, number: log.number }, log))
    });
    segments::append(&mut tables.segments, logs)?;
    for (digest, bytes) in &generation.contents {
        blobs::write(tables, digest, bytes)?;
    }
    for digest in &generation.shared {
        mark(&mut tables.shared, digest)?;
    }
    for (owner, spent) in &generation.spent {
        let before = tables.totals.row(owner.as_bytes(), |mut value| value.totals());
        // A damaged sum is left for its readers to report.
        let mut totals = match before {
            Err(StoreError::Damaged(_)) => continue,
            before => before?.unwrap_or_default(),
        };
        totals += *spent;
        put(&mut tables.totals, owner.as_bytes(), &mut value, |value| value.totals(totals))?;
    }
    Ok(())
}

struct Settler<'a, 't> {
    tables: &'a mut Tables<Table<'t>>,
    value: Vec<u8>,
}

impl Settler<'_, '_> {
    fn tree(&mut self, tree: TreeId, delta: &Delta) -> Result<(), StoreError> {
        self.head(tree, delta)?;
        for log in &delta.logs {
            if let Some((seq, bytes)) = &log.snapshot {
                let id = key::log(LogId { tree, number: log.number });
                put(&mut self.tables.snapshots, &id, &mut self.value, |value| {
                    value.number(*seq);
                    value.compressed(bytes);
                })?;
            }
        }
        for (id, opened) in &delta.requests {
            if !delta.is_whole() {
                self.close(*id)?;
            }
            if let Some(opened) = opened {
                let request = key::request(*id);
                put(&mut self.tables.requests, &request, &mut self.value, |value| {
                    value.text(&opened.decider);
                    value.bytes(&opened.body);
                })?;
                mark(&mut self.tables.inboxes, &key::named(&opened.decider, request))?;
            }
        }
        for digest in &delta.blobs {
            mark(&mut self.tables.tree_blobs, &key::pair(&key::tree(tree), digest))?;
            mark(&mut self.tables.blob_trees, &key::pair(digest, &key::tree(tree)))?;
        }
        Ok(())
    }

    fn head(&mut self, tree: TreeId, delta: &Delta) -> Result<(), StoreError> {
        let (tables, id) = (&mut *self.tables, key::tree(tree));
        let stored;
        let (identity, resume_before) = if let Some(new) = &delta.created {
            mark(&mut tables.owners, &key::named(&new.owner, id))?;
            if let Some(name) = &new.key {
                let name = key::named(&new.owner, &**name);
                put(&mut tables.keys, &name, &mut self.value, |value| value.tree(tree))?;
            }
            (new, None)
        } else if delta.head.is_some()
            && let Some(row) = unless_damaged(tables.trees.row(&id, TreeRow::read))?
        {
            stored = row;
            (&stored.identity, stored.head.resume_at_ms)
        } else {
            return Ok(());
        };
        let (resume, summary) = delta.head.clone().unwrap_or_default();
        if resume != resume_before {
            if let Some(at_ms) = resume_before {
                remove(&mut tables.due, &key::due(at_ms, tree))?;
            }
            if let Some(at_ms) = resume {
                mark(&mut tables.due, &key::due(at_ms, tree))?;
            }
        }
        put(&mut tables.trees, &id, &mut self.value, |value| {
            TreeRow::write(value, identity, resume, &summary);
        })
    }

    fn close(&mut self, id: RequestKey) -> Result<(), StoreError> {
        let request = key::request(id);
        let inbox =
            self.tables.requests.row(&request, |mut value| Ok(key::named(value.text()?, request)));
        if matches!(inbox, Ok(None)) {
            return Ok(());
        }
        if let Some(inbox) = unless_damaged(inbox)? {
            remove(&mut self.tables.inboxes, &inbox)?;
        }
        remove(&mut self.tables.requests, &request)
    }

    fn delete(&mut self, tree: TreeId) -> Result<(), StoreError> {
        let id = key::tree(tree);
        let row = self.tables.trees.row(&id, TreeRow::read);
        if matches!(row, Ok(None)) {
            return Ok(());
        }
        let requests = self.tables.requests.under(&id)?;
        let requests = requests.map(|row| key::read_request(row?.key_after(0)));
        for request in requests.collect::<Result<Vec<_>, _>>()? {
            self.close(request)?;
        }
        let tables = &mut *self.tables;
        if let Some(TreeRow { identity, head }) = unless_damaged(row)? {
            remove(&mut tables.owners, &key::named(&identity.owner, id))?;
            if let Some(name) = &identity.key {
                remove(&mut tables.keys, &key::named(&identity.owner, &**name))?;
            }
            if let Some(at_ms) = head.resume_at_ms {
                remove(&mut tables.due, &key::due(at_ms, tree))?;
            }
        }
        for row in tables.tree_blobs.under(&id)? {
            let row = row?;
            let digest = row.key_after(id.len()).0;
            remove(&mut tables.blob_trees, &key::pair(digest, &id))?;
            mark(&mut tables.loose, digest)?;
        }
        remove_under(&mut tables.tree_blobs, &id)?;
        remove_under(&mut tables.segments, &id)?;
        remove_under(&mut tables.snapshots, &id)?;
        remove(&mut tables.trees, &id)
    }
}
