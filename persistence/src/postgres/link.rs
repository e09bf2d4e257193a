//! The node's own thread, and the handle through which other threads give it work.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use tokio_util::task::TaskTracker;

use super::node::Node;
use super::rows::{field, unsigned, uuid};
use super::schema;
use crate::{LogId, NodeId, PeerEvent, Peers, StoreError, Tip};

/// A handle to the node's thread. All of its I/O happens there, so the lease does not depend on
/// the host's threads, and work that its caller drops still runs to its end.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) node: Arc<Node>,
    runtime: Handle,
    tasks: TaskTracker,
    /// False for a reader of a database that no node has used, whose every query finds nothing.
    pub(super) has_tables: bool,
}

/// Takes a lease unless it only reads, and keeps the node running until the store is closed.
pub(super) async fn serve(node: Arc<Node>, started: oneshot::Sender<Result<Link, StoreError>>) {
    let joining = async {
        let mut session = node.session().await?;
        if node.is_reader {
            return Ok((None, schema::check(&session.client).await? > 0));
        }
        schema::migrate(&mut session.client).await?;
        node.renew(&session).await.map(|()| (Some(session), true))
    };
    let (session, has_tables) = match joining.await {
        Ok(joined) => joined,
        Err(error) => return drop(started.send(Err(error))),
    };
    let tasks = TaskTracker::new();
    let link =
        Link { node: node.clone(), runtime: Handle::current(), tasks: tasks.clone(), has_tables };
    let _ = started.send(Ok(link));
    let background = async {
        let Some(session) = session else { return std::future::pending().await };
        tokio::join!(
            node.keep_lease(session),
            node.keep_retiring(),
            node.keep_releasing(),
            node.keep_fetching(),
            node.keep_sending_datagrams(),
        )
    };
    let drained = async {
        node.mailbox.closed.cancelled().await;
        tasks.close();
        tasks.wait().await;
    };
    tokio::select! {
        _ = background => {}
        () = drained => {}
    }
    node.stop();
    if !node.is_reader {
        node.leave().await;
    }
    node.database.close();
}

impl Link {
    pub(super) async fn run<T, F>(&self, work: impl FnOnce(Arc<Node>) -> F) -> Result<T, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        if self.node.mailbox.closed.is_cancelled() {
            return Err(StoreError::closed());
        }
        let task = self.tasks.spawn_on(work(self.node.clone()), &self.runtime);
        task.await.map_err(|_| StoreError::closed())?
    }

    /// Runs one statement on the node's thread.
    pub(super) async fn query<const N: usize>(
        &self,
        sql: &'static str,
        parameters: [Box<dyn ToSql + Send + Sync>; N],
    ) -> Result<Vec<Row>, StoreError> {
        if !self.has_tables {
            return Ok(Vec::new());
        }
        let query = async move |node: Arc<Node>| {
            let parameters = parameters.each_ref().map(|it| &**it as &(dyn ToSql + Sync));
            node.database.query(sql, &parameters).await
        };
        self.run(query).await
    }
}

/// Awaits [`Link::query`] with the parameters given.
macro_rules! query {
    ($link:expr, $sql:expr $(, $parameter:expr)*) => {
        $link.query($sql, [$(Box::new($parameter)),*]).await
    };
}
pub(super) use query;

#[async_trait]
impl Peers for Link {
    fn id(&self) -> NodeId {
        self.node.id()
    }

    fn lease(&self) -> Option<NodeId> {
        self.node.leased().ok()
    }

    async fn tips(&self, logs: Vec<LogId>) -> Result<Vec<Option<Tip>>, StoreError> {
        let sql = "
            SELECT coalesce((
                    SELECT last_seq FROM oda_segments s WHERE s.tree = l.tree AND s.node = l.node
                    ORDER BY last_seq DESC LIMIT 1), 0),
                (SELECT summary FROM oda_trees WHERE id = l.tree)
            FROM unnest($1::uuid[], $2::bigint[]) WITH ORDINALITY l (tree, node, i) ORDER BY i";
        let (trees, log_numbers): (Vec<_>, Vec<_>) =
            logs.iter().map(|log| (uuid(log.tree), log.number as i64)).unzip();
        let tip = |row| {
            let (seq, summary) = (unsigned(row, 0)?, field::<Option<Vec<u8>>>(row, 1)?);
            Ok(summary.map(|summary| Tip { seq, summary }))
        };
        query!(self, sql, trees, log_numbers)?.iter().map(tip).collect()
    }

    async fn others(&self) -> Result<Vec<NodeId>, StoreError> {
        let sql = "SELECT id FROM oda_nodes WHERE id <> $1 AND expires_at > clock_timestamp()";
        let rows = query!(self, sql, self.id().0 as i64)?;
        rows.iter().map(|row| unsigned(row, 0).map(NodeId)).collect()
    }

    async fn send(&self, to: NodeId, bytes: Bytes) -> Result<bool, StoreError> {
        self.run(async move |node| node.post(Some(to), &bytes).await).await
    }

    async fn broadcast(&self, bytes: Bytes) -> Result<(), StoreError> {
        self.run(async move |node| node.post(None, &bytes).await.map(drop)).await
    }

    fn send_datagram(&self, to: Option<NodeId>, bytes: &[u8]) {
        self.node.mailbox.send_datagram(to, bytes);
    }

    async fn receive(&self) -> Option<PeerEvent> {
        self.node.mailbox.receive().await
    }
}
