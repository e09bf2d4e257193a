//! Carries messages between nodes: as rows that a notification announces, or inside a notification.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::node::Node;
use super::rows::{field, unsigned};
use crate::{MAX_MESSAGE_BYTES, NodeId, PeerEvent, StoreError};

/// The longest that a missed notification delays a message.
const POLL: Duration = Duration::from_millis(500);
/// Datagrams that come within this time share a statement.
const DATAGRAM_DELAY: Duration = Duration::from_millis(5);

/// Removes the messages that were handed over, and fetches up to about 4 MiB more.
const FETCH: &str = "
    WITH handed AS (DELETE FROM oda_messages WHERE recipient = $1 AND id = ANY ($2))
    SELECT id, sender, body FROM (
        SELECT *, sum(length(body)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS reach
        FROM oda_messages WHERE recipient = $1 AND id <> ALL ($2) ORDER BY id LIMIT 256
    ) m WHERE reach - length(body) < 4194304 ORDER BY id";

/// Leaves a message for the node `$2`, or if that is null, for all but the sender.
const POST: &str = "
    WITH posted AS (
        INSERT INTO oda_messages (recipient, sender, body)
        SELECT id, $1, $3 FROM oda_nodes
        WHERE coalesce(id = $2, id <> $1) AND expires_at > clock_timestamp() FOR KEY SHARE
        RETURNING recipient
    ) SELECT pg_notify('oda_' || recipient, '')::text FROM posted";

const DATAGRAM: &str = "
    SELECT count(pg_notify('oda_' || n.id, p.payload)::text)
    FROM (SELECT * FROM unnest($2::bigint[], $3::text[]) p (recipient, payload) OFFSET 0) p,
        unnest(ARRAY(SELECT id FROM oda_nodes WHERE coalesce(id = p.recipient, id <> $1))) n (id)";

impl Node {
    /// Returns whether any node was there to get it.
    pub(super) async fn post(&self, to: Option<NodeId>, bytes: &[u8]) -> Result<bool, StoreError> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            let refusal =
                format!("a message between nodes is over {} MiB", MAX_MESSAGE_BYTES >> 20);
            return Err(StoreError::Unavailable(refusal));
        }
        let (me, to) = (self.leased()?.0 as i64, to.map(|to| to.0 as i64));
        Ok(!self.database.query(POST, &[&me, &to, &bytes]).await?.is_empty())
    }

    /// A row is removed only after it was handed over, so a lost answer loses no message.
    pub(super) async fn keep_fetching(&self) {
        let mut handed = Vec::new();
        loop {
            if !matches!(self.fetch(&mut handed).await, Ok(1..)) {
                let _ = timeout(POLL, self.mailbox.posted.notified()).await;
            }
        }
    }

    async fn fetch(&self, handed: &mut Vec<i64>) -> Result<usize, StoreError> {
        let rows = self.database.query(FETCH, &[&(self.leased()?.0 as i64), handed]).await?;
        handed.clear();
        for row in &rows {
            let (from, bytes) = (NodeId(unsigned(row, 1)?), Bytes::copy_from_slice(field(row, 2)?));
            handed.push(field(row, 0)?);
            let _ = self.mailbox.messages.send(PeerEvent::Message { from, bytes }).await;
        }
        Ok(rows.len())
    }

    pub(super) async fn keep_sending_datagrams(&self) {
        loop {
            self.mailbox.has_datagrams.notified().await;
            sleep(DATAGRAM_DELAY).await;
            let me = self.id();
            let (recipients, payloads) = self.mailbox.take_datagrams(me);
            let sent =
                self.database.query(DATAGRAM, &[&(me.0 as i64), &recipients, &payloads]).await;
            if let Err(error) = sent {
                tracing::debug!(%error, "datagrams were dropped");
            }
        }
    }
}
