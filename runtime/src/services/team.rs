//! The team: checked once at start-up, and arranged for the rules and for jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use oda_agents::internal::{AgentDefinition, Instructions, Setup, definition};
use oda_agents::model::SharedModel;
use oda_agents::tool::Tool;
use oda_agents::{Agent, ChatInfo};
use oda_chat::{
    Limits, ModelFacts, Profile, Roster, Text, ToolSpec, builtin_tools, check_tool_name,
};
use serde_json::Value;

use crate::{Error, ErrorKind};

/// An agent, ready to run.
pub(crate) struct Member {
    pub(crate) agent: AgentDefinition,
    pub(crate) tools: BTreeMap<Text, Arc<dyn Tool>>,
    /// With no instructions if they are computed for each chat.
    pub(crate) setup: Arc<Setup>,
}

pub(crate) struct Members {
    pub(crate) main: Text,
    pub(crate) by_name: BTreeMap<Text, Arc<Member>>,
    pub(crate) models: Vec<SharedModel>,
}

fn wrong(message: String) -> Error {
    ErrorKind::Config.because(message)
}

/// Whether the types that `schema` names leave room for a JSON object.
fn admits_an_object(schema: &Value) -> bool {
    let by_type = match &schema["type"] {
        Value::String(kind) => kind == "object",
        Value::Array(kinds) => kinds.iter().any(|kind| kind == "object"),
        _ => true,
    };
    let mut choices = ["oneOf", "anyOf"].into_iter().filter_map(|key| schema[key].as_array());
    by_type && choices.all(|choices| choices.iter().any(admits_an_object))
}

fn system_prompt(agent: &AgentDefinition, instructions: &str) -> String {
    match &agent.answer {
        Some(format) => {
            let demand = "Give your final answer as JSON alone, matching this schema:";
            format!("{instructions}\n\n{demand} {}", format.schema).trim_start().to_owned()
        }
        None => instructions.to_owned(),
    }
}

fn facts(model: &SharedModel) -> ModelFacts {
    let (name, window, model) = (model.name().into(), model.window(), model.clone());
    ModelFacts { name, window, check_file: Some(Arc::new(move |file| model.check_file(file))) }
}

impl Member {
    fn new(
        agent: &AgentDefinition,
        team: &[&AgentDefinition],
        pager: &Arc<dyn Tool>,
    ) -> Result<Self, Error> {
        let describe = |name: &Text| match team.iter().find(|other| other.name == *name) {
            Some(helper) => Ok((&*helper.name, &*helper.description)),
            None => Err(wrong(format!(
                "The agent {} lists the helper {name}, which is not in the team.",
                agent.name
            ))),
        };
        let helpers = agent.helpers.iter().map(describe).collect::<Result<Vec<_>, _>>()?;
        let mut specs = builtin_tools(&helpers, agent.asks_user);
        let mut tools = BTreeMap::new();
        for tool in &agent.tools {
            let name = &tool.spec().name;
            check_tool_name(name).map_err(wrong)?;
            if !admits_an_object(&tool.spec().parameters) {
                return Err(wrong(format!(
                    "The tool {name} could never be called, because a model's arguments are a \
                     JSON object. Have it take a struct with named fields, or () for nothing."
                )));
            }
            if tools.insert(name.clone(), tool.clone()).is_some() {
                return Err(wrong(format!("The agent {} has two tools named {name}.", agent.name)));
            }
            specs.push(tool.spec().clone());
        }
        if !tools.is_empty() || !helpers.is_empty() {
            specs.push(pager.spec().clone());
        }
        tools.insert(pager.spec().name.clone(), pager.clone());
        let instructions = match &agent.instructions {
            Instructions::Fixed(text) => text,
            Instructions::Computed(_) => "",
        };
        let setup = Arc::new(Setup::new(system_prompt(agent, instructions), specs));
        Ok(Self { agent: agent.clone(), tools, setup })
    }

    /// Whether every chat with no declared tools has [`Member::setup`] as it stands.
    pub(crate) fn has_fixed_setup(&self) -> bool {
        matches!(self.agent.instructions, Instructions::Fixed(_))
    }

    /// The setup of one chat. This may run the host's code.
    pub(crate) fn setup_for(&self, chat: &ChatInfo, declared: &[ToolSpec]) -> Setup {
        let instructions = match &self.agent.instructions {
            Instructions::Fixed(_) => self.setup.instructions().to_owned(),
            Instructions::Computed(compute) => system_prompt(&self.agent, &compute(chat)),
        };
        Setup::new(instructions, [self.setup.tools(), declared].concat())
    }
}

impl Members {
    /// `pager` is `read_output`, which every agent has.
    pub(crate) fn new(
        agents: &[Agent],
        mut models: Vec<SharedModel>,
        pager: &Arc<dyn Tool>,
    ) -> Result<Self, Error> {
        let mut team: Vec<&AgentDefinition> = Vec::new();
        let mut unread: std::collections::VecDeque<_> = agents.iter().map(definition).collect();
        while let Some(agent) = unread.pop_front() {
            unread.extend(agent.nested.iter().map(definition));
            match team.iter().find(|known| known.name == agent.name) {
                Some(&known) if std::ptr::eq(known, agent) => {}
                Some(_) => {
                    return Err(wrong(format!("Two different agents are named {}.", agent.name)));
                }
                None => team.push(agent),
            }
        }
        let main = team.iter().find(|agent| &*agent.name == "main").or(team.first());
        let main =
            main.ok_or_else(|| wrong("The runtime has no agent; give the builder one.".into()))?;
        let mut by_name = BTreeMap::new();
        for agent in &team {
            by_name.insert(agent.name.clone(), Arc::new(Member::new(agent, &team, pager)?));
            if !models.iter().any(|model| model.name() == agent.model.name()) {
                models.push(agent.model.clone());
            }
        }
        Ok(Self { main: main.name.clone(), by_name, models })
    }

    pub(crate) fn roster(&self, limits: Limits) -> Roster {
        let profile = |Member { agent, tools, .. }: &Member| Profile {
            model: facts(&agent.model),
            ceiling: agent.access,
            plan_guidance: agent.plan_guidance.clone(),
            tools: tools.iter().map(|(name, tool)| (name.clone(), tool.traits())).collect(),
            helpers: agent.helpers.clone(),
            asks_user: agent.asks_user,
        };
        Roster {
            agents: self
                .by_name
                .iter()
                .map(|(name, member)| (name.clone(), profile(member)))
                .collect(),
            models: self.models.iter().map(facts).collect(),
            limits,
            ..Roster::default()
        }
    }
}
