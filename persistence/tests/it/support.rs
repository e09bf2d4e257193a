//! Short ways to write to a store and read it back.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use oda_persistence::{
    Append, Backend, Blob, Claim, Epoch, Head, LogId, LogWrite, NewTree, Records, RequestChange,
    RequestKey, StoreError, TreeId,
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) async fn eventually(holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.expect("it never came true");
}

pub(crate) fn log(tree: u128, number: u64) -> LogId {
    LogId { tree: TreeId(tree), number }
}

pub(crate) fn request(tree: u128, number: u64, call: u64) -> RequestKey {
    RequestKey { log: log(tree, number), call }
}

/// Content that does not compress.
pub(crate) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) fn blob(bytes: Vec<u8>) -> Blob {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    let digest = noise(hasher.finish(), 32).try_into().unwrap();
    Blob { digest, bytes: Some(bytes.into()) }
}

/// An append under construction.
pub(crate) struct Draft(pub(crate) Append);

pub(crate) fn create(tree: u128, owner: &str) -> Draft {
    let mut draft = to(tree, Epoch::FIRST).head(None, "new");
    draft.0.create = Some(NewTree { owner: owner.into(), key: None });
    draft
}

pub(crate) fn to(tree: u128, epoch: Epoch) -> Draft {
    Draft(Append { tree: TreeId(tree), epoch, ..Append::default() })
}

impl Draft {
    pub(crate) fn key(mut self, key: &str) -> Self {
        self.0.create.as_mut().unwrap().key = Some(key.into());
        self
    }

    pub(crate) fn records(
        mut self,
        number: u64,
        position: u64,
        items: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Self {
        let mut records = Records::default();
        items.into_iter().for_each(|item| records.push(item.as_ref()));
        self.0.logs.push(LogWrite { number, position, records, snapshot: None });
        self
    }

    pub(crate) fn snapshot(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.logs.last_mut().unwrap().snapshot = Some(bytes.into());
        self
    }

    pub(crate) fn head(mut self, resume_at_ms: Option<u64>, summary: &str) -> Self {
        self.0.head = Some(Head { resume_at_ms, summary: summary.into() });
        self
    }

    pub(crate) fn open(mut self, number: u64, call: u64, decider: &str) -> Self {
        let key = request(self.0.tree.0, number, call);
        let body = format!("for {decider}").into();
        self.0.requests.push(RequestChange::Open { key, decider: decider.into(), body });
        self
    }

    pub(crate) fn close(mut self, number: u64, call: u64) -> Self {
        self.0.requests.push(RequestChange::Close(request(self.0.tree.0, number, call)));
        self
    }

    pub(crate) fn blob(mut self, blob: &Blob) -> Self {
        self.0.blobs.push(blob.clone());
        self
    }

    pub(crate) fn spend(mut self, input_tokens: u64) -> Self {
        self.0.spent.input_tokens = input_tokens;
        self
    }

    pub(crate) async fn attempt(self, store: &dyn Backend) -> Result<(), StoreError> {
        store.append(vec![self.0]).await.pop().unwrap()
    }

    pub(crate) async fn commit(self, store: &dyn Backend) {
        self.attempt(store).await.unwrap();
    }
}

pub(crate) async fn claim(store: &dyn Backend, tree: u128) -> Epoch {
    match store.claim(TreeId(tree)).await.unwrap() {
        Claim::Held(epoch) => epoch,
        other => panic!("tree {tree} was not claimed: {other:?}"),
    }
}

pub(crate) async fn texts(
    store: &dyn Backend,
    log: LogId,
    after: u64,
    limit: usize,
) -> Vec<String> {
    let records = store.read(log, after, limit).await.unwrap();
    records.iter().map(|record| String::from_utf8(record.to_vec()).unwrap()).collect()
}

pub(crate) async fn listed(
    store: &dyn Backend,
    owner: Option<&str>,
    before: Option<u128>,
    limit: usize,
) -> Vec<u128> {
    let trees = store.trees(owner, before.map(TreeId), limit).await.unwrap();
    trees.into_iter().map(|tree| tree.unwrap().id.0).collect()
}
