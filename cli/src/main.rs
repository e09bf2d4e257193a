//! The `oda` command.

mod admin;
mod allocator;
mod chat;
mod chats;
mod load;
mod open;
mod options;
mod run;
mod serve;
mod show;
mod stores;
mod system;
mod telemetry;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

use crate::options::Options;
use crate::show::{print_error, safe};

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
    /// Chat in the terminal, or with lines from a pipe
    Chat(open::ChatChoice),
    /// Do one task unattended, and print the answer
    Run(run::Run),
    /// Serve the HTTP API and the web page
    Serve(serve::Serve),
    /// Put a runtime or a server under load, and check that nothing is lost
    Load(Box<load::Arguments>),
    /// List, read, export and delete stored chats
    #[command(subcommand)]
    Chats(chats::Chats),
    /// Write a copy of all that is stored, which --data DIR opens
    Backup {
        /// A new or empty folder
        #[arg(value_hint = clap::ValueHint::DirPath)]
        dir: PathBuf,
    },
    /// Look after the store
    #[command(subcommand)]
    Store(admin::store::StoreCommand),
    /// Copy the store of --data into the database of --store, and verify the copy
    Migrate,
    /// Check the team file, without starting anything
    Check,
    /// Print the script that completes oda's commands in a shell
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

async fn dispatch(Cli { command, options }: Cli) -> anyhow::Result<ExitCode> {
    if !matches!(command, Command::Serve(_)) {
        telemetry::log_if_asked()?;
    }
    match command {
        Command::Chat(which) => chat::run(&options, &which).await,
        Command::Run(arguments) => run::run(&options, arguments).await,
        Command::Serve(serve) => serve::run(serve, &options).await,
        Command::Load(arguments) => load::run(&options, *arguments).await,
        Command::Chats(command) => chats::run(&options, command).await,
        Command::Backup { dir } => admin::store::backup(&options, &dir).await,
        Command::Store(command) => admin::store::run(&options, command).await,
        Command::Migrate => admin::migrate::run(&options).await,
        Command::Check => admin::check::run(&options),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "oda", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// `text` without the database URLs among the arguments, which may hold passwords.
fn without_urls(text: String) -> String {
    std::env::args_os().fold(text, |text, argument| {
        let argument = argument.to_string_lossy();
        let url = ["postgres://", "postgresql://"].iter().find_map(|scheme| argument.find(scheme));
        url.map(|start| text.replace(&argument[start..], "postgres://…")).unwrap_or(text)
    })
}

/// redb can panic on a damaged page. The store reports that as an error, so it is not printed too.
fn hide_redb_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let file = Path::new(panic.location().map_or("", |at| at.file()));
        let mut folders = file.iter().filter_map(|name| name.to_str());
        if !folders.any(|name| name == "redb" || name.starts_with("redb-")) {
            print(panic);
        }
    }));
}

fn main() -> ExitCode {
    hide_redb_panics();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The error quotes the arguments, which may be names of files.
        Err(error) if error.use_stderr() => {
            let _ =
                write!(io::stderr(), "{}", safe::text(&without_urls(error.render().to_string())));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|tokio| {
        // These two run their tools here, which get a moment to clean up. The others may be in a read
        // of standard input, which need never return.
        let runs_tools = matches!(cli.command, Command::Serve(_) | Command::Load(_));
        let outcome = tokio.block_on(dispatch(cli));
        tokio.shutdown_timeout(Duration::from_secs(runs_tools.into()));
        outcome
    });
    outcome.unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            print_error(error);
        }
        ExitCode::FAILURE
    })
}
