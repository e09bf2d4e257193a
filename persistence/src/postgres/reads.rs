//! The queries that change nothing.

use std::sync::Arc;

use bytes::Bytes;

use super::database::Database;
use super::rows::{self, call_id, capped, field, hash, one, unsigned, uuid};
use crate::segment::{Page, READ_BYTES};
use crate::{
    Contents, Digest, LogId, Records, RequestKey, Snapshot, StoreError, StoredRequest, StoredTree,
    Tip, TreeId, Usage,
};

const SEGMENTS_PER_QUERY: usize = 2048;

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

impl Database {
    pub(super) async fn read(
        &self,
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
        let (tree, number) = (uuid(log.tree), log.number as i64);
        let (most, end) =
            (limit.min(SEGMENTS_PER_QUERY), capped(after.saturating_add(limit as u64)));
        let mut page = Page::new(after, limit);
        while !page.is_full() {
            let position = capped(page.position());
            let rows = self
                .query(sql, &[&tree, &number, &position, &capped(most), &capped(READ_BYTES), &end])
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

    pub(super) async fn tips(&self, logs: &[LogId]) -> Result<Vec<Option<Tip>>, StoreError> {
        let sql = "
            SELECT coalesce((
                    SELECT last_seq FROM oda_segments s WHERE s.tree = l.tree AND s.node = l.node
                    ORDER BY last_seq DESC LIMIT 1), 0),
                (SELECT summary FROM oda_trees WHERE id = l.tree)
            FROM unnest($1::uuid[], $2::bigint[]) WITH ORDINALITY l (tree, node, i) ORDER BY i";
        let (trees, numbers): (Vec<_>, Vec<_>) =
            logs.iter().map(|log| (uuid(log.tree), log.number as i64)).unzip();
        let tip = |row| {
            let (seq, summary) = (unsigned(row, 0)?, field::<Option<Vec<u8>>>(row, 1)?);
            Ok(summary.map(|summary| Tip { seq, summary }))
        };
        self.query(sql, &[&trees, &numbers]).await?.iter().map(tip).collect()
    }

    pub(super) async fn snapshot(&self, log: LogId) -> Result<Option<Snapshot>, StoreError> {
        let sql = "SELECT seq, length, block FROM oda_snapshots WHERE tree = $1 AND node = $2";
        let rows = self.query(sql, &[&uuid(log.tree), &(log.number as i64)]).await?;
        Ok(rows.first().map(rows::block).transpose()?.map(|(seq, bytes)| Snapshot { seq, bytes }))
    }

    pub(super) async fn blob(
        &self,
        tree: TreeId,
        digest: Digest,
    ) -> Result<Option<Bytes>, StoreError> {
        let sql = "SELECT content FROM oda_blobs WHERE digest = $2
            AND (shared OR EXISTS (SELECT FROM oda_tree_blobs WHERE tree = $1 AND digest = $2))";
        let rows = self.query(sql, &[&uuid(tree), &&digest[..]]).await?;
        rows.first().map(|row| field(row, 0).map(Bytes::copy_from_slice)).transpose()
    }

    pub(super) async fn tree(&self, tree: TreeId) -> Result<Option<StoredTree>, StoreError> {
        Ok(rows::trees(&self.query(trees!("id = $1"), &[&uuid(tree)]).await?)?.pop())
    }

    pub(super) async fn find(&self, owner: &str, key: &str) -> Result<Option<TreeId>, StoreError> {
        let sql = "SELECT id FROM oda_trees WHERE key_hash = $1";
        self.query(sql, &[&hash(&[owner, key])]).await?.first().map(rows::tree_id).transpose()
    }

    pub(super) async fn trees(
        &self,
        owner: Option<&str>,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<StoredTree>, StoreError> {
        let (newest, limit) = (newest(before), capped(limit));
        rows::trees(&match owner {
            // Written as a range, so that only the index of owners gives the order.
            Some(owner) => {
                let sql = trees!(
                    "(owner_hash, id) <= ($3, $1) AND owner_hash >= $3
                     ORDER BY owner_hash DESC, id DESC LIMIT $2"
                );
                self.query(sql, &[&newest, &limit, &hash(&[owner])]).await?
            }
            None => {
                let sql = trees!("id <= $1 ORDER BY id DESC LIMIT $2");
                self.query(sql, &[&newest, &limit]).await?
            }
        })
    }

    pub(super) async fn requests(
        &self,
        decider: Option<&str>,
        after: Option<RequestKey>,
        limit: usize,
    ) -> Result<Vec<StoredRequest>, StoreError> {
        let (tree, call) = after.map(|key| (uuid(key.log.tree), call_id(key))).unwrap_or_default();
        // The row that `after` names is fetched too, as without one the least key must be.
        let most = capped(limit.saturating_add(1));
        let rows = match decider {
            Some(decider) => {
                let sql = "SELECT tree, call, decider, body FROM oda_requests
                    WHERE (decider_hash, tree, call) >= ($4, $1, $2) AND decider_hash <= $4
                    ORDER BY decider_hash, tree, call LIMIT $3";
                self.query(sql, &[&tree, &call, &most, &hash(&[decider])]).await?
            }
            None => {
                let sql = "SELECT tree, call, decider, body FROM oda_requests
                    WHERE (tree, call) >= ($1, $2) ORDER BY tree, call LIMIT $3";
                self.query(sql, &[&tree, &call, &most]).await?
            }
        };
        let mut requests = rows.iter().map(rows::request).collect::<Result<Vec<_>, _>>()?;
        requests.retain(|request| Some(request.key) != after);
        requests.truncate(limit);
        Ok(requests)
    }

    pub(super) async fn due(&self, now_ms: u64, limit: usize) -> Result<Vec<TreeId>, StoreError> {
        let sql = "SELECT id FROM oda_trees WHERE due_at_ms >= 0 AND due_at_ms <= $1
            ORDER BY due_at_ms LIMIT $2";
        self.query(sql, &[&capped(now_ms), &capped(limit)])
            .await?
            .iter()
            .map(rows::tree_id)
            .collect()
    }

    pub(super) async fn waiting(&self) -> Result<u64, StoreError> {
        let sql = "SELECT count(*) FROM (SELECT DISTINCT tree FROM oda_requests) waiting";
        unsigned(one(&self.query(sql, &[]).await?)?, 0)
    }

    pub(super) async fn totals(&self, owner: &str) -> Result<Usage, StoreError> {
        let sql = "SELECT sum(input_tokens)::text, sum(cached_tokens)::text,
            sum(output_tokens)::text, sum(cost_micros)::text FROM oda_totals WHERE owner_hash = $1";
        let rows = self.query(sql, &[&hash(&[owner])]).await?;
        let sum = |index| {
            let digits = field::<Option<&str>>(one(&rows)?, index)?;
            Ok::<_, StoreError>(digits.map_or(0, |digits| digits.parse().unwrap_or(u64::MAX)))
        };
        Ok(Usage::from_array([sum(0)?, sum(1)?, sum(2)?, sum(3)?]))
    }

    pub(super) async fn tree_ids(
        &self,
        before: Option<TreeId>,
        limit: usize,
    ) -> Result<Vec<TreeId>, StoreError> {
        let sql = "SELECT id FROM oda_trees WHERE id <= $1 ORDER BY id DESC LIMIT $2";
        self.query(sql, &[&newest(before), &capped(limit)])
            .await?
            .iter()
            .map(rows::tree_id)
            .collect()
    }

    pub(super) async fn contents(&self, tree: TreeId) -> Result<Contents, StoreError> {
        let sql = "SELECT node FROM oda_segments WHERE tree = $1
            UNION SELECT node FROM oda_snapshots WHERE tree = $1";
        let numbers = self.query(sql, &[&uuid(tree)]).await?;
        let mut numbers =
            numbers.iter().map(|row| unsigned(row, 0)).collect::<Result<Vec<_>, _>>()?;
        numbers.sort_unstable();
        let sql = "SELECT digest FROM oda_tree_blobs WHERE tree = $1 ORDER BY digest";
        let blobs = self.query(sql, &[&uuid(tree)]).await?;
        Ok(Contents { numbers, blobs: blobs.iter().map(rows::digest).collect::<Result<_, _>>()? })
    }

    pub(super) async fn shared_blobs(&self) -> Result<Vec<Digest>, StoreError> {
        let sql = "SELECT digest FROM oda_blobs WHERE shared ORDER BY digest";
        self.query(sql, &[]).await?.iter().map(rows::digest).collect()
    }

    pub(super) async fn spenders(&self) -> Result<Vec<Arc<str>>, StoreError> {
        let rows = self.query("SELECT DISTINCT owner FROM oda_totals ORDER BY owner", &[]).await?;
        rows.iter().map(|row| rows::text(field(row, 0)?)).collect()
    }
}
