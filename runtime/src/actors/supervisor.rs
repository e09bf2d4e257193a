//! The supervisor: routes calls and decisions to chats, loads them, and restarts them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, System};
use oda_chat::{
    Access, Action, ChatId, IdempotencyKey, Input, Opening, Output, Status, Text, Tree,
};
use oda_persistence::{Claim, Epoch, NodeId, Store};
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::chat::Wind;
use super::live::{Fate, Live};
use super::shard::Shard;
use super::{Ask, messages};
use crate::call::{Answer, Call, Op, Responder, Response, respond};
use crate::jobs::{self, Done};
use crate::ledger::Ledger;
use crate::recovery::{self, Fork};
use crate::shared::{Shared, now_ms};
use crate::stored::tree_id;
use crate::{Error, ErrorKind};

const TICK: Duration = Duration::from_millis(100);

/// A chat to create.
pub(crate) struct Create {
    pub(crate) id: ChatId,
    /// Its name among its owner's chats.
    pub(crate) key: Option<Text>,
    pub(crate) seed: Seed,
    /// The creating call and its idempotency key, if it had one.
    pub(crate) origin: Option<(Action, IdempotencyKey)>,
}

pub(crate) enum Seed {
    New(Opening, Option<Access>),
    Fork(Box<Fork>),
}

pub(super) struct Start(pub(super) Box<Create>, pub(super) Responder);

/// A tree has stopped, and nothing of it is in flight.
pub(super) struct Closed {
    pub(super) root: ChatId,
    pub(super) epoch: Epoch,
    pub(super) fate: Fate,
}

pub(super) struct Drain(pub(super) oneshot::Sender<()>);

/// Work on a tree that was not loaded has ended. It began under this lease.
struct Settled(ChatId, Option<NodeId>, Found);

enum Found {
    Loaded(Box<Ledger<Response>>),
    SetAside(SetAside),
    /// Another node holds it.
    Elsewhere(NodeId),
    /// Nothing is held. The calls that waited get this error.
    Nothing(Error),
}

messages!(Start, Closed, Drain, Settled);

/// A tree that cannot run. Its claim is kept so that nothing resumes it; it can still be deleted.
struct SetAside {
    epoch: Epoch,
    owner: Option<Text>,
    error: Error,
}

enum Slot {
    Live(Rc<Live>),
    /// Being loaded or deleted, with the calls that came meanwhile.
    Busy(Vec<Ask>),
    SetAside(SetAside),
}

pub(super) struct Supervisor {
    shard: Rc<Shard>,
    trees: FxHashMap<ChatId, Slot>,
    /// Calls for trees that have closed but not yet left.
    behind_closing: FxHashMap<ChatId, Vec<Ask>>,
    /// By tree, the chats and helpers that have panicked since it was last at rest, once a panic.
    panics: FxHashMap<ChatId, Vec<ChatId>>,
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

async fn load(store: &dyn Store, root: ChatId) -> Found {
    let epoch = match store.claim(tree_id(root)).await {
        Ok(Claim::Held(epoch)) => epoch,
        Ok(Claim::Elsewhere(node)) => return Found::Elsewhere(node),
        Ok(Claim::Missing) => return Found::Nothing(Error::no_such_chat()),
        Err(error) => return Found::Nothing(error.into()),
    };
    // Its work would resume, and be paid for, with no way to store the result.
    if let Err(error) = store.health() {
        store.release(tree_id(root), epoch);
        return Found::Nothing(error.into());
    }
    let loaded = jobs::guarded(recovery::load(store, root, epoch)).await;
    let panicked =
        |_| Err(ErrorKind::Damaged.because(format!("The log of chat {root} cannot be folded.")));
    match loaded.unwrap_or_else(panicked) {
        Ok(ledger) => Found::Loaded(Box::new(ledger)),
        Err(error) if error.kind() == ErrorKind::Damaged => {
            tracing::error!(chat = %root, %error, "a chat is set aside");
            let owner = store.tree(tree_id(root)).await.ok().flatten().map(|tree| tree.owner);
            Found::SetAside(SetAside { epoch, owner, error })
        }
        Err(error) => {
            store.release(tree_id(root), epoch);
            Found::Nothing(error)
        }
    }
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>, shards: usize, ctx: &mut Context<Self>) -> Self {
        ctx.run_interval(TICK, |supervisor, _| supervisor.tick());
        ctx.run_interval(Duration::from_secs(1), |supervisor, _| supervisor.time_out_calls());
        let shard = Shard::start(shared, ctx.address(), shards);
        Self {
            shard,
            trees: FxHashMap::default(),
            behind_closing: FxHashMap::default(),
            panics: FxHashMap::default(),
        }
    }

