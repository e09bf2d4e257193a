//! Teams that are described in a TOML file, and the built-in one.
//!
//! Needs the Cargo feature `team-file`, and Unix.

mod answer;
mod built_in;
mod check;
mod file;
mod models;
mod servers;
mod source;
mod spec;
mod toml_file;
mod tools;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use oda_chat::Limits;

use crate::Agent;
use crate::model::SharedModel;
use crate::tool::Tool;
use file::{ASK_USER, AgentEntry, MAIN, TeamFile};
use models::Models;

pub use built_in::BuiltIn;
pub use spec::ModelSpec;
pub use toml_file::{TeamError, TomlFile};

type MakeModel = dyn Fn(&str) -> SharedModel + Send + Sync;
type MakeTool = dyn Fn(&str) -> Arc<dyn Tool> + Send + Sync;

/// The description of a team. Nothing runs until it is [started](Team::start).
///
/// ```
/// # use oda_agents as oda;
/// # #[tokio::main] async fn main() -> Result<(), oda::team::TeamError> {
/// use oda::team::Team;
///
/// let text = r#"
///     models.demo.api = "demo"
///     agents.main = { model = "demo", tools = ["read_file"] }
/// "#;
/// let team = Team::parse(text, "team.toml")?.start().await?;
/// assert_eq!(team.agents[0].name(), "main");
/// # Ok(()) }
/// ```
#[must_use]
pub struct Team {
    file: TeamFile,
    source: TomlFile,
    host_tools: Vec<Arc<dyn Tool>>,
    make_model: Option<Box<MakeModel>>,
    make_tool: Option<Box<MakeTool>>,
}

/// A team that is ready to be given to a runtime. Its MCP servers end when its agents are dropped.
#[derive(Debug)]
#[non_exhaustive]
pub struct StartedTeam {
    /// Every agent, with `main` first.
    pub agents: Vec<Agent>,
    /// Every model, whether or not an agent starts with it.
    pub models: Vec<SharedModel>,
    /// The `[limits]` table.
    pub limits: Limits,
    /// The path of its file, which a runtime keeps the workspace tools from changing.
    pub path: Option<PathBuf>,
    /// Why each optional MCP server that was left out did not start.
    pub warnings: Vec<TeamError>,
}

/// Someone who may use a server.
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[non_exhaustive]
pub struct User {
    /// Their name, which owns their chats.
    pub name: String,
    /// Their bearer token.
    #[debug(skip)]
    pub token: String,
}

impl Team {
    /// Reads a team file, and checks all that depends on nothing but the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, TeamError> {
        Self::from_toml(TomlFile::read(path.as_ref(), "the team file")?)
    }

    /// Like [`Team::load`], for the text of the file at `path`.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, TeamError> {
        Self::from_toml(TomlFile::new(text, path.as_ref()))
    }

    fn from_toml(source: TomlFile) -> Result<Self, TeamError> {
        let file = source.parse()?;
        check::check_file(&file, &source)?;
        Ok(Self::new(file, source))
    }

    /// A main agent and one helper, both on `model`.
    pub fn built_in(model: ModelSpec, options: BuiltIn) -> Self {
        Self::new(built_in::file(model, options), TomlFile::default())
    }

    fn new(file: TeamFile, source: TomlFile) -> Self {
        Self { file, source, host_tools: Vec::new(), make_model: None, make_tool: None }
    }

    /// Its `[limits]` table.
    pub fn limits(&self) -> &Limits {
        &self.file.limits
    }

    /// Lets the file's agents name one of the host's own tools.
    pub fn tool(mut self, tool: impl Tool) -> Self {
        self.host_tools.push(Arc::new(tool));
        self
    }

    /// Gives every agent this model, in place of all the file's models.
    pub fn model(mut self, spec: ModelSpec) -> Self {
        let ModelSpec { name, entry } = spec;
        self.file.agents.values_mut().for_each(|agent| agent.model = name.clone());
        self.file.models = [(name, entry)].into();
        self
    }

    /// Replaces each model with what `make` gives for its name. No key is needed then.
    pub fn replace_models(
        mut self,
        make: impl Fn(&str) -> SharedModel + Send + Sync + 'static,
    ) -> Self {
        self.make_model = Some(Box::new(make));
        self
    }

    /// Replaces each name in the agents' `tools`, but for `ask_user`, with what `make` gives for
    /// it. No MCP server is started then, and a server's name stands for one tool.
    pub fn replace_tools(
        mut self,
        make: impl Fn(&str) -> Arc<dyn Tool> + Send + Sync + 'static,
    ) -> Self {
        self.make_tool = Some(Box::new(make));
        self
    }

    /// Finds every fault that can be found without starting anything: unknown tools, missing
    /// programs, and keys, tokens and headers whose variables are not set.
    pub fn check(&self) -> Result<(), TeamError> {
        self.check_tools()?;
        self.models()?;
        self.servers()?;
        self.check_programs()?;
        self.users().map(drop)
    }

    /// The `[users]`, with the tokens from their variables. Only a server needs them.
    pub fn users(&self) -> Result<Vec<User>, TeamError> {
        let mut users = Vec::<User>::new();
        for (name, entry) in &self.file.users {
            let token = self.source.secret(&entry.token_env, &format!("the token of {name}"))?;
            if let Some(User { name: twin, .. }) = users.iter().find(|user| user.token == token) {
                let problem = format!("{name} has the same token as {twin}. Give each their own");
                return Err(self.source.error_at(&entry.token_env, problem));
            }
            users.push(User { name: name.to_string(), token });
        }
        Ok(users)
    }

    /// Makes the models, starts the MCP servers that agents use, and builds the agents.
    pub async fn start(&self) -> Result<StartedTeam, TeamError> {
        self.check_tools()?;
        let models = self.models()?;
        let (toolbox, warnings) = self.toolbox().await?;
        let mut agents = Vec::new();
        for (name, entry) in &self.file.agents {
            let agent = self.agent(name.get_ref(), entry, &models)?;
            agents.push(agent.tools(self.tools_of(entry, &toolbox)?));
        }
        agents.sort_by_key(|agent| agent.name() != MAIN);
        let (models, limits) = (models.into_values().collect(), self.file.limits.clone());
        Ok(StartedTeam { agents, models, limits, path: self.source.file(), warnings })
    }

    fn models(&self) -> Result<Models<'_>, TeamError> {
        let Some(make) = &self.make_model else {
            return models::build(&self.file.models, &self.source);
        };
        let named = |name: &str| make(name).named(name);
        Ok(self.file.models.keys().map(|name| (name, named(name.get_ref()))).collect())
    }

    fn agent(&self, name: &str, entry: &AgentEntry, models: &Models) -> Result<Agent, TeamError> {
        let mut agent = Agent::new(name, models[&entry.model].clone())
            .description(entry.description.as_str())
            .instructions(entry.instructions.as_str());
        let own = agent.edit();
        own.helpers = entry.helpers.iter().map(|name| name.get_ref().as_str().into()).collect();
        own.plan_guidance = entry.plan_guidance.as_deref().map(Into::into);
        own.access = entry.access;
        own.public = entry.public;
        own.asks_user = entry.tools.iter().any(|tool| tool.get_ref() == ASK_USER);
        own.answer =
            entry.answer_schema.as_ref().map(|it| answer::compile(it, &self.source)).transpose()?;
        Ok(agent)
    }
}
