//! One subscriber's queue, which is bounded in items and in bytes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};

use super::item::{Item, Piece, Streamed};

/// A subscriber that falls this far behind is dropped, and catches up from the log.
const QUEUED_ITEMS: usize = 256;
/// Past this, an event is left for the subscriber to read from the log, and a piece is skipped.
const QUEUED_BYTES: usize = 128 << 10;

/// A channel would take a kilobyte for each subscriber, and a message for each token.
#[derive(Debug, Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    waker: Option<Waker>,
    is_closed: bool,
}

/// The sending end.
pub(super) struct Subscriber {
    pub(super) id: u64,
    queue: Arc<Mutex<Queue>>,
    /// The try that it has been sent every piece of.
    following: Option<u64>,
}

/// The receiving end.
#[derive(Debug)]
pub(crate) struct Feed(Arc<Mutex<Queue>>);

fn wake(mut queue: MutexGuard<'_, Queue>) {
    let waker = queue.waker.take();
    drop(queue);
    waker.into_iter().for_each(Waker::wake);
}

/// Says whether there was room.
fn push(mut queue: MutexGuard<'_, Queue>, item: Item) -> bool {
    let has_room = queue.items.len() < QUEUED_ITEMS;
    if has_room {
        queue.bytes += item.bytes();
        queue.items.push_back(item);
        wake(queue);
    }
    has_room
}

impl Subscriber {
    pub(super) fn new(id: u64) -> (Self, Feed) {
        let queue = Arc::default();
        (Self { id, queue: Arc::clone(&queue), following: None }, Feed(queue))
    }

    /// Says whether it is still subscribed.
    pub(super) fn send(&self, item: &Item) -> bool {
        let queue = self.queue.lock();
        match item {
            Item::Record(record, bytes) if queue.bytes + bytes > QUEUED_BYTES => {
                push(queue, Item::Tip(record.seq, None))
            }
            _ => push(queue, item.clone()),
        }
    }

    /// Sends what was just added to `streamed`, or all of it after a gap. Says whether it is still subscribed.
    pub(super) fn stream(&mut self, streamed: &Streamed, reasoning: &str, text: &str) -> bool {
        let restarts = self.following.take() != Some(streamed.id);
        let (reasoning, text) =
            if restarts { (&*streamed.reasoning, &*streamed.text) } else { (reasoning, text) };
        let (mut queue, bytes) = (self.queue.lock(), reasoning.len() + text.len());
        if queue.bytes + bytes > QUEUED_BYTES {
            return true;
        }
        self.following = Some(streamed.id);
        let &Streamed { after, wait, .. } = streamed;
        if let Some(Item::Piece(last)) = queue.items.back_mut().filter(|_| !restarts) {
            last.extend(reasoning, text, wait);
            queue.bytes += bytes;
            return true;
        }
        let (reasoning, text) = (reasoning.into(), text.into());
        push(queue, Item::Piece(Box::new(Piece { after, restarts, reasoning, text, wait })))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        queue.is_closed = true;
        wake(queue);
    }
}

impl Feed {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().items.is_empty()
    }

    /// `None` once it has been dropped, and has given all that it held.
    pub(crate) fn receive(&mut self) -> impl Future<Output = Option<Item>> {
        poll_fn(|context| {
            let mut queue = self.0.lock();
            let item = queue.items.pop_front();
            match &item {
                Some(item) => queue.bytes -= item.bytes(),
                None if queue.is_closed => {}
                None => {
                    queue.waker = Some(context.waker().clone());
                    return Poll::Pending;
                }
            }
            Poll::Ready(item)
        })
    }
}
