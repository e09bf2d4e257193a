//! The checkers. They know what was seen from outside and what the store holds, and nothing of the
//! simulator. They read events for themselves, and use the rules' fold only to compare it.

mod calls;
mod helpers;
mod inbox;
mod plan_mode;
mod promises;
mod store;

use std::collections::{BTreeMap, BTreeSet};

use oda_chat::{CallOutcome, CallRef, ChatId, Event, History, Limits, Record};
use oda_persistence::{Backend, Records, RedbStore};

use crate::now;
use crate::seen::{Order, Seen};

#[derive(Default)]
struct Log {
    bytes: Records,
    records: Vec<Record>,
    /// The newest model request known to continue this log, and how much of the log it had.
    last_request: Option<(usize, History)>,
}

impl Log {
    /// What a fork copied, and what was written to this log itself.
    fn parts(&self) -> (&[Record], &[Record]) {
        let is_fork = |record: &Record| matches!(record.event, Event::Forked { .. });
        self.records.split_at(self.records.iter().rposition(is_fork).unwrap_or(0))
    }

    fn own(&self) -> &[Record] {
        self.parts().1
    }

    fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.own().iter().map(|record| &record.event)
    }

    /// The events of each run of the rules, which are committed together.
    fn moments(&self) -> impl Iterator<Item = &[Record]> {
        self.own().chunk_by(|a, b| a.at_ms == b.at_ms)
    }
}

/// All that is known of one chat and its helpers.
#[derive(Default)]
struct Tree {
    logs: BTreeMap<ChatId, Log>,
    sent: Vec<Order>,
    /// When it left memory against its will.
    dropped_at_ms: Vec<u64>,
    runs: BTreeMap<CallRef, usize>,
    told: BTreeSet<u64>,
    may_be_deleted: bool,
    deleted: bool,
}

pub(crate) struct Checker {
    limits: Limits,
    trees: BTreeMap<ChatId, Tree>,
    /// What the next audit must find kept.
    promises: Vec<Seen>,
}

impl Checker {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, trees: BTreeMap::new(), promises: Vec::new() }
    }

    fn tree(&mut self, chat: ChatId) -> &mut Tree {
        self.trees.entry(chat.root()).or_default()
    }

    pub(crate) fn see(&mut self, seen: Seen) {
        match seen {
            Seen::Sent(order) => self.tree(order.chat).sent.push(order),
            Seen::Dropped(chat, at_ms) => self.tree(chat).dropped_at_ms.push(at_ms),
            Seen::DeleteSent(chat) => self.tree(chat).may_be_deleted = true,
            Seen::Deleted(chat) => self.tree(chat).deleted = true,
            Seen::ToolRan(call) => {
                assert!(!self.tree(call.chat).deleted, "{call} ran after its chat was deleted");
                *self.tree(call.chat).runs.entry(call).or_default() += 1;
                self.promises.push(seen);
            }
            Seen::HostTold(chat, seq) => {
                self.tree(chat).told.insert(seq);
                self.promises.push(seen);
            }
            promise => self.promises.push(promise),
        }
    }

    /// Reads the whole store, which must be at rest, and checks all that holds at any time.
    pub(crate) fn audit(&mut self, store: &RedbStore) {
        for root in store::read(store, &mut self.trees) {
            let tree = &self.trees[&root];
            for (&chat, log) in &tree.logs {
                calls::check(tree, chat, log);
                inbox::check(tree, log);
            }
            plan_mode::check(tree, root);
            helpers::check(tree, root, &self.limits);
            store::check_fork(&self.trees, root);
        }
        store::check_indexes(store, &self.trees);
        for promise in self.promises.drain(..) {
            promises::check(&mut self.trees, promise);
        }
    }

    /// Checks that everything has finished.
    pub(crate) fn finish(&mut self, store: &RedbStore) {
        self.audit(store);
        for root in self.chats() {
            let tree = &self.trees[&root];
            assert_eq!(helpers::running(tree), [], "helpers are stuck");
            tree.logs.iter().for_each(|(chat, log)| inbox::check_finished(tree, *chat, log));
        }
        assert_eq!(now(store.due(u64::MAX, 1)).unwrap(), [], "finished chats are still due");
        let found = now(store.verify()).unwrap();
        assert!(found.is_sound(), "{found:?}");
    }

    /// The chats that the last audit found.
    pub(crate) fn chats(&self) -> impl Iterator<Item = ChatId> {
        self.trees
            .iter()
            .filter(|(_, tree)| !tree.logs.is_empty() && !tree.deleted)
            .map(|(root, _)| *root)
    }

    /// The calls that waited for a result from outside at the last audit.
    pub(crate) fn deferred(&self) -> impl Iterator<Item = CallRef> {
        let logs = self.chats().flat_map(|root| &self.trees[&root].logs);
        logs.flat_map(|(&chat, log)| {
            calls::deferred(log).into_iter().map(move |call| CallRef { chat, call })
        })
    }

    /// How many events of each kind were checked.
    pub(crate) fn tally(&self) -> BTreeMap<String, u64> {
        let mut tally = BTreeMap::new();
        for event in self.trees.values().flat_map(|tree| tree.logs.values()).flat_map(Log::events) {
            let kind = serde_json::json!(event)["type"].as_str().unwrap().to_owned();
            let special = match event {
                Event::CallFinished(it) if it.outcome == CallOutcome::Unknown => {
                    Some("unknown outcomes")
                }
                Event::CallFinished(it) if &*it.text == plan_mode::APPROVED => {
                    Some("approved plans")
                }
                Event::CallFinished(it) if it.text.contains("tool_call_seconds") => {
                    Some("time-outs")
                }
                Event::TurnEnded { error: Some(error), .. } if error.contains("kept panicking") => {
                    Some("abandoned helpers")
                }
                _ => None,
            };
            for what in special.map(str::to_owned).into_iter().chain([kind]) {
                *tally.entry(what).or_default() += 1;
            }
        }
        tally
    }
}
