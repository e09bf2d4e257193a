//! A loaded tree, which the actors of its chat and helpers share on their one thread.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use actix::{Actor, Addr, Handler, Message};
use oda_chat::{ChatId, Effect, Env, Input, Job, Output, Text, Tree};
use oda_persistence::StoreError;

use super::Ask;
use super::chat::{Carry, ChatActor};
use super::shard::Shard;
use super::supervisor::Closed;
use crate::call::{Answer, Call, Op, Responder, Response, respond};
use crate::feed::Item;
use crate::jobs::Done;
use crate::ledger::{Ledger, Release};
use crate::{Error, ErrorKind, Stats};

/// Why a tree leaves memory.
pub(super) enum Fate {
    Unloaded,
    Deleted(Responder),
    Panicked(ChatId),
    /// A commit failed, so memory and the store may disagree.
    Failed,
}

/// Whether the shard knows of a tree's staged append.
#[derive(Clone, Copy, PartialEq)]
enum Queued {
    No,
    Lingering,
    ForNextBatch,
}

pub(super) struct Live {
    pub(super) root: ChatId,
    pub(super) owner: Text,
    pub(super) shard: Rc<Shard>,
    pub(super) cell: RefCell<Inner>,
}

pub(super) struct Inner {
    pub(super) ledger: Ledger<Response>,
    actors: Vec<(ChatId, Addr<ChatActor>)>,
    /// Callers that wait for the tree to stop working.
    waiters: Vec<Responder>,
    /// Once set, the tree takes no input.
    closed: bool,
    /// Kept until its last commit has ended.
    fate: Option<Fate>,
    queued: Queued,
    counted_running: bool,
    deadline_ms: Option<u64>,
    /// Counts its inputs, so that a note of when it came to rest can be told to be stale.
    pub(super) stirs: u64,
}

fn restarting() -> Error {
    ErrorKind::Unavailable.because("The chat is restarting after an internal error; try again.")
}

impl Live {
    pub(super) fn new(shard: Rc<Shard>, ledger: Ledger<Response>) -> Rc<Self> {
        let root = ledger.tree.root();
        let (root, owner) = (root.id(), root.opening().owner.clone());
        let inner = Inner {
            ledger,
            actors: Vec::new(),
            waiters: Vec::new(),
            closed: false,
            fate: None,
            queued: Queued::No,
            counted_running: false,
            deadline_ms: None,
            stirs: 0,
        };
        Rc::new(Self { root, owner, shard, cell: RefCell::new(inner) })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.cell.borrow().closed
    }

    /// Whether it has nothing to commit and no job but a notification.
    pub(super) fn is_quiet(&self) -> bool {
        let inner = self.cell.borrow();
        inner.ledger.is_clean() && inner.ledger.tree.is_resting()
    }

    /// Posts to the actor of `chat`, started if need be. The root's serves a helper that does not run.
    pub(super) fn post<M>(self: &Rc<Self>, chat: ChatId, message: M)
    where
        M: Message<Result = ()> + Send + 'static,
        ChatActor: Handler<M>,
    {
        let Inner { ledger, actors, .. } = &mut *self.cell.borrow_mut();
        let state = ledger.tree.state(chat).unwrap_or(ledger.tree.root());
        let known = actors.iter().position(|(id, _)| *id == state.id()).unwrap_or_else(|| {
            actors.push((
                state.id(),
                ChatActor::create(|ctx| ChatActor::new(self.clone(), state, ctx)),
            ));
            actors.len() - 1
        });
        actors[known].1.do_send(message);
    }

    pub(super) fn tell(&self, chat: ChatId, done: Done) {
        if let Some((_, actor)) = self.cell.borrow().actors.iter().find(|(id, _)| *id == chat) {
            actor.do_send(done);
        }
    }

    pub(super) fn each_actor(&self, visit: impl FnMut(&Addr<ChatActor>)) {
        self.cell.borrow().actors.iter().map(|(_, actor)| actor).for_each(visit);
    }

    pub(super) fn input(self: &Rc<Self>, chat: ChatId, input: Input) {
        self.run(chat, None, |tree, env, out| {
            tree.handle(chat, input, env, out);
            Ok(Answer::Done(None))
        });
    }

