//! Counting and timing.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::error::Failure;
use crate::{Endings, ErrorCount, Latency, Measure};

/// Times in microseconds, to within 1%, with an exact maximum.
#[derive(Clone)]
struct Times {
    histogram: Histogram<u64>,
    max_us: u64,
}

impl Default for Times {
    fn default() -> Self {
        Self { histogram: Histogram::new(2).expect("two digits are allowed"), max_us: 0 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    times: [Times; Measure::ALL.len()],
    pub(crate) started: u64,
    pub(crate) failed: u64,
    pub(crate) verified: u64,
    pub(crate) denied_calls: u64,
    pub(crate) endings: Endings,
    /// Steps that were seen in chats' streams.
    pub(crate) steps: u64,
    pub(crate) errors: BTreeMap<String, ErrorCount>,
}

impl Tally {
    pub(crate) fn add(&mut self, more: &Self) {
        for (times, more) in self.times.iter_mut().zip(&more.times) {
            times.histogram.add(&more.histogram).expect("the histogram grows to fit");
            times.max_us = times.max_us.max(more.max_us);
        }
        self.started += more.started;
        self.failed += more.failed;
        self.verified += more.verified;
        self.denied_calls += more.denied_calls;
        self.steps += more.steps;
        self.endings += more.endings;
        for (kind, errors) in &more.errors {
            self.count(kind, &errors.example, errors.count);
        }
    }

    fn count(&mut self, kind: &str, example: &str, count: u64) {
        let first = || ErrorCount { count: 0, example: example.to_owned() };
        self.errors.entry(kind.to_owned()).or_insert_with(first).count += count;
    }

    pub(crate) fn latencies(&self) -> BTreeMap<Measure, Latency> {
        let measured = Measure::ALL.iter().copied().zip(&self.times);
        let latency = |Times { histogram, max_us }: &Times| {
            let ms = |quantile| histogram.value_at_quantile(quantile).min(*max_us) as f64 / 1e3;
            Latency { count: histogram.len(), p50_ms: ms(0.5), p99_ms: ms(0.99), max_ms: ms(1.0) }
        };
        let measured = measured.filter(|(_, times)| !times.histogram.is_empty());
        measured.map(|(measure, times)| (measure, latency(times))).collect()
    }
}

#[derive(Default)]
pub(crate) struct Meter(Mutex<Tally>);

impl Meter {
    pub(crate) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock()
    }

    /// Records the time from `since` to now, and gives now.
    pub(crate) fn time(&self, measure: Measure, since: Instant) -> Instant {
        let now = Instant::now();
        let times = &mut self.tally().times[measure as usize];
        let us = (now - since).as_micros() as u64;
        times.histogram.record(us).expect("the histogram grows to fit");
        times.max_us = times.max_us.max(us);
        now
    }

    /// Counts an error that did not itself fail a chat.
    pub(crate) fn error(&self, failure: &Failure) {
        self.tally().count(&failure.kind, &failure.detail, 1);
    }

    /// All that was recorded since the last call.
    pub(crate) fn drain(&self) -> Tally {
        std::mem::take(&mut self.tally())
    }
}
