//! What a run found.

mod figures;
mod meter;
mod page;
mod text;
mod thresholds;
mod timeline;

use std::collections::BTreeMap;

use serde::Serialize;

pub use figures::{Endings, ErrorCount, Latency, Measure};
pub(crate) use meter::{Meter, Tally};
pub use thresholds::{Bound, Thresholds};
pub use timeline::Point;
pub(crate) use timeline::Timeline;

/// The result of a load test. It displays as a table, and serialises as `oda load --json` prints it.
#[derive(Debug, Clone, Default, Serialize)]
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

impl Report {
    /// Whether it ran to its end and met every threshold.
    pub fn passed(&self) -> bool {
        self.missed.is_empty() && !self.interrupted
    }
}
