//! `oda check`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::options::Options;
use crate::show::safe;

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let Some(path) = options.team_file() else {
        bail!("There is no team file to check. Name one with --config FILE or ODA_CONFIG.");
    };
    options.team(true)?.check()?;
    writeln!(io::stdout(), "{} is valid.", safe::line(&path.to_string_lossy()))?;
    Ok(ExitCode::SUCCESS)
}
