//! `oda serve`: the HTTP API and the web page.

use std::io::{self, Write};

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::http::{HeaderValue, Uri};
use clap::Args;
use oda::team::Team;
use oda_server::{Api, Caller, Detail, HttpLimits, Tokens};
use tokio::net::TcpListener;

use crate::options::{Options, secret_variable};
use crate::system::signals::stop_signal;
use crate::telemetry::{self, LogFormat};

/// The user of `ODA_TOKEN`, who also owns the chats that the terminal opens.
const DEFAULT_USER: &str = "default";

#[derive(Args)]
pub(crate) struct Serve {
    /// The address to listen on; port 0 picks one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Let the pages of this origin call the API, as in https://app.example.com; can be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    allow_origin: Vec<HeaderValue>,
    /// Delete chats that have been idle for this long, as in 30d or 12h [default: never]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    retention: Option<Duration>,
    /// How to write the log to standard error; json also has a line for each request
    #[arg(long, value_name = "FORMAT", env = "ODA_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Set a limit of the HTTP API, as in user_streams=100 or body_timeout=30s; can be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    limit: Vec<String>,
}

pub(crate) async fn run(serve: Serve, options: &Options) -> Result<ExitCode> {
    let stop = stop_signal()?;
    let telemetry = telemetry::start(serve.log_format)?;
    let limits = limits(&serve.limit)?;
    let team = options.team(options.workspace.is_some())?;
    let (tokens, generated) = tokens(&team)?;
    let listener = listen(&serve.listen).await;
    let listener = listener.with_context(|| format!("Cannot listen on {}", serve.listen))?;

    let mut builder = match options.database()? {
        Some(url) => options.builder(&team).await?.postgres(url),
        None => options.builder(&team).await?.data(options.server_data()?),
    };
    if let Some(idle) = serve.retention {
        builder = builder.retention(idle);
    }
    let runtime = builder.share_tokio().start().await?;

    let address = listener.local_addr()?;
    let mut ready = format!("listening on http://{address}\n");
    if let Some(token) = generated {
        ready += &format!("token: {token}\nopen http://{address}/#token={token}\n");
    }
    io::stdout().write_all(ready.as_bytes())?;
    tracing::info!(%address, "ready");

    let api = Api::new(runtime, tokens).limits(limits).allow_origins(serve.allow_origin);
    api.serve(listener, stop).await;
    tracing::info!("stopped");
    telemetry.finish().await;
    Ok(ExitCode::SUCCESS)
}

/// Everyone's tokens, and the one that was generated if none was given.
fn tokens(team: &Team) -> Result<(Tokens, Option<String>)> {
    let mut users: Vec<_> = team.users()?.into_iter().map(|user| (user.token, user.name)).collect();
    let mut generated = None;
    match secret_variable("ODA_TOKEN")? {
        // A user's own token stands for that user.
        Some(token) if users.iter().any(|(theirs, _)| *theirs == token) => {}
        Some(token) => users.push((token, DEFAULT_USER.to_owned())),
        None if users.is_empty() => {
            let mut random = [0; 24];
            getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("No token: {error}"))?;
            let token: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
            users.push((generated.insert(token).clone(), DEFAULT_USER.to_owned()));
        }
        None => {}
    }
    let caller = |name| Caller::new(name).show([Detail::Context]).reads_metrics();
    Ok((Tokens::new(users.into_iter().map(|(token, name)| (token, caller(name)))), generated))
}

async fn listen(address: &str) -> io::Result<TcpListener> {
    /// Room for the clients that all come back at once after a restart.
    const BACKLOG: i32 = 4_096;
    let listener = TcpListener::bind(address).await?;
    socket2::SockRef::from(&listener).listen(BACKLOG)?;
    Ok(listener)
}

/// The API's limits. Also divides the open files between its clients and the models.
fn limits(settings: &[String]) -> Result<HttpLimits> {
    let mut limits = HttpLimits::default();
    let files = rlimit::increase_nofile_limit(u64::MAX).or_else(|error| {
        tracing::warn!(%error, "the limit on open files could not be raised");
        rlimit::increase_nofile_limit(0)
    })?;
    let files = usize::try_from(files).unwrap_or(usize::MAX);
    // The store and the tools get what is left out here. The models get at least a quarter.
    let sockets = files - (files / 16).max(128).min(files / 4);
    limits.connections = limits.connections.min(sockets - files / 4);
    for setting in settings {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let count = || {
            let count = value.parse().ok().filter(|&count| count > 0);
            count.with_context(|| format!("--limit {name} takes a number above 0."))
        };
        let time = || duration(value).with_context(|| format!("--limit {name}"));
        match name {
            "user_requests" => limits.user_requests = count()?,
            "user_streams" => limits.user_streams = count()?,
            "body_bytes" => limits.body_bytes = count()?,
            "user_body_bytes" => limits.user_body_bytes = count()?,
            "connections" => limits.connections = count()?,
            "body_timeout" => limits.body_timeout = time()?,
            "keep_alive" => limits.keep_alive = time()?,
            "header_timeout" => limits.header_timeout = time()?,
            "write_timeout" => limits.write_timeout = time()?,
            _ => bail!(
                "There is no limit {name}. --limit takes user_requests, user_streams, body_bytes, \
                 user_body_bytes, connections, body_timeout, keep_alive, header_timeout and \
                 write_timeout; the others are in the team file's [limits]."
            ),
        }
    }
    oda::provider::limit_connections(sockets.saturating_sub(limits.connections).max(files / 4));
    Ok(limits)
}

fn duration(text: &str) -> Result<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    let time = humantime::parse_duration(text)?;
    if time.is_zero() || time > CENTURY {
        bail!("a time is above 0, and at most 100 years");
    }
    Ok(time)
}

/// An origin as a browser sends it.
fn origin(text: &str) -> Result<HeaderValue> {
    let uri = text.parse::<Uri>().ok().filter(|uri| uri.path_and_query().is_none_or(|p| p == "/"));
    let parts = uri.as_ref().and_then(|uri| uri.scheme().zip(uri.authority()));
    let (scheme, host) = parts
        .filter(|(_, host)| !host.as_str().contains(['*', '@']))
        .context("an origin is a scheme and a host, as in https://app.example.com")?;
    let usual_port = if scheme == "https" { ":443" } else { ":80" };
    let host = host.as_str().trim_end_matches(usual_port);
    Ok(format!("{scheme}://{host}").to_ascii_lowercase().try_into()?)
}
