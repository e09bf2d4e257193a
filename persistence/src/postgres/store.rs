//! The store itself: connecting, and the query behind each method.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use scopeguard::ScopeGuard;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::batch;
use super::database::Database;
use super::link::{Link, query, serve};
use super::node::Node;
use super::rows::{self, call_id, capped, field, hash, unsigned, uuid};
use crate::segment::{Page, READ_BYTES};
use crate::{
    Append, Backend, Claim, Contents, Digest, Epoch, Inventory, Listed, LogId, Peers, Records,
    RequestKey, Snapshot, StoreError, StoredRequest, StoredTree, TreeId, Usage,
};

const LEASE: Duration = Duration::from_secs(8);
const SEGMENTS_PER_QUERY: usize = 2048;

/// A [`Backend`] in a PostgreSQL database. Each one that is connected is a node.
///
/// Dropping it closes it in the background.
pub struct PostgresStore {
    link: Link,
    stopped: CancellationToken,
    _stop: DropGuard,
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
        Self::start(url, Some(lease.clamp(Duration::from_millis(100), Duration::from_secs(86_400))))
            .await
    }

    /// Connects for reading only. It takes no lease, and leaves the tables in the format they have.
    pub async fn connect_read_only(url: &str) -> Result<Self, StoreError> {
        Self::start(url, None).await
    }

    async fn start(url: &str, lease: Option<Duration>) -> Result<Self, StoreError> {
        let node = Arc::new(Node::new(Database::new(url)?, lease));
        let (stop, stopped) = (node.mailbox.closed.clone().drop_guard(), CancellationToken::new());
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

impl fmt::Debug for PostgresStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PostgresStore").field("node", &self.link.node.id()).finish()
    }
}

