//! One run: the warm-up, the timed part, and the checks after it.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::rate::Rate;
use crate::error::{Failure, RETRIED, Scope};
use crate::mock::model::sleep_until_due;
use crate::report::{Meter, Tally, Timeline};
use crate::scenario::task_of;
use crate::target::{Target, TrackedChat, TrackedChats};
use crate::{Error, Load, Phase, Report, RunProgress, Scenario, process};

const TICK: Duration = Duration::from_millis(100);
/// How many chats are read back or deleted at once: over HTTP, where each takes a connection, and
/// in process, where a long queue spares the store's threads a wake-up for each read.
const REMOTE_SWEEP_WORKERS: u32 = 16;
const LOCAL_SWEEP_WORKERS: u32 = 256;
const WARM_UP_INDEX: u32 = u32::MAX;

/// The settings that depend on the target.
#[derive(Clone)]
pub(super) struct Setup {
    pub(super) name: String,
    pub(super) is_remote: bool,
    pub(super) at_once: u32,
    pub(super) watch_one_in: u32,
    pub(super) approves_calls: bool,
    pub(super) deletes: bool,
    /// The store's folder, if the run started the runtime.
    pub(super) folder: Option<PathBuf>,
}

pub(super) struct Run<T> {
    pub(super) load: Load,
    pub(super) setup: Setup,
    pub(super) target: Arc<T>,
    pub(super) meter: Arc<Meter>,
    pub(super) stop: CancellationToken,
    /// For each message, whether the agent answers it.
    pub(super) starts_turn: Vec<bool>,
    pub(super) parked: TrackedChats,
    pub(super) finished: TrackedChats,
    /// Set once the run can have no result.
    abandoned: Mutex<Option<Error>>,
}

impl<T: Target> Run<T> {
    pub(super) fn new(load: Load, target: Arc<T>, setup: Setup, meter: Arc<Meter>) -> Arc<Self> {
        Arc::new(Self {
            stop: load.interrupt.child_token(),
            starts_turn: load.scenario.messages.iter().map(|m| task_of(m).is_some()).collect(),
            load,
            setup,
            target,
            meter,
            parked: TrackedChats::default(),
            finished: TrackedChats::default(),
            abandoned: Mutex::default(),
        })
    }

    pub(super) async fn execute(self: Arc<Self>) -> Result<Report, Error> {
        let Scenario { is_built_in, answer, .. } = &self.load.scenario;
        if *is_built_in && answer.is_some() && !self.stop.is_cancelled() {
            self.warm_up().await?;
        }
        let (mut report, mut tally) = self.measure().await;
        while let Some(tracked) = self.parked.pop() {
            self.finished.push(tracked);
        }
        self.sweep(Phase::Verifying, &report).await;
        report.interrupted = self.load.interrupt.is_cancelled();
        if self.setup.deletes {
            self.sweep(Phase::Deleting, &report).await;
            report.undeleted = self.finished.len();
        }
        let checks = self.meter.drain();
        tally.add(&checks);
        report.completed = report.completed.saturating_sub(checks.failed);
        (report.failed, report.errors) = (tally.failed, tally.errors);
        (report.verified, report.denied_calls) = (checks.verified, checks.denied_calls);
        report.missed = self.load.thresholds.missed(&report);
        match (self.abandoned.lock().take(), report.undeleted) {
            (None, _) => Ok(report),
            (Some(Error::Target(cause)), left @ 1..) => {
                Err(Error::Target(format!("{cause} Chats that were not deleted: {left}.")))
            }
            (Some(error), _) => Err(error),
        }
    }

    pub(super) fn fail(&self, failure: &Failure) {
        self.meter.tally().failed += 1;
        self.note(failure);
    }

    /// Counts an error, and ends the run if it shows that there can be no result.
    pub(super) fn note(&self, failure: &Failure) {
        self.meter.error(failure);
        let error = match failure.exhaustion() {
            Some(advice) => Error::Machine(advice.into()),
            None if failure.scope == Scope::Run => Error::Target(failure.detail.clone()),
            None => return,
        };
        self.abandoned.lock().get_or_insert(error);
        self.stop.cancel();
    }

