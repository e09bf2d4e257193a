//! `oda load`.

mod arguments;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oda::team::{BuiltIn, Team};
use oda::{Builder, Limits, Runtime};
use oda_load::{
    Behaviour, CancellationToken, Load, ModelServer, Phase, Report, RunProgress, Scenario, Servers,
    Thresholds,
};

use crate::options::Options;
use crate::show::{print_error, safe};
use crate::system::signals::{INTERRUPTED, stop_signal};
pub(crate) use arguments::Arguments;

const MISSED: u8 = 3;
/// The first line of a team file that may be written over.
const TEAM_HEADING: &str = "# Written by `oda load --serve-model`.\n";

pub(crate) async fn run(options: &Options, arguments: Arguments) -> Result<ExitCode> {
    let scenario = scenario(options, &arguments)?;
    if let Some(address) = arguments.serve_model {
        if options.config.is_some() {
            print_error("The served team has only what the scenario names; --config is not used.");
        }
        return serve_model(scenario, address, arguments.write_team.as_deref()).await;
    }
    ensure!(arguments.write_team.is_none(), "--write-team needs --serve-model.");
    if let Some(page) = &arguments.report {
        // Found out now, and not at the end of a long run.
        let folder = page.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let cannot = format!("{} cannot be written", page.display());
        ensure!(folder.is_dir(), "{cannot}: there is no folder {}.", folder.display());
        ensure!(!page.is_dir(), "{cannot}: it is a folder.");
    }
    let report = play(options, &arguments, scenario).await?;
    let result = match arguments.json {
        true => serde_json::to_string(&report)?,
        false => safe::text(&report.to_string()).into_owned(),
    };
    let printed = writeln!(io::stdout(), "{result}");
    if let Some(page) = &arguments.report {
        fs::write(page, report.html())
            .with_context(|| format!("{} cannot be written", page.display()))?;
    }
    printed?;
    report.missed.iter().for_each(print_error);
    Ok(match report.interrupted {
        true => INTERRUPTED.into(),
        false if report.passed() => ExitCode::SUCCESS,
        false => MISSED.into(),
    })
}

fn scenario(options: &Options, arguments: &Arguments) -> Result<Scenario> {
    let path = &arguments.scenario;
    let mut scenario = match path.to_str() {
        Some("cycle") => Scenario::cycle(),
        Some("park") => Scenario::park(),
        Some("long") => Scenario::long(arguments.steps.unwrap_or(100)),
        _ if path.exists() => Scenario::load(path)?,
        _ => bail!("There is no scenario {}. Give cycle, park, long or a file.", path.display()),
    };
    // Scripts often give every flag to every scenario, so this is no error.
    if arguments.steps.is_some() && path != "long" {
        print_error("--steps applies only to the scenario long.");
    }
    if let Some(seed) = arguments.seed {
        scenario = scenario.seed(seed);
    }
    if let Some(think) = arguments.think {
        scenario = scenario.think(think);
    }
    let model = scenario.behaviour_mut();
    let before: Behaviour = *model;
    model.latency = arguments.latency.unwrap_or(model.latency);
    model.tokens_per_second = arguments.tokens_per_second.unwrap_or(model.tokens_per_second);
    model.rate_limits = arguments.rate_limits.unwrap_or(model.rate_limits);
    model.errors = arguments.errors.unwrap_or(model.errors);
    model.cut_streams = arguments.cut_streams.unwrap_or(model.cut_streams);
    ensure!(
        options.model.is_none() || *model == before,
        "The scripted model's flags do not apply to --model. Give them to --serve-model."
    );
    let needs_script =
        !arguments.real_model && options.model.is_none() && arguments.target.is_empty();
    ensure!(
        scenario.is_scripted() || !needs_script,
        "{} scripts no agent. Add [[agents.main]] steps, or give --real-model.",
        path.display()
    );
    // Only a server of the user's own can be playing the script.
    let is_real = arguments.real_model || options.model.is_some() && options.base_url.is_none();
    Ok(if is_real { scenario.real_model() } else { scenario })
}

async fn play(options: &Options, arguments: &Arguments, scenario: Scenario) -> Result<Report> {
    let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
    let template = "{prefix:9} {bar:30} {percent:>3}% {elapsed:>4}  {wide_msg}";
    bar.set_style(ProgressStyle::with_template(template)?);
    let load = load(arguments, scenario.clone()).until(interruption()?);
    let mut load = load.on_progress(move |progress| show(&bar, progress));
    if !arguments.target.is_empty() {
        return Ok(load.run_against(servers(options, arguments)?).await?);
    }
    if arguments.real_model || options.model.is_some() {
        load = load.model_over_http();
    }
    let team = team(options, arguments, &scenario).await?.share_tokio();
    let Some(url) = options.database()? else {
        if let Some(folder) = &options.data {
            load = load.data(folder);
        }
        return Ok(load.start_and_run(team).await?);
    };
    let runtime = load.isolate(team).postgres(url).start().await?;
    let report = load.run(&runtime).await;
    runtime.shutdown().await;
    Ok(report?)
}

