//! The real store, whose writes and claims begin and are answered only when the world says.

use std::sync::Arc;

use fastrand::Rng;
use oda::{Bytes, ChatId, async_trait};
use oda_persistence::*;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::outside::Outside;
use crate::seen::Seen;

pub(crate) struct SlowStore {
    pub(crate) store: RedbStore,
    outside: Outside,
    delayed: Mutex<Vec<oneshot::Sender<()>>>,
}

impl SlowStore {
    pub(crate) fn new(store: RedbStore, outside: Outside) -> Arc<Self> {
        Arc::new(Self { store, outside, delayed: Mutex::default() })
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.delayed.lock().is_empty()
    }

    /// Lets any one delayed call go on.
    pub(crate) fn advance(&self, random: &mut Rng) {
        let mut delayed = self.delayed.lock();
        if let Some(index) = random.choice(0..delayed.len()) {
            let _ = delayed.swap_remove(index).send(());
        }
    }

    async fn delay(&self) {
        let (resume, resumed) = oneshot::channel();
        self.delayed.lock().push(resume);
        resumed.await.expect("the store outlives its calls");
    }
}

#[async_trait]
impl Backend for SlowStore {
    async fn append(&self, batch: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let trees: Vec<_> = batch.iter().map(|append| (append.tree, append.epoch)).collect();
        self.delay().await;
        let results = self.store.append(batch).await;
        self.delay().await;
        for ((tree, epoch), result) in trees.into_iter().zip(&results) {
            let Err(error) = result else { continue };
            // With one writer, only a fork whose source has gone meanwhile can be stale.
            let is_new = epoch == Epoch::FIRST;
            assert!(matches!(error, StoreError::Unavailable(_)) || is_new, "{error}");
            let mut facts = self.outside.facts();
            facts.count("failed commits", 1);
            facts.doomed.insert(ChatId::from_parts(tree.0, 0));
        }
        results
    }

    async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError> {
        let claim = self.store.claim(tree).await;
        self.delay().await;
        claim
    }

    fn release(&self, tree: TreeId, epoch: Epoch) {
        let (mut facts, root) = (self.outside.facts(), ChatId::from_parts(tree.0, 0));
        if facts.doomed.remove(&root) {
            let dropped = Seen::Dropped(root, facts.now_ms);
            facts.seen.push(dropped);
        }
        self.store.release(tree, epoch);
    }

    async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError> {
        let root = ChatId::from_parts(tree.0, 0);
        self.outside.facts().doomed.insert(root);
        self.delay().await;
        self.outside.see(Seen::DeleteSent(root));
        let deleted = self.store.delete(tree, epoch).await;
        self.delay().await;
        deleted
    }

    async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError> {
        self.store.due(now_ms, limit).await
    }

    async fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
        self.store.read(log, after, limit).await
    }

    async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        self.store.snapshot(log).await
    }

    async fn blob(&self, tree: TreeId, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.store.blob(tree, digest).await
    }

    async fn share_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), StoreError> {
        self.store.share_blob(digest, bytes).await
    }

    async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError> {
        self.store.tree(tree).await
    }

    async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError> {
        self.store.find(owner, key).await
    }

    async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        self.store.trees(owner, before, limit).await
    }

    async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        self.store.requests(decider, after, limit).await
    }

    async fn waiting(&self) -> Result<u64, StoreError> {
        self.store.waiting().await
    }

    async fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        self.store.totals(owner).await
    }

    async fn stored_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        self.store.stored_bytes(owner).await
    }

    fn health(&self) -> Result<(), StoreError> {
        self.store.health()
    }

    async fn close(&self) {
        self.store.close().await;
    }
}

#[async_trait]
impl Inventory for SlowStore {
    async fn tree_ids(
        &self,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        self.store.tree_ids(before, limit).await
    }

    async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        self.store.contents(tree).await
    }

    async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        self.store.shared_blobs().await
    }

    async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        self.store.spenders().await
    }
}
