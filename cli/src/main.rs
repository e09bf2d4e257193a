//! The `oda` command.

mod check;
mod load;
mod options;
mod safe;
mod serve;
mod telemetry;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::options::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Teams of LLM agents that plan first, and lose nothing to a crash.
#[derive(Parser)]
#[command(name = "oda", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the HTTP API and the web page
    Serve(serve::Serve),
    /// Put a runtime or a server under load, and check that nothing is lost
    Load(Box<load::Arguments>),
    /// Check the team file, without starting anything
    Check,
    /// Print the script that completes oda's commands in a shell
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

async fn dispatch(Cli { command, options }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(serve) => serve::run(serve, &options).await,
        Command::Load(arguments) => load::run(&options, *arguments).await,
        Command::Check => check::run(&options),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "oda", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes one line about `error` to standard error.
fn complain(error: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "oda: {}", safe::line(&format!("{error:#}")));
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|tokio| {
        let outcome = tokio.block_on(dispatch(cli));
        // A read of standard input may never return.
        tokio.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            complain(error);
        }
        ExitCode::FAILURE
    })
}
