//! Group commit: the appends of many chats on one thread go to the store as one batch.
//!
//! A chat leaves its append in its [`Ticket`], and is sent [`Committed`] when the store has answered.
//! Until the batch is made, it can take the append back and add to it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use oda_persistence::Append;
use tokio::sync::Notify;

use tokio::time::{Instant, timeout_at};

use super::messages::Committed;
use crate::services::Services;

/// The most trees in one batch. It bounds the store's buffers, and lets the first of many go on
/// while the rest are written.
const BATCH_TREES: usize = 2_048;
/// How long events that only a model request follows may wait for its reply, to share a commit.
const LINGER: Duration = Duration::from_millis(5);

/// Where a chat stands in the committer's queues.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    NotQueued,
    LingeringUntil(Instant),
    NextBatch,
}

/// A chat's registration with the committer.
pub(super) struct Ticket {
    chat: Recipient<Committed>,
    place: Cell<Place>,
    append: Cell<Option<Append>>,
}

impl Ticket {
    pub(super) fn new(chat: Recipient<Committed>) -> Rc<Self> {
        Rc::new(Self { chat, place: Cell::new(Place::NotQueued), append: Cell::default() })
    }

    /// The chat's append, unless it has left. The ticket keeps its place in the queue.
    pub(super) fn take_back(&self) -> Option<Append> {
        self.append.take()
    }
}

pub(super) struct Committer {
    next_batch: RefCell<VecDeque<Rc<Ticket>>>,
    /// Soonest first. An entry is stale once its ticket has another place.
    lingering: RefCell<VecDeque<(Instant, Rc<Ticket>)>>,
    wakeup: Notify,
    backlog: Cell<Duration>,
}

impl Committer {
    pub(super) fn start(services: Arc<Services>) -> Rc<Self> {
        let (next_batch, lingering, wakeup, backlog) = Default::default();
        let committer = Rc::new(Self { next_batch, lingering, wakeup, backlog });
        actix::spawn(committer.clone().run(services));
        committer
    }

    /// How long the present queue will take to commit, at the pace of the last batch.
    pub(super) fn backlog(&self) -> Duration {
        self.backlog.get()
    }

    /// Queues an append for the next batch, or for a later one if it `may_linger`.
    pub(super) fn queue(&self, ticket: &Rc<Ticket>, append: Append, may_linger: bool) {
        ticket.append.set(Some(append));
        self.place(ticket, may_linger);
    }

    fn place(&self, ticket: &Rc<Ticket>, may_linger: bool) {
        match (ticket.place.get(), may_linger) {
            (Place::NotQueued, true) => {
                let (until, mut lingering) = (Instant::now() + LINGER, self.lingering.borrow_mut());
                ticket.place.set(Place::LingeringUntil(until));
                lingering.push_back((until, ticket.clone()));
                if lingering.len() == 1 {
                    self.wakeup.notify_one();
                }
            }
            (Place::NotQueued | Place::LingeringUntil(_), false) => {
                let mut next_batch = self.next_batch.borrow_mut();
                ticket.place.set(Place::NextBatch);
                next_batch.push_back(ticket.clone());
                if next_batch.len() == 1 {
                    self.wakeup.notify_one();
                }
            }
            (Place::LingeringUntil(_), true) | (Place::NextBatch, _) => {}
        }
    }

    /// Keeps one batch in flight. All that is staged meanwhile makes up the next.
    async fn run(self: Rc<Self>, services: Arc<Services>) {
        loop {
            let soonest = self.lingering.borrow().front().map(|(until, _)| *until);
            let is_queued = !self.next_batch.borrow().is_empty();
            match soonest {
                _ if is_queued => tokio::task::yield_now().await,
                Some(until) => drop(timeout_at(until, self.wakeup.notified()).await),
                None => self.wakeup.notified().await,
            }
            let (tickets, batch) = self.take_batch();
            if batch.is_empty() {
                continue;
            }
            let start = Instant::now();
            let results = services.store.append(batch).await;
            let took = start.elapsed();
            debug_assert_eq!(results.len(), tickets.len(), "the store answers every append");
            services.stats.lock().count_commit(took);
            self.backlog.set(took * (self.next_batch.borrow().len() / BATCH_TREES) as u32);
            for (ticket, result) in tickets.iter().zip(results) {
                ticket.chat.do_send(Committed(result));
            }
        }
    }

    fn take_batch(&self) -> (Vec<Rc<Ticket>>, Vec<Append>) {
        let now = Instant::now();
        let pop_due = || self.lingering.borrow_mut().pop_front_if(|(until, _)| *until <= now);
        while let Some((until, ticket)) = pop_due() {
            if ticket.place.get() == Place::LingeringUntil(until) {
                self.place(&ticket, false);
            }
        }
        let mut next_batch = self.next_batch.borrow_mut();
        let count = next_batch.len().min(BATCH_TREES);
        let leave = |ticket: Rc<Ticket>| {
            ticket.place.set(Place::NotQueued);
            let append = ticket.append.take().expect("a chat puts back the append that it takes");
            (ticket, append)
        };
        next_batch.drain(..count).map(leave).unzip()
    }
}
