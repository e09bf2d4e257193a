//! This runtime as one of the nodes that share a store: operations go to a tree's holder, and what the
//! holder publishes goes to the nodes that watch it.

mod answer;
mod forward;
mod order;
mod watch;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use oda_persistence::{NodeId, PeerEvent, Peers};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use watch::Watch;

use self::order::OperationOrder;
use self::watch::Watched;
use crate::actors::Router;
use crate::feed::{Item, Relay};
use crate::protocol::{NodeMessage, Responder, respond};

/// How often the nodes that this one is dealing with are checked to be alive.
const LIVENESS_CHECK: Duration = Duration::from_millis(250);
/// How long a node that leaves waits for the operations that it has forwarded or been given.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    peers: Arc<dyn Peers>,
    relay: Arc<Relay>,
    order: OperationOrder,
    /// The operations that other nodes have yet to answer, by number. Removing one makes it look
    /// for its tree again.
    forwarded: Mutex<FxHashMap<u64, (NodeId, Instant, Responder)>>,
    last_number: AtomicU64,
    /// Other nodes' waits for a pause, by node and number. Removing one ends it.
    waits: Mutex<FxHashMap<(NodeId, u64), (Instant, DropGuard)>>,
    watched: Watched,
    /// Operations on their way to another node, and answers on their way back.
    tasks: TaskTracker,
    leaving: CancellationToken,
}

impl Cluster {
    pub(crate) fn new(peers: Arc<dyn Peers>, relay: Arc<Relay>) -> Arc<Self> {
        Arc::new(Self {
            relay,
            peers,
            order: OperationOrder::default(),
            forwarded: Mutex::default(),
            last_number: AtomicU64::new(0),
            waits: Mutex::default(),
            watched: Watched::default(),
            tasks: TaskTracker::new(),
            leaving: CancellationToken::new(),
        })
    }

    /// Deals with the other nodes until the store closes.
    pub(crate) async fn serve(self: Arc<Self>, router: Router) {
        tokio::select! {
            () = self.listen(&router) => {}
            () = self.drop_dead_nodes() => {}
            () = self.keep_watching(&router.services.feeds) => {}
        }
        self.forwarded.lock().clear();
    }

    /// Lets the last operations and answers through, once the actors have stopped.
    pub(crate) async fn leave(&self) {
        self.leaving.cancel();
        self.tasks.close();
        let _ = timeout(LEAVE_TIMEOUT, self.tasks.wait()).await;
    }

    async fn listen(self: &Arc<Self>, router: &Router) {
        while let Some(event) = self.peers.receive().await {
            match event {
                PeerEvent::Message { from, bytes } => match NodeMessage::decode(&bytes) {
                    Ok(message) => self.take(router, from, message),
                    Err(error) => tracing::warn!(%from, %error, "a node's message cannot be read"),
                },
                // The supervisors see a lapse for themselves, as each operation or tick reaches them.
                PeerEvent::Lapsed => self.abandon(|_, _| true),
                _ => {}
            }
        }
    }

    fn take(self: &Arc<Self>, router: &Router, from: NodeId, message: NodeMessage) {
        let feeds = &router.services.feeds;
        match message {
            NodeMessage::Operation { to, number, operation } => {
                self.answer(router, from, NodeId(to), number, operation)
            }
            NodeMessage::Response(number, answer) => {
                if let Some((.., responder)) = self.forwarded.lock().remove(&number) {
                    respond(responder, answer);
                }
            }
            NodeMessage::Forget(number) => drop(self.waits.lock().remove(&(from, number))),
            NodeMessage::Hello => self.announce(Some(from)),
            NodeMessage::Watch(chats) => self.relay.add(from, chats),
            NodeMessage::Watching(chats) => self.watched.check_soon(chats),
            NodeMessage::Unwatch(chat) => self.relay.remove(from, chat),
            NodeMessage::Missed(chat) => self.relay.start_over(from, chat),
            NodeMessage::Record(chat, bytes) => self.watched.take_record(feeds, chat, &bytes),
            NodeMessage::Piece(piece) => self.take_piece(feeds, from, piece),
            NodeMessage::Standing(chat, seq, standing) => {
                feeds.publish_here(chat, Item::Standing(seq, standing));
            }
            NodeMessage::Tip(chat, seq) => feeds.publish_here(chat, Item::Tip(seq, None)),
            NodeMessage::Interrupt(root) => feeds.interrupt_here(Some(root)),
        }
    }

    /// Ends what this node awaits from, or keeps for, a node whose lease has ended.
    async fn drop_dead_nodes(&self) {
        loop {
            sleep(LIVENESS_CHECK).await;
            if self.forwarded.lock().is_empty() && self.waits.lock().is_empty() {
                continue;
            }
            let checked_at = Instant::now();
            if let Ok(alive) = self.peers.others().await {
                self.abandon(|node, since| since < checked_at && !alive.contains(&node));
            }
        }
    }

    /// Ends the forwarded operations and the waits that `is_lost` picks, by their node and their start.
    fn abandon(&self, is_lost: impl Fn(NodeId, Instant) -> bool) {
        self.forwarded.lock().retain(|_, (node, since, _)| !is_lost(*node, *since));
        self.waits.lock().retain(|(node, _), (since, _)| !is_lost(*node, *since));
    }
}
