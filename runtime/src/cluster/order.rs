//! Keeping this node's operations on a tree in order, wherever each one ends up.

use std::sync::Arc;

use oda_chat::ChatId;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

/// For each tree with operations, the newest one's number and the sign that it has left.
type Newest = FxHashMap<ChatId, (u64, oneshot::Receiver<()>)>;

#[derive(Default)]
pub(super) struct OperationOrder(Arc<Mutex<Newest>>);

/// Holds up the tree's next operation until it is dropped.
pub(super) struct Place {
    order: Arc<Mutex<Newest>>,
    root: ChatId,
    number: u64,
    _taken: oneshot::Sender<()>,
}

impl OperationOrder {
    /// Takes the last place in the tree's queue at once, and gives it when it has become the first.
    pub(super) fn enter(&self, root: ChatId) -> impl Future<Output = Place> + use<> {
        let (mut newest, (taken, left)) = (self.0.lock(), oneshot::channel());
        let ahead = newest.remove(&root);
        let number = ahead.as_ref().map_or(0, |(number, _)| number + 1);
        newest.insert(root, (number, left));
        let place = Place { order: self.0.clone(), root, number, _taken: taken };
        async move {
            if let Some((_, left)) = ahead {
                let _ = left.await;
            }
            place
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut newest = self.order.lock();
        if newest.get(&self.root).is_some_and(|(number, _)| *number == self.number) {
            newest.remove(&self.root);
        }
    }
}
