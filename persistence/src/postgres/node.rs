//! This process as one of a database's nodes: its lease, and the claims that it holds under it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use uuid::Uuid;

use super::connect::Session;
use super::database::Database;
use super::fault::failure;
use super::mailbox::{self, Mailbox};
use super::rows::{field, one, uuid};
use crate::{Claim, Epoch, NodeId, StoreError, TreeId};

/// How many times a lease is renewed within its length.
const RENEWALS: u32 = 8;
/// How long a node with no lease may take to connect and get one.
const JOIN_TIMEOUT: Duration = Duration::from_secs(15);
/// Releases that come within this time share a statement.
const RELEASE_DELAY: Duration = Duration::from_millis(5);

const JOIN: &str =
    "INSERT INTO oda_nodes VALUES ($1, clock_timestamp() + make_interval(secs => $2))";
const RENEW: &str =
    "UPDATE oda_nodes SET expires_at = clock_timestamp() + make_interval(secs => $2)
    WHERE id = $1 AND expires_at > clock_timestamp()";

pub(super) struct Node {
    pub(super) database: Database,
    pub(super) mailbox: Arc<Mailbox>,
    /// Whether it only reads, and so is no node to the others.
    pub(super) is_reader: bool,
    length: Duration,
    lease: Mutex<Lease>,
    epochs: AtomicU64,
    /// Claims given up here that the database may still count.
    released: Mutex<BTreeSet<(TreeId, Epoch)>>,
    release_queued: Notify,
    releasing: tokio::sync::Mutex<()>,
}

struct Lease {
    id: NodeId,
    /// Counted from before the request that set it, so it comes no later than the database's.
    /// `None` until the database knows the id.
    ends: Option<Instant>,
    /// Why the last renewal failed.
    failure: Option<StoreError>,
    /// Earlier ids of this process, until they have been retired.
    former: Vec<i64>,
}

fn fresh_id() -> NodeId {
    NodeId(Uuid::now_v7().as_u64_pair().1 & i64::MAX as u64)
}

fn lapsed() -> StoreError {
    StoreError::Unavailable("this node's lease has lapsed".into())
}

