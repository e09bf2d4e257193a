//! The team that plays a scenario.

use std::collections::BTreeSet;
use std::sync::Arc;

use oda::team::{StartedTeam, Team};
use oda::{Agent, SharedModel, Tool};

use super::Scenario;
use crate::error::{Error, invalid};
use crate::mock::script::{ScriptedCall, is_built_in};

pub(crate) const INSTRUCTIONS: &str = "You are a careful assistant.";

impl Scenario {
    /// A stand-in for the tool called `name`. It does nothing, and gives the scenario's result.
    pub fn stub(&self, name: &str) -> Arc<dyn Tool> {
        Arc::new(self.new_stub(name))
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
        let mut team = team.start().await.map_err(invalid)?;
        for name in self.agent_names() {
            let Some(agent) = team.agents.iter_mut().find(|agent| agent.name() == name) else {
                let role = self.script.roles.iter().find(|role| &*role.agent == name);
                let place = role.and_then(|role| role.place.clone());
                return Err(self.mistake(place, format!("the team has no agent `{name}`")));
            };
            for call in self.script.calls_of(name) {
                self.check_call(agent, call)
                    .map_err(|problem| self.mistake(call.place.clone(), problem))?;
            }
        }
        Ok(team)
    }

    /// Checks that `agent` can make `call`, and gives it a stub if the tool is an MCP server's.
    fn check_call(&self, agent: &mut Agent, call: &ScriptedCall) -> Result<(), String> {
        let (name, tool) = (agent.name(), &*call.tool);
        let has = |tool: &str| agent.tool_names().any(|own| own == tool);
        match call.helper.as_deref() {
            Some(helper) if agent.helper_names().all(|own| own != helper) => {
                Err(format!("the team lacks `{helper}` as a helper of `{name}`"))
            }
            Some(_) if !call.names_helper && agent.helper_names().count() > 1 => Err(format!(
                "`{name}` has several helpers, so `delegate` needs the argument `agent`"
            )),
            _ if is_built_in(tool) || has(tool) => Ok(()),
            // An MCP server's name grants tools that only the running server could list.
            _ if tool.split_once("__").is_some_and(|(server, _)| has(server)) => {
                *agent = agent.clone().tools([self.stub(tool)]);
                Ok(())
            }
            _ => Err(format!("the team lacks `{tool}` as a tool of `{name}`")),
        }
    }

    pub(crate) fn agent_names(&self) -> BTreeSet<&str> {
        self.script.roles.iter().map(|role| &*role.agent).chain([self.root()]).collect()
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
