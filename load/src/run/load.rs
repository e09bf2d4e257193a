//! The settings of a load test.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oda::Builder;
use tokio_util::sync::CancellationToken;

use super::rate::Rate;
use crate::process::{self, SPARE_FILES};
use crate::{Error, Scenario, Thresholds};

const DEFAULT_CHATS: u32 = 100;
const PARKING_AT_ONCE: u32 = 100;
const ARRIVALS_AT_ONCE: u32 = 100_000;
const MOST_AT_ONCE: u32 = 1_000_000;

/// What a run is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Playing chats.
    Running,
    /// Reading them back.
    Verifying,
    /// Deleting them from a server.
    Deleting,
}

/// How far a run has got.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RunProgress {
    /// What it is doing.
    pub phase: Phase,
    /// Work done in this phase.
    pub done: u64,
    /// All its work, in the same unit.
    pub total: u64,
    /// Steps so far.
    pub steps: u64,
    /// Chats that have failed so far.
    pub failed: u64,
}

/// A load test. By default it plays 100 chats at once, once each.
#[derive(Clone)]
#[must_use]
pub struct Load {
    pub(super) scenario: Scenario,
    pub(super) chats: Option<u32>,
    pub(super) cycles: u32,
    pub(super) rate: Option<Rate>,
    pub(super) duration: Option<Duration>,
    pub(super) timeout: Duration,
    pub(super) leave_parked: bool,
    pub(super) data: Option<PathBuf>,
    pub(super) watch_one_in: Option<u32>,
    pub(super) sockets_per_chat: u32,
    pub(super) thresholds: Thresholds,
    pub(super) interrupt: CancellationToken,
    pub(super) on_progress: Arc<dyn Fn(RunProgress) + Send + Sync>,
}