    /// Plays one plan cycle, untimed, and without the faults of a scripted model in this process.
    async fn warm_up(&self) -> Result<(), Error> {
        let load = Load { scenario: Scenario::cycle(), leave_parked: false, ..self.load.clone() };
        let run = Self::new(load, self.target.clone(), self.setup.clone(), self.meter.clone());
        self.load.scenario.is_warming_up.store(true, Relaxed);
        run.play(WARM_UP_INDEX, Instant::now()).await;
        self.load.scenario.is_warming_up.store(false, Relaxed);
        let Tally { failed, errors, .. } = self.meter.drain();
        if let Some(tracked) = run.finished.pop().filter(|_| self.setup.deletes) {
            self.target.delete(&tracked).await.map_err(|failure| Error::Target(failure.detail))?;
        }
        match errors.into_iter().find(|(kind, _)| failed > 0 && !kind.starts_with(RETRIED)) {
            Some((_, errors)) => {
                let hint = match self.is_model_remote() {
                    true => " Any faults that --serve-model injects reach the warm-up too.",
                    false => "",
                };
                Err(Error::Target(format!("The warm-up failed: {}{hint}", errors.example)))
            }
            None => Ok(()),
        }
    }

    async fn measure(self: &Arc<Self>) -> (Report, Tally) {
        let steps_before = self.target.steps().await;
        let steps = async || Some(self.target.steps().await? - steps_before?);
        let (start, cpu_before) = (Instant::now(), process::cpu_seconds());
        let mut timeline = Timeline::new(start, self.setup.folder.clone());
        let mut work = pin!(async {
            match self.load.rate {
                Some(rate) => self.play_open_loop(rate, self.setup.at_once, start).await,
                None => self.play_closed_loop(self.setup.at_once, start).await,
            }
            self.resume_parked(self.setup.at_once).await;
            (start.elapsed(), process::cpu_seconds() - cpu_before)
        });
        let (wall, cpu_s) = loop {
            tokio::select! {
                used = &mut work => break used,
                () = sleep(TICK) => timeline.add(self.meter.drain(), steps().await, false),
            }
            (self.load.on_progress)(self.progress(&timeline.total, start));
        };
        timeline.add(self.meter.drain(), steps().await, true);
        let Timeline { total: tally, points, .. } = timeline;
        let (scenario, wall_s) = (&self.load.scenario, wall.as_secs_f64());
        let rounded = |figure: f64| (figure * 1e3).round() / 1e3;
        let report = Report {
            scenario: scenario.name.clone(),
            target: self.setup.name.clone(),
            version: env!("CARGO_PKG_VERSION"),
            ended_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            load: self.load.describe(),
            model: scenario.behaviour.describe().filter(|_| !self.is_model_remote()),
            seed: scenario.seed,
            chats: tally.started,
            completed: tally.endings.total(),
            failed: tally.failed,
            endings: tally.endings,
            steps: tally.steps,
            wall_s: rounded(wall_s),
            cpu_s: rounded(cpu_s),
            steps_per_s: rounded(tally.steps as f64 / wall_s),
            chats_per_s: rounded(tally.endings.total() as f64 / wall_s),
            cpu_us_per_step: rounded(cpu_s * 1e6 / tally.steps.max(1) as f64),
            peak_rss_mib: process::peak_rss_mib().map(rounded),
            latency: tally.latencies(),
            timeline: points,
            // The rest is known only after the checks.
            ..Report::default()
        };
        (report, tally)
    }

    fn is_model_remote(&self) -> bool {
        self.setup.is_remote || self.load.sockets_per_chat > 0
    }

    fn progress(&self, tally: &Tally, start: Instant) -> RunProgress {
        let ended = tally.endings.total() + tally.failed;
        let (done, total) = match (self.load.total(), self.load.duration) {
            (Some(total), _) if self.load.scenario.parks && !self.load.leave_parked => {
                (2 * ended + self.parked.len(), 2 * total)
            }
            (Some(total), _) => (ended, total),
            (None, all) => (start.elapsed().as_secs(), all.unwrap_or_default().as_secs()),
        };
        let (steps, failed) = (tally.steps, tally.failed);
        RunProgress { phase: Phase::Running, done: done.min(total), total, steps, failed }
    }

