//! One life of the runtime. It stands in for the actors: it moves messages between the real rules,
//! ledger and store, one at a time and when it is told to, and holds no rule of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use oda::testing::{Fork, Ledger, Release, fold, load, tree_id};
use oda_chat::*;
use oda_persistence::{Append, Backend, Claim, RedbStore, StoreError};

use crate::seen::{Order, Seen, Wish};
use crate::{agents, now};

/// An order, when the chat took it, and what the rules said.
type Answer = (Order, u64, Result<Option<Text>, Refusal>);

struct Running {
    chat: ChatId,
    job: Job,
    work: Work,
    state: State,
}

enum Batch {
    Taken(Vec<Append>),
    /// The store has answered, and the ledgers have yet to hear.
    Written(Vec<Result<(), StoreError>>),
}

pub(crate) struct Process {
    pub(crate) store: RedbStore,
    /// Rises with every run of the rules, so that it orders the events of different logs.
    pub(crate) now_ms: u64,
    pub(crate) draining: bool,
    pub(crate) seen: Vec<Seen>,
    pub(crate) failed_commits: u64,
    roster: Arc<Roster>,
    loaded: BTreeMap<ChatId, Ledger<Answer>>,
    mail: VecDeque<(ChatId, Effect)>,
    jobs: Vec<Running>,
    batch: Option<(Vec<ChatId>, Batch)>,
}

impl Process {
    pub(crate) fn new(store: RedbStore, roster: Arc<Roster>, now_ms: u64) -> Self {
        Self {
            store,
            now_ms,
            draining: false,
            seen: Vec::new(),
            failed_commits: 0,
            roster,
            loaded: BTreeMap::new(),
            mail: VecDeque::new(),
            jobs: Vec::new(),
            batch: None,
        }
    }

    /// Whether it has nothing to deliver, finish or commit.
    pub(crate) fn is_quiet(&self) -> bool {
        self.mail.is_empty() && self.jobs.is_empty() && self.loaded.values().all(Ledger::is_clean)
    }

