//! What the store holds now, and reading one tree of it: the memtables laid over the tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::redb_store::codec::{self, decode, split};
use crate::redb_store::files::disk::FORMAT;
use crate::redb_store::memtable::{Delta, Memtable};
use crate::redb_store::tables::rows::Rows;
use crate::redb_store::tables::{ReadTables, TreeRow, blobs, key, segments, sizes, unindexed};
use crate::segment::Page;
use crate::{
    Contents, Digest, Head, LogId, NewTree, Records, RequestKey, Snapshot, StoreError,
    StoredRequest, StoredTree, TreeId, Usage,
};

#[derive(Clone)]
pub(crate) struct Layers {
    /// Takes each new commit.
    pub(crate) active: Memtable,
    /// Older than `active`, and waiting for its checkpoint.
    pub(crate) frozen: Option<Arc<Memtable>>,
    /// An error while the file is not open.
    pub(crate) stored: Result<Arc<ReadTables>, StoreError>,
    /// The format of all that they hold.
    pub(crate) format: u32,
}

impl Layers {
    /// Newest first.
    pub(crate) fn memtables(&self) -> impl DoubleEndedIterator<Item = &Memtable> {
        std::iter::once(&self.active).chain(self.frozen.as_deref())
    }
}

/// The lock is never held while the disk is read.
pub(crate) struct View(pub(crate) RwLock<Layers>);

impl View {
    /// Visits a tree's changes, newest first, and gives the tables if they may hold more of it.
    fn descend(
        &self,
        tree: TreeId,
        mut visit: impl FnMut(&Delta),
    ) -> Result<Option<Arc<ReadTables>>, StoreError> {
        let layers = self.0.read();
        for delta in layers.memtables().filter_map(|memtable| memtable.trees.get(&tree)) {
            visit(delta);
            if delta.hides_older() {
                return Ok(None);
            }
        }
        layers.stored.clone().map(Some)
    }

    /// Visits the memtables, newest first, and gives the tables that lie under them.
    pub(super) fn layers(
        &self,
        visit: impl FnMut(&Memtable),
    ) -> Result<Arc<ReadTables>, StoreError> {
        let layers = self.0.read();
        layers.memtables().for_each(visit);
        layers.stored.clone()
    }

    pub(crate) fn exists(&self, tree: TreeId) -> Result<bool, StoreError> {
        let mut created = false;
        match self.descend(tree, |delta| created = delta.created.is_some())? {
            Some(stored) => stored.tables.trees.has(&key::tree(tree)),
            None => Ok(created),
        }
    }

    pub(crate) fn tree(&self, id: TreeId) -> Result<Option<StoredTree>, StoreError> {
        let (mut identity, mut head, mut requests) = (None, None, BTreeMap::new());
        let stored = self.descend(id, |delta| {
            identity = delta.created.clone();
            head = head.take().or_else(|| delta.head.clone());
            for (key, opened) in &delta.requests {
                requests.entry(*key).or_insert_with(|| opened.as_ref().map(|it| it.stored(*key)));
            }
        })?;
        let mut head =
            head.map(|(resume_at_ms, summary)| Head { resume_at_ms, summary: summary.to_vec() });
        if let Some(stored) = stored {
            let Some(row) = stored.tables.trees.value::<TreeRow>(&key::tree(id))? else {
                return unindexed::check_not_lost(&stored.tables.meta, id).map(|()| None);
            };
            identity = Some(NewTree { owner: row.owner, key: row.key });
            head.get_or_insert(Head {
                resume_at_ms: row.resume_at_ms,
                summary: row.summary.into_vec(),
            });
            for row in stored.tables.requests.under(&key::tree(id))? {
                let row = row?;
                let key = key::read_request(row.key())?;
                requests.entry(key).or_insert(Some(read_request(key, row.value()?)?));
            }
        }
        Ok(identity.map(|identity| StoredTree {
            id,
            owner: identity.owner,
            key: identity.key,
            head: head.unwrap_or_default(),
            requests: requests.into_values().flatten().collect(),
        }))
    }

    pub(crate) fn request(&self, key: RequestKey) -> Result<Option<StoredRequest>, StoreError> {
        let mut newest = None;
        let stored = self.descend(key.log.tree, |delta| {
            if let Some((_, opened)) = delta.requests.iter().find(|(other, _)| *other == key) {
                newest.get_or_insert_with(|| opened.as_ref().map(|opened| opened.stored(key)));
            }
        })?;
        match (newest, stored) {
            (None, Some(stored)) => {
                stored.tables.requests.row(&key::request(key), |value| read_request(key, value))
            }
            (newest, _) => Ok(newest.flatten()),
        }
    }

    /// How many records a log holds.
    pub(crate) fn length(&self, log: LogId) -> Result<u64, StoreError> {
        let mut length = None;
        let stored = self.descend(log.tree, |delta| {
            length = length.or_else(|| Some(delta.log(log.number)?.runs.last()?.0.end));
        })?;
        let (None, Some(stored)) = (length, stored) else { return Ok(length.unwrap_or(0)) };
        segments::length(&stored.tables.segments, log)
    }