fn load(arguments: &Arguments, scenario: Scenario) -> Load {
    let mut thresholds = Thresholds::default();
    thresholds.max_p50.clone_from(&arguments.max_p50);
    thresholds.max_p99.clone_from(&arguments.max_p99);
    thresholds.max_latency.clone_from(&arguments.max_latency);
    thresholds.min_steps_per_s = arguments.min_steps_per_s.map(f64::from);
    thresholds.max_rss_mib = arguments.max_rss_mib.map(f64::from);
    thresholds.max_failed = arguments.max_failed;

    let mut load = Load::new(scenario).cycles(arguments.cycles).timeout(arguments.timeout);
    if let Some(chats) = arguments.chats {
        load = load.chats(chats);
    }
    if let Some(duration) = arguments.duration {
        load = load.duration(duration);
    }
    if let Some(watch_one_in) = arguments.watch_one_in {
        load = load.watch_one_in(watch_one_in);
    }
    if let Some(rate) = arguments.rate {
        load = load.rate(rate, arguments.ramp.unwrap_or_default());
    }
    if arguments.leave_parked {
        load = load.leave_parked();
    }
    load.thresholds(thresholds)
}

fn show(bar: &ProgressBar, RunProgress { phase, done, total, steps, failed, .. }: RunProgress) {
    bar.set_prefix(match phase {
        Phase::Verifying => "verifying",
        Phase::Deleting => "deleting",
        _ => "running",
    });
    bar.set_message(format!("{steps} steps, {failed} chats failed"));
    bar.update(|state| {
        state.set_len(total);
        state.set_pos(done);
    });
}

/// A token that the first Ctrl-C cancels. The second ends the process.
fn interruption() -> Result<CancellationToken> {
    let (token, first) = (CancellationToken::new(), stop_signal()?);
    let interrupt = token.clone();
    tokio::spawn(async move {
        first.await;
        let second = stop_signal();
        print_error("Cleaning up. Press Ctrl-C again to leave at once.");
        interrupt.cancel();
        if let Ok(second) = second {
            second.await;
            std::process::exit(INTERRUPTED.into());
        }
    });
    Ok(token)
}

/// The runtime to load in this process, but for its store.
async fn team(options: &Options, arguments: &Arguments, scenario: &Scenario) -> Result<Builder> {
    let spec = options.model_spec()?;
    let is_scripted = !arguments.real_model && options.model.is_none();
    let is_own = scenario.has_own_team() || options.team_file().is_none() && !arguments.real_tools;
    if is_own {
        if options.config.is_some() {
            print_error("A built-in scenario has its own team, so the team file is not used.");
        }
        let model = match spec {
            Some(spec) => Team::built_in(spec, BuiltIn::default()).start().await?.models.remove(0),
            None if is_scripted => scenario.model(),
            None => bail!("--real-model needs --model, or a scenario file and a team file."),
        };
        let team = Runtime::builder().agents(scenario.agents(model));
        return Ok(team.limits(scenario.limits(Limits::default())));
    }
    ensure!(options.team_file().is_some(), "--real-tools needs a team file. Give --config FILE.");
    let mut team = options.team(false)?;
    if is_scripted {
        let model = scenario.model();
        team = team.replace_models(move |name| model.clone().named(name));
    }
    match arguments.real_tools {
        true => options.builder(&team).await,
        false => Ok(Runtime::builder().team(scenario.stubbed(team).await?)),
    }
}

fn servers(options: &Options, arguments: &Arguments) -> Result<Servers> {
    ensure!(
        options.model.is_none()
            && options.base_url.is_none()
            && options.data.is_none()
            && options.store.is_none(),
        "A target has its own model and store, so leave out --model, --base-url, --data and --store."
    );
    let mut servers = Servers::new(&arguments.target, tokens(options, arguments)?)?;
    servers = servers.ride_out(arguments.ride_out.unwrap_or_default());
    if arguments.real_tools {
        servers = servers.real_tools();
    }
    Ok(if arguments.keep { servers.keep_chats() } else { servers })
}

fn tokens(options: &Options, arguments: &Arguments) -> Result<Vec<String>> {
    let mut tokens = arguments.token.clone();
    if let Some(path) = &arguments.tokens {
        let mut text = String::new();
        let read =
            File::open(path).and_then(|f| DecodeReaderBytes::new(f).read_to_string(&mut text));
        read.with_context(|| format!("{} cannot be read", path.display()))?;
        let lines = text.lines().map(str::trim);
        tokens.extend(
            lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into),
        );
        ensure!(!tokens.is_empty(), "{} holds no token.", path.display());
    }
    if let Some(path) = options.config.as_ref().filter(|_| tokens.is_empty()) {
        tokens.extend(Team::load(path)?.users()?.into_iter().map(|user| user.token));
    }
    if tokens.is_empty() {
        let advice =
            "--target needs a token. Set ODA_TOKEN, or give --tokens FILE with one a line.";
        tokens.push(std::env::var("ODA_TOKEN").ok().context(advice)?);
    }
    Ok(tokens)
}

async fn serve_model(
    scenario: Scenario,
    address: SocketAddr,
    team: Option<&Path>,
) -> Result<ExitCode> {
    let stop = stop_signal()?;
    let server = ModelServer::start(scenario, address).await?;
    if let Some(path) = team {
        let is_foreign = fs::read(path)
            .is_ok_and(|old| !old.is_empty() && !old.starts_with(TEAM_HEADING.as_bytes()));
        ensure!(!is_foreign, "{} exists, and was not written by oda load.", path.display());
        let written = fs::write(path, format!("{TEAM_HEADING}\n{}", server.team_file()));
        written.with_context(|| format!("{} cannot be written", path.display()))?;
    }
    writeln!(io::stdout(), "listening on {}", server.base_url())?;
    stop.await;
    Ok(ExitCode::SUCCESS)
}