    /// Runs the rules on a loaded tree. They give an answer if they took an order.
    fn run(
        &mut self,
        root: ChatId,
        rules: impl FnOnce(&mut Tree, Env<'_>, &mut Output) -> Option<Answer>,
    ) {
        let Some(ledger) = self.loaded.get_mut(&root) else { return };
        self.now_ms += 1;
        let (now_ms, draining) = (self.now_ms, self.draining);
        let env = Env { roster: &self.roster, now_ms, draining, crowded: None };
        let (mut out, mut ready) = (Output::default(), Vec::new());
        let answer = rules(&mut ledger.tree, env, &mut out);
        ledger.stage(&mut out, true, &mut ready);
        if let Some(answer) = answer {
            ledger.hold(Release::Answer(answer), &mut ready);
        }
        self.release(ready);
    }

    fn input(&mut self, chat: ChatId, input: Input) {
        self.run(chat.root(), |tree, env, out| {
            tree.handle(chat, input, env, out);
            None
        });
    }

    fn release(&mut self, releases: Vec<Release<Answer>>) {
        for release in releases {
            match release {
                Release::Record(chat, record) => {
                    self.seen.push(Seen::Published(chat, (*record).clone()))
                }
                Release::Effect(chat, effect) => self.mail.push_back((chat, effect)),
                Release::Answer((order, at_ms, Ok(reply))) => {
                    self.seen.push(Seen::Acknowledged(order, at_ms, reply));
                }
                Release::Answer(_) | Release::Standing(..) | Release::Tip(..) => {}
            }
        }
    }

    fn load(&mut self, root: ChatId) {
        if self.loaded.contains_key(&root) {
            return;
        }
        let Ok(Claim::Held(epoch)) = now(self.store.claim(tree_id(root))) else { return };
        match now(load(&self.store, root, epoch)) {
            Ok(ledger) => {
                self.loaded.insert(root, ledger);
                self.input(root, Input::Tick);
            }
            Err(error) => {
                assert_eq!(error.kind(), oda::ErrorKind::Unavailable, "{error}");
                self.store.release(tree_id(root), epoch);
            }
        }
    }

    fn unload(&mut self, root: ChatId) {
        if let Some(ledger) = self.loaded.remove(&root) {
            self.store.release(tree_id(root), ledger.epoch());
        }
        self.mail.retain(|(chat, _)| chat.root() != root);
        self.jobs.retain(|running| running.chat.root() != root);
    }

    fn takes_writes(&self) -> bool {
        !self.draining && self.store.health().is_ok()
    }

    pub(crate) fn order(&mut self, order: Order) {
        if !self.takes_writes() {
            return;
        }
        self.seen.push(Seen::Sent(order.clone()));
        self.load(order.chat.root());
        self.run(order.chat.root(), |tree, env, out| {
            let action = order.action();
            let key = order.key.as_ref().map(|key| IdempotencyKey::new("", key, &action));
            let reply = tree.act(order.chat, action, key, env, out);
            Some((order, env.now_ms, reply))
        });
    }

    /// Opens the chat `id`, or forks it from another at a `seq`.
    pub(crate) fn create(&mut self, id: ChatId, from: Result<Opening, (ChatId, Option<u64>)>) {
        if !self.takes_writes() {
            return;
        }
        self.now_ms += 1;
        let env = Env { roster: &self.roster, now_ms: self.now_ms, draining: false, crowded: None };
        let mut first = Output::default();
        let ledger = match from {
            Ok(opening) => {
                let access = Some(opening.access);
                Ledger::create(
                    Tree::open(id, opening, access, env, &mut first).unwrap(),
                    None,
                    None,
                )
            }
            Err((from, seq)) => {
                let Ok(copy) = now(Fork::read(&self.store, from, seq, id)) else { return };
                let tree = Tree::fork(copy.state, from, env, &mut first);
                Ledger::create(tree, None, Some((copy.records, copy.blobs)))
            }
        };
        self.loaded.insert(id, ledger);
        self.run(id, |_, env, out| {
            *out = first;
            Some((Order { chat: id, wish: Wish::Create, key: None }, env.now_ms, Ok(None)))
        });
    }

    /// Commits all that a tree has staged, before it leaves memory.
    fn flush(&mut self, root: ChatId) {
        while self.loaded.get(&root).is_some_and(|ledger| !ledger.is_clean()) {
            self.commit();
        }
    }

    /// Restarts a tree from its logs, as its supervisor does after a panic.
    pub(crate) fn restart(&mut self, root: ChatId) {
        let Some(ledger) = self.loaded.get_mut(&root) else { return };
        ledger.distrust_tree();
        self.flush(root);
        self.seen.push(Seen::Dropped(root, self.now_ms));
        self.unload(root);
        self.load(root);
    }

    pub(crate) fn delete(&mut self, root: ChatId) {
        if !self.takes_writes() {
            return;
        }
        self.load(root);
        self.flush(root);
        let Some(ledger) = self.loaded.get(&root) else { return };
        let deleted = now(self.store.delete(tree_id(root), ledger.epoch()));
        self.seen.extend([Seen::DeleteSent(root), Seen::Dropped(root, self.now_ms)]);
        self.seen.extend(deleted.is_ok().then_some(Seen::Deleted(root)));
        self.unload(root);
    }

    /// Unloads the trees that rest, expires approvals, and loads what the store says is due.
    pub(crate) fn do_chores(&mut self, evict: bool) {
        for root in self.loaded.keys().copied().collect::<Vec<_>>() {
            let ledger = &self.loaded[&root];
            if evict && ledger.is_clean() && ledger.tree.is_resting() {
                self.unload(root);
            } else if ledger.tree.next_deadline_ms().is_some_and(|at_ms| at_ms <= self.now_ms) {
                self.input(root, Input::Tick);
            }
        }
        if self.takes_writes() {
            for tree in now(self.store.due(self.now_ms, usize::MAX)).unwrap_or_default() {
                self.load(ChatId::from_parts(tree.0, 0));
            }
        }
    }

    /// Takes the group commit one stage further.
    pub(crate) fn commit(&mut self) {
        self.batch = match self.batch.take() {
            None => {
                let staged = self.loaded.iter_mut();
                let (roots, appends): (Vec<_>, _) = staged
                    .filter_map(|(root, ledger)| Some((*root, ledger.take_append()?)))
                    .unzip();
                (!roots.is_empty()).then_some((roots, Batch::Taken(appends)))
            }
            Some((roots, Batch::Taken(appends))) => {
                Some((roots, Batch::Written(now(self.store.append(appends)))))
            }
            Some((roots, Batch::Written(results))) => {
                roots.into_iter().zip(results).for_each(|(root, result)| self.hear(root, result));
                None
            }
        }
    }

    fn hear(&mut self, root: ChatId, result: Result<(), StoreError>) {
        let ledger =
            self.loaded.get_mut(&root).expect("a tree stays while its commit is in flight");
        let Err(error) = result else {
            let durable = ledger.committed();
            return self.release(durable);
        };
        // With one writer, only a fork whose source has gone meanwhile can be stale.
        let is_new = ledger.epoch() == oda_persistence::Epoch::FIRST;
        assert!(matches!(error, StoreError::Unavailable(_)) || is_new, "{error}");
        self.failed_commits += 1;
        self.seen.push(Seen::Dropped(root, self.now_ms));
        self.unload(root);
    }

    /// Carries out the oldest effect. A job that is aborted may still bring its result if `late`.
    pub(crate) fn deliver(&mut self, late: bool) {
        match self.mail.pop_front() {
            Some((chat, Effect::Start(job))) => self.start(chat, job),
            Some((chat, Effect::Abort(job))) if !late => {
                self.jobs.retain(|running| (running.chat, running.job) != (chat, job));
            }
            Some((chat, Effect::Retire)) if !late => self.jobs.retain(|job| job.chat != chat),
            _ => {}
        }
    }

    pub(crate) fn has_mail(&self) -> bool {
        !self.mail.is_empty()
    }

    fn start(&mut self, chat: ChatId, job: Job) {
        let tree = &self.loaded[&chat.root()].tree;
        let Some((work, state)) = tree.work(chat, job, &self.roster).zip(tree.state(chat)) else {
            return;
        };
        match &work {
            Work::Tool(reply, index, ..) => {
                self.seen.push(Seen::ToolRan(CallRef { chat, call: reply.calls[*index].id }));
            }
            Work::Reply(..) => {
                let (seq, at_ms) = (state.seq(), state.summary().updated_at_ms);
                let history = state.history().clone();
                for file in history.iter().flat_map(Entry::attachments) {
                    let content = now(self.store.blob(tree_id(chat), file.digest.0));
                    assert_ne!(content, Ok(None), "a model request comes before its files");
                }
                self.seen.push(Seen::ModelAsked { chat, seq, at_ms, history });
            }
            Work::Notify(seq, _) => self.seen.push(Seen::HostTold(chat, *seq)),
            _ => {}
        }
        self.jobs.push(Running { chat, job, work, state: state.clone() });
    }

    /// Ends any one job.
    pub(crate) fn end_job(&mut self, calm: bool, random: &mut Rng) {
        let Some(index) = random.choice(0..self.jobs.len()) else { return };
        let running = self.jobs.swap_remove(index);
        let chat = running.chat;
        let input = match &running.work {
            Work::Reply(..) | Work::Summarise(..) => {
                agents::model(&running.work, &running.state, calm, random)
            }
            Work::Vet(reply, index, access) => {
                Input::Vetted(reply.calls[*index].id, Box::new(agents::vet(*access, random)))
            }
            Work::Tool(reply, index, ..) => {
                let call = reply.calls[*index].id;
                Input::CallEnded(call, agents::tool(CallRef { chat, call }, random))
            }
            Work::Load(call, helper) => {
                let folded = now(fold(&self.store, *helper)).map(|(state, _)| Box::new(state));
                Input::Loaded(*call, folded.map_err(|error| error.to_string().into()))
            }
            Work::Notify(..) => Input::Notified,
        };
        if matches!(input, Input::Retrying(..)) {
            self.jobs.push(running);
        }
        self.input(chat, input);
    }

    /// Gives up on a helper, as its supervisor does after too many panics.
    pub(crate) fn abandon(&mut self, helper: ChatId) {
        self.input(helper, Input::Abandoned("it kept panicking".into()));
    }

    /// Ends this life, and gives what was seen of its last moments.
    pub(crate) fn end(mut self) -> Vec<Seen> {
        self.seen.extend(self.loaded.keys().map(|root| Seen::Dropped(*root, self.now_ms)));
        self.seen
    }
}
