//! Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use axum::http::StatusCode;
use oda::Stats;
use parking_lot::Mutex;

/// How many responses had each status.
#[derive(Default)]
pub(crate) struct Responses(Mutex<BTreeMap<u16, u64>>);

impl Responses {
    pub(crate) fn count(&self, status: StatusCode) {
        *self.0.lock().entry(status.as_u16()).or_default() += 1;
    }
}

#[derive(Default)]
struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        self.line(format_args!("# HELP oda_{name} {help}\n# TYPE oda_{name} {kind}"))
    }

    fn sample(&mut self, suffix: impl Display, value: impl Display) -> &mut Self {
        let family = self.family;
        self.line(format_args!("oda_{family}{suffix} {value}"))
    }

    fn line(&mut self, line: std::fmt::Arguments) -> &mut Self {
        writeln!(self.text, "{line}").expect("writing to memory succeeds");
        self
    }
}

pub(crate) fn render(stats: &Stats, responses: &Responses, healthy: bool) -> String {
    let mut out = Exposition::default();
    for (name, help, value) in [
        ("healthy", "Whether the store takes writes.", u64::from(healthy)),
        ("chats_loaded", "Chats in memory.", stats.loaded_chats),
        ("chats_running", "Chats in which a model or tool is at work.", stats.running_chats),
        ("chats_waiting", "Stored chats that wait for a person.", stats.waiting_chats),
        ("subscribers", "Open streams and other subscriptions.", stats.subscribers),
    ] {
        out.family(name, "gauge", help).sample("", value);
    }
    out.family("steps_total", "counter", "Model replies made durable.").sample("", stats.steps);
    out.family("tokens_total", "counter", "Tokens used. The cached ones are part of the input.")
        .sample(r#"{kind="input"}"#, stats.usage.input_tokens)
        .sample(r#"{kind="cached"}"#, stats.usage.cached_tokens)
        .sample(r#"{kind="output"}"#, stats.usage.output_tokens);
    out.family("cost_total", "counter", "What the tokens cost, where prices are given.")
        .sample("", stats.usage.cost_micros as f64 / 1e6);
    out.family("restarts_total", "counter", "Restarts of a chat after a panic.")
        .sample("", stats.restarts);
    out.family("refusals_total", "counter", "Writes that the runtime refused.");
    for (kind, count) in &stats.refusals {
        out.sample(format_args!(r#"{{code="{}"}}"#, kind.code()), count);
    }
    out.family("http_responses_total", "counter", "HTTP responses.");
    for (status, count) in &*responses.0.lock() {
        out.sample(format_args!(r#"{{status="{status}"}}"#), count);
    }
    out.family("commit_seconds", "histogram", "How long commits took to become durable.");
    let mut commits = 0;
    for (bound, count) in stats.commit_histogram() {
        let bound = bound.map_or("+Inf".to_owned(), |bound| bound.as_secs_f64().to_string());
        out.sample(format_args!(r#"_bucket{{le="{bound}"}}"#), count);
        commits = count;
    }
    out.sample("_sum", stats.commit_time.as_secs_f64()).sample("_count", commits);
    out.text
}
