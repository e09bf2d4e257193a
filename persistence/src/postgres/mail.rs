//! Messages between nodes: rows that a notification announces, and whispers that ride in one.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::node::Node;
use super::rows::{field, unsigned};
use crate::records::frames;
use crate::{MAX_MESSAGE_BYTES, MAX_WHISPER_BYTES, NodeId, PeerEvent, Records, StoreError};

/// The longest that a missed notification delays a message.
const POLL: Duration = Duration::from_millis(500);
/// Whispers that come within this time share a statement.
const WHISPER_DELAY: Duration = Duration::from_millis(5);
/// How many notifications' worth of whispers may wait to be sent to one address.
const OUTGOING_PACKETS: usize = 256;
const INCOMING_WHISPERS: usize = 16_384;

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

const WHISPER: &str = "
    SELECT count(pg_notify('oda_' || n.id, p.payload)::text)
    FROM (SELECT * FROM unnest($2::bigint[], $3::text[]) p (recipient, payload) OFFSET 0) p,
        unnest(ARRAY(SELECT id FROM oda_nodes WHERE coalesce(id = p.recipient, id <> $1))) n (id)";

pub(super) fn channel(node: NodeId) -> String {
    format!("oda_{}", node.0)
}

pub(super) struct Mail {
    posted: Notify,
    lapses: mpsc::Sender<PeerEvent>,
    messages: mpsc::Sender<PeerEvent>,
    whispers: mpsc::Sender<PeerEvent>,
    /// The receiving ends of the three above.
    incoming: tokio::sync::Mutex<[mpsc::Receiver<PeerEvent>; 3]>,
    /// For each address, packets that each fit in a notification.
    outgoing: Mutex<BTreeMap<Option<NodeId>, Vec<Records>>>,
    whispered: Notify,
    pub(super) closed: CancellationToken,
}

impl Default for Mail {
    fn default() -> Self {
        let [lapses, messages, whispers] = [1, 4, INCOMING_WHISPERS].map(mpsc::channel);
        Self {
            posted: Notify::new(),
            incoming: [lapses.1, messages.1, whispers.1].into(),
            lapses: lapses.0,
            messages: messages.0,
            whispers: whispers.0,
            outgoing: Mutex::default(),
            whispered: Notify::new(),
            closed: CancellationToken::new(),
        }
    }
}

impl Mail {
    pub(super) fn report_lapse(&self) {
        // One that is still unread says the same.
        let _ = self.lapses.try_send(PeerEvent::Lapsed);
    }

    /// A payload is empty, or `SENDER NUMBER WHISPERS`. The number keeps the database from merging
    /// equal notifications.
    pub(super) fn notified(&self, payload: &str) {
        let Some((sender, rest)) = payload.split_once(' ') else { return self.posted.notify_one() };
        let packet = rest.split_once(' ').and_then(|(_, text)| BASE64_STANDARD.decode(text).ok());
        let (Ok(from), Some(packet)) = (sender.parse().map(NodeId), packet) else { return };
        let packet = Bytes::from(packet);
        for frame in frames(&packet) {
            let bytes = packet.slice_ref(&frame[size_of::<u32>()..]);
            let _ = self.whispers.try_send(PeerEvent::Message { from, bytes });
        }
    }

    pub(super) fn whisper(&self, to: Option<NodeId>, bytes: &[u8]) {
        let mut outgoing = self.outgoing.lock();
        let packets = outgoing.entry(to).or_default();
        let fits = |packet: &Records| packet.as_bytes().len() + bytes.len() <= MAX_WHISPER_BYTES;
        if !packets.last().is_some_and(fits) && packets.len() < OUTGOING_PACKETS {
            packets.push(Records::default());
        }
        if let Some(packet) = packets.last_mut().filter(|packet| fits(packet)) {
            packet.push(bytes);
            self.whispered.notify_one();
        }
    }

    pub(super) async fn receive(&self) -> Option<PeerEvent> {
        let [lapses, messages, whispers] = &mut *self.incoming.lock().await;
        let either = async {
            tokio::select! {
                event = messages.recv() => event,
                event = whispers.recv() => event,
            }
        };
        tokio::select! {
            biased;
            () = self.closed.cancelled() => None,
            event = lapses.recv() => event,
            event = either => event,
        }
    }
}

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

    pub(super) async fn others(&self) -> Result<Vec<NodeId>, StoreError> {
        let sql = "SELECT id FROM oda_nodes WHERE id <> $1 AND expires_at > clock_timestamp()";
        let rows = self.database.query(sql, &[&(self.id().0 as i64)]).await?;
        rows.iter().map(|row| unsigned(row, 0).map(NodeId)).collect()
    }

    /// A row is removed only after it was handed over, so a lost answer loses no message.
    pub(super) async fn keep_fetching(&self) {
        let mut handed = Vec::new();
        loop {
            if !matches!(self.fetch(&mut handed).await, Ok(1..)) {
                let _ = timeout(POLL, self.mail.posted.notified()).await;
            }
        }
    }

    async fn fetch(&self, handed: &mut Vec<i64>) -> Result<usize, StoreError> {
        let rows = self.database.query(FETCH, &[&(self.leased()?.0 as i64), handed]).await?;
        handed.clear();
        for row in &rows {
            let (from, bytes) = (NodeId(unsigned(row, 1)?), Bytes::copy_from_slice(field(row, 2)?));
            handed.push(field(row, 0)?);
            let _ = self.mail.messages.send(PeerEvent::Message { from, bytes }).await;
        }
        Ok(rows.len())
    }

    pub(super) async fn keep_whispering(&self) {
        loop {
            self.mail.whispered.notified().await;
            sleep(WHISPER_DELAY).await;
            let (me, outgoing) = (self.id(), std::mem::take(&mut *self.mail.outgoing.lock()));
            let (mut recipients, mut payloads) = (Vec::new(), Vec::new());
            for (to, packets) in outgoing {
                for packet in packets {
                    let text = BASE64_STANDARD.encode(packet.as_bytes());
                    payloads.push(format!("{} {} {text}", me.0, recipients.len()));
                    recipients.push(to.map(|to| to.0 as i64));
                }
            }
            let sent =
                self.database.query(WHISPER, &[&(me.0 as i64), &recipients, &payloads]).await;
            if let Err(error) = sent {
                tracing::debug!(%error, "whispers were dropped");
            }
        }
    }
}
