//! Jobs: the work that effects start, run off the actors' threads.

mod model;
mod notify;
mod output;
mod pool;
mod scope;
mod tool;

use std::sync::Arc;

use async_task::{Runnable, Task};
use oda_chat::{Input, Work};
use tracing::{Instrument, Span};

pub(crate) use output::{StoredBlobs, pager};
pub(crate) use pool::Pool;
pub(crate) use scope::{JobReport, ReportSink, guarded};
pub use scope::{Reporter, Scope};

use crate::storage::recovery;

/// Runs jobs. The simulation has its own, whose jobs end when and how a seed says.
pub trait JobRunner: Send + Sync {
    /// Makes a job's task, which cancels the job when dropped, and the runnable that starts it.
    fn prepare(
        &self,
        scope: Arc<Scope>,
        work: Work,
        step: &Span,
        reporter: Reporter,
    ) -> (Runnable, Task<()>);

    /// Starts jobs, and leaves `runnables` empty.
    fn start(&self, runnables: &mut Vec<Runnable>);
}

impl JobRunner for Pool {
    fn prepare(
        &self,
        scope: Arc<Scope>,
        work: Work,
        step: &Span,
        reporter: Reporter,
    ) -> (Runnable, Task<()>) {
        match work {
            Work::Model(work) => {
                self.io_task(model::run(scope, work, reporter).instrument(step.clone()))
            }
            Work::Precheck(work) => self.task(async move {
                let call = work.call().id;
                let found = tool::precheck(&scope, work).await;
                reporter.send(Input::Prechecked(call, Box::new(found)));
            }),
            Work::Tool(work, partial) => {
                let (call, span) = (work.call().id, tool::span(step, work.call()));
                let run = async move {
                    let end = tool::run(&scope, work, partial).await;
                    reporter.send(Input::CallEnded(call, end));
                };
                self.task(run.instrument(span))
            }
            Work::Load(call, helper) => self.io_task(async move {
                let state = match guarded(recovery::fold(&*scope.services.store, helper)).await {
                    Ok(Ok((state, _))) => Ok(Box::new(state)),
                    Ok(Err(error)) => Err(error.to_string().into()),
                    Err(()) => Err("Its log cannot be folded.".into()),
                };
                reporter.send(Input::Loaded(call, state));
            }),
            Work::ReadMessage(attempt, seq) => self.io_task(async move {
                let text = recovery::message_text(&*scope.services.store, reporter.chat, seq).await;
                reporter.send(Input::MessageRead(
                    attempt,
                    text.map_err(|error| error.to_string().into()),
                ));
            }),
            Work::Notify(seq, notification) => self.task(async move {
                notify::deliver(&scope, seq, &notification).await;
                reporter.send(Input::Notified);
            }),
        }
    }

    fn start(&self, runnables: &mut Vec<Runnable>) {
        self.run(runnables.drain(..));
    }
}