    pub(super) fn wait_for_pause(self: &Rc<Self>, responder: Responder) {
        let mut inner = self.cell.borrow_mut();
        inner.waiters.retain(|waiter| !waiter.is_closed());
        inner.waiters.push(responder);
        drop(inner);
        self.run(self.root, None, |_, _, _| Ok(Answer::Done(None)));
    }

    /// Runs the rules for `chat` and stages what they give. `responder` gets their answer once all
    /// before it is durable. A panic restarts the tree from its logs.
    pub(super) fn run(
        self: &Rc<Self>,
        chat: ChatId,
        responder: Option<Responder>,
        rules: impl FnOnce(&mut Tree, Env<'_>, &mut Output) -> Result<Answer, Error>,
    ) {
        if let Some(job) = self.run_in_actor(chat, responder, rules) {
            self.dispatch(chat, Effect::Start(job));
        }
    }

    /// [`Self::run`], but gives back a job that `chat` may start at once, and does not post it.
    pub(super) fn run_in_actor(
        self: &Rc<Self>,
        chat: ChatId,
        responder: Option<Responder>,
        rules: impl FnOnce(&mut Tree, Env<'_>, &mut Output) -> Result<Answer, Error>,
    ) -> Option<Job> {
        if self.is_closed() {
            responder.into_iter().for_each(|to| respond(to, Err(restarting())));
            return None;
        }
        let shared = &self.shard.shared;
        let (mut out, mut ready) = self.shard.scratch.take();
        let answer = catch_unwind(AssertUnwindSafe(|| {
            let ledger = &mut self.cell.borrow_mut().ledger;
            let answer = rules(&mut ledger.tree, shared.env(), &mut out);
            #[cfg(feature = "testing")]
            if let Some(probe) = &shared.hooks.in_actor {
                out.records.iter().for_each(|(chat, record)| probe(*chat, &record.event));
            }
            out.records
                .iter()
                .for_each(|(_, record)| Stats::count_event(&shared.stats, &record.event));
            ledger.stage(&mut out, shared.feeds.may_be_watched(self.root), &mut ready);
            answer
        }));
        let Ok(answer) = answer else {
            responder.into_iter().for_each(|to| respond(to, Err(restarting())));
            self.cell.borrow_mut().ledger.distrust_tree();
            self.close(Fate::Panicked(chat));
            return None;
        };

        let mut inner = self.cell.borrow_mut();
        let Inner { ledger, waiters, .. } = &mut *inner;
        if let Some(responder) = responder {
            ledger.hold(Release::Answer(Response(responder, answer)), &mut ready);
        }
        if let Some(pause) = (!waiters.is_empty()).then(|| ledger.tree.pause()).flatten() {
            for waiter in waiters.drain(..) {
                ledger.hold(
                    Release::Answer(Response(waiter, Ok(Answer::Pause(pause.clone())))),
                    &mut ready,
                );
            }
        }
        inner.stirs += 1;
        self.take_stock(&mut inner);
        drop(inner);
        let own = match ready.last() {
            Some(&Release::Effect(of, Effect::Start(job))) if of == chat => {
                ready.pop().and(Some(job))
            }
            _ => None,
        };
        self.release(ready.drain(..));
        self.shard.scratch.set((out, ready));
        own
    }

    /// Tells the shard and the door what has changed for them.
    fn take_stock(self: &Rc<Self>, inner: &mut Inner) {
        match (inner.queued, inner.ledger.may_linger() && !inner.closed) {
            _ if !inner.ledger.wants_commit() => {}
            (Queued::No, true) => {
                inner.queued = Queued::Lingering;
                self.shard.commit_soon(self.clone());
            }
            (Queued::No | Queued::Lingering, false) => {
                inner.queued = Queued::ForNextBatch;
                self.shard.commit_next(self.clone());
            }
            (Queued::Lingering, true) | (Queued::ForNextBatch, _) => {}
        }
        if inner.closed {
            return self.leave(inner);
        }
        let tree = &inner.ledger.tree;
        self.count_running(&mut inner.counted_running, tree.is_working());
        let deadline_ms = tree.next_deadline_ms();
        if inner.deadline_ms != deadline_ms {
            self.shard.move_deadline(self.root, inner.deadline_ms, deadline_ms);
            inner.deadline_ms = deadline_ms;
        }
        if inner.ledger.is_clean() && tree.is_resting() {
            self.shard.note_resting(self, inner.stirs);
        }
    }

    fn count_running(&self, counted: &mut bool, running: bool) {
        if std::mem::replace(counted, running) != running {
            self.shard.shared.admission.set_running(&self.owner, running);
        }
    }

    pub(super) fn take_append(&self) -> Option<oda_persistence::Append> {
        let mut inner = self.cell.borrow_mut();
        inner.queued = Queued::No;
        inner.ledger.take_append()
    }

    pub(super) fn committed(self: &Rc<Self>, result: Result<(), StoreError>) {
        if let Err(error) = result {
            if error != StoreError::KeyTaken {
                tracing::error!(chat = %self.root, %error, "a commit failed");
            }
            let mut inner = self.cell.borrow_mut();
            let waiters = std::mem::take(&mut inner.waiters);
            let unanswered = inner.ledger.failed().map(|response| response.0).chain(waiters);
            unanswered.for_each(|to| respond(to, Err(error.clone().into())));
            drop(inner);
            return self.close(Fate::Failed);
        }
        let durable = self.cell.borrow_mut().ledger.committed();
        self.release(durable);
        let mut inner = self.cell.borrow_mut();
        self.take_stock(&mut inner);
    }

    fn release(self: &Rc<Self>, releases: impl IntoIterator<Item = Release<Response>>) {
        let shared = &self.shard.shared;
        for release in releases {
            match release {
                Release::Record(chat, record) => {
                    shared.feeds.publish(chat, || Item::Record(record))
                }
                Release::Tip(chat, seq) => shared.feeds.publish_here(chat, || Item::Tip(seq, None)),
                Release::Standing(seq, standing) => {
                    shared.feeds.publish(self.root, || Item::Standing(seq, standing));
                }
                Release::Effect(chat, effect) => self.dispatch(chat, effect),
                Release::Answer(response) => response.send(),
            }
        }
    }

    fn dispatch(self: &Rc<Self>, chat: ChatId, effect: Effect) {
        let mut inner = self.cell.borrow_mut();
        match (inner.actors.iter().position(|(id, _)| *id == chat), effect) {
            (Some(known), Effect::Retire) => {
                inner.actors.swap_remove(known).1.do_send(Carry(effect))
            }
            (Some(known), _) => inner.actors[known].1.do_send(Carry(effect)),
            (None, Effect::Start(_))
                if !inner.closed && inner.ledger.tree.state(chat).is_some() =>
            {
                drop(inner);
                self.post(chat, Carry(effect));
            }
            (None, _) => {}
        }
    }

    /// Stops the tree's actors. What it has staged is still committed. The first fate given holds.
    pub(super) fn close(&self, fate: Fate) {
        let inner = &mut *self.cell.borrow_mut();
        if !std::mem::replace(&mut inner.closed, true) {
            inner.actors.drain(..).for_each(|(_, actor)| actor.do_send(Carry(Effect::Retire)));
            for waiter in inner.waiters.drain(..) {
                let call = Call { chat: self.root, user: None, op: Op::Paused };
                self.shard.supervisor.do_send(Ask(call, waiter));
            }
            self.count_running(&mut inner.counted_running, false);
            self.shard.move_deadline(self.root, inner.deadline_ms.take(), None);
            inner.fate = Some(fate);
        }
        self.leave(inner);
    }

    /// Hands a closed tree back to its supervisor, once it has nothing left to commit.
    fn leave(&self, inner: &mut Inner) {
        if let Some(fate) = inner.fate.take_if(|_| inner.ledger.is_clean()) {
            self.shard.supervisor.do_send(Closed {
                root: self.root,
                epoch: inner.ledger.epoch(),
                fate,
            });
        }
    }
}
