//! Who may write each tree, what its next append must match, and which trees are due.
//!
//! Claims live in memory only: one process writes the store, and its claims end with it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::redb_store::journal::entry::Entry;
use crate::redb_store::read::view::View;
use crate::redb_store::tables::blobs::Pin;
use crate::redb_store::tables::key;
use crate::redb_store::tables::rows::unless_damaged;
use crate::{
    Append, Claim, Epoch, LogId, LogWrite, NewTree, RequestChange, RequestKey, StoreError, TreeId,
};

#[derive(Default)]
pub(crate) struct Claims {
    held: FxHashMap<TreeId, Held>,
    claims_made: u64,
    /// Includes every unclaimed tree that is to resume by `horizon_ms`.
    ready: BTreeSet<TreeId>,
    horizon_ms: Option<u64>,
}

struct Held {
    epoch: Epoch,
    /// The last group commit that changed the tree. Each takes at most one change to a tree.
    group: u64,
    /// Read when first needed.
    state: Option<TreeState>,
}

/// What checking an append needs to know of its tree.
#[derive(Default)]
struct TreeState {
    owner: Arc<str>,
    resume_at_ms: Option<u64>,
    /// By number, the length of each log that has been needed.
    lengths: Vec<(u64, u64)>,
    /// Whether it was created under this claim, so that every other log is empty.
    is_new: bool,
    /// The open requests.
    open: Vec<RequestKey>,
}

/// One group commit, as it is gathered.
#[derive(Default)]
pub(crate) struct GroupCommit {
    number: u64,
    pub(crate) pins: Vec<Arc<Pin>>,
    pub(crate) entry: Entry,
    /// How many trees will have an open request after it.
    pub(crate) waiting: u64,
    /// The keys of the trees that it creates.
    keys: HashSet<Vec<u8>>,
    pub(crate) deleted: Vec<TreeId>,
}

impl GroupCommit {
    pub(crate) fn new(number: u64, waiting: u64) -> Self {
        Self { number, waiting, ..Self::default() }
    }
}

impl Claims {
    pub(crate) fn claim(&mut self, view: &View, tree: TreeId) -> Result<Claim, StoreError> {
        if !view.exists(tree)? {
            // Reading it fails if it may have been lost.
            return view.tree(tree).map(|_| Claim::Missing);
        }
        self.claims_made += 1;
        let epoch = Epoch(Epoch::FIRST.0 + self.claims_made);
        self.held.insert(tree, Held { epoch, group: 0, state: None });
        self.ready.remove(&tree);
        Ok(Claim::Held(epoch))
    }

    pub(crate) fn release(&mut self, view: &View, tree: TreeId, epoch: Epoch) {
        let Some(held) = self.held.get_mut(&tree).filter(|held| held.epoch == epoch) else {
            return;
        };
        let resume_at_ms = held.state(view, tree).map_or(Some(0), |state| state.resume_at_ms);
        if resume_at_ms.is_some() && resume_at_ms <= self.horizon_ms {
            self.ready.insert(tree);
        }
        self.held.remove(&tree);
    }

    /// Reads only the part of the index that has come due since the last call. With 9,600 chats
    /// running, reading all of it measured 5.7 ms of each second of the writer, against 0.14.
    pub(crate) fn due(
        &mut self,
        view: &View,
        now_ms: u64,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        if Some(now_ms) > self.horizon_ms {
            let come = view.resuming(self.horizon_ms, now_ms)?;
            self.ready.extend(come.into_iter().filter(|tree| !self.held.contains_key(tree)));
            self.horizon_ms = Some(now_ms);
        }
        let (mut due, mut outdated) = (Vec::new(), Vec::new());
        for &tree in &self.ready {
            if due.len() == limit {
                break;
            }
            let stored = unless_damaged(view.tree(tree))?;
            match stored.and_then(|stored| stored.head.resume_at_ms) {
                Some(at_ms) if at_ms <= now_ms => due.push(tree),
                Some(at_ms) if Some(at_ms) <= self.horizon_ms => {}
                _ => outdated.push(tree),
            }
        }
        for tree in outdated {
            self.ready.remove(&tree);
        }
        Ok(due)
    }

    /// Adds an append to the group, unless it is refused.
    pub(crate) fn append(
        &mut self,
        view: &View,
        group: &mut GroupCommit,
        append: &Append,
    ) -> Result<(), StoreError> {
        if !append.is_well_formed() {
            return Err(StoreError::Stale);
        }
        for blob in append.blobs.iter().filter(|blob| blob.bytes.is_none()) {
            if !view.holds(&blob.digest)? {
                return Err(StoreError::Stale);
            }
        }
        let bytes = added_bytes(view, append)?;
        if let Some(new) = &append.create {
            self.create(view, group, append, new)?;
        }
        let held = self.writable(group, append.tree, append.epoch)?;
        let state = held.state(view, append.tree)?;
        let log = |write: &LogWrite| LogId { tree: append.tree, number: write.number };
        for write in &append.logs {
            if *state.length(view, log(write))? != write.position {
                return Err(StoreError::Stale);
            }
        }

        // Nothing below can fail, as every length is cached by now.
        for write in &append.logs {
            *state.length(view, log(write))? += write.records.count();
        }
        if let Some(head) = &append.head {
            state.resume_at_ms = head.resume_at_ms;
        }
        group.waiting = group.waiting.saturating_sub((!state.open.is_empty()).into());
        for change in &append.requests {
            let (RequestChange::Open { key, .. } | RequestChange::Close(key)) = change;
            state.open.retain(|open| *open != *key);
            if matches!(change, RequestChange::Open { .. }) {
                state.open.push(*key);
            }
        }
        group.waiting += u64::from(!state.open.is_empty());
        group.entry.append(append, &state.owner);
        group.entry.count_stored(&state.owner, bytes as i64);
        held.group = group.number;
        Ok(())
    }

