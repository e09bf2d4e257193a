//! One run: the warm-up, the timed part, and the checks after it.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::error::{Fault, RETRIED, Reach};
use crate::meter::{Meter, Tally};
use crate::model::reach;
use crate::pace::Rate;
use crate::person::words;
use crate::report::Timeline;
use crate::target::Target;
use crate::trail::{Trail, Trails};
use crate::{Error, Load, Phase, Progress, Report, Scenario, process};

const TICK: Duration = Duration::from_millis(100);
/// How many chats are read back or deleted at once: over HTTP, where each takes a connection, and
/// in process, where a long queue spares the store's threads a wake-up for each read.
const REMOTE_SWEEPERS: u32 = 16;
const LOCAL_SWEEPERS: u32 = 256;
const WARM_UP_INDEX: u32 = u32::MAX;

/// How a load applies to its target.
pub(crate) struct Terms {
    pub(crate) name: String,
    pub(crate) is_remote: bool,
    pub(crate) at_once: u32,
    pub(crate) watch_one_in: u32,
    pub(crate) approves_calls: bool,
    pub(crate) deletes: bool,
    pub(crate) folder: Option<PathBuf>,
}

pub(crate) struct Run<T> {
    pub(crate) load: Load,
    pub(crate) target: Arc<T>,
    pub(crate) meter: Arc<Meter>,
    pub(crate) stop: CancellationToken,
    pub(crate) watch_one_in: u32,
    pub(crate) approves_calls: bool,
    pub(crate) deletes: bool,
    /// For each message, whether the agent answers it.
    pub(crate) starts_turn: Vec<bool>,
    pub(crate) parked: Trails,
    pub(crate) finished: Trails,
    /// Set once the run can have no result.
    abandoned: Mutex<Option<Error>>,
}

impl<T: Target> Run<T> {
    fn new(load: Load, target: Arc<T>, terms: &Terms, meter: Arc<Meter>) -> Arc<Self> {
        Arc::new(Self {
            stop: load.interrupt.child_token(),
            starts_turn: load.scenario.messages.iter().map(|text| words(text).is_some()).collect(),
            load,
            target,
            meter,
            watch_one_in: terms.watch_one_in,
            approves_calls: terms.approves_calls,
            deletes: terms.deletes,
            parked: Trails::default(),
            finished: Trails::default(),
            abandoned: Mutex::default(),
        })
    }

    pub(crate) async fn perform(
        load: Load,
        target: T,
        terms: Terms,
        meter: Arc<Meter>,
    ) -> Result<Report, Error> {
        let run = Self::new(load, Arc::new(target), &terms, meter);
        let Scenario { is_built_in, answer, .. } = &run.load.scenario;
        if *is_built_in && answer.is_some() && !run.stop.is_cancelled() {
            run.warm_up(&terms).await?;
        }
        let mut report = run.measure(&terms).await;
        while let Some(trail) = run.parked.pop() {
            run.finished.push(trail);
        }
        run.sweep(Phase::Verifying, &terms, &report).await;
        report.interrupted = run.load.interrupt.is_cancelled();
        if terms.deletes {
            run.sweep(Phase::Deleting, &terms, &report).await;
            report.undeleted = run.finished.len();
        }
        report.add_checks(run.meter.drain());
        report.missed = run.load.thresholds.missed(&report);
        match (run.abandoned.lock().take(), report.undeleted) {
            (None, _) => Ok(report),
            (Some(Error::Target(cause)), left @ 1..) => {
                Err(Error::Target(format!("{cause} Chats that were not deleted: {left}.")))
            }
            (Some(error), _) => Err(error),
        }
    }

    pub(crate) fn fail(&self, fault: &Fault) {
        self.meter.tally().failed += 1;
        self.note(fault);
    }

    /// Counts an error, and ends the run if it shows that there can be no result.
    pub(crate) fn note(&self, fault: &Fault) {
        self.meter.error(fault);
        let error = match fault.exhaustion() {
            Some(advice) => Error::Machine(advice.into()),
            None if fault.reach == Reach::Run => Error::Target(fault.detail.clone()),
            None => return,
        };
        self.abandoned.lock().get_or_insert(error);
        self.stop.cancel();
    }

    /// Plays one plan cycle, untimed, and without the faults of a scripted model in this process.
    async fn warm_up(&self, terms: &Terms) -> Result<(), Error> {
        let load = Load { scenario: Scenario::cycle(), leave_parked: false, ..self.load.clone() };
        let run = Self::new(load, self.target.clone(), terms, self.meter.clone());
        self.load.scenario.is_warming_up.store(true, Relaxed);
        run.play(WARM_UP_INDEX, Instant::now()).await;
        self.load.scenario.is_warming_up.store(false, Relaxed);
        let Tally { failed, errors, .. } = self.meter.drain();
        if let Some(trail) = run.finished.pop().filter(|_| terms.deletes) {
            self.target.delete(&trail).await.map_err(|fault| Error::Target(fault.detail))?;
        }
        match errors.into_iter().find(|(kind, _)| failed > 0 && !kind.starts_with(RETRIED)) {
            Some((_, errors)) => {
                let is_model_elsewhere = terms.is_remote || self.load.sockets_per_chat > 0;
                let hint = match is_model_elsewhere {
                    true => " Any faults that --serve-model injects reach the warm-up too.",
                    false => "",
                };
                Err(Error::Target(format!("The warm-up failed: {}{hint}", errors.example)))
            }
            None => Ok(()),
        }
    }

