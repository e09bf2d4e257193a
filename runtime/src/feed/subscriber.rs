//! One subscriber's queue, which is bounded in items and in bytes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;

use super::item::{Item, Piece, Streamed};

/// A subscriber that falls this far behind is dropped, and catches up from the log.
const QUEUED_ITEMS: usize = 256;
/// Past this, an event is left for the subscriber to read from the log, and a piece is skipped.
const QUEUED_BYTES: usize = 128 << 10;

/// Smaller items are bounded by their number. Counting them would pass a cache line between threads.
const COUNTED_BYTES: usize = 1 << 10;

/// The sending end.
pub(super) struct Subscriber {
    pub(super) id: u64,
    sender: mpsc::Sender<Item>,
    queued_bytes: Arc<AtomicUsize>,
    /// The try that it has been sent every piece of.
    following: Option<u64>,
}

/// The receiving end.
#[derive(Debug)]
pub(crate) struct Feed {
    receiver: mpsc::Receiver<Item>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Subscriber {
    pub(super) fn new(id: u64) -> (Self, Feed) {
        let ((sender, receiver), queued_bytes) = (mpsc::channel(QUEUED_ITEMS), Arc::default());
        let feed = Feed { receiver, queued_bytes: Arc::clone(&queued_bytes) };
        (Self { id, sender, queued_bytes, following: None }, feed)
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        bytes < COUNTED_BYTES || self.queued_bytes.load(Relaxed) + bytes <= QUEUED_BYTES
    }

    fn push(&self, item: Item) -> bool {
        if let bytes @ COUNTED_BYTES.. = item.bytes() {
            self.queued_bytes.fetch_add(bytes, Relaxed);
        }
        self.sender.try_send(item).is_ok()
    }

    /// Says whether it is still subscribed.
    pub(super) fn send(&self, item: &Item) -> bool {
        self.push(match item {
            Item::Record(record, bytes) if !self.has_room_for(*bytes) => {
                Item::Tip(record.seq, None)
            }
            _ => item.clone(),
        })
    }

    /// Sends what was just added to `streamed`, or all of it after a gap. Says whether it is still subscribed.
    pub(super) fn stream(&mut self, streamed: &Streamed, reasoning: &str, text: &str) -> bool {
        let restarts = self.following.take() != Some(streamed.id);
        let (reasoning, text) =
            if restarts { (&*streamed.reasoning, &*streamed.text) } else { (reasoning, text) };
        if !self.has_room_for(reasoning.len() + text.len()) {
            return true;
        }
        self.following = Some(streamed.id);
        let (after, reasoning, text) = (streamed.after, reasoning.into(), text.into());
        self.push(Item::Piece(Box::new(Piece {
            after,
            restarts,
            reasoning,
            text,
            wait: streamed.wait,
        })))
    }
}

impl Feed {
    pub(crate) fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// `None` once it has been dropped, and has given all that it held.
    pub(crate) async fn receive(&mut self) -> Option<Item> {
        let item = self.receiver.recv().await?;
        if let bytes @ COUNTED_BYTES.. = item.bytes() {
            self.queued_bytes.fetch_sub(bytes, Relaxed);
        }
        Some(item)
    }
}
