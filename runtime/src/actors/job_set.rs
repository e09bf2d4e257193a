//! The jobs that one actor owns: starting them, dropping them, and timing its calls out.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, SpawnHandle};
use async_task::Task;
use oda_chat::{CallId, ChatId, Input, Job, Work};
use tokio::time::Instant;
use tracing::Span;

use super::messages::CheckTimeouts;
use super::shard::{CallWatch, Shard};
use crate::jobs::{JobReport, ReportSink, Reporter, Scope};

/// An actor that owns jobs.
pub(super) trait JobOwner:
    Actor<Context = Context<Self>> + Handler<JobReport> + Handler<CheckTimeouts>
{
}

struct RunningJob {
    job: Job,
    /// Set if the job runs the host's code for a call: which call, and when its time is up.
    deadline: Option<(CallId, Instant)>,
    /// Tells the shard that a call still runs.
    _watch: Option<Rc<CallWatch>>,
    /// Dropping it cancels the job.
    _task: Task<()>,
}

pub(super) struct JobSet {
    chat: ChatId,
    scope: Arc<Scope>,
    /// The owner's own mailbox.
    pub(super) sink: ReportSink,
    running: Vec<RunningJob>,
    watch: Rc<CallWatch>,
    timer: Option<SpawnHandle>,
}

impl JobSet {
    pub(super) fn new<A: JobOwner>(chat: ChatId, scope: Scope, ctx: &Context<A>) -> Self {
        let address = ctx.address();
        let sink = Arc::new(move |report| address.do_send(report));
        Self {
            chat,
            scope: Arc::new(scope),
            sink,
            running: Vec::new(),
            watch: CallWatch::new(ctx.address().recipient()),
            timer: None,
        }
    }

    pub(super) fn start(&mut self, job: Job, work: Work, step: &Span, shard: &Shard) {
        debug_assert!(self.running.iter().all(|running| running.job != job), "a job starts once");
        let limit = Duration::from_secs(shard.services.limits().tool_call_seconds);
        let deadline = match job {
            Job::Precheck(call) | Job::Tool(call) => Some((call, Instant::now() + limit)),
            Job::Model(_) | Job::Load(_) | Job::ReadMessage(_) | Job::Notify => None,
        };
        let reporter = Reporter { chat: self.chat, job, sink: self.sink.clone() };
        let (runnable, task) = shard.runner.prepare(self.scope.clone(), work, step, reporter);
        let watch = deadline.map(|_| shard.watch(&self.watch));
        self.running.push(RunningJob { job, deadline, _watch: watch, _task: task });
        shard.start_job(runnable);
    }

    pub(super) fn abort(&mut self, job: Job) {
        self.running.retain(|running| running.job != job);
    }

    pub(super) fn abort_all(&mut self) {
        self.running.clear();
    }

    /// Says whether a report is from a job that still runs, and drops the job if it has ended.
    pub(super) fn accept(&mut self, report: &JobReport) -> bool {
        let is_running = self.running.iter().any(|running| running.job == report.job);
        if report.input.ends_job() {
            self.abort(report.job);
        }
        is_running
    }

    /// Reports each call whose time is up as if its job had, and sets the timer for the next.
    pub(super) fn check_timeouts<A: JobOwner>(&mut self, ctx: &mut Context<A>) {
        let (now, mut next) = (Instant::now(), None);
        for RunningJob { job, deadline, .. } in &self.running {
            match *deadline {
                Some((call, at)) if at <= now => {
                    (self.sink)(JobReport {
                        chat: self.chat,
                        job: *job,
                        input: Input::TimedOut(call),
                    });
                }
                Some((_, at)) => next = next.or(Some(at - now)),
                None => {}
            }
        }
        let timer = next.map(|wait| ctx.notify_later(CheckTimeouts, wait));
        if let Some(earlier) = std::mem::replace(&mut self.timer, timer) {
            ctx.cancel_future(earlier);
        }
    }
}
