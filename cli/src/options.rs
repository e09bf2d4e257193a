//! The flags that every subcommand takes, and the team and runtime that they describe.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use oda::team::{BuiltIn, ModelSpec, Team};
use oda::{Access, Builder, Runtime};

use crate::show::print_error;
use crate::system::folders;

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Options {
    /// The team file [default: oda/team.toml in your config folder, else the built-in team]
    #[arg(long, global = true, env = "ODA_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The model of every agent: openai:NAME, openai-responses:NAME, anthropic:NAME or demo
    #[arg(long, global = true, value_name = "SPEC")]
    pub(crate) model: Option<String>,
    /// The model's server, with its /v1
    #[arg(long, global = true, value_name = "URL", value_hint = ValueHint::Url)]
    pub(crate) base_url: Option<String>,
    /// The variable that holds the model's key [default: OPENAI_API_KEY or ANTHROPIC_API_KEY for
    /// the vendor's own server, and no key for any other]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) api_key_env: Option<String>,
    /// The folder of the store [default: oda in your data folder]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) data: Option<PathBuf>,
    /// A PostgreSQL database in place of --data, as postgres://USER:PASSWORD@HOST/NAME; ODA_STORE
    /// gives it without showing in the list of processes
    #[arg(long, global = true, value_name = "URL", value_hint = ValueHint::Url)]
    pub(crate) store: Option<String>,
    /// The folder that the agents work in [default: the current one; for serve, none]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) workspace: Option<PathBuf>,
    /// What agents may do without asking: read_only, ask, workspace or full [default: ask]
    #[arg(long, global = true, value_name = "MODE")]
    pub(crate) access: Option<Access>,
}

/// The folder that holds every store that `--data` did not name.
pub(crate) fn home() -> Result<PathBuf> {
    let data = dirs::data_local_dir().context("This user has no data folder. Give --data DIR.")?;
    Ok(data.join("oda"))
}

/// An environment variable, trimmed. No error quotes it.
pub(crate) fn secret_variable(name: &str) -> Result<Option<String>> {
    let Some(value) = std::env::var_os(name) else { return Ok(None) };
    let value = value.to_str().with_context(|| format!("{name} is not UTF-8."))?.trim();
    ensure!(!value.is_empty(), "{name} is empty. Set it or unset it.");
    Ok(Some(value.to_owned()))
}

impl Options {
    /// The team file, if there is one. The workspace is never searched.
    pub(crate) fn team_file(&self) -> Option<PathBuf> {
        let usual = || Some(dirs::config_dir()?.join("oda/team.toml")).filter(|path| path.exists());
        self.config.clone().or_else(usual)
    }

    /// The model of `--model`, with its server and key.
    pub(crate) fn model_spec(&self) -> Result<Option<ModelSpec>> {
        let Some(spec) = &self.model else {
            let needs = "needs a model, as in --model openai:NAME";
            ensure!(self.base_url.is_none(), "--base-url {needs}.");
            ensure!(self.api_key_env.is_none(), "--api-key-env {needs}.");
            return Ok(None);
        };
        let mut spec: ModelSpec = spec.parse()?;
        if let Some(url) = &self.base_url {
            spec = spec.base_url(url);
        }
        if let Some(name) = &self.api_key_env {
            spec = spec.api_key_env(name);
        }
        Ok(Some(spec))
    }

    /// The team of the team file, or else the built-in one, with or without the workspace tools.
    pub(crate) fn team(&self, workspace_tools: bool) -> Result<Team> {
        let access = self.access.unwrap_or_default();
        let built_in = BuiltIn::default().workspace_tools(workspace_tools).access(access);
        Ok(match (self.team_file(), self.model_spec()?) {
            (Some(path), None) => Team::load(path)?,
            (Some(path), Some(model)) => Team::load(path)?.model(model),
            (None, Some(model)) => Team::built_in(model, built_in),
            (None, None) => bail!(
                "No model was given. Add --model openai:NAME (with --base-url URL for your own \
                 server), --model anthropic:NAME or --config FILE; --model demo needs no key."
            ),
        })
    }

    /// The data folder, which is the store of `oda serve`.
    pub(crate) fn server_data(&self) -> Result<PathBuf> {
        self.data.clone().map_or_else(home, Ok)
    }

    /// The URL of `--store`, or else of `ODA_STORE`.
    pub(crate) fn database_url(&self) -> Result<Option<String>> {
        self.store.clone().map_or_else(|| secret_variable("ODA_STORE"), |url| Ok(Some(url)))
    }

    /// The URL of the database, if that is where chats are kept. `--data` overrides `ODA_STORE`.
    pub(crate) fn database(&self) -> Result<Option<String>> {
        let Some(folder) = &self.data else { return self.database_url() };
        ensure!(self.store.is_none(), "Give --data or --store, not both.");
        ensure!(
            !folder.to_string_lossy().contains("://"),
            "--data takes a folder. Give a database's URL to --store."
        );
        Ok(None)
    }

    /// The workspace of a terminal chat, as a chat records it.
    pub(crate) fn workspace_or_current(&self) -> Result<String> {
        let folder = self.workspace.clone().unwrap_or_else(|| ".".into());
        let resolve = || {
            let folder = folder.canonicalize()?;
            ensure!(folder.is_dir(), "it is not a folder");
            folder.to_str().map(str::to_owned).context("its path is not UTF-8")
        };
        resolve().with_context(|| format!("The workspace {} cannot be used", folder.display()))
    }

    /// Starts `team`, and describes a runtime for it that lacks only its store.
    pub(crate) async fn builder(&self, team: &Team) -> Result<Builder> {
        let started = team.start().await?;
        started.warnings.iter().for_each(print_error);
        let mut builder = Runtime::builder().team(started);
        if let Some(workspace) = &self.workspace {
            builder = builder.workspace(workspace);
        }
        if self.data.is_none() && self.database()?.is_none() {
            folders::make_private(&home()?)?;
        }
        if let Some(home) = home().ok().filter(|home| home.exists()) {
            builder = builder.hide(home);
        }
        Ok(builder)
    }
}
