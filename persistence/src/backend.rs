//! The contract that every store keeps.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    Append, Digest, Epoch, Head, LogId, NodeId, Peers, Records, RequestKey, StoreError, TreeId,
    Usage,
};

/// The answer to [`Backend::claim`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Claim {
    /// The caller is the tree's only writer until it releases it.
    Held(Epoch),
    /// Another node holds the tree, and its lease is running. [`Backend::peers`] reaches it.
    Elsewhere(NodeId),
    /// There is no such tree.
    Missing,
}

/// A fold of a log's first `seq` records. It can always be rebuilt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// The last record that it covers.
    pub seq: u64,
    /// The fold.
    pub bytes: Vec<u8>,
}

/// A tree as a listing shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredTree {
    /// Its id.
    pub id: TreeId,
    /// Who lists it.
    pub owner: Arc<str>,
    /// Its owner's name for it.
    pub key: Option<Arc<str>>,
    /// Its newest head.
    pub head: Head,
    /// Its open requests, by key.
    pub requests: Vec<StoredRequest>,
}

/// A tree in a listing, or the id of one whose head is damaged, and how.
pub type Listed = Result<StoredTree, (TreeId, StoreError)>;

/// An open request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredRequest {
    /// Which request.
    pub key: RequestKey,
    /// Whose inbox shows it.
    pub decider: Arc<str>,
    /// What the inbox shows. It is empty if it was damaged.
    pub body: Vec<u8>,
}

/// Durable trees of logs, with the indexes that find them.
///
/// A read shows every append that has succeeded, and nothing that is not durable. No method blocks
/// its thread on the disk, and each may be called from any tokio runtime.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Commits a batch, and answers for each append, in order, once it is durable or refused.
    ///
    /// A tree has at most one append in a batch, and its writer waits for the answer before it
    /// sends the next. Concurrent batches share a commit.
    async fn append(&self, batch: Vec<Append>) -> Vec<Result<(), StoreError>>;

    /// Makes the caller the tree's only writer, unless another node is. If this node holds the
    /// tree already, the new claim fences the old one out.
    async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError>;

    /// Gives a claim up. It does nothing if `epoch` is not the newest.
    fn release(&self, tree: TreeId, epoch: Epoch);

    /// Up to `limit` unclaimed trees whose [`Head::resume_at_ms`] has come.
    async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError>;

    /// Removes a tree durably, with its logs, key, requests and the blobs that only it refers to.
    /// It may work while [`Backend::health`] says that other writes do not.
    async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError>;

    /// The records after the first `after`: at most `limit`, and fewer once they pass about 4 MiB.
    /// It is empty only at the end of the log, or if there is no such log.
    async fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError>;

    /// The log's newest snapshot.
    async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError>;

    /// A blob, if `tree` refers to it or it is shared.
    async fn blob(&self, tree: TreeId, digest: Digest) -> Result<Option<Bytes>, StoreError>;

    /// Durably stores a blob that every tree may read and that is never removed.
    async fn share_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), StoreError>;

    /// One tree.
    async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError>;

    /// The owner of a tree whose head is damaged, if an index still has it. It may be slow.
    async fn indexed_owner(&self, _tree: TreeId) -> Result<Option<Arc<str>>, StoreError> {
        Ok(None)
    }

    /// The tree that `owner` created under `key`.
    async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError>;

    /// Up to `limit` trees older than `before`, newest first: one owner's, or everyone's.
    async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError>;

    /// Up to `limit` open requests with keys past `after`, in order: one decider's, or everyone's.
    async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError>;

    /// How many trees have an open request.
    async fn waiting(&self) -> Result<u64, StoreError>;

    /// What an owner's trees have spent.
    async fn totals(&self, owner: &str) -> Result<Usage, StoreError>;

    /// The size of an owner's trees: their records before compression, and each blob once for every
    /// tree that refers to it.
    async fn stored_bytes(&self, owner: &str) -> Result<u64, StoreError>;

    /// The failure that stops writes now, if there is one. A store recovers by itself.
    fn health(&self) -> Result<(), StoreError>;

    /// The way to the other nodes, if the store is one that nodes share.
    fn peers(&self) -> Option<Arc<dyn Peers>> {
        None
    }

    /// Finishes what was accepted, gives up every claim, and lets go of the files or connections.
    async fn close(&self);
}
