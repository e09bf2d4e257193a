//! A queue that is fair among users.
//!
//! The user who holds the least goes next, and users who hold the same take turns. Only the request
//! at the head looks at the limits or sets a timer, so a long queue costs nothing while it waits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use oda_chat::Text;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// For how long a user who came and went while others waited is expected back.
const VISITOR_TIME: Duration = Duration::from_secs(600);

/// Lets requests through as a rule allows. The rule keeps its state `S` under the queue's lock.
pub(super) struct Gate<S>(Mutex<(Queue, S)>);

/// What a rule gives a request, or else when to ask again. With no time, that is once something changes.
pub(super) type Verdict<T> = Result<T, Option<Instant>>;

/// What a rule is told of the request at the head.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// What all users hold.
    pub(super) used: u64,
    /// What the request's user holds.
    held: u64,
    amount: u64,
    pub(super) has_queue: bool,
    visited: Option<Instant>,
}

impl Load {
    /// Whether the request fits within `total`. Of the last `reserve`, a user gets only as much as
    /// they leave for others.
    pub(super) fn fits(&self, total: u64, reserve: u64) -> bool {
        let left = total.checked_sub(self.used + self.amount);
        left.is_some_and(|left| left >= reserve || left >= self.held)
    }

    pub(super) fn expects_visitor(&self, now: Instant) -> bool {
        self.visited.is_some_and(|visited| now < visited + VISITOR_TIME)
    }
}

/// Orders one user's requests: those that were turned back most often first, and then the oldest.
type Ticket = (Reverse<u32>, u64);

#[derive(Default)]
struct Queue {
    /// Those who hold something or wait.
    users: HashMap<Text, User>,
    /// Those who wait, by what they hold and then by their turn.
    order: BTreeMap<(u64, u64), Text>,
    used: u64,
    /// The source of turns and tickets.
    counter: u64,
    /// When a user last finished while others waited.
    visited: Option<Instant>,
}

#[derive(Default)]
struct User {
    held: u64,
    turn: u64,
    waiting: BTreeMap<Ticket, Arc<Notify>>,
}

/// A request's place in the queue, which it gives up when dropped.
struct Place<'a, S> {
    gate: &'a Gate<S>,
    user: &'a Text,
    ticket: Ticket,
}

impl<S> Gate<S> {
    pub(super) fn new(state: S) -> Self {
        Self(Mutex::new((Queue::default(), state)))
    }

    /// Takes `amount` for `user`, if nobody is ahead of them and `rule` agrees.
    pub(super) fn try_enter<T>(
        &self,
        user: &Text,
        amount: u64,
        rule: impl FnOnce(&mut S, Load) -> Verdict<T>,
    ) -> Option<T> {
        let (queue, state) = &mut *self.0.lock();
        let load = queue.load(user, amount);
        if queue.order.first_key_value().is_some_and(|((least, _), _)| *least <= load.held) {
            return None;
        }
        let granted = rule(state, load).ok()?;
        queue.take(user, amount);
        Some(granted)
    }

    /// Waits for `user`'s turn and for `rule` to agree, and takes `amount`.
    pub(super) async fn enter<T>(
        &self,
        user: &Text,
        amount: u64,
        times_turned_back: u32,
        mut rule: impl FnMut(&mut S, Load) -> Verdict<T>,
    ) -> T {
        let wake = Arc::new(Notify::new());
        let ticket = self.0.lock().0.join(user, times_turned_back, wake.clone());
        let _place = Place { gate: self, user, ticket };
        loop {
            let verdict = {
                let (queue, state) = &mut *self.0.lock();
                match queue.head().is_some_and(|head| Arc::ptr_eq(head, &wake)) {
                    true => {
                        rule(state, queue.load(user, amount)).inspect(|_| queue.take(user, amount))
                    }
                    false => Err(None),
                }
            };
            match verdict {
                Ok(granted) => return granted,
                Err(Some(time)) => drop(timeout_at(time, wake.notified()).await),
                Err(None) => wake.notified().await,
            }
        }
    }

    /// Takes more for a user who is through already.
    #[cfg(feature = "providers")]
    pub(super) fn overdraw(&self, user: &Text, amount: u64) {
        let queue = &mut self.0.lock().0;
        queue.take(user, amount);
        queue.wake_head();
    }

    /// Gives back what `user` took.
    pub(super) fn leave(&self, user: &Text, amount: u64) {
        let queue = &mut self.0.lock().0;
        queue.used -= amount;
        queue.update(user, |user| user.held -= amount);
        if !queue.order.is_empty() && !queue.users.contains_key(user) {
            queue.visited = Some(Instant::now());
        }
        queue.wake_head();
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&S) -> T) -> T {
        read(&self.0.lock().1)
    }

    /// Changes the rule's state, given what all users hold, and has the head ask again.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut S, u64) -> T) -> T {
        let (queue, state) = &mut *self.0.lock();
        queue.wake_head();
        change(state, queue.used)
    }
}

impl<S> Drop for Place<'_, S> {
    fn drop(&mut self) {
        let queue = &mut self.gate.0.lock().0;
        queue.update(self.user, |user| drop(user.waiting.remove(&self.ticket)));
        queue.wake_head();
    }
}

impl Queue {
    fn head(&self) -> Option<&Arc<Notify>> {
        let (_, user) = self.order.first_key_value()?;
        self.users[user].waiting.values().next()
    }

    fn wake_head(&self) {
        if let Some(head) = self.head() {
            head.notify_one();
        }
    }

    fn load(&self, user: &Text, amount: u64) -> Load {
        let held = self.users.get(user).map_or(0, |user| user.held);
        let has_queue = !self.order.is_empty();
        Load { used: self.used, held, amount, has_queue, visited: self.visited }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn join(&mut self, user: &Text, times_turned_back: u32, wake: Arc<Notify>) -> Ticket {
        let number = self.next_number();
        let ticket = (Reverse(times_turned_back), number);
        self.update(user, |user| {
            if user.waiting.is_empty() {
                user.turn = number;
            }
            user.waiting.insert(ticket, wake);
        });
        ticket
    }

    fn take(&mut self, user: &Text, amount: u64) {
        let turn = self.next_number();
        self.used += amount;
        self.update(user, |user| (user.held, user.turn) = (user.held + amount, turn));
    }

    /// Changes a user, and keeps `order` and `users` true.
    fn update(&mut self, name: &Text, change: impl FnOnce(&mut User)) {
        let user = self.users.entry(name.clone()).or_default();
        if !user.waiting.is_empty() {
            self.order.remove(&(user.held, user.turn));
        }
        change(user);
        if !user.waiting.is_empty() {
            self.order.insert((user.held, user.turn), name.clone());
        } else if user.held == 0 {
            self.users.remove(name);
        }
    }
}
