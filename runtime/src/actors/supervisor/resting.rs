//! The loaded trees that have nothing to do, and which of them to unload.

use std::collections::BTreeSet;
use std::time::Duration;

use oda_chat::{ChatId, Limits};
use rustc_hash::FxHashMap;
use tokio::time::Instant;

pub(super) struct Resting {
    /// Since when each has rested, and its size.
    trees: FxHashMap<ChatId, (Instant, usize)>,
    /// Least recently used first.
    order: BTreeSet<(Instant, ChatId)>,
    bytes: usize,
    most_trees: usize,
    most_bytes: usize,
    longest: Duration,
}

impl Resting {
    /// For one of `threads` supervisors, which share the limits equally.
    pub(super) fn new(limits: &Limits, threads: usize) -> Self {
        Self {
            trees: FxHashMap::default(),
            order: BTreeSet::new(),
            bytes: 0,
            most_trees: limits.resting_chats / threads,
            most_bytes: limits.resting_bytes / threads,
            longest: Duration::from_secs(limits.resting_seconds),
        }
    }

    pub(super) fn insert(&mut self, root: ChatId, bytes: usize) {
        self.remove(root);
        let now = Instant::now();
        self.trees.insert(root, (now, bytes));
        self.order.insert((now, root));
        self.bytes += bytes;
    }

    pub(super) fn remove(&mut self, root: ChatId) {
        if let Some((since, bytes)) = self.trees.remove(&root) {
            self.order.remove(&(since, root));
            self.bytes -= bytes;
        }
    }

    /// Takes out the least recently used tree, if a limit says so. Their number alone unloads none
    /// that has rested for less than `least`.
    pub(super) fn pop_surplus(&mut self, least: Duration) -> Option<ChatId> {
        let &(since, root) = self.order.first()?;
        let longest = if self.trees.len() > self.most_trees { least } else { self.longest };
        (self.bytes > self.most_bytes || since.elapsed() >= longest).then(|| {
            self.remove(root);
            root
        })
    }
}