impl Load {
    /// A test that plays `scenario`.
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            chats: None,
            cycles: 1,
            rate: None,
            duration: None,
            timeout: Duration::from_secs(600),
            leave_parked: false,
            data: None,
            watch_one_in: None,
            sockets_per_chat: 0,
            thresholds: Thresholds::default(),
            interrupt: CancellationToken::new(),
            on_progress: Arc::new(drop),
        }
    }

    /// Sets how many chats run at once. In `park` it is how many are parked, 100 at a time. With a
    /// [rate](Load::rate) it is the most at once, and an arrival that must wait is timed as waiting.
    pub fn chats(mut self, chats: u32) -> Self {
        self.chats = Some(chats);
        self
    }

    /// Plays this many new chats, one after another, in the place of each.
    pub fn cycles(mut self, cycles: u32) -> Self {
        self.cycles = cycles;
        self
    }

    /// Starts chats for this long, whatever the cycles, and then lets them finish.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// Starts chats on a timetable, however the target keeps up: a rate that rises from nothing to
    /// `per_second` over `ramp`. It needs a [duration](Load::duration), which includes the ramp.
    pub fn rate(mut self, per_second: f64, ramp: Duration) -> Self {
        self.rate = Some(Rate { per_second, ramp });
        self
    }

    /// Sets how long a person waits for their chat before it counts as failed: 10 minutes at first.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Takes each chat to its review and leaves it waiting there.
    pub fn leave_parked(mut self) -> Self {
        (self.leave_parked, self.scenario.parks) = (true, true);
        self
    }

    /// Has [`Load::start_and_run`] use the store in `folder`, and not a temporary one.
    pub fn data(mut self, folder: impl AsRef<Path>) -> Self {
        self.data = Some(folder.as_ref().to_owned());
        self
    }

    /// Follows the stream of one chat in `chats`, in process. Only a stream shows first tokens,
    /// steps and resumption. All are followed, but of a built-in scenario only about 200.
    pub fn watch_one_in(mut self, chats: u32) -> Self {
        self.watch_one_in = Some(chats.max(1));
        self
    }

    /// Says that the runtime's model is behind HTTP, so that each chat needs an open file.
    #[doc(hidden)]
    pub fn model_over_http(mut self) -> Self {
        self.sockets_per_chat = 1;
        self
    }

    /// Sets what the run must achieve. [`Report::missed`](crate::Report::missed) has what it does not.
    pub fn thresholds(mut self, thresholds: Thresholds) -> Self {
        self.thresholds = thresholds;
        self
    }

    /// Ends the run early once `token` is cancelled. It still cleans up and gives a report.
    pub fn until(mut self, token: CancellationToken) -> Self {
        self.interrupt = token;
        self
    }

    /// Tells `listener` how far the run has got, a few times a second.
    pub fn on_progress(mut self, listener: impl Fn(RunProgress) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(listener);
        self
    }

    /// Keeps a run and the other users of its store apart. A script would spoil their unfinished
    /// chats, and a real team would carry out the calls that the run left unfinished.
    #[doc(hidden)]
    pub fn isolate(&self, team: Builder) -> Builder {
        team.resume_on_demand().load_test()
    }

    /// Its settings in words, so that two reports can be compared.
    pub(super) fn describe(&self) -> String {
        let time = humantime::format_duration;
        let chats = self.chats.unwrap_or(DEFAULT_CHATS);
        match (self.rate, self.duration) {
            (Some(Rate { per_second, ramp }), Some(all)) => {
                let (all, ramp) = (time(all), time(ramp));
                format!("{per_second} chats a second for {all}, with a ramp of {ramp}")
            }
            (None, Some(all)) => format!("{chats} chats at once for {}", time(all)),
            _ if self.cycles > 1 => format!("{chats} chats, {} times over", self.cycles),
            _ => format!("{chats} chats"),
        }
    }

    /// How many chats it plays, unless only the clock ends it.
    pub(super) fn total(&self) -> Option<u64> {
        match (self.rate, self.duration) {
            (Some(rate), Some(duration)) => Some(rate.chats_before(duration)),
            (None, Some(_)) => None,
            _ => Some(u64::from(self.chats.unwrap_or(DEFAULT_CHATS)) * u64::from(self.cycles)),
        }
    }

    /// Checks the settings, and gives the most chats to run at once if each needs `files` open.
    pub(super) fn at_once(&self, files: u32) -> Result<u32, Error> {
        let invalid = |problem: &str| Err(Error::Invalid(problem.into()));
        self.scenario.check()?;
        if self.rate.is_some_and(|rate| !(1e-6..=1e9).contains(&rate.per_second)) {
            return invalid("The rate must be a number of chats a second above 0.");
        } else if self.rate.is_some() && self.duration.is_none() {
            return invalid("A rate needs a duration.");
        } else if self.rate.is_some_and(|rate| Some(rate.ramp) > self.duration) {
            return invalid("The ramp is part of the duration, so it cannot be longer.");
        } else if self.leave_parked && !self.scenario.plans() {
            return invalid("This scenario never sends /plan, so no chat can be left at a review.");
        } else if self.total() == Some(0) || self.chats == Some(0) {
            return invalid("There are no chats to run.");
        } else if self.total() > Some(u32::MAX.into()) {
            return invalid("One run takes at most 4,294,967,295 chats.");
        }
        let limit = if files == 0 { u64::MAX } else { process::raise_file_limit() };
        let room = limit.saturating_sub(SPARE_FILES) / u64::from(files.max(1));
        let at_once = match (self.rate, self.chats) {
            (Some(_), None) => room.clamp(1, ARRIVALS_AT_ONCE.into()) as u32,
            (None, chats) if self.scenario.parks => {
                chats.unwrap_or(DEFAULT_CHATS).min(PARKING_AT_ONCE)
            }
            (_, chats) => chats.unwrap_or(DEFAULT_CHATS),
        };
        if at_once > MOST_AT_ONCE {
            return invalid("At most 1,000,000 chats can run at once.");
        } else if room < at_once.into() {
            let needed = u64::from(at_once) * u64::from(files) + SPARE_FILES;
            let (chats, fewer) = match at_once {
                1 => ("Even one chat needs".into(), ""),
                _ => (format!("{at_once} chats at once need"), ", or run fewer chats"),
            };
            return Err(Error::Machine(format!(
                "{chats} {needed} open files, and the limit is {limit}. Raise it with \
                 `ulimit -n {needed}`{fewer}."
            )));
        }
        Ok(at_once)
    }
}
