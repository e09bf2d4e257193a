//! This runtime as one of the nodes that share a store: calls go to a tree's holder, and what the
//! holder publishes goes to the nodes that watch it.

mod answer;
mod forward;
mod lanes;
mod relay;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

use oda_persistence::{NodeId, PeerEvent, Peers};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use relay::Relay;
pub(crate) use watch::Watch;

use self::answer::Waits;
use self::forward::Asked;
use self::lanes::Lanes;
use self::watch::Watched;
use self::wire::Message;
use crate::actors::Router;
use crate::feed::Item;

/// How often the nodes that this one is dealing with are checked to be alive.
const ROLL_CALL: Duration = Duration::from_millis(250);
/// How long a node that leaves waits for the calls that it has forwarded or been given.
const PARTING: Duration = Duration::from_secs(2);

pub(crate) struct Cluster {
    peers: Arc<dyn Peers>,
    pub(crate) relay: Arc<Relay>,
    lanes: Lanes,
    asked: Asked,
    waits: Waits,
    watched: Watched,
    /// Calls on their way to another node, and answers on their way back.
    errands: TaskTracker,
    leaving: CancellationToken,
}

impl Cluster {
    pub(crate) fn new(peers: Arc<dyn Peers>) -> Arc<Self> {
        Arc::new(Self {
            relay: Arc::new(Relay::new(peers.clone())),
            peers,
            lanes: Lanes::default(),
            asked: Asked::default(),
            waits: Waits::default(),
            watched: Watched::default(),
            errands: TaskTracker::new(),
            leaving: CancellationToken::new(),
        })
    }

    /// The lease that is running, if one is.
    pub(crate) fn lease(&self) -> Option<NodeId> {
        self.peers.lease()
    }

    /// Deals with the other nodes until the store closes.
    pub(crate) async fn serve(self: Arc<Self>, router: Router) {
        tokio::select! {
            () = self.listen(&router) => {}
            () = self.call_the_roll() => {}
            () = self.keep_watching(&router.shared.feeds) => {}
        }
        self.asked.abandon(|_, _| true);
    }

    /// Lets the last calls and answers through, once the actors have stopped.
    pub(crate) async fn part(&self) {
        self.leaving.cancel();
        self.errands.close();
        let _ = timeout(PARTING, self.errands.wait()).await;
    }

    async fn listen(self: &Arc<Self>, router: &Router) {
        while let Some(event) = self.peers.receive().await {
            match event {
                PeerEvent::Message { from, bytes } => match Message::decode(&bytes) {
                    Ok(message) => self.take(router, from, message),
                    Err(error) => tracing::warn!(%from, %error, "a node's message cannot be read"),
                },
                // The supervisors see a lapse for themselves, as each call or tick reaches them.
                PeerEvent::Lapsed => {
                    self.asked.abandon(|_, _| true);
                    self.waits.abandon(|_, _| true);
                }
                _ => {}
            }
        }
    }

    fn take(self: &Arc<Self>, router: &Router, from: NodeId, message: Message) {
        let feeds = &router.shared.feeds;
        match message {
            Message::Call { to, number, call } => {
                self.answer(router, from, NodeId(to), number, call)
            }
            Message::Answer(number, answer) => self.asked.settle(number, answer),
            Message::Forget(number) => self.waits.forget(from, number),
            Message::Hello => self.announce(Some(from)),
            Message::Watch(chats) => self.relay.add(from, chats),
            Message::Watching(chats) => self.watched.check_soon(chats),
            Message::Unwatch(chat) => self.relay.remove(from, chat),
            Message::Missed(chat) => self.relay.start_over(from, chat),
            Message::Record(chat, bytes) => self.watched.take_record(feeds, chat, &bytes),
            Message::Piece(piece) => self.take_piece(feeds, from, piece),
            Message::Standing(chat, seq, standing) => {
                feeds.publish_here(chat, || Item::Standing(seq, standing));
            }
            Message::Tip(chat, seq) => feeds.publish_here(chat, || Item::Tip(seq, None)),
            Message::Interrupt(root) => feeds.interrupt_here(Some(root)),
        }
    }

    /// Ends what this node awaits from, or keeps for, a node whose lease has ended.
    async fn call_the_roll(&self) {
        loop {
            sleep(ROLL_CALL).await;
            if self.asked.is_empty() && self.waits.is_empty() {
                continue;
            }
            let called = Instant::now();
            if let Ok(alive) = self.peers.others().await {
                let is_gone = |node, since| since < called && !alive.contains(&node);
                self.asked.abandon(is_gone);
                self.waits.abandon(is_gone);
            }
        }
    }
}
