//! Answering the operations that other nodes forward.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use oda_persistence::NodeId;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Cluster;

use crate::actors::Router;
use crate::protocol::{NodeMessage, Operation, OperationKind, Response};

/// The pause before an answer is sent again, while the database is down.
const RESEND: Duration = Duration::from_millis(250);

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
            self.waits.lock().insert((from, number), wait);
        }
        // An operation for a lease that has ended was given up by its sender, and may have been redone.
        let answering = match self.peers.lease() == Some(lease) {
            true => router.send(operation).left_future(),
            false => ready(Ok(Response::Elsewhere(lease.0))).right_future(),
        };
        let cluster = self.clone();
        self.tasks.spawn(async move {
            let Some(outcome) = unwanted.run_until_cancelled(answering).await else { return };
            cluster.waits.lock().remove(&(from, number));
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
