//! The actor of a loaded chat. It alone owns the tree's state and its ledger.
//!
//! Every message takes the same way: [`ChatActor::run_rules`] turns it into events and effects, the
//! ledger holds back whatever must wait for their commit, and [`ChatActor::release`] sends the rest on.

mod closing;
mod handlers;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Recipient};
use oda_chat::{ChatId, Effect, Env, Input, Job, Output, Tree};
use oda_persistence::NodeId;

use self::closing::Life;
use super::committer::{Committer, Ticket};
use super::helper::Children;
use super::job_set::JobOwner;
use super::messages::{ChatStatus, CloseReason, FromChat, Order, ToHelper};
use super::shard::Shard;
use super::trace::{self, Spans};
use crate::feed::Item;
use crate::protocol::{Responder, Response, respond};
use crate::services::{Services, Stats};
use crate::storage::{Ledger, Release};

/// How often the wall clock is read while an approval can expire.
const DEADLINE_CHECK: Duration = Duration::from_millis(100);

/// A running tree's size is told to admission control in steps of this many bytes.
const RUNNING_BYTES_STEP: usize = 16 << 10;

thread_local! {
    /// Buffers that every run of the rules on this thread reuses.
    static SCRATCH: Cell<(Output, Vec<Release>)> = Cell::default();
}

/// What a supervisor gives each chat's actor that it starts.
pub(super) struct Links {
    pub(super) shard: Rc<Shard>,
    pub(super) committer: Rc<Committer>,
    pub(super) supervisor: Recipient<FromChat>,
}

pub(super) struct ChatActor {
    id: ChatId,
    /// The tree, with what it has yet to commit.
    ledger: Ledger,
    life: Life,
    children: Children,
    /// Those who wait for the tree to stop working.
    pause_waiters: Vec<Responder>,
    /// Helpers that have panicked too often, to be failed before the tree resumes.
    abandoned: Vec<ChatId>,
    ticket: Rc<Ticket>,
    spans: Spans,
    /// The size at which admission control counts it, while it runs.
    counted_bytes: Option<usize>,
    /// Whether the supervisor has been told that it rests.
    has_reported_rest: bool,
    has_deadline_timer: bool,
    links: Rc<Links>,
}

impl JobOwner for ChatActor {}

impl Actor for ChatActor {
    type Context = Context<Self>;

    /// Takes up the tree's unfinished work.
    fn started(&mut self, ctx: &mut Context<Self>) {
        for helper in std::mem::take(&mut self.abandoned) {
            let input = Input::Abandoned("It kept panicking (restarts).".into());
            self.guarded(self.id, ctx, |actor, ctx| actor.take_input(helper, input, ctx));
        }
        self.guarded(self.id, ctx, |actor, ctx| actor.take_input(actor.id, Input::Tick, ctx));
    }
}

impl ChatActor {
    /// Starts the actor of a tree that was claimed under `lease`.
    pub(super) fn start(
        ledger: Ledger,
        lease: Option<NodeId>,
        abandoned: Vec<ChatId>,
        links: Rc<Links>,
    ) -> Addr<Self> {
        Self::create(|ctx| {
            let (id, opening) = (ledger.tree.root().id(), ledger.tree.root().opening());
            Self {
                id,
                children: Children::new(id, opening, None, lease, links.shard.clone(), ctx),
                ledger,
                life: Life::Open,
                pause_waiters: Vec::new(),
                abandoned,
                ticket: Ticket::new(ctx.address().recipient()),
                spans: Spans::default(),
                counted_bytes: None,
                has_reported_rest: false,
                has_deadline_timer: false,
                links,
            }
        })
    }

    fn services(&self) -> &Services {
        &self.links.shard.services
    }

    fn take_input(&mut self, chat: ChatId, input: Input, ctx: &mut Context<Self>) {
        if self.life.is_open() {
            self.run_rules(ctx, |tree, env, out| tree.handle(chat, input, env, out));
        }
    }