    /// Drops every tree once the lease that they were claimed under has ended.
    fn check_lease(&mut self) {
        let lease = self.shard.shared.lease();
        if self.shard.lease.replace(lease) != lease {
            self.lives().for_each(|live| live.close(Fate::Failed));
            self.trees.retain(|&root, slot| {
                let Slot::SetAside(aside) = slot else { return true };
                self.shard.shared.store.release(tree_id(root), aside.epoch);
                false
            });
        }
    }

    fn tick(&mut self) {
        self.check_lease();
        for root in self.shard.past_deadline(now_ms()) {
            if let Some(Slot::Live(live)) = self.trees.get(&root) {
                live.input(root, Input::Tick);
            }
        }
        self.shard.evict();
    }

    fn time_out_calls(&self) {
        let (now, seconds) = (Instant::now(), self.shard.shared.limits().tool_call_seconds);
        let calls = self.shard.calls.borrow();
        for (&(chat, job), _) in
            calls.iter().filter(|(_, since)| (now - **since).as_secs() >= seconds)
        {
            if let (Some(Slot::Live(live)), Some(input)) =
                (self.trees.get(&chat.root()), jobs::timed_out(job, seconds))
            {
                live.tell(chat, Done { job, input, setup: None });
            }
        }
    }

    fn route(&mut self, Ask(call, responder): Ask) {
        let root = call.chat.root();
        if self.shard.shared.is_draining() {
            return respond(responder, Err(Error::shutting_down()));
        }
        self.check_lease();
        match self.trees.get_mut(&root) {
            Some(Slot::Live(live)) if live.is_closed() => {
                self.behind_closing.entry(root).or_default().push(Ask(call, responder));
            }
            Some(Slot::Live(live)) if !call.may_reach(&live.owner) => {
                respond(responder, Err(call.not_found()))
            }
            Some(Slot::Live(live)) => match call.op {
                Op::Delete { idle_before_ms } => Self::delete_live(live, idle_before_ms, responder),
                _ => live.actor(call.chat).do_send(Ask(call, responder)),
            },
            Some(Slot::Busy(waiting)) => waiting.push(Ask(call, responder)),
            Some(Slot::SetAside(aside)) => {
                match (call.user.is_none() || call.user == aside.owner, &call.op) {
                    (false, _) => respond(responder, Err(call.not_found())),
                    (true, Op::Delete { idle_before_ms: None }) => {
                        let epoch = aside.epoch;
                        self.delete(root, epoch, responder, Vec::new());
                    }
                    (true, _) => respond(responder, Err(aside.error.clone())),
                }
            }
            None => self.work_on(root, vec![Ask(call, responder)], async move |shared| {
                load(&*shared.store, root).await
            }),
        }
    }

    /// Does `work` on a tree off this thread, while calls for it wait.
    fn work_on<F>(&mut self, root: ChatId, waiting: Vec<Ask>, work: impl FnOnce(Arc<Shared>) -> F)
    where
        F: Future<Output = Found> + Send + 'static,
    {
        self.trees.insert(root, Slot::Busy(waiting));
        let (work, supervisor) = (work(self.shard.shared.clone()), self.shard.supervisor.clone());
        let lease = self.shard.lease.get();
        self.shard
            .shared
            .io
            .spawn(async move { supervisor.do_send(Settled(root, lease, work.await)) });
    }

