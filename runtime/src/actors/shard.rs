//! What the actors on one thread have in common. It holds no chat's state.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use actix::Recipient;
use async_task::Runnable;
use tokio::sync::Notify;

use super::messages::CheckTimeouts;
use crate::jobs::JobRunner;
use crate::services::Services;

/// Jobs are handed to the runner this many at a time, or as soon as the actors have nothing to do.
const BATCH_JOBS: usize = 64;

/// Held by an actor, and by each of its running calls.
pub(super) struct CallWatch {
    actor: Recipient<CheckTimeouts>,
    is_listed: Cell<bool>,
}

impl CallWatch {
    pub(super) fn new(actor: Recipient<CheckTimeouts>) -> Rc<Self> {
        Rc::new(Self { actor, is_listed: Cell::new(false) })
    }
}

pub(super) struct Shard {
    pub(super) services: Arc<Services>,
    pub(super) runner: Arc<dyn JobRunner>,
    to_start: RefCell<Vec<Runnable>>,
    wakeup: Notify,
    /// The actors that have started a call since the last tick.
    calling: RefCell<Vec<Weak<CallWatch>>>,
}

impl Shard {
    pub(super) fn start(services: Arc<Services>, runner: Arc<dyn JobRunner>) -> Rc<Self> {
        let (to_start, wakeup, calling) = Default::default();
        let shard = Rc::new(Self { services, runner, to_start, wakeup, calling });
        actix::spawn(shard.clone().start_jobs_for_ever());
        shard
    }

    /// Waking another thread costs more than most jobs do, so they go to it in batches.
    pub(super) fn start_job(&self, job: Runnable) {
        let mut to_start = self.to_start.borrow_mut();
        to_start.push(job);
        match to_start.len() {
            1 => self.wakeup.notify_one(),
            BATCH_JOBS => self.runner.start(&mut to_start),
            _ => {}
        }
    }

    /// Notes that an actor starts a call, which keeps what this gives.
    pub(super) fn watch(&self, watch: &Rc<CallWatch>) -> Rc<CallWatch> {
        if !watch.is_listed.replace(true) {
            self.calling.borrow_mut().push(Rc::downgrade(watch));
        }
        watch.clone()
    }

    /// Has the actors whose calls still run set their timers. Most calls end sooner, and so cost none.
    pub(super) fn tick(&self) {
        for watch in self.calling.borrow_mut().drain(..) {
            let has_calls = watch.strong_count() > 1;
            if let Some(watch) = watch.upgrade() {
                watch.is_listed.set(false);
                if has_calls {
                    watch.actor.do_send(CheckTimeouts);
                }
            }
        }
    }

    async fn start_jobs_for_ever(self: Rc<Self>) {
        loop {
            self.wakeup.notified().await;
            self.runner.start(&mut self.to_start.borrow_mut());
        }
    }
}
