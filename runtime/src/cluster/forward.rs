//! Taking an operation to the node that holds its tree, and on to the next if that one goes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oda_chat::IdempotencyKey;
use oda_persistence::{MAX_MESSAGE_BYTES, NodeId};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout_at};

use super::Cluster;

use crate::actors::Router;
use crate::protocol::{NodeMessage, Operation, OperationKind, Response, respond};
use crate::{Error, ErrorKind};

/// How long an operation follows its tree. It outlasts a lease, and a holder's shutdown.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before a second try, which doubles up to the longest.
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const LONGEST_BACKOFF: Duration = Duration::from_millis(250);

type OperationResult = Result<Response, Error>;

/// One try at one node. If it is dropped unanswered, that node is told.
struct Forwarding<'a> {
    cluster: &'a Cluster,
    holder: NodeId,
    number: u64,
    is_wait: bool,
}

impl Drop for Forwarding<'_> {
    fn drop(&mut self) {
        let Self { cluster, holder, number, is_wait } = *self;
        if cluster.forwarded.lock().remove(&number).is_some() && is_wait {
            let peers = cluster.peers.clone();
            let forget =
                async move { peers.send(holder, NodeMessage::Forget(number).encode()).await };
            cluster.tasks.spawn(forget);
        }
    }
}

fn unanswered() -> Error {
    ErrorKind::Unavailable.because("The node that holds the chat did not answer; try again.")
}

/// Whether the operation has further to go. A wait outlasts a store that is down, as a subscription does.
fn must_go_on(kind: &OperationKind, outcome: &OperationResult) -> bool {
    match outcome {
        Ok(answer) => matches!(answer, Response::Elsewhere(_)),
        Err(error) => {
            matches!(kind, OperationKind::AwaitPause) && error.kind() == ErrorKind::Unavailable
        }
    }
}

impl Cluster {
    /// Has `operation` answered by whichever node holds its tree.
    pub(crate) async fn send(
        self: &Arc<Self>,
        router: &Router,
        operation: Operation,
    ) -> OperationResult {
        if matches!(operation.kind, OperationKind::Load) || router.services.is_draining() {
            return router.send(operation).await;
        }
        let (cluster, (mut responder, answer)) = (self.clone(), oneshot::channel());
        let (io, router) = (&router.services.io, router.clone());
        let (entering, deadline) =
            (self.order.enter(operation.chat.root()), Instant::now() + FORWARD_TIMEOUT);
        // As a task it keeps the queue moving whether its sender waits, dawdles or goes.
        let task = async move {
            let is_write =
                matches!(operation.kind, OperationKind::Act(..) | OperationKind::Delete { .. });
            let _place = Some(entering.await).filter(|_| is_write);
            let first = router.send(operation.clone());
            let outcome = if matches!(operation.kind, OperationKind::AwaitPause) {
                tokio::select! {
                    outcome = async { cluster.follow(&router, operation, first.await).await } => outcome,
                    () = cluster.leaving.cancelled() => Err(Error::shutting_down()),
                    () = responder.closed() => return,
                }
            } else {
                match first.await {
                    Ok(Response::Elsewhere(_)) if Instant::now() >= deadline => Err(unanswered()),
                    first => timeout_at(deadline.into(), cluster.follow(&router, operation, first))
                        .await
                        .unwrap_or_else(|_| Err(unanswered())),
                }
            };
            respond(responder, outcome);
        };
        self.tasks.spawn_on(task, io);
        answer.await.unwrap_or_else(|_| Err(unanswered()))
    }

    /// Goes on from `outcome`, which is what this node's own supervisor said.
    async fn follow(
        &self,
        router: &Router,
        mut operation: Operation,
        mut outcome: OperationResult,
    ) -> OperationResult {
        if !must_go_on(&operation.kind, &outcome) {
            return outcome;
        }
        // A holder can die between its commit and its answer, so every try has the same key.
        if let OperationKind::Act(action, key @ None) = &mut operation.kind {
            *key = Some(IdempotencyKey::new("", &uuid::Uuid::now_v7().to_string(), action));
        }
        let mut backoff = FIRST_BACKOFF;
        loop {
            if let Ok(Response::Elsewhere(holder)) = outcome {
                match self.ask(NodeId(holder), &operation).await {
                    Some(Err(error)) if error.kind() == ErrorKind::ShuttingDown => {}
                    Some(outcome) if !must_go_on(&operation.kind, &outcome) => return outcome,
                    _ => {}
                }
            }
            sleep(backoff).await;
            backoff = (backoff * 2).min(LONGEST_BACKOFF);
            outcome = router.send(operation.clone()).await;
            if !must_go_on(&operation.kind, &outcome) {
                return outcome;
            }
        }
    }

    /// The holder's answer, or none if its lease or this node's ends first.
    async fn ask(&self, holder: NodeId, operation: &Operation) -> Option<OperationResult> {
        let number = self.last_number.fetch_add(1, Relaxed);
        let message =
            NodeMessage::Operation { to: holder.0, number, operation: operation.clone() }.encode();
        if message.len() > MAX_MESSAGE_BYTES {
            let refusal = format!("The call takes more than {} MiB.", MAX_MESSAGE_BYTES >> 20);
            return Some(Err(ErrorKind::TooLarge.because(refusal)));
        }
        let (responder, mut answer) = oneshot::channel();
        self.forwarded.lock().insert(number, (holder, Instant::now(), responder));
        let is_wait = matches!(operation.kind, OperationKind::AwaitPause);
        let _forwarding = Forwarding { cluster: self, holder, number, is_wait };
        tokio::select! {
            outcome = &mut answer => outcome.ok(),
            sent = self.peers.send(holder, message) => match sent {
                Ok(true) => answer.await.ok(),
                Ok(false) => None,
                Err(error) => Some(Err(error.into())),
            },
        }
    }
}
