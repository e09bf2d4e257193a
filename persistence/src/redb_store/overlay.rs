//! Changes that are durable in the journal and have not reached the tables.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::blobs::Pin;
use super::tables::Progress;
use crate::{Digest, NewTree, RequestKey, StoredRequest, TreeId, Usage};

/// What a tree costs in memory beside its journal entries, roughly.
const DELTA_BYTES: usize = 768;

/// Moving a change to a tree that the tables hold copies a page or two of them.
const COPIED_BYTES: usize = 6 << 10;

/// The fold of consecutive journal entries. It moves to the tables in one transaction.
#[derive(Clone, Default)]
pub(super) struct Generation {
    pub(super) progress: Progress,
    pub(super) entry_bytes: usize,
    pub(super) trees: FxHashMap<TreeId, Delta>,
    /// How many of them it created.
    pub(super) created: usize,
    /// The tree last created under each owner's key. It may have been deleted since.
    pub(super) keys: HashMap<Vec<u8>, TreeId>,
    pub(super) contents: FxHashMap<Digest, Bytes>,
    pub(super) shared: BTreeSet<Digest>,
    pub(super) spent: BTreeMap<Arc<str>, Usage>,
    pub(super) pins: Vec<Arc<Pin>>,
}

impl Generation {
    pub(super) fn after(progress: Progress) -> Self {
        Self { progress, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entry_bytes == 0
    }

    pub(super) fn is_mostly_new(&self) -> bool {
        2 * self.created > self.trees.len()
    }

    /// Roughly the memory that it takes, and the free pages that moving it needs.
    pub(super) fn weight(&self) -> usize {
        let older = self.trees.len().saturating_sub(self.created);
        self.entry_bytes + self.trees.len() * DELTA_BYTES + older * COPIED_BYTES
    }
}

/// What one generation changes in one tree.
#[derive(Clone, Default)]
pub(super) struct Delta {
    /// Whatever older layers hold of the tree is gone.
    pub(super) deleted: bool,
    pub(super) created: Option<NewTree>,
    /// When to resume, and the summary.
    pub(super) head: Option<(Option<u64>, Bytes)>,
    /// In the order of their nodes.
    pub(super) logs: Vec<LogDelta>,
    /// `None` closes a request that an older layer holds.
    pub(super) requests: Vec<(RequestKey, Option<Opened>)>,
    pub(super) blobs: Vec<Digest>,
}

impl Delta {
    /// Whether older layers have nothing to add.
    pub(super) fn is_whole(&self) -> bool {
        self.deleted || self.created.is_some()
    }

    pub(super) fn log(&self, number: u64) -> Option<&LogDelta> {
        self.logs.iter().find(|log| log.number == number)
    }

    pub(super) fn log_mut(&mut self, number: u64) -> &mut LogDelta {
        let index =
            self.logs.binary_search_by_key(&number, |log| log.number).unwrap_or_else(|index| {
                self.logs.insert(index, LogDelta { number, runs: Vec::new(), snapshot: None });
                index
            });
        &mut self.logs[index]
    }
}

#[derive(Clone)]
pub(super) struct LogDelta {
    pub(super) number: u64,
    /// Framed records, behind the log's length before and after them.
    pub(super) runs: Vec<(Range<u64>, Bytes)>,
    pub(super) snapshot: Option<(u64, Bytes)>,
}

#[derive(Clone)]
pub(super) struct Opened {
    pub(super) decider: Arc<str>,
    pub(super) body: Bytes,
}

impl Opened {
    pub(super) fn stored(&self, key: RequestKey) -> StoredRequest {
        StoredRequest { key, decider: self.decider.clone(), body: self.body.to_vec() }
    }
}
