//! A semaphore of which no user gets all.

use std::sync::Arc;

use oda_chat::Text;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Semaphore;

/// Bounds work whose memory is known only once it is done, such as reading a page. A user's work
/// waits in that user's own queue, so it never stands in front of another's.
#[derive(Debug)]
pub struct FairSemaphore {
    all: Semaphore,
    per_user: usize,
    /// The users who hold a permit or wait for one.
    users: Mutex<FxHashMap<Text, Arc<Semaphore>>>,
}

/// A place in a user's queue. The queue is forgotten with its last.
struct Place<'a> {
    users: &'a Mutex<FxHashMap<Text, Arc<Semaphore>>>,
    user: &'a Text,
    queue: Option<Arc<Semaphore>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut users = self.users.lock();
        if self.queue.take().is_some_and(|queue| Arc::strong_count(&queue) == 2) {
            users.remove(self.user);
        }
    }
}

impl FairSemaphore {
    /// With so many permits in `all`, and for each user.
    pub fn new(all: usize, per_user: usize) -> Self {
        Self { all: Semaphore::new(all), per_user, users: Mutex::default() }
    }

    /// Does `work` under a permit. With no user it is the host's, which may take them all.
    ///
    /// The future must be polled to its end or dropped, or others wait for ever.
    pub async fn run<T>(&self, user: Option<&Text>, work: impl Future<Output = T>) -> T {
        let place = user.map(|user| {
            let new = || Arc::new(Semaphore::new(self.per_user));
            let queue = self.users.lock().entry(user.clone()).or_insert_with(new).clone();
            Place { users: &self.users, user, queue: Some(queue) }
        });
        let _theirs = match place.as_ref().and_then(|place| place.queue.as_ref()) {
            Some(queue) => Some(queue.acquire().await),
            None => None,
        };
        let _permit = self.all.acquire().await;
        work.await
    }
}
