//! Answering the operations that other nodes forward.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use oda_persistence::NodeId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Cluster;

use crate::actors::Router;
use crate::protocol::{NodeMessage, Operation, OperationKind, Response};

/// The pause before an answer is sent again, while the database is down.
const RESEND: Duration = Duration::from_millis(250);

/// Other nodes' waits for a pause, by node and number. Removing one ends it.
#[derive(Default)]
pub(super) struct Waits(Mutex<FxHashMap<(NodeId, u64), (Instant, DropGuard)>>);

impl Waits {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn forget(&self, from: NodeId, number: u64) {
        self.0.lock().remove(&(from, number));
    }

    /// Ends the waits that `is_lost` picks, by their node and their start.
    pub(super) fn abandon(&self, is_lost: impl Fn(NodeId, Instant) -> bool) {
        self.0.lock().retain(|(node, _), (since, _)| !is_lost(*node, *since));
    }
}

impl Cluster {
    /// The operation goes no further: if the tree has moved on, its sender is told and looks again.
    pub(super) fn answer(
        self: &Arc<Self>,
        router: &Router,
        from: NodeId,
        lease: NodeId,
        number: u64,
        operation: Operation,
    ) {
        let unwanted = CancellationToken::new();
        if matches!(operation.kind, OperationKind::AwaitPause) {
            let wait = (Instant::now(), unwanted.clone().drop_guard());
            self.waits.0.lock().insert((from, number), wait);
        }
        // An operation for a lease that has ended was given up by its sender, and may have been redone.
        let answering = match self.peers.lease() == Some(lease) {
            true => router.send(operation).left_future(),
            false => ready(Ok(Response::Elsewhere(lease.0))).right_future(),
        };
        let cluster = self.clone();
        self.tasks.spawn(async move {
            let Some(outcome) = unwanted.run_until_cancelled(answering).await else { return };
            cluster.waits.forget(from, number);
            let message = NodeMessage::Response(number, outcome).encode();
            // Once this lease has ended, the sender stops waiting by itself.
            while cluster.peers.id() == lease
                && cluster.peers.send(from, message.clone()).await.is_err()
            {
                sleep(RESEND).await;
            }
        });
    }
}
