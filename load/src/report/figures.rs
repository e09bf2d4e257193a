//! The parts of a report.

use serde::Serialize;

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

    pub(super) fn label(self) -> &'static str {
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, derive_more::AddAssign)]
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
