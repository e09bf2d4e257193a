//! What the actors on one thread have in common. It holds no chat's state.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use async_task::Runnable;
use tokio::sync::Notify;

use crate::jobs::JobRunner;
use crate::services::Services;

/// Jobs are handed to the runner this many at a time, or as soon as the actors have nothing to do.
const BATCH_JOBS: usize = 64;

pub(super) struct Shard {
    pub(super) services: Arc<Services>,
    pub(super) runner: Arc<dyn JobRunner>,
    to_start: RefCell<Vec<Runnable>>,
    wakeup: Notify,
}

impl Shard {
    pub(super) fn start(services: Arc<Services>, runner: Arc<dyn JobRunner>) -> Rc<Self> {
        let shard =
            Rc::new(Self { services, runner, to_start: RefCell::default(), wakeup: Notify::new() });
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

    async fn start_jobs_for_ever(self: Rc<Self>) {
        loop {
            self.wakeup.notified().await;
            self.runner.start(&mut self.to_start.borrow_mut());
        }
    }
}
