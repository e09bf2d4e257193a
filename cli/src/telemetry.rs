//! The log of `oda serve`.

use std::io;

use anyhow::{Context, Result};
use clap::ValueEnum;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

pub(crate) struct Telemetry;

pub(crate) fn start(format: LogFormat) -> Result<Telemetry> {
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let (lines, usual) = match format {
        LogFormat::Text => (lines.boxed(), "warn"),
        LogFormat::Json => (lines.json().flatten_event(true).boxed(), "warn,oda=info"),
    };
    let wanted = std::env::var("ODA_LOG").unwrap_or_else(|_| usual.to_owned());
    let wanted: Targets =
        wanted.parse().context("ODA_LOG is not a filter such as warn,oda=info")?;
    tracing_subscriber::registry().with(lines.with_filter(wanted)).try_init()?;
    Ok(Telemetry)
}

impl Telemetry {
    pub(crate) async fn finish(self) {}
}
