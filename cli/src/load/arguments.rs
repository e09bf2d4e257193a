//! The flags of `oda load`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint};
use humantime::parse_duration;
use oda_load::{Bound, Span};

const MODEL: &str = "The scripted model";
const PACE: &str = "The load";
const RESULT: &str = "The result";
const TARGET: &str = "A running server";

#[derive(Args)]
#[command(group = ArgGroup::new("behaviour").multiple(true).conflicts_with_all(["target", "real_model"]))]
pub(crate) struct Arguments {
    /// cycle, park, long, or a scenario file
    #[arg(long, default_value = "cycle", value_name = "NAME|FILE", value_hint = ValueHint::FilePath)]
    pub(super) scenario: PathBuf,
    /// The lookups in the turn of the scenario long [default: 100]
    #[arg(long, value_name = "N")]
    pub(super) steps: Option<u32>,
    /// A person's wait before each decision and further message, as in 2s or 1s..5s
    #[arg(long, value_name = "TIME")]
    pub(super) think: Option<Span>,
    /// The seed of every draw [default: the scenario's, else 0]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,
    /// Use the team's own models, or that of --model, and do not check the words of answers
    #[arg(long)]
    pub(super) real_model: bool,
    /// Run the team's own tools and approve their calls; against a server, let chats write
    #[arg(long)]
    pub(super) real_tools: bool,

    /// Chats at once; for park, chats to park; with --rate, the most at once [default: 100]
    #[arg(long, help_heading = PACE, value_name = "N")]
    pub(super) chats: Option<u32>,
    /// New chats to run, one after another, in the place of each
    #[arg(long, help_heading = PACE, default_value_t = 1, value_name = "N", conflicts_with = "duration")]
    pub(super) cycles: u32,
    /// Start chats for this long, as in 90s or 10m
    #[arg(long, help_heading = PACE, value_name = "TIME", value_parser = parse_duration)]
    pub(super) duration: Option<Duration>,
    /// Start this many chats a second, however the target keeps up
    #[arg(long, help_heading = PACE, value_name = "N", requires = "duration")]
    pub(super) rate: Option<f64>,
    /// Rise to the rate over this first part of the duration
    #[arg(long, help_heading = PACE, value_name = "TIME", requires = "rate", value_parser = parse_duration)]
    pub(super) ramp: Option<Duration>,
    /// Take each chat to its review and leave it waiting in the store
    #[arg(long, help_heading = PACE)]
    pub(super) leave_parked: bool,
    /// Fail a chat that keeps its person waiting for this long
    #[arg(long, help_heading = PACE, default_value = "10m", value_name = "TIME", value_parser = parse_duration)]
    pub(super) timeout: Duration,

    /// The server's URL; if repeated, each request goes to the next
    #[arg(long, help_heading = TARGET, value_name = "URL", value_hint = ValueHint::Url)]
    pub(super) target: Vec<String>,
    /// A user's token; can be repeated [default: those of --config's users, else ODA_TOKEN]
    #[arg(long, help_heading = TARGET, requires = "target")]
    pub(super) token: Vec<String>,
    /// A file with one token a line, which keeps them out of the list of processes
    #[arg(long, help_heading = TARGET, value_name = "FILE", requires = "target")]
    pub(super) tokens: Option<PathBuf>,
    /// Repeat a request for this long while the server is down or busy
    #[arg(long, help_heading = TARGET, value_name = "TIME", requires = "target", value_parser = parse_duration)]
    pub(super) ride_out: Option<Duration>,
    /// Leave the chats on the server
    #[arg(long, help_heading = TARGET, requires = "target")]
    pub(super) keep: bool,

    /// Its wait before the first token, as in 500ms or 200ms..2s
    #[arg(long, help_heading = MODEL, group = "behaviour", value_name = "TIME")]
    pub(super) latency: Option<Span>,
    /// Its speed after that [default: at once]
    #[arg(long, help_heading = MODEL, group = "behaviour", value_name = "N")]
    pub(super) tokens_per_second: Option<u32>,
    /// The share of its requests, from 0 to 1, that get a 429
    #[arg(long, help_heading = MODEL, group = "behaviour", value_name = "SHARE")]
    pub(super) rate_limits: Option<f64>,
    /// The share that get a 500
    #[arg(long, help_heading = MODEL, group = "behaviour", value_name = "SHARE")]
    pub(super) errors: Option<f64>,
    /// The share whose stream ends halfway
    #[arg(long, help_heading = MODEL, group = "behaviour", value_name = "SHARE")]
    pub(super) cut_streams: Option<f64>,
    /// Make no load: serve the model and the stubs, for `oda serve` to use
    #[arg(
        long, help_heading = MODEL, value_name = "ADDR", num_args = 0..=1,
        default_missing_value = "127.0.0.1:7421",
        conflicts_with_all = ["target", "real_model", "real_tools", "chats", "duration", "report"],
    )]
    pub(super) serve_model: Option<SocketAddr>,
    /// With --serve-model, write the team file for `oda serve`
    #[arg(long, help_heading = MODEL, value_name = "FILE", requires = "serve_model")]
    pub(super) write_team: Option<PathBuf>,

    /// Print it as one line of JSON
    #[arg(long, help_heading = RESULT)]
    pub(super) json: bool,
    /// Also write it as one HTML page, with plots over time
    #[arg(long, help_heading = RESULT, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,
    /// In process, time the stream of one chat in N [default: all; of a built-in scenario, 200]
    #[arg(long, help_heading = RESULT, value_name = "N", conflicts_with = "target")]
    pub(super) watch_one_in: Option<u32>,
    /// Exit with 3 if a median is longer, as in 2s, or one of them, as in ack=50ms; can be repeated
    #[arg(long, help_heading = RESULT, value_name = "[NAME=]TIME")]
    pub(super) max_p50: Vec<Bound>,
    /// The same for 99th percentiles; the names are ack, first_token, step, resume and wait
    #[arg(long, help_heading = RESULT, value_name = "[NAME=]TIME")]
    pub(super) max_p99: Vec<Bound>,
    /// The same for maxima
    #[arg(long, help_heading = RESULT, value_name = "[NAME=]TIME")]
    pub(super) max_latency: Vec<Bound>,
    /// Exit with 3 if throughput is lower
    #[arg(long, help_heading = RESULT, value_name = "N")]
    pub(super) min_steps_per_s: Option<u32>,
    /// Exit with 3 if this process takes more memory
    #[arg(long, help_heading = RESULT, value_name = "N")]
    pub(super) max_rss_mib: Option<u32>,
    /// Exit with 3 if more chats fail
    #[arg(long, help_heading = RESULT, default_value_t = 0, value_name = "N")]
    pub(super) max_failed: u64,
}
