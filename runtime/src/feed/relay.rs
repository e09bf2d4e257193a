//! Passing what this node publishes on to the nodes that watch it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use oda_chat::ChatId;
use oda_persistence::{MAX_DATAGRAM_BYTES, NodeId, Peers};
use parking_lot::RwLock;

use super::item::{Item, Streamed};
use crate::protocol::{NodeMessage, ReplyPiece};
use crate::storage::encoding::encode;

/// The most text in one piece, which leaves room in a datagram for the rest of it.
const PIECE_BYTES: usize = MAX_DATAGRAM_BYTES - 256;
const NO_TRY: u64 = u64::MAX;

struct Watcher {
    node: NodeId,
    renewed: Instant,
    /// The try that it was last sent a piece of.
    following: AtomicU64,
}

/// Which other nodes watch which chats, whoever holds them, since any may come to this node.
pub(crate) struct Relay {
    peers: Arc<dyn Peers>,
    watchers: RwLock<BTreeMap<ChatId, Vec<Watcher>>>,
}

impl Relay {
    pub(crate) fn new(peers: Arc<dyn Peers>) -> Self {
        Self { peers, watchers: RwLock::default() }
    }

    pub(crate) fn add(&self, node: NodeId, mut chats: Vec<ChatId>) {
        let (mut all, renewed) = (self.watchers.write(), Instant::now());
        chats.retain(|chat| {
            let watchers = all.entry(*chat).or_default();
            let known = watchers.iter_mut().find(|watcher| watcher.node == node);
            let is_new = known.map(|watcher| watcher.renewed = renewed).is_none();
            if is_new {
                watchers.push(Watcher { node, renewed, following: NO_TRY.into() });
            }
            is_new
        });
        drop(all);
        if !chats.is_empty() {
            NodeMessage::Watching(chats).send_datagram(&*self.peers, Some(node));
        }
    }

    pub(crate) fn remove(&self, node: NodeId, chat: ChatId) {
        let mut all = self.watchers.write();
        if let Some(watchers) = all.get_mut(&chat) {
            watchers.retain(|watcher| watcher.node != node);
            if watchers.is_empty() {
                all.remove(&chat);
            }
        }
    }

    /// Forgets the watchers that have not been heard from for this long.
    pub(crate) fn expire(&self, silence: Duration) {
        let now = Instant::now();
        self.watchers.write().retain(|_, watchers| {
            watchers.retain(|watcher| now - watcher.renewed < silence);
            !watchers.is_empty()
        });
    }

    /// Makes the next piece for `node` bring all of the reply so far.
    pub(crate) fn start_over(&self, node: NodeId, chat: ChatId) {
        let all = self.watchers.read();
        let watchers = all.get(&chat).into_iter().flatten().filter(|watcher| watcher.node == node);
        watchers.for_each(|watcher| watcher.following.store(NO_TRY, Relaxed));
    }

    pub(crate) fn publish(&self, chat: ChatId, item: &Item) {
        let all = self.watchers.read();
        let Some(watchers) = all.get(&chat) else { return };
        let message = match item {
            Item::Record(record, _) => {
                Some(NodeMessage::Record(chat, encode(record).into()).encode())
                    .filter(|whole| whole.len() <= MAX_DATAGRAM_BYTES)
                    .unwrap_or_else(|| NodeMessage::Tip(chat, record.seq).encode())
            }
            Item::Standing(seq, standing) => NodeMessage::Standing(chat, *seq, *standing).encode(),
            Item::Piece(_) | Item::Tip(..) => return,
        };
        watchers.iter().for_each(|watcher| self.peers.send_datagram(Some(watcher.node), &message));
    }

    /// Sends what was just added to `streamed`, and all of it to those who missed its start.
    pub(crate) fn stream(&self, chat: ChatId, streamed: &Streamed, reasoning: &str, text: &str) {
        for watcher in self.watchers.read().get(&chat).into_iter().flatten() {
            let send = |is_reasoning, at, text: &str| {
                let (&Streamed { id, after, wait, .. }, text) = (streamed, text.to_owned());
                NodeMessage::Piece(ReplyPiece { chat, id, after, is_reasoning, at, text, wait })
                    .send_datagram(&*self.peers, Some(watcher.node));
            };
            let restarts = watcher.following.swap(streamed.id, Relaxed) != streamed.id;
            // An empty try withdraws the one before it, and says what it waits for.
            if streamed.reasoning.is_empty() && streamed.text.is_empty() {
                send(false, 0, "");
            }
            for (is_reasoning, whole, added) in
                [(true, &streamed.reasoning, reasoning), (false, &streamed.text, text)]
            {
                let mut at = if restarts { 0 } else { whole.len() - added.len() };
                while at < whole.len() {
                    let end = whole.floor_char_boundary(at + PIECE_BYTES);
                    send(is_reasoning, at, &whole[at..end]);
                    at = end;
                }
            }
        }
    }

    /// Makes a tree's subscribers on other nodes look at the store again.
    pub(crate) fn interrupt(&self, root: ChatId) {
        let all = self.watchers.read();
        let tree = all.range(root..).take_while(|(chat, _)| chat.root() == root);
        for watcher in tree.flat_map(|(_, watchers)| watchers) {
            NodeMessage::Interrupt(root).send_datagram(&*self.peers, Some(watcher.node));
        }
    }
}
