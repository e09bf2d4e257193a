//! Finding trees and requests. An index may be out of date, so each candidate, from a memtable or
//! from a table, is checked against the tree as it is now.

use std::cmp::Reverse;

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use super::view::View;
use crate::redb_store::codec::decode;
use crate::redb_store::fault::is_local_damage;
use crate::redb_store::memtable::{Delta, Memtable};
use crate::redb_store::tables::rows::Rows;
use crate::redb_store::tables::unindexed::{self, Lost};
use crate::redb_store::tables::{ReadTables, key};
use crate::{Digest, Listed, LogId, RequestKey, StoreError, StoredRequest, TreeId};

impl View {
    /// What `pick` takes from each memtable, and the tables under them.
    fn candidates<K: Ord>(
        &self,
        mut pick: impl FnMut(&Memtable, &mut Vec<K>),
    ) -> Result<(Vec<K>, Arc<ReadTables>), StoreError> {
        let mut recent = Vec::new();
        let stored = self.layers(|memtable| pick(memtable, &mut recent))?;
        recent.sort_unstable();
        recent.dedup();
        Ok((recent, stored))
    }

    fn changed_trees(
        &self,
        wanted: impl Fn(TreeId, &Delta) -> bool,
    ) -> Result<(Vec<TreeId>, Arc<ReadTables>), StoreError> {
        self.candidates(|memtable, found| {
            let trees = memtable.trees.iter();
            found.extend(trees.filter(|(id, delta)| wanted(**id, delta)).map(|(id, _)| *id));
        })
    }

