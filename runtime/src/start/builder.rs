//! Setting a runtime up.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use oda_agents::Agent;
use oda_agents::model::SharedModel;
use oda_agents::tool::{ToolError, ToolOutput};
use oda_chat::{Limits, Verdict};
use tokio::runtime::Handle;

use crate::services::hooks::Hooks;
use crate::{RequestNotification, Runtime, Store, ToolUse, TurnNotification};

/// Where chats are kept.
pub(crate) enum Source {
    Folder(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(String),
    Open(Store),
}

/// Collects a team and its settings. [`Runtime::builder`] makes one.
#[derive(Default)]
#[must_use]
pub struct Builder {
    pub(crate) agents: Vec<Agent>,
    pub(crate) models: Vec<SharedModel>,
    pub(crate) source: Option<Source>,
    pub(crate) limits: Limits,
    pub(crate) hooks: Hooks,
    pub(crate) workspace: Option<PathBuf>,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) frozen: Vec<PathBuf>,
    pub(crate) resume_on_demand: bool,
    pub(crate) load_test: bool,
    pub(crate) retention: Option<Duration>,
    pub(crate) threads: Option<usize>,
    pub(crate) io: Option<Handle>,
}

impl Builder {
    /// Adds an agent, with its helpers. Chats open with the one named `main`, or else the first.
    pub fn agent(self, agent: Agent) -> Self {
        self.agents([agent])
    }

    /// Adds several agents.
    pub fn agents(mut self, agents: impl IntoIterator<Item = Agent>) -> Self {
        self.agents.extend(agents);
        self
    }

    /// Offers models to `/model`, besides those of the agents.
    pub fn models(mut self, models: impl IntoIterator<Item = SharedModel>) -> Self {
        self.models.extend(models);
        self
    }

    /// Takes the agents, models and limits of a team file, or of the built-in team. The file is
    /// [frozen](Builder::freeze).
    ///
    /// Needs the Cargo feature `team-file`.
    #[cfg(feature = "team-file")]
    pub fn team(mut self, team: oda_agents::team::StartedTeam) -> Self {
        self.frozen.extend(team.path);
        self.agents(team.agents).models(team.models).limits(team.limits)
    }

    /// Keeps chats in this folder, which is created if need be. One process can use it at a time.
    pub fn data(mut self, folder: impl AsRef<Path>) -> Self {
        self.source = Some(Source::Folder(folder.as_ref().to_owned()));
        self
    }

    /// Keeps chats in the PostgreSQL database at `postgres://USER:PASSWORD@HOST:PORT/DATABASE`. Any
    /// number of runtimes with the same team can share it, and each serves every chat.
    ///
    /// Needs the Cargo feature `postgres`.
    #[cfg(feature = "postgres")]
    pub fn postgres(mut self, url: impl Into<String>) -> Self {
        self.source = Some(Source::Postgres(url.into()));
        self
    }

    /// Keeps chats in a store that is already open. The runtime closes it at shutdown.
    pub fn store(mut self, store: Store) -> Self {
        self.source = Some(Source::Open(store));
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Gives this one folder to every chat of every user that is opened without its own.
    pub fn workspace(mut self, folder: impl AsRef<Path>) -> Self {
        self.workspace = Some(folder.as_ref().to_owned());
        self
    }

    /// Keeps the workspace tools from reading or changing `path`. The data folder always is.
    pub fn hide(mut self, path: impl AsRef<Path>) -> Self {
        self.hidden.push(path.as_ref().to_owned());
        self
    }

    /// Keeps the workspace tools from changing `path`.
    pub fn freeze(mut self, path: impl AsRef<Path>) -> Self {
        self.frozen.push(path.as_ref().to_owned());
        self
    }

    /// Resumes a chat's unfinished work only when a call reaches that chat, not at start-up.
    pub fn resume_on_demand(mut self) -> Self {
        self.resume_on_demand = true;
        self
    }

    /// Marks every chat that it opens as a load test's.
    #[doc(hidden)]
    pub fn load_test(mut self) -> Self {
        self.load_test = true;
        self
    }

    /// Does its I/O on the caller's tokio, which must have worker threads that nothing blocks. A token
    /// then goes from the model's socket to a client's on one thread.
    #[doc(hidden)]
    pub fn share_tokio(mut self) -> Self {
        self.io = Some(Handle::current());
        self
    }

    /// Deletes chats that have been idle for this long. One that waits for a person is kept.
    pub fn retention(mut self, idle: Duration) -> Self {
        self.retention = Some(idle);
        self
    }

    /// Sets how many threads the actors run on. The default is one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads.max(1));
        self
    }

    /// Has a say before each tool call. If the hook panics or times out, the call is denied.
    ///
    /// Every hook is cloned for each call, as a [tool](crate::tool()) is, so keep what calls share
    /// in an `Arc`.
    pub fn before_tool<F>(
        mut self,
        hook: impl FnOnce(ToolUse) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.hooks.before_tool = Some(Box::new(move |call| hook.clone()(call).boxed()));
        self
    }

    /// Sees what each tool returned, and gives what is stored and shown to the model in its place.
    pub fn after_tool<F>(
        mut self,
        hook: impl FnOnce(ToolUse, Result<ToolOutput, ToolError>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<ToolOutput, ToolError>> + Send + 'static,
    {
        self.hooks.after_tool =
            Some(Box::new(move |(call, result)| hook.clone()(call, result).boxed()));
        self
    }

    /// Hears of each request that opens, at least once, across crashes. After an error the hook is
    /// called again, with backoff, and the chat's later notifications wait behind it.
    pub fn on_request<F, E>(
        mut self,
        hook: impl FnOnce(RequestNotification) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        self.hooks.request_opened =
            Some(Box::new(move |opened| hook.clone()(opened).map_err(|e| e.to_string()).boxed()));
        self
    }

    /// Hears of each turn of a chat that ends, in the same way as [`Builder::on_request`].
    pub fn on_turn_end<F, E>(
        mut self,
        hook: impl FnOnce(TurnNotification) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        self.hooks.turn_ended =
            Some(Box::new(move |ended| hook.clone()(ended).map_err(|e| e.to_string()).boxed()));
        self
    }

    /// Shows each new event to `probe` inside its actor, so that a test can make the actor panic.
    #[cfg(feature = "testing")]
    #[doc(hidden)]
    pub fn in_actor(
        mut self,
        probe: impl Fn(oda_chat::ChatId, &oda_chat::Record) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.in_actor = Some(Box::new(probe));
        self
    }
}

impl Runtime {
    /// Starts describing a runtime.
    pub fn builder() -> Builder {
        Builder::default()
    }
}
