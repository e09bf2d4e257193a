//! The actor of a running helper, and what every actor does for the helpers that it has started.
//!
//! A helper's actor owns its jobs and its own helpers' actors. Its state is in the tree, which the
//! chat's actor owns, so that whatever passes between it and its caller is one commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Recipient};
use oda_chat::{ChatId, Opening};
use oda_persistence::NodeId;

use super::job_set::{JobOwner, JobSet};
use super::messages::{CheckTimeouts, HelperDied, Order, StopHelper, ToHelper};
use super::shard::Shard;
use crate::jobs::{JobReport, ReportSink, Scope};

/// The jobs and the child actors of a chat's or a helper's actor.
pub(super) struct Children {
    pub(super) jobs: JobSet,
    helpers: Vec<(ChatId, Addr<HelperActor>)>,
    /// The mailbox of the chat's actor, where the results of every job in the tree go.
    chat_actor: ReportSink,
    lease: Option<NodeId>,
    pub(super) shard: Rc<Shard>,
}

impl Children {
    /// `chat_actor` is `None` for the chat's actor itself.
    pub(super) fn new<A: JobOwner>(
        chat: ChatId,
        opening: &Opening,
        chat_actor: Option<ReportSink>,
        lease: Option<NodeId>,
        shard: Rc<Shard>,
        ctx: &Context<A>,
    ) -> Self {
        let jobs = JobSet::new(chat, Scope::new(shard.services.clone(), chat, opening, lease), ctx);
        let chat_actor = chat_actor.unwrap_or_else(|| jobs.sink.clone());
        Self { jobs, helpers: Vec::new(), chat_actor, lease, shard }
    }

    /// Carries an order out, or passes it to the next helper on its path.
    pub(super) fn route<A>(&mut self, ToHelper { mut path, order }: ToHelper, ctx: &mut Context<A>)
    where
        A: JobOwner + Handler<HelperDied>,
    {
        if let Some((next, opening)) = path.pop() {
            return self.helper(next, &opening, ctx).do_send(ToHelper { path, order });
        }
        match order {
            Order::Start(job, work, step) => self.jobs.start(job, work, &step, &self.shard),
            Order::Abort(job) => self.jobs.abort(job),
            Order::StopHelper(helper) => {
                for (_, actor) in self.helpers.extract_if(.., |(id, _)| *id == helper) {
                    actor.do_send(StopHelper);
                }
            }
        }
    }

    /// The actor of one of its own helpers, which is started if it does not run.
    fn helper<A>(&mut self, id: ChatId, opening: &Opening, ctx: &Context<A>) -> &Addr<HelperActor>
    where
        A: JobOwner + Handler<HelperDied>,
    {
        let index = self.helpers.iter().position(|(known, _)| *known == id).unwrap_or_else(|| {
            let (caller, chat_actor) = (ctx.address().recipient(), Some(self.chat_actor.clone()));
            let actor = HelperActor::create(|ctx| {
                let children =
                    Children::new(id, opening, chat_actor, self.lease, self.shard.clone(), ctx);
                HelperActor { id, caller, children, life: Life::Running }
            });
            self.helpers.push((id, actor));
            self.helpers.len() - 1
        });
        &self.helpers[index].1
    }

    /// Drops every job and stops every helper.
    pub(super) fn stop_all(&mut self) {
        self.jobs.abort_all();
        for (_, actor) in self.helpers.drain(..) {
            actor.do_send(StopHelper);
        }
    }
}

#[derive(PartialEq)]
enum Life {
    Running,
    StoppedByCaller,
    Panicked,
}

struct HelperActor {
    id: ChatId,
    caller: Recipient<HelperDied>,
    children: Children,
    life: Life,
}

impl JobOwner for HelperActor {}

impl Actor for HelperActor {
    type Context = Context<Self>;

    fn stopped(&mut self, _: &mut Context<Self>) {
        if self.life != Life::StoppedByCaller {
            self.caller.do_send(HelperDied(self.id));
        }
    }
}

impl HelperActor {
    fn end(&mut self, life: Life, ctx: &mut Context<Self>) {
        self.life = life;
        self.children.stop_all();
        ctx.stop();
    }
}

impl Handler<ToHelper> for HelperActor {
    type Result = ();

    fn handle(&mut self, order: ToHelper, ctx: &mut Context<Self>) {
        // actix would run the rest of the mailbox while it unwinds, so the panic is caught here.
        if self.life == Life::Running
            && catch_unwind(AssertUnwindSafe(|| self.children.route(order, ctx))).is_err()
        {
            self.end(Life::Panicked, ctx);
        }
    }
}

impl Handler<JobReport> for HelperActor {
    type Result = ();

    fn handle(&mut self, report: JobReport, _: &mut Context<Self>) {
        if self.children.jobs.accept(&report) {
            (self.children.chat_actor)(report);
        }
    }
}

impl Handler<CheckTimeouts> for HelperActor {
    type Result = ();

    fn handle(&mut self, _: CheckTimeouts, ctx: &mut Context<Self>) {
        self.children.jobs.check_timeouts(ctx);
    }
}

impl Handler<StopHelper> for HelperActor {
    type Result = ();

    fn handle(&mut self, _: StopHelper, ctx: &mut Context<Self>) {
        self.end(Life::StoppedByCaller, ctx);
    }
}

/// Only the chat's actor can restart the tree, so a death is passed up to it.
impl Handler<HelperDied> for HelperActor {
    type Result = ();

    fn handle(&mut self, death: HelperDied, _: &mut Context<Self>) {
        self.caller.do_send(death);
    }
}