    fn delete_live(live: &Live, idle_before_ms: Option<u64>, responder: Responder) {
        let in_use = idle_before_ms.is_some_and(|before_ms| {
            let summary = live.cell.borrow().ledger.tree.root().summary();
            let has_helpers =
                live.cell.borrow().ledger.tree.root().running_helpers().next().is_some();
            !live.is_quiet()
                || has_helpers
                || summary.status != Status::Idle
                || summary.updated_at_ms >= before_ms
        });
        if in_use {
            respond(responder, Ok(Answer::Done(None)))
        } else {
            live.close(Fate::Deleted(responder))
        }
    }

    fn delete(&mut self, root: ChatId, epoch: Epoch, responder: Responder, waiting: Vec<Ask>) {
        self.panics.remove(&root);
        self.work_on(root, waiting, async move |shared| {
            let deleted = shared.store.delete(tree_id(root), epoch).await.map_err(Error::from);
            shared.store.release(tree_id(root), epoch);
            shared.feeds.interrupt(Some(root));
            respond(responder, deleted.clone().map(|()| Answer::Done(None)));
            Found::Nothing(deleted.err().unwrap_or_else(Error::no_such_chat))
        });
    }

    fn adopt(&mut self, ledger: Ledger<Response>) -> Rc<Live> {
        let live = Live::new(self.shard.clone(), ledger);
        self.trees.insert(live.root, Slot::Live(live.clone()));
        self.shard.shared.stats.lock().loaded_chats += 1;
        live
    }

    fn has_panicked_too_often(&self, chat: ChatId) -> bool {
        let panics = self.panics.get(&chat.root()).into_iter().flatten().filter(|&&id| id == chat);
        panics.count() > self.shard.shared.limits().restarts as usize
    }

    /// Takes up a loaded tree's unfinished work, without the helpers that keep panicking.
    fn resume(&self, live: &Rc<Live>) {
        let panicked = self.panics.get(&live.root).into_iter().flatten();
        for &helper in panicked.filter(|&&chat| self.has_panicked_too_often(chat)) {
            live.run(live.root, None, |tree, env, out| {
                tree.handle(
                    helper,
                    Input::Abandoned("It kept panicking (restarts).".into()),
                    env,
                    out,
                );
                Ok(Answer::Done(None))
            });
        }
        live.input(live.root, Input::Tick);
    }

    fn restart(&mut self, chat: ChatId, epoch: Epoch, owner: Option<Text>) {
        let root = chat.root();
        self.panics.entry(root).or_default().push(chat);
        if self.has_panicked_too_often(root) {
            let message =
                format!("Chat {root} kept panicking and is set aside until the runtime restarts.");
            tracing::error!(%chat, "a chat is set aside");
            self.trees.insert(
                root,
                Slot::SetAside(SetAside {
                    epoch,
                    owner,
                    error: ErrorKind::Damaged.because(message),
                }),
            );
        } else {
            tracing::error!(%chat, "a chat panicked and restarts from its log");
            self.shard.shared.stats.lock().restarts += 1;
            self.shard.shared.store.release(tree_id(root), epoch);
            self.route(Ask(Call { chat: root, user: None, op: Op::Wake }, oneshot::channel().0));
        }
    }

    fn lives(&self) -> impl Iterator<Item = &Rc<Live>> {
        self.trees
            .values()
            .filter_map(|slot| if let Slot::Live(live) = slot { Some(live) } else { None })
    }
}

impl Handler<Ask> for Supervisor {
    type Result = ();

    fn handle(&mut self, ask: Ask, _: &mut Context<Self>) {
        self.route(ask);
    }
}

impl Handler<Start> for Supervisor {
    type Result = ();