    async fn spawn_workers<F>(self: &Arc<Self>, workers: u32, worker: impl Fn(Arc<Self>, u32) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        JoinSet::from_iter((0..workers).map(|nth| worker(self.clone(), nth))).join_all().await;
    }

    /// Keeps `workers` chats going: each starts as the one before it ends.
    async fn play_closed_loop(self: &Arc<Self>, workers: u32, start: Instant) {
        let total = self.load.total().unwrap_or(WARM_UP_INDEX.into()) as u32;
        self.spawn_workers(workers, |run, worker| async move {
            let mut intended = start;
            for index in (worker..total).step_by(workers as usize) {
                let is_over = run.load.duration.is_some_and(|all| intended - start >= all);
                if is_over || run.stop.is_cancelled() {
                    break;
                }
                run.play(index, intended).await;
                // A target that refuses at once would otherwise never let this task yield.
                tokio::task::coop::consume_budget().await;
                intended = Instant::now();
            }
        })
        .await;
    }

    /// Starts chats on the rate's timetable, however many are still running.
    async fn play_open_loop(self: &Arc<Self>, rate: Rate, at_once: u32, start: Instant) {
        let mut chats = JoinSet::new();
        for index in 0..self.load.total().unwrap_or_default() as u32 {
            let (run, intended) = (self.clone(), start + rate.start_of(index));
            self.stop.run_until_cancelled(sleep_until_due(intended)).await;
            while chats.try_join_next().is_some() {}
            if chats.len() >= at_once as usize {
                let detail = format!("{at_once} chats were running, so a new one had to wait.");
                self.meter.error(&Failure::new("late_start", detail));
                chats.join_next().await;
            }
            if self.stop.is_cancelled() {
                break;
            }
            chats.spawn(async move { run.play(index, intended).await });
        }
        chats.join_all().await;
    }

    async fn resume_parked(self: &Arc<Self>, workers: u32) {
        let workers = self.parked.len().min(workers.into()) as u32;
        self.spawn_workers(workers, |run, _| async move {
            while !run.stop.is_cancelled()
                && let Some(tracked) = run.parked.pop()
            {
                run.resume(tracked, Instant::now()).await;
            }
        })
        .await;
    }

    /// Verifies or deletes every chat. One that was not deleted stays in `finished`.
    async fn sweep(self: &Arc<Self>, phase: Phase, report: &Report) {
        let due = Arc::new(self.finished.take());
        let total = due.len();
        let workers = if self.setup.is_remote { REMOTE_SWEEP_WORKERS } else { LOCAL_SWEEP_WORKERS };
        let mut work = pin!(self.spawn_workers(workers, |run, _| {
            let due = due.clone();
            async move {
                while let Some(tracked) = due.pop() {
                    run.sweep_chat(phase, tracked).await;
                }
            }
        }));
        while tokio::time::timeout(TICK, &mut work).await.is_err() {
            let (done, steps, failed) = (total - due.len(), report.steps, report.failed);
            (self.load.on_progress)(RunProgress { phase, done, total, steps, failed });
        }
    }

    async fn sweep_chat(&self, phase: Phase, tracked: TrackedChat) {
        if phase == Phase::Deleting {
            match self.target.delete(&tracked).await {
                Ok(()) => return,
                Err(failure) => self.meter.error(&Failure::new("not_deleted", failure.detail)),
            }
        } else if !self.stop.is_cancelled() {
            match self.verify(&tracked).await {
                Ok(()) => self.meter.tally().verified += 1,
                Err(failure) => {
                    self.meter.tally().failed += u64::from(!tracked.has_failed);
                    self.note(&failure.in_chat(tracked.id()));
                }
            }
        }
        self.finished.push(tracked);
    }
}
