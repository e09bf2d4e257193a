//! Following chats that other nodes hold. Datagrams bring the news, and the store makes up for
//! those that are lost.

use std::sync::Arc;
use std::time::Duration;

use oda_chat::{ChatId, ChatSummary, Event, Record};
use oda_persistence::NodeId;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::Cluster;
use crate::feed::{Feeds, Item, Streamed};
use crate::protocol::{NodeMessage, ReplyPiece};
use crate::storage::encoding::{decode, log_id};

/// The longest that a lost datagram delays an event.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// How often the other nodes are reminded of what this one watches.
const RENEW_EVERY: Duration = Duration::from_secs(5);
const RENEWALS_MISSED: u32 = 3;
const CHATS_IN_A_DATAGRAM: usize = 100;
const CHATS_IN_A_CHECK: usize = 1_000;

/// The chats that have subscribers on this node.
#[derive(Default)]
pub(super) struct Watched {
    chats: Mutex<FxHashMap<ChatId, Interest>>,
    to_check: Mutex<FxHashSet<ChatId>>,
    check_wanted: Notify,
}

#[derive(Default)]
struct Interest {
    subscribers: usize,
    reply: Option<Box<Mirror>>,
}

/// A reply that another node is writing, kept whole for those who subscribe in the middle of it.
struct Mirror {
    /// The node, and its number for the try.
    source: (NodeId, u64),
    streamed: Streamed,
    /// Whether a gap in it has been reported and not yet filled.
    has_gap: bool,
}

/// Keeps a chat's updates coming from other nodes until it is dropped.
#[derive(derive_more::Debug)]
#[debug("Watch({_1})")]
pub(crate) struct Watch(Arc<Cluster>, ChatId);

impl Drop for Watch {
    fn drop(&mut self) {
        let Self(cluster, chat) = self;
        let mut chats = cluster.watched.chats.lock();
        let Some(interest) = chats.get_mut(chat) else { return };
        interest.subscribers -= 1;
        if interest.subscribers == 0 {
            chats.remove(chat);
            NodeMessage::Unwatch(*chat).send_datagram(&*cluster.peers, None);
        }
    }
}

impl Watched {
    fn all(&self) -> Vec<ChatId> {
        self.chats.lock().keys().copied().collect()
    }

    pub(super) fn check_soon(&self, mut chats: Vec<ChatId>) {
        let watched = self.chats.lock();
        chats.retain(|chat| watched.contains_key(chat));
        self.to_check.lock().extend(chats);
        self.check_wanted.notify_one();
    }

    pub(super) fn take_record(&self, feeds: &Feeds, chat: ChatId, bytes: &[u8]) {
        let Ok(record) = decode::<Record>(chat, bytes) else { return };
        if matches!(record.event, Event::Reply(_) | Event::TurnEnded { .. })
            && let Some(interest) = self.chats.lock().get_mut(&chat)
        {
            interest.reply.take_if(|reply| reply.streamed.after < record.seq);
        }
        feeds.publish_here(chat, Item::Record(Arc::new(record), bytes.len()));
    }
}

impl Cluster {
    pub(crate) fn watch(self: &Arc<Self>, chat: ChatId) -> Watch {
        let mut chats = self.watched.chats.lock();
        let interest = chats.entry(chat).or_default();
        interest.subscribers += 1;
        if interest.subscribers == 1 {
            NodeMessage::Watch(vec![chat]).send_datagram(&*self.peers, None);
        }
        Watch(self.clone(), chat)
    }

    /// Tells one node, or all the others, what this one watches.
    pub(super) fn announce(&self, to: Option<NodeId>) {
        for chats in self.watched.all().chunks(CHATS_IN_A_DATAGRAM) {
            NodeMessage::Watch(chats.to_vec()).send_datagram(&*self.peers, to);
        }
    }

    pub(super) fn take_piece(&self, feeds: &Feeds, from: NodeId, piece: ReplyPiece) {
        let ReplyPiece { chat, id, after, is_reasoning, at, text, wait } = piece;
        let mut chats = self.watched.chats.lock();
        let Some(Interest { reply, .. }) = chats.get_mut(&chat) else { return };
        reply.take_if(|reply| reply.source != (from, id));
        let Mirror { streamed, has_gap, .. } = &mut **reply.get_or_insert_with(|| {
            let streamed = Streamed { id: feeds.next_id(), after, ..Streamed::default() };
            Box::new(Mirror { source: (from, id), streamed, has_gap: false })
        });
        streamed.wait = wait;
        let whole = if is_reasoning { &mut streamed.reasoning } else { &mut streamed.text };
        let Some(known) = whole.len().checked_sub(at) else {
            if !std::mem::replace(has_gap, true) {
                NodeMessage::Missed(chat).send_datagram(&*self.peers, Some(from));
            }
            return;
        };
        let Some(added) = text.get(known..) else { return };
        whole.push_str(added);
        *has_gap = false;
        let (reasoning, text) = if is_reasoning { (added, "") } else { ("", added) };
        feeds.stream_here(chat, streamed, reasoning, text);
    }

    pub(super) async fn keep_watching(&self, feeds: &Feeds) {
        NodeMessage::Hello.send_datagram(&*self.peers, None);
        let renew = async {
            loop {
                sleep(RENEW_EVERY).await;
                self.announce(None);
                self.relay.expire(RENEW_EVERY * RENEWALS_MISSED);
            }
        };
        let check_all = async {
            loop {
                sleep(CHECK_EVERY).await;
                self.check(feeds, self.watched.all()).await;
            }
        };
        let check_new = async {
            loop {
                self.watched.check_wanted.notified().await;
                let chats = std::mem::take(&mut *self.watched.to_check.lock());
                self.check(feeds, chats.into_iter().collect()).await;
            }
        };
        tokio::join!(renew, check_all, check_new);
    }

    /// Tells the subscribers of `chats` how far the store has got.
    async fn check(&self, feeds: &Feeds, chats: Vec<ChatId>) {
        for chats in chats.chunks(CHATS_IN_A_CHECK) {
            let logs = chats.iter().copied().map(log_id).collect();
            let Ok(tips) = self.peers.tips(logs).await else { return };
            for (&chat, tip) in chats.iter().zip(tips) {
                let Some(tip) = tip else {
                    feeds.interrupt_here(Some(chat.root()));
                    continue;
                };
                let summary = decode::<ChatSummary>(chat, &tip.summary).ok();
                let standing = summary.filter(|_| !chat.is_helper()).map(|it| it.standing());
                feeds.publish_here(chat, Item::Tip(tip.seq, standing));
            }
        }
    }
}
