//! A run over time, in bounded memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::meter::Tally;
use crate::{Latency, Measure, process};

const MOST_POINTS: usize = 160;

/// The stretch of a run since the point before.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// When it ended, from the start of the run.
    pub at_s: f64,
    /// How long it was.
    pub span_s: f64,
    /// Steps in it.
    pub steps: u64,
    /// Errors in it.
    pub errors: u64,
    /// Chats that had started and not ended, at its end.
    pub open_chats: u64,
    /// The latencies in it. In a long run, neighbouring points are joined and the worse is kept.
    pub latency: BTreeMap<Measure, Latency>,
    /// This process's memory at its end.
    pub rss_mib: Option<f64>,
    /// The store's size at its end.
    pub disk_mib: Option<f64>,
}

impl Point {
    fn after(mut self, earlier: &Self) -> Self {
        self.span_s += earlier.span_s;
        self.steps += earlier.steps;
        self.errors += earlier.errors;
        for (measure, earlier) in &earlier.latency {
            let both = self.latency.entry(*measure).or_insert(Latency { count: 0, ..*earlier });
            both.count += earlier.count;
            both.p50_ms = both.p50_ms.max(earlier.p50_ms);
            both.p99_ms = both.p99_ms.max(earlier.p99_ms);
            both.max_ms = both.max_ms.max(earlier.max_ms);
        }
        self
    }
}

pub(crate) struct Timeline {
    pub(crate) total: Tally,
    pub(crate) points: Vec<Point>,
    start: Instant,
    folder: Option<PathBuf>,
    /// What was recorded since the last point.
    stretch: Tally,
    spacing: Duration,
}

impl Timeline {
    pub(crate) fn new(start: Instant, folder: Option<PathBuf>) -> Self {
        let (total, stretch, spacing) =
            (Tally::default(), Tally::default(), Duration::from_millis(100));
        Self { total, points: Vec::new(), start, folder, stretch, spacing }
    }

    /// Adds what was just recorded. `all_steps` is the target's own count, if it has one.
    pub(crate) fn add(&mut self, mut tally: Tally, all_steps: Option<u64>, is_last: bool) {
        tally.steps = all_steps.map_or(tally.steps, |all| all - self.total.steps);
        self.total.add(&tally);
        self.stretch.add(&tally);
        let at_s = self.start.elapsed().as_secs_f64();
        let span_s = at_s - self.points.last().map_or(0.0, |point| point.at_s);
        let is_short = span_s < self.spacing.as_secs_f64();
        if is_short && !is_last {
            return;
        }
        let (stretch, total) = (std::mem::take(&mut self.stretch), &self.total);
        let point = Point {
            at_s,
            span_s,
            steps: stretch.steps,
            errors: stretch.errors.values().map(|errors| errors.count).sum(),
            open_chats: total.started.saturating_sub(total.endings.total() + total.failed),
            latency: stretch.latencies(),
            rss_mib: process::rss_mib(),
            disk_mib: self.folder.as_deref().map(|f| process::disk_bytes(f) as f64 / process::MIB),
        };
        match self.points.last_mut().filter(|_| is_short) {
            Some(last) => *last = point.after(last),
            None => self.points.push(point),
        }
        if self.points.len() == MOST_POINTS {
            self.points = self.points.chunks(2).map(|two| two[1].clone().after(&two[0])).collect();
            self.spacing *= 2;
        }
    }
}