    fn handle(&mut self, Start(create, responder): Start, _: &mut Context<Self>) {
        self.check_lease();
        let Create { id, key, seed, origin } = *create;
        let (env, mut first) = (self.shard.shared.env(), Output::default());
        let ledger = match seed {
            _ if env.draining => return respond(responder, Err(Error::shutting_down())),
            Seed::New(opening, access) => match Tree::open(id, opening, access, env, &mut first) {
                Ok(tree) => Ledger::create(tree, key, None),
                Err(refusal) => return respond(responder, Err(refusal.into())),
            },
            Seed::Fork(fork) => {
                let Fork { from, state, records, blobs } = *fork;
                Ledger::create(
                    Tree::fork(state, from, env, &mut first),
                    key,
                    Some((records, blobs)),
                )
            }
        };
        self.adopt(ledger).run(id, Some(responder), |tree, env, out| {
            out.records.append(&mut first.records);
            if let Some((action, key)) = origin {
                tree.act(id, action, Some(key), env, out)?;
            }
            Ok(Answer::Done(None))
        });
    }
}

impl Handler<Settled> for Supervisor {
    type Result = ();

    fn handle(&mut self, Settled(root, lease, found): Settled, _: &mut Context<Self>) {
        let Some(Slot::Busy(waiting)) = self.trees.remove(&root) else { return };
        self.check_lease();
        let live = match found {
            Found::Loaded(ledger) if lease != self.shard.lease.get() => {
                self.shard.shared.store.release(tree_id(root), ledger.epoch());
                None
            }
            Found::Elsewhere(node) => {
                let refer = |Ask(_, responder)| respond(responder, Ok(Answer::Elsewhere(node.0)));
                return waiting.into_iter().for_each(refer);
            }
            Found::Loaded(ledger) => Some(self.adopt(*ledger)),
            Found::SetAside(aside) => {
                self.trees.insert(root, Slot::SetAside(aside));
                None
            }
            Found::Nothing(error) => {
                for Ask(call, responder) in waiting {
                    let error = if error.kind() == ErrorKind::NotFound {
                        call.not_found()
                    } else {
                        error.clone()
                    };
                    respond(responder, Err(error));
                }
                return;
            }
        };
        if let Some(live) = live {
            self.resume(&live);
        }
        waiting.into_iter().for_each(|ask| self.route(ask));
    }
}

impl Handler<Closed> for Supervisor {
    type Result = ();

    fn handle(&mut self, Closed { root, epoch, fate }: Closed, _: &mut Context<Self>) {
        let Some(Slot::Live(live)) = self.trees.remove(&root) else { return };
        let shared = &live.shard.shared;
        shared.stats.lock().loaded_chats -= 1;
        let waiting = self.behind_closing.remove(&root).unwrap_or_default();
        match fate {
            Fate::Deleted(responder) => return self.delete(root, epoch, responder, waiting),
            Fate::Unloaded => {
                self.panics.remove(&root);
                shared.store.release(tree_id(root), epoch);
            }
            Fate::Failed => {
                shared.store.release(tree_id(root), epoch);
                shared.feeds.interrupt(Some(root));
            }
            Fate::Panicked(chat) => self.restart(chat, epoch, Some(live.owner.clone())),
        }
        waiting.into_iter().for_each(|ask| self.route(ask));
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ();

    fn handle(&mut self, Drain(done): Drain, ctx: &mut Context<Self>) {
        const POLL: Duration = Duration::from_millis(2);
        self.lives().for_each(|live| live.each_actor(|actor| actor.do_send(Wind)));
        let give_up =
            Instant::now() + Duration::from_secs(self.shard.shared.limits().shutdown_seconds);
        let mut done = Some(done);
        ctx.run_interval(POLL, move |supervisor, _| {
            // Other nodes need not wait for the slowest tool of all.
            if supervisor.shard.shared.cluster.is_some() {
                let done =
                    supervisor.lives().filter(|live| !live.cell.borrow().ledger.tree.runs_a_tool());
                done.for_each(|live| live.close(Fate::Unloaded));
            }
            let tools_ended =
                supervisor.shard.calls.borrow().is_empty() || Instant::now() >= give_up;
            let committed = || supervisor.lives().all(|live| live.cell.borrow().ledger.is_clean());
            if tools_ended && committed() {
                supervisor.lives().for_each(|live| live.close(Fate::Unloaded));
                done.take().map(|done| done.send(()));
                System::current().stop();
            }
        });
    }
}
