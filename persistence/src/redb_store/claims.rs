//! Who may write each tree, what its next append must match, and which trees are due.
//!
//! Claims live in memory only: one process writes the store, and its claims end with it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::entry::Entry;
use super::fault::contain;
use super::tables::{key, unless_damaged};
use super::view::View;
use crate::{Append, Claim, Epoch, LogId, NewTree, RequestChange, StoreError, TreeId};

#[derive(Default)]
pub(super) struct Claims {
    held: FxHashMap<TreeId, Held>,
    claims_made: u64,
    /// Includes every unclaimed tree that is to resume by `horizon_ms`.
    ready: BTreeSet<TreeId>,
    horizon_ms: Option<u64>,
}

struct Held {
    epoch: Epoch,
    /// The last round that changed the tree. A round takes one change to a tree.
    round: u64,
    /// Read when first needed.
    facts: Option<Facts>,
}

struct Facts {
    owner: Arc<str>,
    resume_at_ms: Option<u64>,
    /// Each log's node and length, as far as they have been needed.
    lengths: Vec<(u64, u64)>,
    /// Whether `lengths` has every log.
    complete: bool,
    /// The node and call of each open request.
    open: Vec<(u64, u64)>,
}

/// One group commit, as it is gathered.
pub(super) struct Round {
    number: u64,
    pub(super) entry: Entry,
    pub(super) waiting: u64,
    keys: HashSet<Vec<u8>>,
    deleted: Vec<TreeId>,
}

impl Round {
    pub(super) fn new(number: u64, entry: Entry, waiting: u64) -> Self {
        Self { number, entry, waiting, keys: HashSet::new(), deleted: Vec::new() }
    }
}

impl Claims {
    pub(super) fn claim(&mut self, view: &View, tree: TreeId) -> Result<Claim, StoreError> {
        if !contain(|| view.exists(tree))? {
            return Ok(Claim::Missing);
        }
        self.claims_made += 1;
        let epoch = Epoch(Epoch::FIRST.0 + self.claims_made);
        self.held.insert(tree, Held { epoch, round: 0, facts: None });
        self.ready.remove(&tree);
        Ok(Claim::Held(epoch))
    }

    pub(super) fn release(&mut self, view: &View, tree: TreeId, epoch: Epoch) {
        let Some(held) = self.held.get_mut(&tree).filter(|held| held.epoch == epoch) else {
            return;
        };
        let resume_at_ms = held.facts(view, tree).map_or(Some(0), |facts| facts.resume_at_ms);
        if resume_at_ms.is_some() && resume_at_ms <= self.horizon_ms {
            self.ready.insert(tree);
        }
        self.held.remove(&tree);
    }

    /// Reads only the part of the index that has come due since the last call.
    pub(super) fn due(
        &mut self,
        view: &View,
        now_ms: u64,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        if Some(now_ms) > self.horizon_ms {
            let come = contain(|| view.resuming(self.horizon_ms, now_ms))?;
            self.ready.extend(come.into_iter().filter(|tree| !self.held.contains_key(tree)));
            self.horizon_ms = Some(now_ms);
        }
        let (mut due, mut mistaken) = (Vec::new(), Vec::new());
        for &tree in &self.ready {
            if due.len() == limit {
                break;
            }
            let stored = unless_damaged(contain(|| view.tree(tree)))?;
            match stored.and_then(|stored| stored.head.resume_at_ms) {
                Some(at_ms) if at_ms <= now_ms => due.push(tree),
                Some(at_ms) if Some(at_ms) <= self.horizon_ms => {}
                _ => mistaken.push(tree),
            }
        }
        for tree in mistaken {
            self.ready.remove(&tree);
        }
        Ok(due)
    }

