//! Live updates on their way to subscribers. Nothing here ever waits for one.

mod item;
mod relay;
mod subscriber;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use oda_chat::ChatId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

pub(crate) use item::{Item, Piece, Streamed};
pub(crate) use relay::Relay;
pub(crate) use subscriber::Feed;

use self::subscriber::Subscriber;

const STRIPES: usize = 1_024;

/// The subscribers of some of the trees.
#[derive(Default)]
struct Stripe {
    by_chat: Mutex<FxHashMap<ChatId, Vec<Subscriber>>>,
    /// Lets most publishers see without the lock that nobody listens.
    count: AtomicU64,
}

/// The subscribers of every chat. They do not keep a chat loaded.
pub(crate) struct Feeds {
    stripes: Box<[Stripe]>,
    last_id: AtomicU64,
    /// The subscribers on other nodes.
    relay: Option<Arc<Relay>>,
}

impl Feeds {
    pub(crate) fn new(relay: Option<Arc<Relay>>) -> Self {
        let stripes = (0..STRIPES).map(|_| Stripe::default()).collect();
        Self { stripes, last_id: AtomicU64::new(0), relay }
    }

    pub(crate) fn count(&self) -> u64 {
        self.stripes.iter().map(|stripe| stripe.count.load(SeqCst)).sum()
    }

    /// False only if nobody, on any node, follows a chat of this tree.
    pub(crate) fn may_be_watched(&self, chat: ChatId) -> bool {
        self.relay.is_some() || self.stripe(chat).count.load(SeqCst) > 0
    }

    /// A number that no other subscriber or try has.
    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    fn stripe(&self, chat: ChatId) -> &Stripe {
        &self.stripes[chat.parts().0 as usize % STRIPES]
    }

    pub(crate) fn subscribe(&self, chat: ChatId, id: u64) -> Feed {
        let (subscriber, feed) = Subscriber::new(id);
        let stripe = self.stripe(chat);
        let mut by_chat = stripe.by_chat.lock();
        by_chat.entry(chat).or_default().push(subscriber);
        stripe.count.fetch_add(1, SeqCst);
        feed
    }

    pub(crate) fn unsubscribe(&self, chat: ChatId, id: u64) {
        self.retain(chat, |subscriber| subscriber.id != id);
    }

    /// Drops the subscribers of a tree, or of all trees, so that they look at the store again.
    pub(crate) fn interrupt(&self, root: Option<ChatId>) {
        if let Some((relay, root)) = self.relay.as_ref().zip(root) {
            relay.interrupt(root);
        }
        self.interrupt_here(root);
    }

    /// [`Self::interrupt`] on this node only.
    pub(crate) fn interrupt_here(&self, root: Option<ChatId>) {
        let drop_from = |stripe: &Stripe| {
            let mut by_chat = stripe.by_chat.lock();
            let dropped = by_chat.extract_if(|chat, _| root.is_none_or(|root| root == chat.root()));
            stripe.count.fetch_sub(dropped.map(|(_, gone)| gone.len() as u64).sum(), SeqCst);
        };
        match root {
            Some(root) => drop_from(self.stripe(root)),
            None => self.stripes.iter().for_each(drop_from),
        }
    }

    pub(crate) fn publish(&self, chat: ChatId, item: Item) {
        if let Some(relay) = &self.relay {
            relay.publish(chat, &item);
        }
        self.publish_here(chat, item);
    }

    /// [`Self::publish`] on this node only.
    pub(crate) fn publish_here(&self, chat: ChatId, item: Item) {
        self.retain(chat, |subscriber| subscriber.send(&item));
    }

    /// Sends what was just added to `streamed`, and all of it to those who missed its start.
    pub(crate) fn stream(&self, chat: ChatId, streamed: &Streamed, reasoning: &str, text: &str) {
        if let Some(relay) = &self.relay {
            relay.stream(chat, streamed, reasoning, text);
        }
        self.stream_here(chat, streamed, reasoning, text);
    }

    /// [`Self::stream`] on this node only.
    pub(crate) fn stream_here(
        &self,
        chat: ChatId,
        streamed: &Streamed,
        reasoning: &str,
        text: &str,
    ) {
        self.retain(chat, |subscriber| subscriber.stream(streamed, reasoning, text));
    }

    fn retain(&self, chat: ChatId, keep: impl FnMut(&mut Subscriber) -> bool) {
        let stripe = self.stripe(chat);
        if stripe.count.load(SeqCst) == 0 {
            return;
        }
        let mut by_chat = stripe.by_chat.lock();
        let Some(subscribers) = by_chat.get_mut(&chat) else { return };
        let before = subscribers.len();
        subscribers.retain_mut(keep);
        stripe.count.fetch_sub((before - subscribers.len()) as u64, SeqCst);
        if subscribers.is_empty() {
            by_chat.remove(&chat);
        }
    }
}