    pub(crate) fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
        let mut recent = Vec::new();
        let stored = self.descend(log.tree, |delta| {
            let runs = delta.log(log.number).map_or(&[][..], |log| &log.runs);
            let wanted = &runs[runs.partition_point(|(seqs, _)| seqs.end <= after)..];
            recent.splice(..0, wanted.iter().take(limit).cloned());
        })?;
        let mut page = Page::new(after, limit);
        if let Some(stored) = stored
            && recent.first().is_none_or(|(seqs, _)| seqs.start > after)
        {
            segments::read(&stored.tables.segments, log, &mut page)?;
        }
        for (seqs, run) in recent {
            page.extend(seqs.start, &run)?;
        }
        Ok(page.records)
    }

    pub(crate) fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        let mut newest = None;
        let stored = self.descend(log.tree, |delta| {
            newest = newest.take().or_else(|| delta.log(log.number)?.snapshot.clone());
        })?;
        match (newest, stored) {
            (None, Some(stored)) => stored.tables.snapshots.row(&key::log(log), |value| {
                let (seq, block) = split(value)?;
                Ok(Snapshot { seq, bytes: codec::expand(block)? })
            }),
            (newest, _) => Ok(newest.map(|(seq, bytes)| Snapshot { seq, bytes: bytes.to_vec() })),
        }
    }

    pub(crate) fn refers(&self, tree: TreeId, digest: &Digest) -> Result<bool, StoreError> {
        let mut refers = false;
        match self.descend(tree, |delta| refers |= delta.blobs.contains(digest))? {
            Some(stored) if !refers => {
                stored.tables.tree_blobs.has(&key::pair(&key::tree(tree), digest))
            }
            _ => Ok(refers),
        }
    }

    pub(crate) fn is_shared(&self, digest: &Digest) -> Result<bool, StoreError> {
        let mut shared = false;
        let stored = self.layers(|memtable| shared |= memtable.shared.contains(digest));
        Ok(shared || stored?.tables.shared.has(digest)?)
    }

    pub(crate) fn blob(&self, tree: TreeId, digest: &Digest) -> Result<Option<Bytes>, StoreError> {
        let readable =
            || Ok::<_, StoreError>(self.is_shared(digest)? || self.refers(tree, digest)?);
        if !readable()? {
            return Ok(None);
        }
        let mut recent = None;
        let stored = self.layers(|it| recent = recent.take().or(it.contents.get(digest).cloned()));
        if let Some(bytes) = recent {
            // A slice would keep its whole journal entry in memory.
            return Ok(Some(Bytes::copy_from_slice(&bytes)));
        }
        match blobs::read(&stored?.tables.contents, digest) {
            // The tree was deleted meanwhile.
            Err(_) if !readable()? => Ok(None),
            content => content.map(Some),
        }
    }

    pub(crate) fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let mut totals = Usage::default();
        let stored =
            self.layers(|it| totals += it.spent.get(owner).copied().unwrap_or_default())?;
        totals +=
            Usage::from_array(stored.tables.totals.value(owner.as_bytes())?.unwrap_or_default());
        Ok(totals)
    }

    pub(crate) fn stored_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        let layers = self.0.read();
        let recent = layers.memtables().filter_map(|memtable| memtable.stored.get(owner)).sum();
        let (stored, has_sums) = (layers.stored.clone()?, layers.format == FORMAT);
        drop(layers);
        if has_sums {
            return Ok(sizes::of_owner(&stored.tables, owner)?.saturating_add_signed(recent));
        }
        let prefix = key::named(owner, []);
        let trees = stored.tables.owners.under(&prefix)?;
        trees.map(|row| sizes::measure(&stored.tables, row?.key_after(prefix.len()))).sum()
    }

    /// What a tree adds to its owner's stored bytes.
    pub(crate) fn measure(&self, tree: TreeId) -> Result<u64, StoreError> {
        let (mut bytes, mut blobs) = (0, BTreeSet::<Digest>::new());
        let stored = self.descend(tree, |delta| {
            let runs = delta.logs.iter().flat_map(|log| &log.runs);
            bytes += runs.map(|(_, run)| run.len() as u64).sum::<u64>();
            blobs.extend(&delta.blobs);
        })?;
        if let Some(stored) = stored {
            let id = key::tree(tree);
            bytes += segments::bytes(&stored.tables.segments, &id)?;
            for row in stored.tables.tree_blobs.under(&id)? {
                blobs.insert(decode(row?.key_after(id.len()))?);
            }
        }
        blobs.iter().try_fold(bytes, |bytes, digest| Ok(bytes + self.blob_length(digest)?))
    }

    pub(crate) fn blob_length(&self, digest: &Digest) -> Result<u64, StoreError> {
        let mut recent = None;
        let stored = self.layers(|it| recent = recent.or(it.contents.get(digest).map(Bytes::len)));
        match recent {
            Some(length) => Ok(length as u64),
            None => blobs::length(&stored?.tables.contents, digest),
        }
    }

    pub(crate) fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        let (mut logs, mut blobs) = (BTreeSet::new(), BTreeSet::new());
        let stored = self.descend(tree, |delta| {
            logs.extend(delta.logs.iter().map(|log| log.number));
            blobs.extend(&delta.blobs);
        })?;
        if let Some(stored) = stored {
            let (tables, id) = (&stored.tables, key::tree(tree));
            segments::check_not_lost(&tables.segments, tree)?;
            for row in tables.segments.under(&id)?.chain(tables.snapshots.under(&id)?) {
                logs.insert(u64::from_be_bytes(decode(row?.key_after(id.len()))?));
            }
            for row in tables.tree_blobs.under(&id)? {
                blobs.insert(decode(row?.key_after(id.len()))?);
            }
        }
        Ok(Contents { numbers: Vec::from_iter(logs), blobs: Vec::from_iter(blobs) })
    }
}

fn read_request(key: RequestKey, value: &[u8]) -> Result<StoredRequest, StoreError> {
    let (decider, body): (&str, &[u8]) = decode(value)?;
    Ok(StoredRequest { key, decider: decider.into(), body: body.to_vec() })
}
