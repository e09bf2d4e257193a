//! What a run found.

mod page;
mod text;
mod thresholds;
mod timeline;

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::meter::Tally;
use crate::run::Terms;
use crate::{Load, process};

pub use thresholds::{Bound, Thresholds};
pub use timeline::Point;
pub(crate) use timeline::Timeline;

/// The result of a load test. It displays as a table, and serialises as `oda load --json` prints it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The scenario's name.
    pub scenario: String,
    /// What was under load.
    pub target: String,
    /// The version of Oda that made the load.
    pub version: &'static str,
    /// When the timed part ended, in RFC 3339.
    pub ended_at: String,
    /// How much load there was, in words.
    pub load: String,
    /// The speed and faults of the scripted model in this process, in words, if it had any.
    pub model: Option<String>,
    /// The seed of every draw.
    pub seed: u64,
    /// Chats that were started.
    pub chats: u64,
    /// Chats that ended as scripted, and passed every check that was made of them.
    pub completed: u64,
    /// Chats that did not.
    pub failed: u64,
    /// Chats that were read back, and held all that had been acknowledged.
    pub verified: u64,
    /// How the chats ended, before they were read back.
    pub endings: Endings,
    /// Tool calls that were denied, or refused by the access mode.
    pub denied_calls: u64,
    /// Model replies that were made durable, helpers' included.
    pub steps: u64,
    /// From the first intended start until the last chat's last event was durable.
    pub wall_s: f64,
    /// The CPU time of this whole process in that time.
    pub cpu_s: f64,
    /// Throughput in steps.
    pub steps_per_s: f64,
    /// Throughput in chats that ended as scripted.
    pub chats_per_s: f64,
    /// `cpu_s` for each step.
    pub cpu_us_per_step: f64,
    /// The most memory that this process had held by the end of that time. Only Linux tells.
    pub peak_rss_mib: Option<f64>,
    /// How much the store grew, if the run started the runtime.
    pub disk_bytes: Option<u64>,
    /// That, for each chat.
    pub disk_bytes_per_chat: Option<u64>,
    /// The latencies that occurred.
    pub latency: BTreeMap<Measure, Latency>,
    /// Errors by kind, those that were survived included.
    pub errors: BTreeMap<String, ErrorCount>,
    /// A line for each [threshold](Thresholds) that was missed.
    pub missed: Vec<String>,
    /// Whether the run was ended early.
    pub interrupted: bool,
    /// Chats that could not be deleted from a server.
    pub undeleted: u64,
    /// The run over time, in fewer than 160 points. It is not serialised.
    #[serde(skip)]
    pub timeline: Vec<Point>,
}

/// A latency. All but `Step` count from when the person meant to act.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Measure {
    /// Until an opening, a message or a decision is acknowledged.
    Ack,
    /// From a message until the model's first output shows in the chat's stream.
    FirstToken,
    /// Until a reply is durable, from the reply, helper's end or person's act before it.
    Step,
    /// From a decision until the model's next output shows in the chat's stream.
    Resume,
    /// From a message or a decision until the chat needs its person again.
    Wait,
}

impl Measure {
    /// Every one.
    pub const ALL: &'static [Self] =
        &[Self::Ack, Self::FirstToken, Self::Step, Self::Resume, Self::Wait];

    /// Its name in results and thresholds.
    pub fn name(self) -> &'static str {
        ["ack", "first_token", "step", "resume", "wait"][self as usize]
    }

    fn label(self) -> &'static str {
        ["acknowledgement", "first token", "step", "decision to resume", "whole wait"]
            [self as usize]
    }
}

/// How one [`Measure`] was spread. The percentiles are right to within 1%.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// How many times it was taken.
    pub count: u64,
    /// The median.
    pub p50_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
    /// The longest.
    pub max_ms: f64,
}

/// The errors of one kind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ErrorCount {
    /// How many there were.
    pub count: u64,
    /// What one of them said.
    pub example: String,
}

/// The chats that ended as scripted, by how.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Endings {
    /// The agent answered the last message.
    pub answered: u64,
    /// The person closed a review.
    pub closed: u64,
    /// The person walked away from a review.
    pub walked_away: u64,
    /// The run left it at its review.
    pub parked: u64,
}

impl Endings {
    pub(crate) fn total(self) -> u64 {
        self.answered + self.closed + self.walked_away + self.parked
    }
}

impl AddAssign for Endings {
    fn add_assign(&mut self, more: Self) {
        self.answered += more.answered;
        self.closed += more.closed;
        self.walked_away += more.walked_away;
        self.parked += more.parked;
    }
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e3).round() / 1e3
}

impl Report {
    pub(crate) fn new(
        load: &Load,
        terms: &Terms,
        timeline: Timeline,
        wall: Duration,
        cpu_s: f64,
    ) -> Self {
        let (tally, wall_s) = (timeline.total, wall.as_secs_f64());
        Self {
            scenario: load.scenario.name.clone(),
            target: terms.name.clone(),
            version: env!("CARGO_PKG_VERSION"),
            ended_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            load: load.describe(),
            model: load
                .scenario
                .behaviour
                .describe()
                .filter(|_| !terms.is_remote && load.sockets_per_chat == 0),
            denied_calls: 0,
            seed: load.scenario.seed,
            chats: tally.started,
            completed: tally.endings.total(),
            failed: tally.failed,
            verified: 0,
            endings: tally.endings,
            steps: tally.steps,
            wall_s: rounded(wall_s),
            cpu_s: rounded(cpu_s),
            steps_per_s: rounded(tally.steps as f64 / wall_s),
            chats_per_s: rounded(tally.endings.total() as f64 / wall_s),
            cpu_us_per_step: rounded(cpu_s * 1e6 / tally.steps.max(1) as f64),
            peak_rss_mib: process::peak_rss_mib().map(rounded),
            disk_bytes: None,
            disk_bytes_per_chat: None,
            latency: tally.latencies(),
            errors: tally.errors,
            missed: Vec::new(),
            interrupted: false,
            undeleted: 0,
            timeline: timeline.points,
        }
    }

    /// Whether it ran to its end and met every threshold.
    pub fn passed(&self) -> bool {
        self.missed.is_empty() && !self.interrupted
    }

    /// Takes in what was found after the clock stopped.
    pub(crate) fn add_checks(&mut self, mut checks: Tally) {
        self.completed = self.completed.saturating_sub(checks.failed);
        self.failed += checks.failed;
        self.verified += checks.verified;
        self.denied_calls += checks.denied_calls;
        for (kind, errors) in std::mem::take(&mut self.errors) {
            checks.count(&kind, &errors.example, errors.count);
        }
        self.errors = checks.errors;
    }
}