/// The trees that a clause selects, each with its requests, in one snapshot of the database.
macro_rules! trees {
    ($clause:literal) => {
        concat!(
            "SELECT t.id, r.call, r.decider, r.body, t.owner, t.key, t.resume_at_ms, t.summary
             FROM (SELECT * FROM oda_trees WHERE ",
            $clause,
            ") t LEFT JOIN LATERAL (SELECT * FROM oda_requests WHERE tree = t.id OFFSET 0) r ON true
             ORDER BY t.id DESC, r.call"
        )
    };
}

/// The largest id that is older than `before`.
fn newest(before: Option<TreeId>) -> Option<uuid::Uuid> {
    before.map_or(Some(u128::MAX), |before| before.0.checked_sub(1)).map(uuid::Uuid::from_u128)
}

async fn read(
    database: &Database,
    log: LogId,
    after: u64,
    limit: usize,
) -> Result<Records, StoreError> {
    let sql = "
        SELECT after_seq, length, block FROM (
            SELECT *, sum(length) OVER (ORDER BY last_seq ROWS UNBOUNDED PRECEDING) AS reach
            FROM oda_segments WHERE tree = $1 AND node = $2 AND last_seq > $3
            ORDER BY last_seq LIMIT $4
        ) s WHERE reach - length < $5::bigint AND after_seq < $6 ORDER BY last_seq";
    let (tree, log_number) = (uuid(log.tree), log.number as i64);
    let (most, end) = (limit.min(SEGMENTS_PER_QUERY), capped(after.saturating_add(limit as u64)));
    let mut page = Page::new(after, limit);
    while !page.is_full() {
        let position = capped(page.position());
        let rows = database
            .query(sql, &[&tree, &log_number, &position, &capped(most), &capped(READ_BYTES), &end])
            .await?;
        let mut fetched = 0;
        for row in &rows {
            let (position, run) = rows::block(row)?;
            fetched += run.len();
            page.extend(position, &run)?;
        }
        if rows.len() < most && fetched < READ_BYTES {
            break;
        }
    }
    Ok(page.records)
}

#[async_trait]
impl Backend for PostgresStore {
    async fn append(&self, batch: Vec<Append>) -> Vec<Result<(), StoreError>> {
        let mut outcomes = vec![Err(StoreError::Stale); batch.len()];
        let held = |append: &Append| !self.link.node.has_released(append.tree, append.epoch);
        let batch = batch.into_iter().enumerate().filter(|(_, append)| held(append));
        for columns in batch::statements(batch) {
            let places = columns.places.clone();
            let answers = self.link.run(async move |node| {
                let me = node.leased()?;
                columns.commit(&node.database, me).await.map(|answers| (me, answers))
            });
            // A node that froze after its commit must not go on to act on it.
            let answers = answers
                .await
                .and_then(|(me, answers)| self.link.node.check_lease(me).map(|()| answers));
            for (index, place) in places.into_iter().enumerate() {
                outcomes[place] =
                    answers.as_ref().map_err(Clone::clone).and_then(|it| it[index].clone());
            }
        }
        outcomes
    }

    async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError> {
        let claiming = self.link.run(async move |node| {
            // A claim whose caller has gone is released.
            Ok(scopeguard::guard(node.claim(tree).await?, move |claim| {
                if let Claim::Held(epoch) = claim {
                    node.release(tree, epoch);
                }
            }))
        });
        claiming.await.map(ScopeGuard::into_inner)
    }

    fn release(&self, tree: TreeId, epoch: Epoch) {
        self.link.node.release(tree, epoch);
    }

    async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError> {
        self.link.run(async |node| node.flush_releases().await).await?;
        let sql = "SELECT id FROM oda_trees WHERE due_at_ms >= 0 AND due_at_ms <= $1
            ORDER BY due_at_ms LIMIT $2";
        query!(self.link, sql, capped(now_ms), capped(limit))?.iter().map(rows::tree_id).collect()
    }

    async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError> {
        self.link.run(async move |node| node.delete(tree, epoch).await).await
    }

    async fn read(&self, log: LogId, after: u64, limit: usize) -> Result<Records, StoreError> {
        if !self.link.has_tables {
            return Ok(Records::default());
        }
        self.link.run(async move |node| read(&node.database, log, after, limit).await).await
    }

    async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        let sql = "SELECT seq, length, block FROM oda_snapshots WHERE tree = $1 AND node = $2";
        let rows = query!(self.link, sql, uuid(log.tree), log.number as i64)?;
        Ok(rows.first().map(rows::block).transpose()?.map(|(seq, bytes)| Snapshot { seq, bytes }))
    }

    async fn blob(&self, tree: TreeId, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        let sql = "SELECT content FROM oda_blobs WHERE digest = $2
            AND (shared OR EXISTS (SELECT FROM oda_tree_blobs WHERE tree = $1 AND digest = $2))";
        let rows = query!(self.link, sql, uuid(tree), digest.to_vec())?;
        rows.first().map(|row| field(row, 0).map(Bytes::copy_from_slice)).transpose()
    }

    async fn share_blob(&self, digest: Digest, bytes: Bytes) -> Result<(), StoreError> {
        if self.link.node.is_reader {
            return Err(StoreError::read_only());
        }
        let sql = "INSERT INTO oda_blobs VALUES ($1, true, $2)
            ON CONFLICT (digest) DO UPDATE SET shared = true WHERE NOT oda_blobs.shared";
        query!(self.link, sql, digest.to_vec(), Vec::from(bytes)).map(drop)
    }

    async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError> {
        Ok(rows::trees(&query!(self.link, trees!("id = $1"), uuid(tree))?)?.pop())
    }

    async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError> {
        let sql = "SELECT id FROM oda_trees WHERE key_hash = $1";
        query!(self.link, sql, hash(&[owner, key]))?.first().map(rows::tree_id).transpose()
    }

    async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<Listed>, StoreError> {
        let (newest, limit) = (newest(before), capped(limit));
        let rows = match owner {
            // Written as a range, so that only the index of owners gives the order.
            Some(owner) => {
                let sql = trees!(
                    "(owner_hash, id) <= ($3, $1) AND owner_hash >= $3
                     ORDER BY owner_hash DESC, id DESC LIMIT $2"
                );
                query!(self.link, sql, newest, limit, hash(&[owner]))?
            }
            None => query!(self.link, trees!("id <= $1 ORDER BY id DESC LIMIT $2"), newest, limit)?,
        };
        Ok(rows::trees(&rows)?.into_iter().map(Ok).collect())
    }

    async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        let (tree, call) = after.map(|key| (uuid(key.log.tree), call_id(key))).unwrap_or_default();
        // The range includes its start, so that with no `after` the least key is found.
        let most = capped(limit.saturating_add(1));
        let rows = match decider {
            Some(decider) => {
                let sql = "SELECT tree, call, decider, body FROM oda_requests
                    WHERE (decider_hash, tree, call) >= ($4, $1, $2) AND decider_hash <= $4
                    ORDER BY decider_hash, tree, call LIMIT $3";
                query!(self.link, sql, tree, call, most, hash(&[decider]))?
            }
            None => {
                let sql = "SELECT tree, call, decider, body FROM oda_requests
                    WHERE (tree, call) >= ($1, $2) ORDER BY tree, call LIMIT $3";
                query!(self.link, sql, tree, call, most)?
            }
        };
        let mut requests = rows.iter().map(rows::request).collect::<Result<Vec<_>, _>>()?;
        requests.retain(|request| Some(request.key) != after);
        requests.truncate(limit);
        Ok(requests)
    }

    async fn waiting(&self) -> Result<u64, StoreError> {
        let sql = "SELECT count(*) FROM (SELECT DISTINCT tree FROM oda_requests) waiting";
        query!(self.link, sql)?.first().map_or(Ok(0), |row| unsigned(row, 0))
    }

    async fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let sql = "SELECT sum(input_tokens)::text, sum(cached_tokens)::text,
            sum(output_tokens)::text, sum(cost_micros)::text FROM oda_totals WHERE owner_hash = $1";
        let rows = query!(self.link, sql, hash(&[owner]))?;
        let sum = |index| {
            let digits = rows.first().map_or(Ok(None), |row| field::<Option<&str>>(row, index))?;
            Ok::<_, StoreError>(digits.map_or(0, |digits| digits.parse().unwrap_or(u64::MAX)))
        };
        Ok(Usage::from_array([sum(0)?, sum(1)?, sum(2)?, sum(3)?]))
    }

    async fn stored_bytes(&self, owner: &str) -> Result<u64, StoreError> {
        let sql = "SELECT greatest(sum(bytes), 0)::bigint FROM oda_sizes WHERE owner_hash = $1";
        query!(self.link, sql, hash(&[owner]))?.first().map_or(Ok(0), |row| unsigned(row, 0))
    }

    fn health(&self) -> Result<(), StoreError> {
        self.link.node.health()
    }

    fn peers(&self) -> Option<Arc<dyn Peers>> {
        Some(Arc::new(self.link.clone()))
    }

    async fn close(&self) {
        self.link.node.mailbox.closed.cancel();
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
        let sql = "SELECT id FROM oda_trees WHERE id <= $1 ORDER BY id DESC LIMIT $2";
        query!(self.link, sql, newest(before), capped(limit))?.iter().map(rows::tree_id).collect()
    }

    async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        let sql = "SELECT node FROM oda_segments WHERE tree = $1
            UNION SELECT node FROM oda_snapshots WHERE tree = $1";
        let logs = query!(self.link, sql, uuid(tree))?;
        let mut numbers = logs.iter().map(|row| unsigned(row, 0)).collect::<Result<Vec<_>, _>>()?;
        numbers.sort_unstable();
        let sql = "SELECT digest FROM oda_tree_blobs WHERE tree = $1 ORDER BY digest";
        let blobs = query!(self.link, sql, uuid(tree))?;
        Ok(Contents { numbers, blobs: blobs.iter().map(rows::digest).collect::<Result<_, _>>()? })
    }

    async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        let sql = "SELECT digest FROM oda_blobs WHERE shared ORDER BY digest";
        query!(self.link, sql)?.iter().map(rows::digest).collect()
    }

    async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        let rows = query!(self.link, "SELECT DISTINCT owner FROM oda_totals ORDER BY owner")?;
        rows.iter().map(|row| rows::text(field(row, 0)?)).collect()
    }
}