    /// Adds an append to the round, unless it is refused.
    pub(super) fn append(
        &mut self,
        view: &View,
        round: &mut Round,
        append: &Append,
    ) -> Result<(), StoreError> {
        if !append.is_coherent() {
            return Err(StoreError::Stale);
        }
        for blob in append.blobs.iter().filter(|blob| blob.bytes.is_none()) {
            if !contain(|| view.holds(&blob.digest))? {
                return Err(StoreError::Stale);
            }
        }
        if let Some(new) = &append.create {
            self.create(view, round, append, new)?;
        }
        let held = self.writable(round, append.tree, append.epoch)?;
        let facts = held.facts(view, append.tree)?;
        for log in &append.logs {
            if *facts.length(view, LogId { tree: append.tree, number: log.number })? != log.position
            {
                return Err(StoreError::Stale);
            }
        }

        for log in &append.logs {
            *facts.length(view, LogId { tree: append.tree, number: log.number })? +=
                log.records.count();
        }
        if let Some(head) = &append.head {
            facts.resume_at_ms = head.resume_at_ms;
        }
        round.waiting = round.waiting.saturating_sub((!facts.open.is_empty()).into());
        for change in &append.requests {
            let (RequestChange::Open { key, .. } | RequestChange::Close(key)) = change;
            facts.open.retain(|open| *open != (key.log.number, key.call));
            if matches!(change, RequestChange::Open { .. }) {
                facts.open.push((key.log.number, key.call));
            }
        }
        round.waiting += u64::from(!facts.open.is_empty());
        round.entry.append(append, &facts.owner);
        held.round = round.number;
        Ok(())
    }

    fn create(
        &mut self,
        view: &View,
        round: &mut Round,
        append: &Append,
        new: &NewTree,
    ) -> Result<(), StoreError> {
        if self.held.contains_key(&append.tree) || contain(|| view.exists(append.tree))? {
            return Err(StoreError::Stale);
        }
        if let Some(name) = &new.key
            && (contain(|| view.find(&new.owner, name))?.is_some()
                || !round.keys.insert(key::named(&new.owner, &**name)))
        {
            return Err(StoreError::KeyTaken);
        }
        let facts = Facts {
            owner: new.owner.clone(),
            resume_at_ms: None,
            lengths: Vec::new(),
            complete: true,
            open: Vec::new(),
        };
        self.held.insert(append.tree, Held { epoch: Epoch::FIRST, round: 0, facts: Some(facts) });
        self.ready.remove(&append.tree);
        Ok(())
    }

    pub(super) fn delete(
        &mut self,
        view: &View,
        round: &mut Round,
        tree: TreeId,
        epoch: Epoch,
    ) -> Result<(), StoreError> {
        let held = self.writable(round, tree, epoch)?;
        let waits = held.facts(view, tree).map(|facts| Some(!facts.open.is_empty()));
        let waits = unless_damaged(waits)?.unwrap_or(false);
        round.waiting = round.waiting.saturating_sub(waits.into());
        round.entry.delete(tree);
        round.deleted.push(tree);
        held.round = round.number;
        Ok(())
    }

    fn writable(
        &mut self,
        round: &Round,
        tree: TreeId,
        epoch: Epoch,
    ) -> Result<&mut Held, StoreError> {
        let held = self.held.get_mut(&tree);
        held.filter(|held| held.epoch == epoch && held.round != round.number)
            .ok_or(StoreError::Stale)
    }

    pub(super) fn committed(&mut self, round: &Round) {
        for tree in &round.deleted {
            self.held.remove(tree);
        }
    }

    /// Forgets what a round that failed had assumed.
    pub(super) fn abandoned(&mut self, view: &View, round: &Round) {
        self.held.retain(|tree, held| {
            if held.round != round.number {
                return true;
            }
            held.facts = None;
            contain(|| view.exists(*tree)).unwrap_or(true)
        });
    }
}

impl Held {
    fn facts(&mut self, view: &View, tree: TreeId) -> Result<&mut Facts, StoreError> {
        match &mut self.facts {
            Some(facts) => Ok(facts),
            unread => {
                let stored = contain(|| view.tree(tree))?.ok_or(StoreError::Stale)?;
                Ok(unread.insert(Facts {
                    owner: stored.owner,
                    resume_at_ms: stored.head.resume_at_ms,
                    lengths: Vec::new(),
                    complete: false,
                    open: stored
                        .requests
                        .iter()
                        .map(|it| (it.key.log.number, it.key.call))
                        .collect(),
                }))
            }
        }
    }
}

impl Facts {
    fn length(&mut self, view: &View, log: LogId) -> Result<&mut u64, StoreError> {
        let index = match self.lengths.binary_search_by_key(&log.number, |(number, _)| *number) {
            Ok(index) => index,
            Err(index) => {
                let length = if self.complete { 0 } else { contain(|| view.length(log))? };
                self.lengths.insert(index, (log.number, length));
                index
            }
        };
        Ok(&mut self.lengths[index].1)
    }
}
