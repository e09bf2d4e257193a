//! What the trees on one thread have in common: their group commit, deadlines and eviction.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::Addr;
use oda_chat::{ChatId, Output};
use oda_persistence::NodeId;
use tokio::sync::Notify;

use super::live::{Fate, Live};
use super::supervisor::Supervisor;
use crate::call::Response;
use crate::ledger::Release;
use crate::shared::Shared;

/// A chat that was just answered is often called again at once, so it is not evicted sooner.
const LEAST_REST: Duration = Duration::from_millis(50);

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
    /// Tools and hooks that have started and not ended, which a shutdown waits for.
    pub(super) busy_tools: Cell<usize>,
    /// The lease under which every tree that is open here was claimed.
    pub(super) lease: Cell<Option<NodeId>>,
    to_commit: RefCell<Vec<Rc<Live>>>,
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
            busy_tools: Cell::default(),
            to_commit: RefCell::default(),
            commit_wanted: Notify::new(),
            deadlines: RefCell::default(),
            resting: RefCell::default(),
        });
        actix::spawn(shard.clone().commit_for_ever());
        shard
    }

    pub(super) fn queue_commit(&self, live: Rc<Live>) {
        let mut to_commit = self.to_commit.borrow_mut();
        if to_commit.is_empty() {
            self.commit_wanted.notify_one();
        }
        to_commit.push(live);
    }

    /// Keeps one batch in flight. All that is staged meanwhile makes up the next.
    async fn commit_for_ever(self: Rc<Self>) {
        loop {
            self.commit_wanted.notified().await;
            let staged = self.to_commit.take().into_iter();
            let (batch, trees): (Vec<_>, Vec<_>) =
                staged.filter_map(|live| Some((live.take_append()?, live))).unzip();
            if batch.is_empty() {
                continue;
            }
            let start = Instant::now();
            let results = self.shared.store.append(batch).await;
            self.shared.stats.lock().count_commit(start.elapsed());
            trees.iter().zip(results).for_each(|(live, result)| live.committed(result));
            self.evict();
        }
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
        let mut resting = self.resting.borrow_mut();
        loop {
            let allowed = if resting.len() > self.most_resting { LEAST_REST } else { longest };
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
