//! Jobs: the work that effects start, run off the actors' threads.

mod model;
mod notify;
mod output;
mod pool;
mod tool;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use async_task::{Runnable, Task};
use futures_util::FutureExt;
use oda_agents::ChatInfo;
use oda_agents::internal::Setup;
use oda_chat::{Input, Job, State, ToolSpec, Work};
use oda_persistence::NodeId;
use tracing::{Instrument, Span};

pub(crate) use output::{StoredBlobs, pager};
pub(crate) use pool::Pool;

use crate::members::Member;
use crate::recovery;
use crate::shared::Shared;

/// What a job tells its actor.
pub(crate) struct Done {
    pub(crate) job: Job,
    pub(crate) input: Input,
    /// The instructions and tools behind a reply, if they are this chat's own and so not stored yet.
    pub(crate) setup: Option<Arc<Setup>>,
}

/// What the jobs of one chat or helper have in common.
struct Scope {
    shared: Arc<Shared>,
    chat: Arc<ChatInfo>,
    /// None if its agent has left the team.
    member: Option<Arc<Member>>,
    /// The lease under which its tree was claimed.
    lease: Option<NodeId>,
}

/// Starts the jobs of one chat or helper.
pub(crate) struct Worker {
    scope: Arc<Scope>,
    /// The chat's own setup, once worked out for these declared tools.
    own_setup: Option<Arc<OwnSetup>>,
}

struct OwnSetup {
    declared: Vec<ToolSpec>,
    setup: OnceLock<Arc<Setup>>,
}

/// Runs code that is not ours. A panic becomes an error, whose text is left out as it could hold
/// anything; the panic hook has reported it.
pub(crate) fn guarded<T>(future: impl Future<Output = T>) -> impl Future<Output = Result<T, ()>> {
    // An `async fn` would hold `future` twice.
    AssertUnwindSafe(future).catch_unwind().map(|outcome| outcome.map_err(drop))
}

/// What the rules are told of a job that ran past `tool_call_seconds`.
pub(crate) fn timed_out(job: Job) -> Option<Input> {
    match job {
        Job::Tool(call) | Job::Vet(call) => Some(Input::TimedOut(call)),
        Job::Model(_) | Job::Load(_) | Job::Notify => None,
    }
}

impl Worker {
    pub(crate) fn new(shared: Arc<Shared>, chat: Arc<ChatInfo>, lease: Option<NodeId>) -> Self {
        let member = shared.members.by_name.get(&chat.agent).cloned();
        Self { scope: Arc::new(Scope { shared, chat, member, lease }), own_setup: None }
    }

    /// Makes a job's task, and the runnable with which the pool starts it.
    pub(crate) fn prepare(
        &mut self,
        job: Job,
        work: Work,
        state: &State,
        step: &Span,
        tell: impl Fn(Done) + Send + Sync + 'static,
    ) -> (Runnable, Task<()>) {
        let (scope, pool) = (self.scope.clone(), &self.scope.shared.pool);
        let done = move |input| Done { job, input, setup: None };
        match work {
            Work::Reply(attempt, _) | Work::Summarise(attempt, _) => {
                let own_setup = Self::own_setup(&mut self.own_setup, &scope, state);
                let asking = model::Asking::new(scope, attempt, state, work, own_setup);
                pool.io_task(asking.run(tell).instrument(step.clone()))
            }
            Work::Vet(reply, index, access) => {
                let context = tool::context(&scope, state, &reply.calls[index], access);
                pool.task(async move {
                    let call = &reply.calls[index];
                    let vetting = tool::vet(&scope, call, context).await;
                    tell(done(Input::Vetted(call.id, Box::new(vetting))));
                })
            }
            Work::Tool(reply, index, access, partial) => {
                let span = tool::span(step, &reply.calls[index]);
                let shown = state.shown(reply.calls[index].id);
                let mut context = tool::context(&scope, state, &reply.calls[index], access);
                // The hook could not see the output of a stopped call, and may be there to redact it.
                if scope.shared.hooks.after_tool.is_none() {
                    context.partial = partial;
                }
                let run = async move {
                    let call = &reply.calls[index];
                    let end = tool::run(&scope, call, context, shown.as_deref()).await;
                    tell(done(Input::CallEnded(call.id, end)));
                };
                pool.task(run.instrument(span))
            }
            Work::Load(call, helper) => pool.io_task(async move {
                let folded = guarded(recovery::fold(&*scope.shared.store, helper)).await;
                let state = match folded {
                    Ok(Ok((state, _))) => Ok(Box::new(state)),
                    Ok(Err(error)) => Err(error.to_string().into()),
                    Err(()) => Err("Its log cannot be folded.".into()),
                };
                tell(done(Input::Loaded(call, state)));
            }),
            Work::Notify(seq, notification) => pool.task(async move {
                notify::deliver(&scope, seq, &notification).await;
                tell(done(Input::Notified));
            }),
        }
    }

    fn own_setup(
        cached: &mut Option<Arc<OwnSetup>>,
        scope: &Scope,
        state: &State,
    ) -> Option<Arc<OwnSetup>> {
        let declared = state.declared_tools();
        if declared.is_empty() && scope.member.as_ref()?.has_fixed_setup() {
            return None;
        }
        cached.take_if(|own| own.declared != declared);
        let new = || Arc::new(OwnSetup { declared: declared.to_vec(), setup: OnceLock::new() });
        Some(cached.get_or_insert_with(new).clone())
    }
}