    fn create(
        &mut self,
        view: &View,
        group: &mut GroupCommit,
        append: &Append,
        new: &NewTree,
    ) -> Result<(), StoreError> {
        if self.held.contains_key(&append.tree) || view.exists(append.tree)? {
            return Err(StoreError::Stale);
        }
        if let Some(name) = &new.key
            && (view.find(&new.owner, name)?.is_some()
                || !group.keys.insert(key::named(&new.owner, &**name)))
        {
            return Err(StoreError::KeyTaken);
        }
        let state = TreeState { owner: new.owner.clone(), is_new: true, ..TreeState::default() };
        self.held.insert(append.tree, Held { epoch: Epoch::FIRST, group: 0, state: Some(state) });
        self.ready.remove(&append.tree);
        Ok(())
    }

    pub(crate) fn delete(
        &mut self,
        view: &View,
        group: &mut GroupCommit,
        tree: TreeId,
        epoch: Epoch,
    ) -> Result<(), StoreError> {
        let held = self.writable(group, tree, epoch)?;
        // A tree whose head is damaged is deleted all the same.
        let waits = match unless_damaged(held.state(view, tree).map(Some))? {
            Some(state) => {
                group.entry.count_stored(&state.owner, -(view.measure(tree)? as i64));
                !state.open.is_empty()
            }
            None => {
                let last_of =
                    |tree| RequestKey { log: LogId { tree, number: u64::MAX }, call: u64::MAX };
                let next =
                    view.requests(None, tree.0.checked_sub(1).map(TreeId).map(last_of), 1)?;
                next.first().is_some_and(|request| request.key.log.tree == tree)
            }
        };
        group.waiting = group.waiting.saturating_sub(waits.into());
        group.entry.delete(tree);
        group.deleted.push(tree);
        held.group = group.number;
        Ok(())
    }

    fn writable(
        &mut self,
        group: &GroupCommit,
        tree: TreeId,
        epoch: Epoch,
    ) -> Result<&mut Held, StoreError> {
        let held = self.held.get_mut(&tree);
        held.filter(|held| held.epoch == epoch && held.group != group.number)
            .ok_or(StoreError::Stale)
    }

    pub(crate) fn committed(&mut self, group: &GroupCommit) {
        for tree in &group.deleted {
            let held = self.held.remove(tree);
            debug_assert!(held.is_some(), "only a claimed tree is deleted");
        }
    }

    /// Drops the cached state that a failed commit had changed, and the claims on trees that it
    /// would have created.
    pub(crate) fn abandoned(&mut self, view: &View, group: &GroupCommit) {
        self.held.retain(|tree, held| {
            if held.group != group.number {
                return true;
            }
            held.state = None;
            view.exists(*tree).unwrap_or(true)
        });
    }
}

/// What an append adds to its owner's stored bytes: its records, and the blobs that are new to its tree.
fn added_bytes(view: &View, append: &Append) -> Result<u64, StoreError> {
    let mut bytes = append.logs.iter().map(|log| log.records.as_bytes().len() as u64).sum();
    let mut seen = BTreeSet::new();
    for blob in append.blobs.iter().filter(|blob| seen.insert(blob.digest)) {
        if append.create.is_some() || !view.refers(append.tree, &blob.digest)? {
            bytes += match &blob.bytes {
                Some(content) => content.len() as u64,
                None => view.blob_length(&blob.digest)?,
            };
        }
    }
    Ok(bytes)
}

impl Held {
    fn state(&mut self, view: &View, tree: TreeId) -> Result<&mut TreeState, StoreError> {
        match &mut self.state {
            Some(state) => Ok(state),
            unread => {
                let stored = view.tree(tree)?.ok_or(StoreError::Stale)?;
                Ok(unread.insert(TreeState {
                    owner: stored.owner,
                    resume_at_ms: stored.head.resume_at_ms,
                    open: stored.requests.iter().map(|it| it.key).collect(),
                    ..TreeState::default()
                }))
            }
        }
    }
}

impl TreeState {
    fn length(&mut self, view: &View, log: LogId) -> Result<&mut u64, StoreError> {
        let index = self.lengths.partition_point(|(number, _)| *number < log.number);
        if self.lengths.get(index).is_none_or(|(number, _)| *number != log.number) {
            self.lengths
                .insert(index, (log.number, if self.is_new { 0 } else { view.length(log)? }));
        }
        Ok(&mut self.lengths[index].1)
    }
}
