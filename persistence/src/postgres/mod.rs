//! The store that any number of nodes share. `docs/storage.md` describes its tables and leases.

mod batch;
mod connect;
mod database;
mod mail;
mod node;
mod reads;
mod rows;
mod schema;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::database::Database;
use self::node::Node;
use crate::{
    Append, Backend, Claim, Contents, Digest, Epoch, Inventory, Listed, LogId, NodeId, PeerEvent,
    Peers, Records, RequestKey, Snapshot, StoreError, StoredRequest, StoredTree, Tip, TreeId,
    Usage,
};

const LEASE: Duration = Duration::from_secs(8);

/// A [`Backend`] in a PostgreSQL database. Each one that is connected is a node.
///
/// Dropping it closes it in the background.
pub struct PostgresStore {
    link: Link,
    stopped: CancellationToken,
    _stop: DropGuard,
}

/// The way to the node's own thread. All of its I/O happens there, so the lease does not depend on
/// the host's threads, and a call that its caller drops still runs to its end.
#[derive(Clone)]
struct Link {
    node: Arc<Node>,
    runtime: Handle,
    calls: TaskTracker,
}

impl PostgresStore {
    /// Connects to `postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=…`, creates or upgrades the
    /// tables, and takes a lease of 8 seconds that it keeps renewing.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::connect_with_lease(url, LEASE).await
    }

    /// [`connect`](Self::connect), with another length of lease: how long this node's trees wait
    /// after it dies, and how long it can be out of touch without losing them.
    pub async fn connect_with_lease(url: &str, lease: Duration) -> Result<Self, StoreError> {
        let lease = lease.clamp(Duration::from_millis(100), Duration::from_secs(86_400));
        let node = Arc::new(Node::new(Database::new(url)?, lease));
        let (stop, stopped) = (node.mail.closed.clone().drop_guard(), CancellationToken::new());
        let (started, start) = oneshot::channel();
        let ending = stopped.clone().drop_guard();
        let unstarted = |error: std::io::Error| StoreError::Unavailable(error.to_string());
        let thread = std::thread::Builder::new().name("oda-postgres".into());
        let spawned = thread.spawn(move || {
            let _ending = ending;
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(serve(node, started)),
                Err(error) => drop(started.send(Err(unstarted(error)))),
            }
        });
        spawned.map_err(unstarted)?;
        let link = start.await.map_err(|_| StoreError::closed())??;
        Ok(Self { link, stopped, _stop: stop })
    }
}

async fn serve(node: Arc<Node>, started: oneshot::Sender<Result<Link, StoreError>>) {
    let joining = async {
        let mut session = node.session().await?;
        schema::migrate(&mut session.client).await?;
        node.renew(&session).await.map(|()| session)
    };
    let session = match joining.await {
        Ok(session) => session,
        Err(error) => return drop(started.send(Err(error))),
    };
    let calls = TaskTracker::new();
    let link = Link { node: node.clone(), runtime: Handle::current(), calls: calls.clone() };
    let _ = started.send(Ok(link));
    let chores = async {
        tokio::join!(
            node.keep_lease(session),
            node.retire_the_dead(),
            node.keep_releasing(),
            node.keep_fetching(),
            node.keep_whispering(),
        )
    };
    let drained = async {
        node.mail.closed.cancelled().await;
        calls.close();
        calls.wait().await;
    };
    tokio::select! {
        _ = chores => {}
        () = drained => {}
    }
    node.stop();
    node.leave().await;
    node.database.close();
}

impl Link {
    async fn call<T, F>(&self, work: impl FnOnce(Arc<Node>) -> F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        if self.node.mail.closed.is_cancelled() {
            return Err(StoreError::closed());
        }
        let task = self.calls.spawn_on(work(self.node.clone()), &self.runtime);
        task.await.map_err(|_| StoreError::closed())?
    }
}

/// Gives a claim up unless its caller takes it.
struct Unclaimed(Arc<Node>, TreeId, Claim);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Claim::Held(epoch) = self.2 {
            self.0.release(self.1, epoch);
        }
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PostgresStore").field("node", &self.link.node.id()).finish()
    }
}

