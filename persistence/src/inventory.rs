//! Enumerating everything that a store holds.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{Backend, Digest, StoreError, TreeId};

/// What a tree is made of, in ascending order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Contents {
    /// The logs that have records or a snapshot.
    pub numbers: Vec<u64>,
    /// The blobs that it refers to.
    pub blobs: Vec<Digest>,
}

/// A store that can name all that it holds, without understanding any record.
#[async_trait]
pub trait Inventory: Backend {
    /// Up to `limit` trees older than `before`, newest first.
    async fn tree_ids(
        &self,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError>;

    /// A tree's logs and blobs.
    async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError>;

    /// The shared blobs, in ascending order.
    async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError>;

    /// The owners who have spent anything, in ascending order.
    async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError>;
}
