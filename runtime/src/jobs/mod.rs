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
use oda_chat::{CallEnd, Input, Job, State, ToolSpec, Verdict, Vetting, Work};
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

/// What the rules are told of a job that took longer than `seconds`.
pub(crate) fn timed_out(job: Job, seconds: u64) -> Option<Input> {
    let late = format!("was stopped after {seconds} seconds (tool_call_seconds)");
    match job {
        Job::Tool(call) => {
            let error = format!("The call {late}. It may have had part of its effect.");
            Some(Input::CallEnded(call, CallEnd::Failed(error.into())))
        }
        Job::Vet(call) => {
            let verdict = Verdict::Deny(format!("its check {late}.").into());
            Some(Input::Vetted(call, Box::new(Vetting { verdict, ..Vetting::default() })))
        }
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
            Work::Reply(attempt) | Work::Summarise(attempt, _) => {
                let summarising =
                    if let Work::Summarise(_, entries) = work { Some(entries) } else { None };
                let own_setup = Self::own_setup(&mut self.own_setup, &scope, state);
                let asking = model::Asking::new(scope, attempt, state, summarising, own_setup);
                pool.io_task(asking.run(tell).instrument(step.clone()))
            }
            Work::Vet(reply, index, access) => pool.task(async move {
                let call = &reply.calls[index];
                tell(done(Input::Vetted(call.id, Box::new(tool::vet(&scope, call, access).await))));
            }),
            Work::Tool(reply, index, access) => {
                let span = tool::span(step, &reply.calls[index]);
                let shown = state.shown(reply.calls[index].id);
                let run = async move {
                    let call = &reply.calls[index];
                    tell(done(Input::CallEnded(
                        call.id,
                        tool::run(&scope, call, access, shown.as_deref()).await,
                    )));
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