impl Node {
    /// With no `length` of lease, it only reads.
    pub(super) fn new(database: Database, length: Option<Duration>) -> Self {
        let (id, failure) = (fresh_id(), length.is_none().then(StoreError::read_only));
        Self {
            database,
            mailbox: Arc::default(),
            is_reader: length.is_none(),
            length: length.unwrap_or_default(),
            lease: Mutex::new(Lease { id, ends: None, failure, former: Vec::new() }),
            epochs: AtomicU64::new(fresh_id().0 | 1 << 62),
            released: Mutex::default(),
            release_queued: Notify::new(),
            releasing: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn id(&self) -> NodeId {
        self.lease.lock().id
    }

    /// This node's id, if its lease is running.
    pub(super) fn leased(&self) -> Result<NodeId, StoreError> {
        let lease = self.lease.lock();
        match lease.ends {
            Some(ends) if Instant::now() < ends => Ok(lease.id),
            _ => Err(lease.failure.clone().unwrap_or_else(lapsed)),
        }
    }

    /// Fails unless the lease `id` is still running.
    pub(super) fn check_lease(&self, id: NodeId) -> Result<(), StoreError> {
        if self.leased()? == id { Ok(()) } else { Err(lapsed()) }
    }

    pub(super) fn health(&self) -> Result<(), StoreError> {
        self.leased()?;
        self.lease.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// A connection that hears this node's notifications once [`Self::renew`] has been given it.
    pub(super) async fn session(&self) -> Result<Session, StoreError> {
        let mailbox = self.mailbox.clone();
        self.database.session(move |payload| mailbox.notified(payload)).await
    }

    /// Extends the lease, or takes one if there is none.
    pub(super) async fn renew(&self, session: &Session) -> Result<(), StoreError> {
        let (id, joined) = {
            let mut lease = self.lease.lock();
            if lease.ends.is_none() {
                // An attempt whose answer was lost may have used the last id.
                lease.id = fresh_id();
            }
            (lease.id, lease.ends.is_some())
        };
        let forget = if joined { "" } else { "UNLISTEN *; " };
        let (listen, asked) = (format!("{forget}LISTEN {}", mailbox::channel(id)), Instant::now());
        let renewing = async {
            session.client.batch_execute(&listen).await?;
            let sql = if joined { RENEW } else { JOIN };
            session.client.execute(sql, &[&(id.0 as i64), &self.length.as_secs_f64()]).await
        };
        if renewing.await.map_err(|error| failure(&error))? == 0 {
            self.lapse();
            return Err(lapsed());
        }
        let mut lease = self.lease.lock();
        (lease.ends, lease.failure) = (Some(asked + self.length), None);
        Ok(())
    }

    fn lapse(&self) {
        let mut lease = self.lease.lock();
        if lease.ends.take().is_some() {
            tracing::warn!(node = %lease.id, "this node's lease has lapsed");
            let id = lease.id.0 as i64;
            lease.former.push(id);
            self.mailbox.report_lapse();
        }
    }

    /// Renews the lease on a connection of its own, which no load on the pool can hold up. That
    /// connection outlives a lapse: a node too busy to renew may be too busy to sign in again.
    pub(super) async fn keep_lease(&self, session: Session) {
        let mut session = Some(session);
        loop {
            let ends = self.lease.lock().ends;
            let renewed = tokio::select! {
                biased;
                () = sleep_until(ends.unwrap_or_else(Instant::now)), if ends.is_some() => {
                    self.lapse();
                    Err(self.lease.lock().failure.clone().unwrap_or_else(lapsed))
                }
                renewed = self.renew_when_due(&mut session, ends.is_some()) => renewed,
            };
            let Err(error) = renewed else { continue };
            if self.lease.lock().failure.replace(error.clone()).as_ref() != Some(&error) {
                tracing::error!(%error, "this node cannot renew its lease");
            }
        }
    }

    /// Waits until a renewal is due or the connection closes, and renews. A connection that fails
    /// is dropped.
    async fn renew_when_due(
        &self,
        session: &mut Option<Session>,
        is_leased: bool,
    ) -> Result<(), StoreError> {
        let pause = self.length / RENEWALS;
        match session.as_ref().filter(|_| is_leased) {
            Some(session) => drop(timeout(pause, session.closed()).await),
            None => sleep(pause / 4).await,
        }
        let attempt = async {
            let connected = match session {
                Some(connected) => connected,
                None => session.insert(self.session().await?),
            };
            self.renew(connected).await
        };
        // While a lease runs, a second try has to fit in what is left of it.
        let patience = if is_leased { self.length / 2 } else { JOIN_TIMEOUT };
        let renewed =
            timeout(patience, attempt).await.unwrap_or_else(|_| Err(self.database.no_answer()));
        if renewed.as_ref().is_err_and(|error| *error != lapsed()) {
            *session = None;
        }
        renewed
    }

    /// Frees the trees of nodes whose leases have ended. Every node does this for all.
    pub(super) async fn keep_retiring(&self) {
        loop {
            sleep(self.length / RENEWALS / 2).await;
            let former = self.lease.lock().former.clone();
            if self.retire(&former).await.is_ok() {
                self.lease.lock().former.retain(|id| !former.contains(id));
            }
        }
    }

    async fn retire(&self, ids: &[i64]) -> Result<(), StoreError> {
        self.database.query("SELECT oda_retire($1)", &[&ids]).await.map(drop)
    }

    /// Refuses writes from now on.
    pub(super) fn stop(&self) {
        let mut lease = self.lease.lock();
        (lease.ends, lease.failure) = (None, Some(StoreError::closed()));
    }

    /// Hands every tree over. If the database is out of reach, the lease runs out instead.
    pub(super) async fn leave(&self) {
        let mut ids = self.lease.lock().former.clone();
        ids.push(self.id().0 as i64);
        if !matches!(timeout(self.length, self.retire(&ids)).await, Ok(Ok(()))) {
            tracing::warn!("this node could not hand its chats over, so its lease will run out");
        }
    }

    /// The epoch is chosen here, so that a claim whose answer is lost can still be released.
    pub(super) async fn claim(&self, tree: TreeId) -> Result<Claim, StoreError> {
        let (me, epoch) = (self.leased()?, Epoch(self.epochs.fetch_add(1, Ordering::Relaxed)));
        let sql = "SELECT oda_claim($1, $2, $3)";
        let rows =
            self.database.query(sql, &[&(me.0 as i64), &uuid(tree), &(epoch.0 as i64)]).await;
        let rows = rows.inspect_err(|_| self.release(tree, epoch))?;
        Ok(match field::<Option<i64>>(one(&rows)?, 0)?.map(|id| NodeId(id as u64)) {
            None => Claim::Missing,
            Some(holder) if holder == me => Claim::Held(epoch),
            Some(holder) => Claim::Elsewhere(holder),
        })
    }

    pub(super) fn release(&self, tree: TreeId, epoch: Epoch) {
        self.released.lock().insert((tree, epoch));
        self.release_queued.notify_one();
    }

    pub(super) fn has_released(&self, tree: TreeId, epoch: Epoch) -> bool {
        self.released.lock().contains(&(tree, epoch))
    }

    pub(super) async fn keep_releasing(&self) {
        loop {
            self.release_queued.notified().await;
            sleep(RELEASE_DELAY).await;
            while self.flush_releases().await.is_err() {
                sleep(self.length / RENEWALS).await;
            }
        }
    }

    pub(super) async fn flush_releases(&self) -> Result<(), StoreError> {
        let _turn = self.releasing.lock().await;
        let released = self.released.lock().clone();
        if released.is_empty() {
            return Ok(());
        }
        let (trees, epochs): (Vec<_>, Vec<_>) =
            released.iter().map(|(tree, epoch)| (uuid(*tree), epoch.0 as i64)).unzip();
        let me = self.id().0 as i64;
        self.database.query("SELECT oda_release($1, $2, $3)", &[&me, &trees, &epochs]).await?;
        self.released.lock().retain(|claim| !released.contains(claim));
        Ok(())
    }

    pub(super) async fn delete(&self, tree: TreeId, epoch: Epoch) -> Result<(), StoreError> {
        if self.has_released(tree, epoch) {
            return Err(StoreError::Stale);
        }
        let (me, sql) = (self.leased()?.0 as i64, "SELECT oda_delete($1, $2, $3)");
        let rows = self.database.query(sql, &[&me, &uuid(tree), &(epoch.0 as i64)]).await?;
        if field(one(&rows)?, 0)? { Ok(()) } else { Err(StoreError::Stale) }
    }
}
