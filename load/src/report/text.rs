//! A report in words, which the terminal and the page share.

use std::fmt;

use super::{Endings, Latency, Report};
use crate::process::MIB;

/// A whole number, with its thousands set apart.
pub(super) fn count(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1_000), number % 1_000),
    }
}

/// A figure, with decimals only where they matter.
pub(super) fn figure(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

pub(super) fn time(ms: f64) -> String {
    if ms < 999.5 { format!("{} ms", figure(ms)) } else { format!("{} s", figure(ms / 1e3)) }
}

impl Latency {
    pub(super) fn cells(&self) -> [String; 4] {
        [count(self.count), time(self.p50_ms), time(self.p99_ms), time(self.max_ms)]
    }
}

impl Report {
    pub(super) fn title(&self) -> String {
        let cut = if self.interrupted { ", interrupted" } else { "" };
        format!("{}, {}, seed {}{cut}", self.scenario, self.target, self.seed)
    }

    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let Endings { answered, closed, walked_away, parked } = self.endings;
        let endings = [
            (answered, "answered"),
            (closed, "closed"),
            (walked_away, "walked away from"),
            (parked, "left parked"),
        ];
        let endings = endings.iter().filter(|(chats, _)| *chats > 0);
        let endings: Vec<_> =
            endings.map(|(chats, how)| format!("{} {how}", count(*chats))).collect();
        let [chats, completed, failed, verified, steps, undeleted] =
            [self.chats, self.completed, self.failed, self.verified, self.steps, self.undeleted]
                .map(count);
        let [wall, steps_per_s, chats_per_s, cpu, cpu_per_step] =
            [self.wall_s, self.steps_per_s, self.chats_per_s, self.cpu_s, self.cpu_us_per_step]
                .map(figure);
        let disk = self.disk_bytes.zip(self.disk_bytes_per_chat).map(|(all, each)| {
            format!("grew by {} MiB, {} bytes a chat", figure(all as f64 / MIB), count(each))
        });
        let denied = count(self.denied_calls);
        let memory =
            self.peak_rss_mib.map(|mib| format!("{} MiB at most in this process", figure(mib)));
        let left = (self.undeleted > 0).then(|| format!("{undeleted} chats were not deleted"));
        let rows = [
            ("run", Some(format!("Oda {}, {}", self.version, self.ended_at))),
            ("load", Some(self.load.clone())),
            ("model", self.model.clone()),
            ("chats", Some(format!("{chats} started, {completed} completed, {failed} failed"))),
            ("endings", (answered < self.endings.total()).then(|| endings.join(", "))),
            ("verified", Some(format!("{verified} chats read back with nothing lost"))),
            ("denied", (self.denied_calls > 0).then(|| format!("{denied} tool calls did not run"))),
            ("steps", Some(format!("{steps} in {wall} s"))),
            ("throughput", Some(format!("{steps_per_s} steps/s, {chats_per_s} chats/s"))),
            ("CPU", Some(format!("{cpu} s in this process, {cpu_per_step} µs a step"))),
            ("memory", memory),
            ("disk", disk),
            ("left behind", left),
        ];
        rows.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.title())?;
        for (name, value) in self.rows() {
            writeln!(f, "{name:<13}{value}")?;
        }
        let head = ("latency", ["count", "p50", "p99", "max"].map(String::from));
        let rows = self.latency.iter().map(|(measure, latency)| (measure.name(), latency.cells()));
        for (name, [count, p50, p99, max]) in [head].into_iter().chain(rows) {
            write!(f, "\n{name:<19}{count:>11}{p50:>11}{p99:>11}{max:>11}")?;
        }
        write!(f, "\n\n{}", if self.errors.is_empty() { "no errors" } else { "errors" })?;
        for (kind, errors) in &self.errors {
            let example = errors.example.replace(char::is_control, " ");
            write!(f, "\n{kind:<19}{:>11}  {example}", count(errors.count))?;
        }
        Ok(())
    }
}
