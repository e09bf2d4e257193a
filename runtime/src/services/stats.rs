//! Counters of what the runtime has done.

use std::collections::BTreeMap;
use std::time::Duration;

use oda_chat::{Event, Usage};
use parking_lot::Mutex;

use crate::ErrorKind;

const COMMIT_BOUNDS_US: [u64; 12] =
    [250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, u64::MAX];

/// What a runtime holds now, and what it has done since it started.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Chats in memory.
    pub loaded_chats: u64,
    /// Chats in which a model or tool is at work.
    pub running_chats: u64,
    /// Stored chats that wait for a person.
    pub waiting_chats: u64,
    /// Open subscriptions.
    pub subscribers: u64,
    /// Model replies.
    pub steps: u64,
    /// Tokens and their cost.
    pub usage: Usage,
    /// Restarts of a chat after a panic.
    pub restarts: u64,
    /// Calls that ended in an error, by its kind.
    pub refusals: BTreeMap<ErrorKind, u64>,
    /// The time that all commits took.
    pub commit_time: Duration,
    commits: [u64; COMMIT_BOUNDS_US.len()],
}

impl Stats {
    /// For rising times, how many commits took no longer. The last has no bound and counts all.
    pub fn commit_histogram(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        COMMIT_BOUNDS_US.iter().zip(&self.commits).scan(0, |so_far, (&bound_us, count)| {
            *so_far += count;
            Some(((bound_us < u64::MAX).then(|| Duration::from_micros(bound_us)), *so_far))
        })
    }

    pub(crate) fn count_commit(&mut self, took: Duration) {
        let bucket =
            COMMIT_BOUNDS_US.partition_point(|&bound| u128::from(bound) < took.as_micros());
        self.commits[bucket] += 1;
        self.commit_time += took;
    }

    pub(crate) fn count_event(stats: &Mutex<Self>, event: &Event) {
        let Some(usage) = event.usage() else { return };
        let mut stats = stats.lock();
        stats.steps += u64::from(matches!(event, Event::Reply(_)));
        stats.usage += usage;
    }
}