    /// Runs the rules, stages their events, and carries out what need not wait for the commit.
    fn run_rules<T>(
        &mut self,
        ctx: &mut Context<Self>,
        rules: impl FnOnce(&mut Tree, Env<'_>, &mut Output) -> T,
    ) -> T {
        debug_assert!(self.life.is_open(), "a closing tree takes no input");
        let (services, (mut out, mut ready)) = (&self.links.shard.services, SCRATCH.take());
        let result = rules(&mut self.ledger.tree, services.env(), &mut out);
        for (chat, record) in &out.records {
            #[cfg(feature = "testing")]
            if let Some(probe) = &services.hooks.in_actor {
                probe(*chat, record);
            }
            trace::event(*chat, record);
            Stats::count_event(&services.stats, &record.event);
        }
        self.ledger.stage(&mut out, services.feeds.may_be_watched(self.id), &mut ready);
        self.spans.close_ended(&self.ledger.tree);
        self.release(ready.drain(..), ctx);
        SCRATCH.set((out, ready));
        result
    }

    /// Responds once all that is staged is durable.
    fn respond_after_commit(
        &mut self,
        to: Responder,
        response: Result<Response, oda_chat::Error>,
        ctx: &mut Context<Self>,
    ) {
        let mut ready = Vec::new();
        self.ledger.hold(Release::Response(to, response), &mut ready);
        self.release(ready, ctx);
    }

    /// Lets the outside world notice things, which the ledger has allowed.
    fn release(&mut self, releases: impl IntoIterator<Item = Release>, ctx: &mut Context<Self>) {
        for release in releases {
            let feeds = &self.services().feeds;
            match release {
                Release::Record(chat, record, bytes) => {
                    feeds.publish(chat, Item::Record(record, bytes))
                }
                Release::Tip(chat, seq) => feeds.publish_here(chat, Item::Tip(seq, None)),
                Release::Standing(seq, standing) => {
                    feeds.publish(self.id, Item::Standing(seq, standing))
                }
                Release::Effect(chat, effect) => self.carry_out(chat, effect, ctx),
                Release::Response(to, response) => respond(to, response),
            }
        }
    }

    /// Carries an effect out, or sends it down to the helper whose effect it is.
    fn carry_out(&mut self, chat: ChatId, effect: Effect, ctx: &mut Context<Self>) {
        let (services, tree) = (&self.links.shard.services, &self.ledger.tree);
        // A helper that has left the tree is stopped by its caller, with all its jobs.
        if !self.life.is_open() || tree.state(chat).is_none() {
            return;
        }
        let order = match effect {
            // A call that is marked as started runs even now, or its outcome would be unknown.
            Effect::Start(job) if services.is_draining() && !matches!(job, Job::Tool(_)) => return,
            Effect::Start(job) => {
                let Some(work) = tree.work(chat, job, &services.roster) else { return };
                trace::job_started(chat, &work);
                Order::Start(job, work, self.spans.step_of(chat, job, tree))
            }
            Effect::Abort(job) => Order::Abort(job),
            Effect::StopHelper(helper) => Order::StopHelper(helper),
        };
        let path = tree.helpers_up_from(chat).map(|helper| (helper.id(), helper.opening().clone()));
        self.children.route(ToHelper { path: path.collect(), order }, ctx);
    }

    /// After each message: answers those who wait for a pause, and tells admission control and the
    /// supervisor what has changed.
    fn report_status(&mut self, ctx: &mut Context<Self>) {
        if !self.pause_waiters.is_empty()
            && let Some(pause) = self.ledger.tree.pause()
        {
            for waiter in std::mem::take(&mut self.pause_waiters) {
                self.respond_after_commit(waiter, Ok(Response::Pause(pause.clone())), ctx);
            }
        }
        if self.services().is_draining() && !self.ledger.tree.runs_a_tool() {
            self.take_input(self.id, Input::Leaving, ctx);
            return self.close(CloseReason::Unloaded(None));
        }
        self.count_as_running(self.ledger.tree.is_working());
        self.watch_deadline(ctx);
        let is_resting = self.is_resting();
        if !std::mem::replace(&mut self.has_reported_rest, is_resting) && is_resting {
            self.tell_supervisor(ChatStatus::Resting { bytes: self.ledger.bytes() });
        }
    }

    /// Whether it could be dropped from memory and lose nothing.
    fn is_resting(&self) -> bool {
        self.ledger.is_clean() && self.ledger.tree.is_resting()
    }

    fn count_as_running(&mut self, is_running: bool) {
        let bytes =
            is_running.then(|| self.ledger.bytes() / RUNNING_BYTES_STEP * RUNNING_BYTES_STEP);
        let before = std::mem::replace(&mut self.counted_bytes, bytes);
        if before != bytes {
            let owner = &self.ledger.tree.root().opening().owner;
            self.services().admission.count_running(owner, before, bytes);
        }
    }

    /// Has the rules expire an approval once its time has come.
    fn watch_deadline(&mut self, ctx: &mut Context<Self>) {
        if self.has_deadline_timer || self.ledger.tree.next_deadline_ms().is_none() {
            return;
        }
        self.has_deadline_timer = true;
        ctx.run_later(DEADLINE_CHECK, |actor, ctx| {
            actor.has_deadline_timer = false;
            actor.guarded(actor.id, ctx, |actor, ctx| {
                let now_ms = actor.services().clock.now_ms();
                if actor.ledger.tree.next_deadline_ms().is_some_and(|at_ms| at_ms <= now_ms) {
                    actor.take_input(actor.id, Input::Tick, ctx);
                }
            });
        });
    }

    fn tell_supervisor(&self, status: ChatStatus) {
        self.links.supervisor.do_send(FromChat(self.id, status));
    }
}
