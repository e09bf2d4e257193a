//! What the trees on one thread have in common: batches of commits and jobs, and eviction.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Addr;
use async_task::Runnable;
use oda_chat::{ChatId, Job, Output};
use oda_persistence::NodeId;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::live::{Fate, Live};
use super::supervisor::Supervisor;
use crate::call::Response;
use crate::ledger::Release;
use crate::shared::Shared;

/// A chat that was just answered is often called again at once, so it is not evicted sooner. Under
/// load that call comes later, so the time that commits have to queue is added.
const LEAST_REST: Duration = Duration::from_millis(25);

/// The most trees in one batch of commits. It bounds the store's buffers, and lets the first of a
/// crowd go on while the rest are written.
const TREES_AT_ONCE: usize = 2_048;

/// How long events that only a model request follows may wait for its reply, to share a commit.
const LINGER: Duration = Duration::from_millis(5);

/// Jobs are handed to the pool this many at a time, or as soon as the actors have nothing to do.
const JOBS_AT_ONCE: usize = 64;

struct Resting {
    live: Weak<Live>,
    stirs: u64,
    since: Instant,
}

pub(super) struct Shard {
    pub(super) shared: Arc<Shared>,
    pub(super) supervisor: Addr<Supervisor>,
    /// Buffers that every run of the rules reuses.
    pub(super) scratch: Cell<(Output, Vec<Release<Response>>)>,
    /// The tools and hooks at work on calls, and since when. They are timed here, where no tool can
    /// block the clock, and a shutdown waits for them.
    pub(super) calls: RefCell<FxHashMap<(ChatId, Job), Instant>>,
    to_start: RefCell<Vec<Runnable>>,
    start_wanted: Notify,
    /// The lease under which every tree that is open here was claimed.
    pub(super) lease: Cell<Option<NodeId>>,
    to_commit: RefCell<VecDeque<Rc<Live>>>,
    /// How long the present queue will take to commit, at the pace of the last batch.
    backlog: Cell<Duration>,
    /// Each with the time by which it is to be committed, soonest first.
    lingering: RefCell<VecDeque<(Instant, Rc<Live>)>>,
    commit_wanted: Notify,
    deadlines: RefCell<BTreeSet<(u64, ChatId)>>,
    /// Oldest first. An entry is stale once its tree has been stirred again.
    resting: RefCell<VecDeque<Resting>>,
    most_resting: usize,
}

impl Shard {
    pub(super) fn start(
        shared: Arc<Shared>,
        supervisor: Addr<Supervisor>,
        shards: usize,
    ) -> Rc<Self> {
        let shard = Rc::new(Self {
            most_resting: shared.limits().resting_chats / shards,
            lease: Cell::new(shared.lease()),
            shared,
            supervisor,
            scratch: Cell::default(),
            calls: RefCell::default(),
            to_start: RefCell::default(),
            start_wanted: Notify::new(),
            lingering: RefCell::default(),
            to_commit: RefCell::default(),
            backlog: Cell::default(),
            commit_wanted: Notify::new(),
            deadlines: RefCell::default(),
            resting: RefCell::default(),
        });
        actix::spawn(shard.clone().commit_for_ever());
        actix::spawn(shard.clone().start_jobs_for_ever());
        shard
    }

    /// Waking another thread costs more than most jobs do, so they go to it in batches.
    pub(super) fn start_job(&self, job: Runnable) {
        let mut to_start = self.to_start.borrow_mut();
        to_start.push(job);
        match to_start.len() {
            1 => self.start_wanted.notify_one(),
            JOBS_AT_ONCE => self.shared.pool.run(to_start.drain(..)),
            _ => {}
        }
    }

    async fn start_jobs_for_ever(self: Rc<Self>) {
        loop {
            self.start_wanted.notified().await;
            self.shared.pool.run(self.to_start.borrow_mut().drain(..));
        }
    }

    pub(super) fn commit_soon(&self, live: Rc<Live>) {
        let mut lingering = self.lingering.borrow_mut();
        if lingering.is_empty() {
            self.commit_wanted.notify_one();
        }
        lingering.push_back((Instant::now() + LINGER, live));
    }

    pub(super) fn commit_next(&self, live: Rc<Live>) {
        let mut to_commit = self.to_commit.borrow_mut();
        if to_commit.is_empty() {
            self.commit_wanted.notify_one();
        }
        to_commit.push_back(live);
    }

    /// Keeps one batch in flight. All that is staged meanwhile makes up the next.
    async fn commit_for_ever(self: Rc<Self>) {
        loop {
            let soonest = self.lingering.borrow().front().map(|(by, _)| *by);
            let is_queued = !self.to_commit.borrow().is_empty();
            match soonest {
                _ if is_queued => tokio::task::yield_now().await,
                Some(by) => drop(timeout_at(by.into(), self.commit_wanted.notified()).await),
                None => self.commit_wanted.notified().await,
            }
            let mut trees = self.next_batch();
            let mut batch = Vec::with_capacity(trees.len());
            trees.retain(|live| live.take_append().map(|append| batch.push(append)).is_some());
            if batch.is_empty() {
                continue;
            }
            let start = Instant::now();
            let results = self.shared.store.append(batch).await;
            let took = start.elapsed();
            self.shared.stats.lock().count_commit(took);
            self.backlog.set(took * (self.to_commit.borrow().len() / TREES_AT_ONCE) as u32);
            trees.iter().zip(results).for_each(|(live, result)| live.committed(result));
            self.evict();
        }
    }

    fn next_batch(&self) -> Vec<Rc<Live>> {
        let (now, mut queue) = (Instant::now(), self.to_commit.borrow_mut());
        while let Some((_, live)) = self.lingering.borrow_mut().pop_front_if(|(by, _)| *by <= now) {
            queue.push_back(live);
        }
        let count = queue.len().min(TREES_AT_ONCE);
        queue.drain(..count).collect()
    }

    pub(super) fn move_deadline(&self, root: ChatId, from_ms: Option<u64>, to_ms: Option<u64>) {
        let mut deadlines = self.deadlines.borrow_mut();
        if let Some(from_ms) = from_ms {
            deadlines.remove(&(from_ms, root));
        }
        deadlines.extend(to_ms.map(|to_ms| (to_ms, root)));
    }

    /// The loaded trees in which an approval has expired.
    pub(super) fn past_deadline(&self, now_ms: u64) -> Vec<ChatId> {
        let deadlines = self.deadlines.borrow();
        deadlines.iter().take_while(|(at_ms, _)| *at_ms <= now_ms).map(|(_, root)| *root).collect()
    }

    pub(super) fn note_resting(&self, live: &Rc<Live>, stirs: u64) {
        self.resting.borrow_mut().push_back(Resting {
            live: Rc::downgrade(live),
            stirs,
            since: Instant::now(),
        });
    }

    /// Unloads the trees that have rested too long, and the oldest of too many.
    pub(super) fn evict(&self) {
        let (now, longest) =
            (Instant::now(), Duration::from_secs(self.shared.limits().resting_seconds));
        let (mut resting, least) = (self.resting.borrow_mut(), LEAST_REST + self.backlog.get());
        loop {
            let allowed = if resting.len() > self.most_resting { least } else { longest };
            let Some(oldest) = resting.pop_front_if(|oldest| now - oldest.since >= allowed) else {
                return;
            };
            if let Some(live) =
                oldest.live.upgrade().filter(|live| live.cell.borrow().stirs == oldest.stirs)
            {
                live.close(Fate::Unloaded);
            }
        }
    }
}
