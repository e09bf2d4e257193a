//! Keeping this node's calls on a tree in order, wherever each one ends up.

use std::sync::Arc;

use oda_chat::ChatId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::OwnedMutexGuard;

/// For each tree with calls: its queue, and how many calls are in it.
type Queues = FxHashMap<ChatId, (Arc<tokio::sync::Mutex<()>>, usize)>;

#[derive(Default)]
pub(super) struct Lanes(Arc<Mutex<Queues>>);

/// Holds up the tree's later calls until it is dropped.
pub(super) struct Place {
    queues: Arc<Mutex<Queues>>,
    root: ChatId,
    front: Option<OwnedMutexGuard<()>>,
}

impl Lanes {
    /// Waits behind the calls on `root` that were first polled before this one.
    pub(super) async fn enter(&self, root: ChatId) -> Place {
        let queue = {
            let mut queues = self.0.lock();
            let (queue, calls) = queues.entry(root).or_default();
            *calls += 1;
            queue.clone()
        };
        let mut place = Place { queues: self.0.clone(), root, front: None };
        // A task that is out of budget would yield before it has joined the queue.
        place.front = Some(tokio::task::unconstrained(queue.lock_owned()).await);
        place
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queues = self.queues.lock();
        if let Some((_, calls)) = queues.get_mut(&self.root) {
            *calls -= 1;
            if *calls == 0 {
                queues.remove(&self.root);
            }
        }
    }
}
