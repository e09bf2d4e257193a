//! The actor of one chat or helper: it feeds the rules, and owns the jobs that they start.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Addr, AsyncContext, Context, Handler};
use async_task::Task;
use oda_agents::internal::chat_info;
use oda_chat::{Action, ChatId, Effect, Env, Input, Job, State};
use tracing::Span;

use super::live::Live;
use super::{Ask, messages};
use crate::call::{Answer, Op};
use crate::jobs::{Done, Worker};

/// An effect that may be carried out now.
pub(super) struct Carry(pub(super) Effect);

/// The runtime is shutting down: drop the jobs that a restart simply repeats.
pub(super) struct Wind;

messages!(Carry, Wind, Done);

pub(super) struct ChatActor {
    id: ChatId,
    live: Rc<Live>,
    worker: Worker,
    /// Dropping a task cancels its job.
    jobs: Vec<(Job, Task<()>)>,
    /// Where its jobs report, until it retires. Sharing one address is cheaper than cloning it.
    address: Option<Arc<Addr<Self>>>,
    span: Span,
    step_span: Span,
}

impl Actor for ChatActor {
    type Context = Context<Self>;
}

/// Whether the job runs the host's code for a call, and so is timed and waited for at shutdown.
fn is_for_a_call(job: Job) -> bool {
    matches!(job, Job::Tool(_) | Job::Vet(_))
}

impl ChatActor {
    pub(super) fn new(live: Rc<Live>, state: &State, ctx: &Context<Self>) -> Self {
        let (id, opening) = (state.id(), state.opening());
        let info = chat_info(id, opening);
        let span = tracing::info_span!(
            parent: None,
            "chat",
            otel.name = format_args!("invoke_agent {}", opening.agent),
            gen_ai.operation.name = "invoke_agent",
            gen_ai.agent.name = &*opening.agent,
            gen_ai.conversation.id = %id.root(),
            oda.chat = %id,
        );
        let worker = Worker::new(live.shard.shared.clone(), Arc::new(info), live.shard.lease.get());
        Self {
            id,
            live,
            worker,
            jobs: Vec::new(),
            address: Some(Arc::new(ctx.address())),
            span,
            step_span: Span::none(),
        }
    }

    fn start_job(&mut self, job: Job) {
        let shared = &self.live.shard.shared;
        // A call that is marked as started runs even now, or its outcome would be unknown.
        if self.live.is_closed() || (shared.is_draining() && !matches!(job, Job::Tool(_))) {
            return;
        }
        let Some(actor) = self.address.clone() else { return };
        let inner = self.live.cell.borrow();
        let tree = &inner.ledger.tree;
        let Some((work, state)) = tree.work(self.id, job, &shared.roster).zip(tree.state(self.id))
        else {
            return;
        };
        if matches!(job, Job::Model(_)) {
            self.step_span = tracing::info_span!(parent: &self.span, "step", oda.seq = state.seq());
        }
        let (runnable, task) =
            self.worker.prepare(job, work, state, &self.step_span, move |done| actor.do_send(done));
        self.jobs.push((job, task));
        if is_for_a_call(job) {
            self.live.shard.calls.borrow_mut().insert((self.id, job), Instant::now());
        }
        self.live.shard.start_job(runnable);
    }

    /// Cancels the jobs that `which` picks, and says whether there were any.
    fn drop_jobs(&mut self, which: impl Fn(Job) -> bool) -> bool {
        let before = self.jobs.len();
        for (job, _) in self.jobs.extract_if(.., |(job, _)| which(*job)) {
            if is_for_a_call(job) {
                self.live.shard.calls.borrow_mut().remove(&(self.id, job));
            }
        }
        self.jobs.len() < before
    }
}

impl Handler<Ask> for ChatActor {
    type Result = ();

    fn handle(&mut self, Ask(call, responder): Ask, _: &mut Context<Self>) {
        let shared = &self.live.shard.shared;
        match call.op {
            _ if self.live.is_closed() => self.live.shard.supervisor.do_send(Ask(call, responder)),
            Op::Act(action, key) => self.live.run(self.id, Some(responder), |tree, env, out| {
                let may_start = matches!(action, Action::Send(_)) && !tree.is_working();
                let crowded = may_start
                    .then(|| shared.admission.crowded(call.user.as_deref(), shared.limits()))
                    .flatten();
                let env = Env { crowded: crowded.as_deref(), ..env };
                Ok(Answer::Done(tree.act(call.chat, action, key, env, out)?))
            }),
            Op::View => self.live.run(self.id, Some(responder), |tree, env, _| {
                Ok(Answer::View(Box::new(tree.view(env.roster))))
            }),
            Op::Paused => self.live.wait_for_pause(responder),
            Op::Wake | Op::Delete { .. } => {
                self.live.run(self.id, Some(responder), |_, _, _| Ok(Answer::Done(None)))
            }
        }
    }
}

impl Handler<Carry> for ChatActor {
    type Result = ();

    fn handle(&mut self, Carry(effect): Carry, _: &mut Context<Self>) {
        match effect {
            Effect::Start(job) => self.start_job(job),
            Effect::Abort(job) => drop(self.drop_jobs(|started| started == job)),
            // With no job or address left, the actor stops once its mailbox is empty.
            Effect::Retire => {
                self.address = None;
                self.drop_jobs(|_| true);
            }
        }
    }
}

impl Handler<Done> for ChatActor {
    type Result = ();

    fn handle(&mut self, Done { job, input, setup }: Done, _: &mut Context<Self>) {
        let goes_on = matches!(input, Input::Retrying(..) | Input::ModelNotice(..));
        if self.address.is_none() || !(goes_on || self.drop_jobs(|started| started == job)) {
            return;
        }
        let id = self.id;
        let next = self.live.run_in_actor(id, None, |tree, env, out| {
            if let Some(setup) = setup.filter(|setup| {
                tree.state(id).is_some_and(|state| state.setup() != Some(setup.digest()))
            }) {
                out.blobs.push((setup.digest(), setup.to_json().into()));
            }
            tree.handle(id, input, env, out);
            Ok(Answer::Done(None))
        });
        if !self.step_span.is_none()
            && self.live.cell.borrow().ledger.tree.state(id).is_none_or(State::is_between_steps)
            && !goes_on
        {
            self.step_span = Span::none();
        }
        if let Some(job) = next {
            self.start_job(job);
        }
    }
}

impl Handler<Wind> for ChatActor {
    type Result = ();

    fn handle(&mut self, Wind: Wind, _: &mut Context<Self>) {
        self.drop_jobs(|job| !matches!(job, Job::Tool(_)));
    }
}