#[async_trait]
impl Backend for PostgresStore {
    async fn append(&self, batch: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let mut outcomes = vec![Err(StoreError::Stale); batch.len()];
        let held = |append: &Append| !self.link.node.has_released(append.tree, append.epoch);
        let batch = batch.into_iter().enumerate().filter(|(_, append)| held(append));
        for columns in batch::statements(batch) {
            let places = columns.places.clone();
            let answers = self.link.call(async move |node| {
                let me = node.leased()?;
                columns.commit(&node.database, me).await.map(|answers| (me, answers))
            });
            // A node that froze after its commit must not go on to act on it.
            let answers = answers.await.and_then(|(me, answers)| self.link.node.still(me, answers));
            for (index, place) in places.into_iter().enumerate() {
                outcomes[place] =
                    answers.as_ref().map_err(Clone::clone).and_then(|it| it[index].clone());
            }
        }
        outcomes
    }

    async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError> {
        let claiming = self.link.call(async move |node| {
            node.claim(tree).await.map(|claim| Unclaimed(node, tree, claim))
        });
        Ok(std::mem::replace(&mut claiming.await?.2, Claim::Missing))
    }

    fn release(&self, tree: TreeId, epoch: Epoch) {
        self.link.node.release(tree, epoch);
    }

    async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError> {
        let due = self.link.call(async move |node| {
            node.flush_releases().await?;
            node.database.due(now_ms, limit).await
        });
        due.await
    }

    async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError> {
        self.link.call(async move |node| node.delete(tree, epoch).await).await
    }

    async fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
        self.link.call(async move |node| node.database.read(log, after, limit).await).await
    }

    async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        self.link.call(async move |node| node.database.snapshot(log).await).await
    }

    async fn blob(&self, tree: TreeId, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.link.call(async move |node| node.database.blob(tree, digest).await).await
    }

    async fn share_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), StoreError> {
        let sql = "INSERT INTO oda_blobs VALUES ($1, true, $2)
            ON CONFLICT (digest) DO UPDATE SET shared = true WHERE NOT oda_blobs.shared";
        let sharing = self.link.call(async move |node| {
            node.database.query(sql, &[&&digest[..], &&bytes[..]]).await.map(drop)
        });
        sharing.await
    }

    async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError> {
        self.link.call(async move |node| node.database.tree(tree).await).await
    }

    async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError> {
        let (owner, key) = (owner.to_owned(), key.to_owned());
        self.link.call(async move |node| node.database.find(&owner, &key).await).await
    }

    async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let owner = owner.map(str::to_owned);
        let trees = self
            .link
            .call(async move |node| node.database.trees(owner.as_deref(), before, limit).await);
        Ok(trees.await?.into_iter().map(Ok).collect())
    }

    async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        let who = decider.map(str::to_owned);
        self.link
            .call(async move |node| node.database.requests(who.as_deref(), after, limit).await)
            .await
    }

    async fn waiting(&self) -> Result<u64, StoreError> {
        self.link.call(async |node| node.database.waiting().await).await
    }

    async fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let owner = owner.to_owned();
        self.link.call(async move |node| node.database.totals(&owner).await).await
    }

    fn health(&self) -> Result<(), StoreError> {
        self.link.node.health()
    }

    fn peers(&self) -> Option<Arc<dyn Peers>> {
        Some(Arc::new(self.link.clone()))
    }

    async fn close(&self) {
        self.link.node.mail.closed.cancel();
        self.stopped.cancelled().await;
    }
}

#[async_trait]
impl Inventory for PostgresStore {
    async fn tree_ids(
        &self,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        self.link.call(async move |node| node.database.tree_ids(before, limit).await).await
    }

    async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        self.link.call(async move |node| node.database.contents(tree).await).await
    }

    async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        self.link.call(async |node| node.database.shared_blobs().await).await
    }

    async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        self.link.call(async |node| node.database.spenders().await).await
    }
}

#[async_trait]
impl Peers for Link {
    fn id(&self) -> NodeId {
        self.node.id()
    }

    fn lease(&self) -> Option<NodeId> {
        self.node.leased().ok()
    }

    async fn tips(&self, logs: Vec<LogId>) -> Result<Vec<Option<Tip>>, StoreError> {
        self.call(async move |node| node.database.tips(&logs).await).await
    }

    async fn others(&self) -> Result<Vec<NodeId>, StoreError> {
        self.call(async |node| node.others().await).await
    }

    async fn send(&self, to: NodeId, bytes: Bytes) -> Result<bool, StoreError> {
        self.call(async move |node| node.post(Some(to), &bytes).await).await
    }

    async fn broadcast(&self, bytes: Bytes) -> Result<(), StoreError> {
        self.call(async move |node| node.post(None, &bytes).await.map(drop)).await
    }

    fn whisper(&self, to: Option<NodeId>, bytes: &[u8]) {
        self.node.mail.whisper(to, bytes);
    }

    async fn receive(&self) -> Option<PeerEvent> {
        self.node.mail.receive().await
    }
}
