//! Changes that are durable in the journal, held in memory until a checkpoint.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::tables::Watermark;
use super::tables::blobs::Pin;
use crate::{Digest, NewTree, RequestKey, StoredRequest, TreeId, Usage};

/// What a tree costs in memory beside its journal entries, roughly.
const DELTA_BYTES: usize = 768;

/// A checkpoint copies a page or two for each tree that the tables already hold. Counting them
/// measured 7% less disk and 14% less memory for parked chats.
const COPIED_BYTES: usize = 6 << 10;

/// The combined effect of consecutive journal entries.
#[derive(Clone, Default)]
pub(crate) struct Memtable {
    pub(crate) watermark: Watermark,
    pub(crate) entry_bytes: usize,
    pub(crate) trees: FxHashMap<TreeId, Delta>,
    /// How many of them it created.
    pub(crate) created: usize,
    /// The tree last created under each owner's key. It may have been deleted since.
    pub(crate) keys: HashMap<Vec<u8>, TreeId>,
    pub(crate) contents: FxHashMap<Digest, Bytes>,
    pub(crate) shared: BTreeSet<Digest>,
    pub(crate) spent: BTreeMap<Arc<str>, Usage>,
    /// By owner, the change in stored bytes.
    pub(crate) stored: BTreeMap<Arc<str>, i64>,
    pub(crate) pins: Vec<Arc<Pin>>,
}

impl Memtable {
    pub(crate) fn after(watermark: Watermark) -> Self {
        Self { watermark, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entry_bytes == 0
    }

    pub(crate) fn is_mostly_new(&self) -> bool {
        2 * self.created > self.trees.len()
    }

    /// Roughly the memory that it takes, and the free pages that its checkpoint needs.
    pub(crate) fn weight(&self) -> usize {
        let older = self.trees.len().saturating_sub(self.created);
        self.entry_bytes + self.trees.len() * DELTA_BYTES + older * COPIED_BYTES
    }
}

/// What one memtable changes in one tree.
#[derive(Clone, Default)]
pub(crate) struct Delta {
    /// Whatever older layers hold of the tree is gone.
    pub(crate) deleted: bool,
    pub(crate) created: Option<NewTree>,
    /// When to resume, and the summary.
    pub(crate) head: Option<(Option<u64>, Bytes)>,
    /// Sorted by number.
    pub(crate) logs: Vec<LogDelta>,
    /// `None` closes a request that an older layer holds.
    pub(crate) requests: Vec<(RequestKey, Option<OpenRequest>)>,
    pub(crate) blobs: Vec<Digest>,
}

impl Delta {
    /// Whether it replaces all that older layers hold of the tree.
    pub(crate) fn hides_older(&self) -> bool {
        self.deleted || self.created.is_some()
    }

    /// Opens or replaces a request, or with `None` closes it.
    pub(crate) fn set_request(&mut self, key: RequestKey, open: Option<OpenRequest>) {
        self.requests.retain(|(other, _)| *other != key);
        if open.is_some() || !self.hides_older() {
            self.requests.push((key, open));
        }
    }

    pub(crate) fn log(&self, number: u64) -> Option<&LogDelta> {
        self.logs.iter().find(|log| log.number == number)
    }

    pub(crate) fn log_mut(&mut self, number: u64) -> &mut LogDelta {
        let index =
            self.logs.binary_search_by_key(&number, |log| log.number).unwrap_or_else(|index| {
                self.logs.insert(index, LogDelta { number, runs: Vec::new(), snapshot: None });
                index
            });
        &mut self.logs[index]
    }
}

#[derive(Clone)]
pub(crate) struct LogDelta {
    pub(crate) number: u64,
    /// The log's length before and after each run, and the run's framed records.
    pub(crate) runs: Vec<(Range<u64>, Bytes)>,
    /// The last record that it covers, and its bytes.
    pub(crate) snapshot: Option<(u64, Bytes)>,
}

#[derive(Clone)]
pub(crate) struct OpenRequest {
    pub(crate) decider: Arc<str>,
    pub(crate) body: Bytes,
}

impl OpenRequest {
    pub(crate) fn stored(&self, key: RequestKey) -> StoredRequest {
        StoredRequest { key, decider: self.decider.clone(), body: self.body.to_vec() }
    }
}
