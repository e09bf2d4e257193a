//! Group commit: the appends of many chats on one thread go to the store as one batch.
//!
//! It holds only addresses. A chat queues itself, is sent [`TakeAppend`] when the next batch is
//! made, and [`Committed`] when the store has answered.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler, Message};
use oda_persistence::{Append, StoreError};
use tokio::sync::Notify;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};

use crate::services::Services;

/// The most trees in one batch. It bounds the store's buffers, and lets the first of many go on
/// while the rest are written.
const BATCH_TREES: usize = 2_048;
/// How long events that only a model request follows may wait for its reply, to share a commit.
const LINGER: Duration = Duration::from_millis(5);

/// Asks a chat for all that it has staged. It is encoded only now, so a long queue holds no copy.
pub(super) struct TakeAppend;

impl Message for TakeAppend {
    type Result = Option<Append>;
}

/// The store's answer to a chat's append.
pub(super) struct Committed(pub(super) Result<(), StoreError>);

impl Message for Committed {
    type Result = ();
}

/// An actor that has events to commit.
pub(super) trait Writer:
    Actor<Context = Context<Self>> + Handler<TakeAppend> + Handler<Committed>
{
}

/// Where a chat stands in the committer's queues.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    NotQueued,
    LingeringUntil(Instant),
    NextBatch,
}

/// A chat's registration with the committer.
pub(super) struct Ticket<A: Writer> {
    address: Addr<A>,
    place: Cell<Place>,
}

impl<A: Writer> Ticket<A> {
    pub(super) fn new(address: Addr<A>) -> Rc<Self> {
        Rc::new(Self { address, place: Cell::new(Place::NotQueued) })
    }

    /// The chat calls this as it answers [`TakeAppend`].
    pub(super) fn leave_queue(&self) {
        self.place.set(Place::NotQueued);
    }
}

pub(super) struct Committer<A: Writer> {
    next_batch: RefCell<VecDeque<Rc<Ticket<A>>>>,
    /// Soonest first. An entry is stale once its ticket has another place.
    lingering: RefCell<VecDeque<(Instant, Rc<Ticket<A>>)>>,
    wakeup: Notify,
    backlog: Cell<Duration>,
}

impl<A: Writer> Committer<A> {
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

    /// Queues a chat for the next batch, or for a later one if it `may_linger`.
    pub(super) fn queue(&self, ticket: &Rc<Ticket<A>>, may_linger: bool) {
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
            // Without `unconstrained`, tokio would make it queue behind the actors every 128 answers.
            let (tickets, batch) = unconstrained(self.take_batch()).await;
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
                ticket.address.do_send(Committed(result));
            }
        }
    }

    async fn take_batch(&self) -> (Vec<Rc<Ticket<A>>>, Vec<Append>) {
        let now = Instant::now();
        let pop_due = || self.lingering.borrow_mut().pop_front_if(|(until, _)| *until <= now);
        while let Some((until, ticket)) = pop_due() {
            if ticket.place.get() == Place::LingeringUntil(until) {
                self.queue(&ticket, false);
            }
        }
        let count = self.next_batch.borrow().len().min(BATCH_TREES);
        let ask = |ticket: Rc<Ticket<A>>| (ticket.address.send(TakeAppend), ticket);
        let asked: Vec<_> = self.next_batch.borrow_mut().drain(..count).map(ask).collect();
        let (mut tickets, mut batch) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for (answer, ticket) in asked {
            if let Ok(Some(append)) = answer.await {
                tickets.push(ticket);
                batch.push(append);
            }
        }
        (tickets, batch)
    }
}
