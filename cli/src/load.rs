//! `oda load`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use oda::team::{BuiltIn, ModelSpec, Team};
use oda::{Limits, Runtime};
use oda_load::{Load, Scenario};

use crate::options::Options;

#[derive(Args)]
pub(crate) struct Arguments {
    /// cycle, park or long
    #[arg(long, default_value = "cycle")]
    scenario: String,
    /// Chats at once
    #[arg(long, default_value_t = 100)]
    chats: u32,
    /// New chats, one after another, in the place of each
    #[arg(long, default_value_t = 1)]
    cycles: u32,
    /// Lookups in the turn of `long`
    #[arg(long, default_value_t = 100)]
    steps: u32,
    /// Take each chat to its review and leave it waiting there
    #[arg(long)]
    leave_parked: bool,
    /// The scripted model's wait before its first token
    #[arg(long)]
    latency: Option<oda_load::Span>,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(options: &Options, arguments: Arguments) -> Result<ExitCode> {
    let mut scenario = match &*arguments.scenario {
        "cycle" => Scenario::cycle(),
        "park" => Scenario::park(),
        "long" => Scenario::long(arguments.steps),
        other => bail!("There is no scenario {other}."),
    };
    scenario.behaviour_mut().latency = arguments.latency.unwrap_or_default();
    let model = match &options.model {
        Some(spec) => {
            let spec = ModelSpec::new(spec, options.base_url.as_deref())?;
            Team::built_in(spec, BuiltIn::default()).start().await?.models.remove(0)
        }
        None => scenario.model(),
    };
    let team = Runtime::builder().agents(scenario.agents(model));
    let team = team.limits(scenario.limits(Limits::default()));
    let mut load = Load::new(scenario).chats(arguments.chats).cycles(arguments.cycles);
    if options.model.is_some() {
        load = load.model_over_http();
    }
    if arguments.leave_parked {
        load = load.leave_parked();
    }
    let report = load.start_and_run(team, options.data.as_deref()).await?;
    let result = if arguments.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{result}")?;
    Ok(if report.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