    pub(crate) fn find(&self, owner: &str, name: &str) -> Result<Option<TreeId>, StoreError> {
        let key = key::named(owner, name);
        let (mut found, stored) =
            self.candidates(|memtable, found| found.extend(memtable.keys.get(&key).copied()))?;
        found.extend(stored.tables.keys.row(&key, key::read_tree)?);
        for id in found {
            if self
                .tree(id)?
                .is_some_and(|it| &*it.owner == owner && it.key.as_deref() == Some(name))
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// It reads the whole index.
    pub(crate) fn indexed_owner(&self, tree: TreeId) -> Result<Option<Arc<str>>, StoreError> {
        for row in self.layers(|_| {})?.tables.owners.under(&[])? {
            let (owner, id): (Arc<str>, [u8; 16]) = decode(row?.key())?;
            if id == key::tree(tree) {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }

    /// Newest first, what `check` makes of the trees that may be `owner`'s.
    fn list<T>(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
        check: impl Fn(TreeId) -> Result<Option<T>, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        let (mut recent, stored) = self.changed_trees(|_, delta| {
            delta.created.as_ref().is_some_and(|new| owner.is_none_or(|it| it == &*new.owner))
        })?;
        recent.extend(unindexed::trees(&stored.tables.meta, Lost::Head)?);
        recent.retain(|id| before.is_none_or(|before| *id < before));
        recent.sort_unstable();
        let (table, prefix) = match owner {
            Some(owner) => (&stored.tables.owners, key::named(owner, [])),
            None => (&stored.tables.trees, Vec::new()),
        };
        let rows = match before {
            Some(before) => table
                .between(Included(&prefix), Excluded(&key::pair(&prefix, &key::tree(before))))?,
            None => table.under(&prefix)?,
        };
        let indexed =
            rows.rev().map(|row| key::read_tree(row?.key_after(prefix.len())).map(Reverse));
        page(recent.into_iter().rev().map(Reverse), indexed, limit, |Reverse(id)| check(id))
    }

    pub(crate) fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        self.list(owner, before, limit, |id| match self.tree(id) {
            Err(error) if is_local_damage(&error) => Ok(Some(Err((id, error)))),
            tree => Ok(tree?.filter(|it| owner.is_none_or(|owner| owner == &*it.owner)).map(Ok)),
        })
    }

    pub(crate) fn tree_ids(
        &self,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        self.list(None, before, limit, |id| Ok(self.exists(id)?.then_some(id)))
    }

    pub(crate) fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        let decides = |other: &str| decider.is_none_or(|decider| decider == other);
        let (mut recent, stored) = self.candidates(|memtable, found| {
            for (key, opened) in memtable.trees.values().flat_map(|delta| &delta.requests) {
                if opened.as_ref().is_some_and(|it| decides(&it.decider)) {
                    found.push(*key);
                }
            }
        })?;
        let stand_in = |tree| RequestKey { log: LogId { tree, number: 0 }, call: 0 };
        let lost = unindexed::trees(&stored.tables.meta, Lost::Request)?;
        recent.extend(lost.iter().copied().map(stand_in));
        recent.retain(|key| Some(*key) > after);
        recent.sort_unstable();
        let (table, prefix) = match decider {
            Some(decider) => (&stored.tables.inboxes, key::named(decider, [])),
            None => (&stored.tables.requests, Vec::new()),
        };
        let start = after.map(|after| key::pair(&prefix, &key::request(after)));
        let rows =
            table.under_from(&prefix, start.as_deref().map_or(Included(&prefix), Excluded))?;
        let indexed = rows.map(|row| key::read_request(row?.key_after(prefix.len())));
        let unreadable =
            |key| StoredRequest { key, decider: decider.unwrap_or("").into(), body: Vec::new() };
        page(recent.into_iter(), indexed, limit, |key| match self.request(key) {
            Err(error) if is_local_damage(&error) => Ok(Some(unreadable(key))),
            Ok(None) if key == stand_in(key.log.tree) && lost.contains(&key.log.tree) => {
                Ok(self.exists(key.log.tree)?.then(|| unreadable(key)))
            }
            request => Ok(request?.filter(|request| decides(&request.decider))),
        })
    }

    /// The trees that may be set to resume after `after_ms`, and by `until_ms`.
    pub(crate) fn resuming(
        &self,
        after_ms: Option<u64>,
        until_ms: u64,
    ) -> Result<Vec<TreeId>, StoreError> {
        let (mut found, stored) = self.changed_trees(|_, delta| {
            matches!(delta.head, Some((Some(at_ms), _)) if Some(at_ms) > after_ms && at_ms <= until_ms)
        })?;
        let last_key = |at_ms| key::due(at_ms, TreeId(u128::MAX));
        let start = after_ms.map(last_key);
        let start: Bound<&[u8]> = start.as_ref().map_or(Unbounded, |start| Excluded(start));
        for row in stored.tables.due.between(start, Included(&last_key(until_ms)))? {
            found.push(key::read_tree(row?.key_after(size_of::<u64>()))?);
        }
        Ok(found)
    }

    /// Whether a blob is shared, or some tree refers to it.
    pub(crate) fn holds(&self, digest: &Digest) -> Result<bool, StoreError> {
        if self.is_shared(digest)? {
            return Ok(true);
        }
        let (recent, stored) = self.changed_trees(|_, delta| delta.blobs.contains(digest))?;
        let rows = stored.tables.blob_trees.under(digest)?;
        let indexed = rows.map(|row| key::read_tree(row?.key_after(digest.len())));
        let holders =
            page(recent.into_iter(), indexed, 1, |id| Ok(self.refers(id, digest)?.then_some(id)))?;
        Ok(!holders.is_empty())
    }

    pub(crate) fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        let (recent, stored) =
            self.candidates(|memtable, found| found.extend(memtable.shared.iter().copied()))?;
        let indexed = stored.tables.shared.under(&[])?.map(|row| decode(row?.key()));
        page(recent.into_iter(), indexed, usize::MAX, |digest| Ok(Some(digest)))
    }

    pub(crate) fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        let (recent, stored) =
            self.candidates(|memtable, found| found.extend(memtable.spent.keys().cloned()))?;
        let rows = stored.tables.totals.under(&[])?;
        let indexed = rows.map(|row| Ok(String::from_utf8_lossy(row?.key()).into()));
        page(recent.into_iter(), indexed, usize::MAX, |owner| Ok(Some(owner)))
    }
}

/// The first `limit` that pass `check`, of the candidates in two ascending sequences.
fn page<K: Ord + Clone, T>(
    recent: impl Iterator<Item = K>,
    mut indexed: impl Iterator<Item = Result<K, StoreError>>,
    limit: usize,
    check: impl Fn(K) -> Result<Option<T>, StoreError>,
) -> Result<Vec<T>, StoreError> {
    let mut recent = recent.peekable();
    let mut next_indexed = indexed.next().transpose()?;
    let mut found = Vec::new();
    while found.len() < limit {
        let Some(least) = recent.peek().into_iter().chain(&next_indexed).min().cloned() else {
            break;
        };
        recent.next_if_eq(&least);
        if next_indexed.as_ref() == Some(&least) {
            next_indexed = indexed.next().transpose()?;
        }
        found.extend(check(least)?);
    }
    Ok(found)
}
