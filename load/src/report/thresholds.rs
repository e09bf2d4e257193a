//! What a run must achieve.

use std::str::FromStr;
use std::time::Duration;

use super::text::{count, figure, time};
use super::{Latency, Measure, Report};

/// A bound on one latency, as in `ack=50ms`, or on all but the whole wait, as in `2s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bound {
    measure: Option<Measure>,
    most: Duration,
}

impl Bound {
    /// A bound on one latency.
    pub fn on(measure: Measure, most: Duration) -> Self {
        Self { measure: Some(measure), most }
    }
}

impl From<Duration> for Bound {
    fn from(most: Duration) -> Self {
        Self { measure: None, most }
    }
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, most) =
            text.split_once('=').map_or((None, text), |(name, most)| (Some(name), most));
        let named = |name: &str| {
            let found = Measure::ALL.iter().copied().find(|m| m.name() == name.replace('-', "_"));
            let names: Vec<_> = Measure::ALL.iter().map(|m| m.name()).collect();
            found.ok_or_else(|| format!("the latencies are {}", names.join(", ")))
        };
        let most =
            humantime::parse_duration(most).map_err(|_| "give a time such as 500ms or ack=50ms")?;
        Ok(Self { measure: name.map(named).transpose()?, most })
    }
}

/// What a run must achieve. By default, that no chat fails.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Thresholds {
    /// Bounds on medians.
    pub max_p50: Vec<Bound>,
    /// Bounds on 99th percentiles.
    pub max_p99: Vec<Bound>,
    /// Bounds on maxima.
    pub max_latency: Vec<Bound>,
    /// The least throughput.
    pub min_steps_per_s: Option<f64>,
    /// The most memory of this process.
    pub max_rss_mib: Option<f64>,
    /// How many chats may fail. None may lose anything.
    pub max_failed: u64,
}

impl Thresholds {
    /// A line for each threshold that `report` misses.
    pub(crate) fn missed(&self, report: &Report) -> Vec<String> {
        let mut missed = Vec::new();
        let is_loss = |kind: &str| kind.starts_with("lost_") || kind == "extra_message";
        let lost: u64 = report.errors.iter().filter(|e| is_loss(e.0)).map(|e| e.1.count).sum();
        if lost > 0 {
            missed.push(format!("Chats stored otherwise than was acknowledged: {}.", count(lost)));
        }
        if report.failed > self.max_failed {
            let [failed, most] = [report.failed, self.max_failed].map(count);
            missed.push(format!("Failed chats: {failed}, and at most {most} may fail."));
        }
        if report.undeleted > 0 {
            missed.push(format!("Chats that could not be deleted: {}.", count(report.undeleted)));
        }
        let mut bound = |name: &str, bounds: &[Bound], read: fn(&Latency) -> f64| {
            missed.extend(bounds.iter().flat_map(|bound| bound.missed(report, name, read)));
        };
        bound("p50", &self.max_p50, |latency| latency.p50_ms);
        bound("p99", &self.max_p99, |latency| latency.p99_ms);
        bound("maximum", &self.max_latency, |latency| latency.max_ms);
        if let Some(least) = self.min_steps_per_s.filter(|least| report.steps_per_s < *least) {
            let [found, least] = [report.steps_per_s, least].map(figure);
            missed.push(format!("Throughput is {found} steps/s, below {least}."));
        }
        match (report.peak_rss_mib, self.max_rss_mib) {
            (Some(peak), Some(most)) if peak > most => {
                let [peak, most] = [peak, most].map(figure);
                missed.push(format!("Memory reached {peak} MiB, above {most}."));
            }
            (None, Some(_)) => missed.push("Memory cannot be measured on this system.".into()),
            _ => {}
        }
        missed
    }
}

impl Bound {
    fn missed(self, report: &Report, name: &str, read: fn(&Latency) -> f64) -> Vec<String> {
        if let Some(measure) = self.measure.filter(|m| !report.latency.contains_key(m)) {
            return vec![format!("The {name} of {} was never measured.", measure.name())];
        }
        let most_ms = self.most.as_secs_f64() * 1e3;
        let applies = |m: Measure| self.measure.map_or(m != Measure::Wait, |own| own == m);
        let over =
            report.latency.iter().filter(|(m, latency)| applies(**m) && read(latency) > most_ms);
        over.map(|(measure, latency)| {
            let [found, most] = [read(latency), most_ms].map(fine_time);
            format!("The {name} of {} is {found}, above {most}.", measure.name())
        })
        .collect()
    }
}

/// A threshold can be finer than the hundredths of a millisecond that tables show.
fn fine_time(ms: f64) -> String {
    if ms < 0.1 { format!("{} µs", (ms * 1e6).round() / 1e3) } else { time(ms) }
}
