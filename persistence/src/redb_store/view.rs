//! What the store holds now, and reading one tree of it: the overlay laid over the tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::RwLock;

use super::codec::Reader;
use super::overlay::{Delta, Generation};
use super::tables::{Rows, Stored, TreeRow, key};
use super::{blobs, segments};
use crate::segment::Page;
use crate::{
    Contents, Digest, Head, LogId, Records, RequestKey, Snapshot, StoreError, StoredRequest,
    StoredTree, TreeId, Usage,
};

#[derive(Clone)]
pub(super) struct Layers {
    /// Takes each new commit.
    pub(super) active: Generation,
    /// Older than `active`, and on its way to the tables.
    pub(super) frozen: Option<Arc<Generation>>,
    /// An error while the file is not open.
    pub(super) stored: Result<Arc<Stored>, StoreError>,
}

impl Layers {
    /// Newest first.
    pub(super) fn generations(&self) -> impl DoubleEndedIterator<Item = &Generation> {
        std::iter::once(&self.active).chain(self.frozen.as_deref())
    }

    /// Visits a tree's changes, newest first, and gives the tables if they may hold more of it.
    fn descend(
        &self,
        tree: TreeId,
        mut visit: impl FnMut(&Delta),
    ) -> Result<Option<Arc<Stored>>, StoreError> {
        for delta in self.generations().filter_map(|generation| generation.trees.get(&tree)) {
            visit(delta);
            if delta.is_whole() {
                return Ok(None);
            }
        }
        let stored = self.stored.as_ref().map_err(Clone::clone)?;
        Ok((tree <= stored.newest).then(|| stored.clone()))
    }
}

/// The lock is never held while the disk is read.
pub(super) struct View(pub(super) RwLock<Layers>);

impl View {
    pub(super) fn new(stored: Stored, active: Generation) -> Self {
        Self(RwLock::new(Layers { active, frozen: None, stored: Ok(Arc::new(stored)) }))
    }

    fn descend(
        &self,
        tree: TreeId,
        visit: impl FnMut(&Delta),
    ) -> Result<Option<Arc<Stored>>, StoreError> {
        self.0.read().descend(tree, visit)
    }

    pub(super) fn exists(&self, tree: TreeId) -> Result<bool, StoreError> {
        let mut created = false;
        match self.descend(tree, |delta| created = delta.created.is_some())? {
            Some(stored) => stored.tables.trees.has(&key::tree(tree)),
            None => Ok(created),
        }
    }

    pub(super) fn tree(&self, id: TreeId) -> Result<Option<StoredTree>, StoreError> {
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
        if let Some(stored) = stored
            && let Some(row) = stored.tables.trees.row(&key::tree(id), TreeRow::read)?
        {
            identity = Some(row.identity);
            head.get_or_insert(row.head);
            for row in stored.tables.requests.under(&key::tree(id))? {
                let row = row?;
                let key = key::read_request(row.key_after(0))?;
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

    pub(super) fn request(&self, key: RequestKey) -> Result<Option<StoredRequest>, StoreError> {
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
    pub(super) fn length(&self, log: LogId) -> Result<u64, StoreError> {
        let mut length = None;
        let stored = self.descend(log.tree, |delta| {
            length = length.or_else(|| Some(delta.log(log.number)?.runs.last()?.0.end));
        })?;
        let (None, Some(stored)) = (length, stored) else { return Ok(length.unwrap_or(0)) };
        segments::length(&stored.tables.segments, log)
    }

    pub(super) fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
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

    pub(super) fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        let mut newest = None;
        let stored = self.descend(log.tree, |delta| {
            newest = newest.take().or_else(|| delta.log(log.number)?.snapshot.clone());
        })?;
        match (newest, stored) {
            (None, Some(stored)) => stored.tables.snapshots.row(&key::log(log), |mut value| {
                Ok(Snapshot { seq: value.number()?, bytes: value.compressed()? })
            }),
            (newest, _) => Ok(newest.map(|(seq, bytes)| Snapshot { seq, bytes: bytes.to_vec() })),
        }
    }

    pub(super) fn refers(&self, tree: TreeId, digest: &Digest) -> Result<bool, StoreError> {
        let mut refers = false;
        match self.descend(tree, |delta| refers |= delta.blobs.contains(digest))? {
            Some(stored) if !refers => {
                stored.tables.tree_blobs.has(&key::pair(&key::tree(tree), digest))
            }
            _ => Ok(refers),
        }
    }

    pub(super) fn is_shared(&self, digest: &Digest) -> Result<bool, StoreError> {
        let layers = self.0.read();
        if layers.generations().any(|generation| generation.shared.contains(digest)) {
            return Ok(true);
        }
        let stored = layers.stored.clone()?;
        drop(layers);
        stored.tables.shared.has(digest)
    }

    pub(super) fn blob(&self, tree: TreeId, digest: &Digest) -> Result<Option<Bytes>, StoreError> {
        let readable =
            || Ok::<_, StoreError>(self.is_shared(digest)? || self.refers(tree, digest)?);
        if !readable()? {
            return Ok(None);
        }
        let layers = self.0.read();
        if let Some(bytes) = layers.generations().find_map(|it| it.contents.get(digest)) {
            return Ok(Some(Bytes::copy_from_slice(bytes)));
        }
        let stored = layers.stored.clone()?;
        drop(layers);
        match blobs::read(&stored.tables.contents, digest) {
            // The tree was deleted meanwhile.
            Err(_) if !readable()? => Ok(None),
            content => content.map(Some),
        }
    }

    pub(super) fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let layers = self.0.read();
        let mut totals = Usage::default();
        for spent in layers.generations().filter_map(|generation| generation.spent.get(owner)) {
            totals += *spent;
        }
        let stored = layers.stored.clone()?;
        drop(layers);
        let settled = stored.tables.totals.row(owner.as_bytes(), |mut value| value.totals())?;
        totals += settled.unwrap_or_default();
        Ok(totals)
    }

    pub(super) fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        let (mut numbers, mut blobs) = (BTreeSet::new(), BTreeSet::new());
        let stored = self.descend(tree, |delta| {
            numbers.extend(delta.logs.iter().map(|log| log.number));
            blobs.extend(&delta.blobs);
        })?;
        if let Some(stored) = stored {
            let (tables, id) = (&stored.tables, key::tree(tree));
            for row in tables.segments.under(&id)?.chain(tables.snapshots.under(&id)?) {
                numbers.insert(row?.key_after(id.len()).ordinal()?);
            }
            for row in tables.tree_blobs.under(&id)? {
                blobs.insert(row?.key_after(id.len()).array()?);
            }
        }
        Ok(Contents { numbers: Vec::from_iter(numbers), blobs: Vec::from_iter(blobs) })
    }
}

fn read_request(key: RequestKey, mut value: Reader<'_>) -> Result<StoredRequest, StoreError> {
    Ok(StoredRequest { key, decider: value.text()?.into(), body: value.bytes()?.to_vec() })
}
