//! One atomic write to a tree.

use std::sync::Arc;

use bytes::Bytes;
use oda_chat::Usage;

use crate::{Digest, Epoch, Records, RequestKey, TreeId};

/// Everything that one commit changes in one tree. All of it is kept, or none.
#[derive(Debug, Clone, Default)]
pub struct Append {
    /// The tree written to.
    pub tree: TreeId,
    /// The writer's claim. [`Epoch::FIRST`] when creating.
    pub epoch: Epoch,
    /// Creates the tree, claimed by the writer. It comes with a `head`.
    pub create: Option<NewTree>,
    /// New records, at most one entry for each log.
    pub logs: Vec<LogWrite>,
    /// Replaces the tree's head.
    pub head: Option<Head>,
    /// Changes to the open requests, applied in order.
    pub requests: Vec<RequestChange>,
    /// Content that the tree refers to from now on.
    pub blobs: Vec<Blob>,
    /// Added to the totals of the tree's owner. Deleting a tree does not lower them.
    pub spent: Usage,
}

impl Append {
    /// Roughly its size in bytes, without the content of its blobs.
    pub(crate) fn estimated_bytes(&self) -> usize {
        let logs = self.logs.iter().map(|log| {
            16 + log.records.as_bytes().len() + log.snapshot.as_ref().map_or(0, Vec::len)
        });
        let requests = self.requests.iter().map(|change| match change {
            RequestChange::Open { body, .. } => 64 + body.len(),
            RequestChange::Close(_) => 24,
        });
        let head = self.head.as_ref().map_or(0, |head| head.summary.len());
        96 + head + logs.sum::<usize>() + requests.sum::<usize>()
    }

    /// Whether it is consistent in itself: it names each log once, and a new tree starts empty.
    pub(crate) fn is_well_formed(&self) -> bool {
        let mut logs = self.logs.iter().enumerate();
        logs.all(|(index, log)| self.logs[..index].iter().all(|other| other.number != log.number))
            && (self.create.is_none()
                || self.epoch == Epoch::FIRST && self.logs.iter().all(|log| log.position == 0))
    }
}

/// What never changes about a tree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewTree {
    /// Who lists it.
    pub owner: Arc<str>,
    /// A name for it, unique among its owner's trees.
    pub key: Option<Arc<str>>,
}

/// New records for one log of the tree.
#[derive(Debug, Clone, Default)]
pub struct LogWrite {
    /// Which log.
    pub number: u64,
    /// How many records the writer expects the log to hold already.
    pub position: u64,
    /// The records, which take the sequence numbers after `position`.
    pub records: Records,
    /// The state after replaying the log through the last of `records`. It replaces the one before.
    pub snapshot: Option<Vec<u8>>,
}

/// What can be known of a tree without reading its logs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Head {
    /// From when the tree has work that needs no outside input, in Unix milliseconds.
    pub resume_at_ms: Option<u64>,
    /// Shown in listings.
    pub summary: Vec<u8>,
}

/// A change to the index of what waits for people.
#[derive(Debug, Clone)]
pub enum RequestChange {
    /// A request opens.
    Open {
        /// Which request.
        key: RequestKey,
        /// Whose inbox shows it.
        decider: Arc<str>,
        /// What the inbox shows.
        body: Vec<u8>,
    },
    /// A request is no longer open.
    Close(RequestKey),
}

/// Content stored once, however many trees refer to it, and removed with the last of them.
#[derive(Debug, Clone)]
pub struct Blob {
    /// The hash of the content.
    pub digest: Digest,
    /// The content. `None` refers to content that another tree holds, and the append is
    /// [`Stale`](crate::StoreError::Stale) if none does.
    pub bytes: Option<Bytes>,
}