    async fn measure(self: &Arc<Self>, terms: &Terms) -> Report {
        let steps_before = self.target.steps().await;
        let steps = async || Some(self.target.steps().await? - steps_before?);
        let (start, cpu_before) = (Instant::now(), process::cpu_seconds());
        let mut timeline = Timeline::new(start, terms.folder.clone());
        let mut work = pin!(async {
            match self.load.rate {
                Some(rate) => self.play_arrivals(rate, terms.at_once, start).await,
                None => self.play_lanes(terms.at_once, start).await,
            }
            self.resume_parked(terms.at_once).await;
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
        Report::new(&self.load, terms, timeline, wall, cpu_s)
    }

    fn progress(&self, tally: &Tally, start: Instant) -> Progress {
        let ended = tally.endings.total() + tally.failed;
        let (done, total) = match (self.load.total(), self.load.duration) {
            (Some(total), _) if self.load.scenario.parks && !self.load.leave_parked => {
                (2 * ended + self.parked.len(), 2 * total)
            }
            (Some(total), _) => (ended, total),
            (None, all) => (start.elapsed().as_secs(), all.unwrap_or_default().as_secs()),
        };
        let (steps, failed) = (tally.steps, tally.failed);
        Progress { phase: Phase::Running, done: done.min(total), total, steps, failed }
    }

    async fn in_lanes<F>(self: &Arc<Self>, lanes: u32, lane: impl Fn(Arc<Self>, u32) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        JoinSet::from_iter((0..lanes).map(|nth| lane(self.clone(), nth))).join_all().await;
    }

    /// Keeps `lanes` chats going: each starts as the one before it ends.
    async fn play_lanes(self: &Arc<Self>, lanes: u32, start: Instant) {
        let total = self.load.total().unwrap_or(WARM_UP_INDEX.into()) as u32;
        self.in_lanes(lanes, |run, lane| async move {
            let mut intended = start;
            for index in (lane..total).step_by(lanes as usize) {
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

    async fn play_arrivals(self: &Arc<Self>, rate: Rate, at_once: u32, start: Instant) {
        let mut chats = JoinSet::new();
        for index in 0..self.load.total().unwrap_or_default() as u32 {
            let (run, intended) = (self.clone(), start + rate.start_of(index));
            self.stop.run_until_cancelled(reach(intended)).await;
            while chats.try_join_next().is_some() {}
            if chats.len() >= at_once as usize {
                let detail = format!("{at_once} chats were running, so a new one had to wait.");
                self.meter.error(&Fault::new("late_start", detail));
                chats.join_next().await;
            }
            if self.stop.is_cancelled() {
                break;
            }
            chats.spawn(async move { run.play(index, intended).await });
        }
        chats.join_all().await;
    }

    async fn resume_parked(self: &Arc<Self>, lanes: u32) {
        let lanes = self.parked.len().min(lanes.into()) as u32;
        self.in_lanes(lanes, |run, _| async move {
            while !run.stop.is_cancelled()
                && let Some(trail) = run.parked.pop()
            {
                run.go_on(trail, Instant::now()).await;
            }
        })
        .await;
    }

    /// Verifies or deletes every chat. One that was not deleted keeps its trail.
    async fn sweep(self: &Arc<Self>, phase: Phase, terms: &Terms, report: &Report) {
        let due = Arc::new(self.finished.take());
        let total = due.len();
        let lanes = if terms.is_remote { REMOTE_SWEEPERS } else { LOCAL_SWEEPERS };
        let mut work = pin!(self.in_lanes(lanes, |run, _| {
            let due = due.clone();
            async move {
                while let Some(trail) = due.pop() {
                    run.visit(phase, trail).await;
                }
            }
        }));
        while tokio::time::timeout(TICK, &mut work).await.is_err() {
            let (done, steps, failed) = (total - due.len(), report.steps, report.failed);
            (self.load.on_progress)(Progress { phase, done, total, steps, failed });
        }
    }

    async fn visit(&self, phase: Phase, trail: Trail) {
        if phase == Phase::Deleting {
            match self.target.delete(&trail).await {
                Ok(()) => return,
                Err(fault) => self.meter.error(&Fault::new("not_deleted", fault.detail)),
            }
        } else if !self.stop.is_cancelled() {
            match self.verify(&trail).await {
                Ok(()) => self.meter.tally().verified += 1,
                Err(fault) => {
                    self.meter.tally().failed += u64::from(!trail.has_failed);
                    self.note(&fault.in_chat(trail.chat()));
                }
            }
        }
        self.finished.push(trail);
    }
}
