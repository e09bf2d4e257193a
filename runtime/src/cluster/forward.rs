//! Taking a call to the node that holds its tree, and on to the next if that one goes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oda_chat::IdempotencyKey;
use oda_persistence::{MAX_MESSAGE_BYTES, NodeId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout_at};

use super::Cluster;
use super::wire::Message;
use crate::actors::Router;
use crate::call::{Answer, Call, Op, Responder, respond};
use crate::{Error, ErrorKind};

/// How long a call follows its tree. It outlasts a lease, and a holder's shutdown.
const PATIENCE: Duration = Duration::from_secs(30);
/// The pause before a second try, which doubles up to the longest.
const FIRST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(250);

type Outcome = Result<Answer, Error>;

/// The calls that other nodes have yet to answer.
#[derive(Default)]
pub(super) struct Asked {
    open: Mutex<FxHashMap<u64, (NodeId, Instant, Responder)>>,
    last_number: AtomicU64,
}

impl Asked {
    pub(super) fn is_empty(&self) -> bool {
        self.open.lock().is_empty()
    }

    pub(super) fn settle(&self, number: u64, outcome: Outcome) {
        if let Some((.., responder)) = self.open.lock().remove(&number) {
            respond(responder, outcome);
        }
    }

    /// Makes the calls that `is_lost` picks, by their node and their start, look for their tree again.
    pub(super) fn abandon(&self, is_lost: impl Fn(NodeId, Instant) -> bool) {
        self.open.lock().retain(|_, (node, since, _)| !is_lost(*node, *since));
    }
}

/// One try at one node. If it is dropped unanswered, that node is told.
struct Question<'a> {
    cluster: &'a Cluster,
    holder: NodeId,
    number: u64,
    is_wait: bool,
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        let Self { cluster, holder, number, is_wait } = *self;
        if cluster.asked.open.lock().remove(&number).is_some() && is_wait {
            let peers = cluster.peers.clone();
            let forget = async move { peers.send(holder, Message::Forget(number).encode()).await };
            cluster.errands.spawn(forget);
        }
    }
}

fn unanswered() -> Error {
    ErrorKind::Unavailable.because("The node that holds the chat did not answer; try again.")
}

/// Whether the call has further to go. A wait outlasts a store that is down, as a subscription does.
fn goes_on(op: &Op, outcome: &Outcome) -> bool {
    match outcome {
        Ok(answer) => matches!(answer, Answer::Elsewhere(_)),
        Err(error) => matches!(op, Op::Paused) && error.kind() == ErrorKind::Unavailable,
    }
}

impl Cluster {
    /// Has `call` answered by whichever node holds its tree.
    pub(crate) async fn call(self: &Arc<Self>, router: &Router, call: Call) -> Outcome {
        if matches!(call.op, Op::Wake) || router.shared.is_draining() {
            return router.call_here(call).await;
        }
        let (cluster, (mut responder, answer)) = (self.clone(), oneshot::channel());
        let (io, router) = (&router.shared.io, router.clone());
        let (entering, deadline) = (self.lanes.enter(call.chat.root()), Instant::now() + PATIENCE);
        // As a task it keeps the lane moving whether its caller waits, dawdles or goes.
        let errand = async move {
            let is_write = matches!(call.op, Op::Act(..) | Op::Delete { .. });
            let _place = Some(entering.await).filter(|_| is_write);
            let first = router.call_here(call.clone());
            let outcome = if matches!(call.op, Op::Paused) {
                tokio::select! {
                    outcome = async { cluster.follow(&router, call, first.await).await } => outcome,
                    () = cluster.leaving.cancelled() => Err(Error::shutting_down()),
                    () = responder.closed() => return,
                }
            } else {
                match first.await {
                    Ok(Answer::Elsewhere(_)) if Instant::now() >= deadline => Err(unanswered()),
                    first => timeout_at(deadline.into(), cluster.follow(&router, call, first))
                        .await
                        .unwrap_or_else(|_| Err(unanswered())),
                }
            };
            respond(responder, outcome);
        };
        self.errands.spawn_on(errand, io);
        answer.await.unwrap_or_else(|_| Err(unanswered()))
    }

    /// Goes on from `outcome`, which is what this node's own supervisor said.
    async fn follow(&self, router: &Router, mut call: Call, mut outcome: Outcome) -> Outcome {
        if !goes_on(&call.op, &outcome) {
            return outcome;
        }
        // A holder can die between its commit and its answer, so every try has the same key.
        if let Op::Act(action, key @ None) = &mut call.op {
            *key = Some(IdempotencyKey::new("", &uuid::Uuid::now_v7().to_string(), action));
        }
        let mut rest = FIRST_REST;
        loop {
            if let Ok(Answer::Elsewhere(holder)) = outcome {
                match self.ask(NodeId(holder), &call).await {
                    Some(Err(error)) if error.kind() == ErrorKind::ShuttingDown => {}
                    Some(outcome) if !goes_on(&call.op, &outcome) => return outcome,
                    _ => {}
                }
            }
            sleep(rest).await;
            rest = (rest * 2).min(LONGEST_REST);
            outcome = router.call_here(call.clone()).await;
            if !goes_on(&call.op, &outcome) {
                return outcome;
            }
        }
    }

    /// The holder's answer, or none if its lease or this node's ends first.
    async fn ask(&self, holder: NodeId, call: &Call) -> Option<Outcome> {
        let number = self.asked.last_number.fetch_add(1, Relaxed);
        let message = Message::Call { to: holder.0, number, call: call.clone() }.encode();
        if message.len() > MAX_MESSAGE_BYTES {
            let refusal = format!("The call takes more than {} MiB.", MAX_MESSAGE_BYTES >> 20);
            return Some(Err(ErrorKind::TooLarge.because(refusal)));
        }
        let (responder, mut answer) = oneshot::channel();
        self.asked.open.lock().insert(number, (holder, Instant::now(), responder));
        let is_wait = matches!(call.op, Op::Paused);
        let _question = Question { cluster: self, holder, number, is_wait };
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
