//! The team that plays a scenario.

use std::collections::BTreeSet;
use std::sync::Arc;

use oda::team::{StartedTeam, Team};
use oda::{Agent, SharedModel, Tool};

use super::Scenario;
use crate::Error;
use crate::script::is_built_in;
use crate::stub::Stub;

pub(crate) const INSTRUCTIONS: &str = "You are a careful assistant.";

impl Scenario {
    /// A stand-in for the tool called `name`. It does nothing, and gives the scenario's result.
    pub fn stub(&self, name: &str) -> Arc<dyn Tool> {
        Arc::new(Stub::new(name, self))
    }

    /// The least team that can play it: each scripted agent on `model`, with stubs for its tools.
    pub fn agents(&self, model: impl Into<SharedModel>) -> Vec<Agent> {
        let model = model.into();
        let agent = |name: &str| {
            let mut agent = Agent::new(name, model.clone()).instructions(INSTRUCTIONS);
            agent = agent.tools(self.tools_of(name).into_iter().map(|tool| self.stub(tool)));
            agent = self.helpers_of(name).into_iter().fold(agent, Agent::helper_named);
            if self.asks_user(name) { agent.asks_user() } else { agent }
        };
        self.agent_names().into_iter().map(agent).collect()
    }

    /// Starts `team` with a stub in the place of every tool, so that no MCP server is started, and
    /// checks that it has the agents, helpers and tools that the script names.
    pub async fn stubbed(&self, team: Team) -> Result<StartedTeam, Error> {
        let scenario = self.clone();
        let team = team.replace_tools(move |name| scenario.stub(name));
        let mut team = team.start().await.map_err(|error| Error::Invalid(error.to_string()))?;
        for name in self.agent_names() {
            let lacks = |what: String| {
                Error::Invalid(format!(
                    "The scenario {} needs {what}, which the team lacks.",
                    self.name
                ))
            };
            let agent = team.agents.iter_mut().find(|agent| agent.name() == name);
            let agent = agent.ok_or_else(|| lacks(format!("the agent `{name}`")))?;
            let has = agent.clone();
            let is_foreign = |helper: &&str| has.helper_names().all(|own| own != *helper);
            if let Some(helper) = self.helpers_of(name).into_iter().find(is_foreign) {
                return Err(lacks(format!("`{helper}` as a helper of `{name}`")));
            }
            let granted = |tool: &str| has.tool_names().any(|own| own == tool);
            for tool in self.tools_of(name).into_iter().filter(|tool| !granted(tool)) {
                // An MCP server's name grants tools that only the running server could list.
                if !tool.split_once("__").is_some_and(|(server, _)| granted(server)) {
                    return Err(lacks(format!("`{tool}` as a tool of `{name}`")));
                }
                *agent = agent.clone().tools([self.stub(tool)]);
            }
        }
        Ok(team)
    }

    pub(crate) fn agent_names(&self) -> BTreeSet<&str> {
        self.script.parts.iter().map(|part| &*part.agent).chain([self.root()]).collect()
    }

    /// The tools that `agent` calls, but for those that the runtime carries out itself.
    pub(crate) fn tools_of(&self, agent: &str) -> BTreeSet<&str> {
        self.script.calls_of(agent).map(|call| &*call.tool).filter(|t| !is_built_in(t)).collect()
    }

    pub(crate) fn helpers_of(&self, agent: &str) -> BTreeSet<&str> {
        self.script.calls_of(agent).filter_map(|call| call.helper.as_deref()).collect()
    }

    pub(crate) fn asks_user(&self, agent: &str) -> bool {
        self.script.calls_of(agent).any(|call| &*call.tool == "ask_user")
    }
}
