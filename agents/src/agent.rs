//! An agent: a model, its instructions, its tools and its helpers.

use std::sync::Arc;

use oda_chat::{Access, Text};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::ChatInfo;
use crate::model::SharedModel;
use crate::tool::{Tool, schema_of};

/// Describes one member of a team.
#[derive(Clone, derive_more::Debug)]
#[must_use]
pub struct Agent(#[debug("{:?}", self.name())] Arc<AgentDefinition>);

/// Everything that was said of an [`Agent`], for the runtime to read.
#[derive(Clone)]
pub struct AgentDefinition {
    /// Its name, unique in the team.
    pub name: Text,
    /// What a calling model reads of it.
    pub description: Text,
    /// The model that its chats start with.
    pub model: SharedModel,
    /// Its system prompt.
    pub instructions: Instructions,
    /// Replaces the default planning guidance.
    pub plan_guidance: Option<Text>,
    /// Its tools.
    pub tools: Vec<Arc<dyn Tool>>,
    /// The names of the agents that it can delegate to.
    pub helpers: Vec<Text>,
    /// The agents that joined the team as its helpers.
    pub nested: Vec<Agent>,
    /// The most that its chats may do.
    pub access: Option<Access>,
    /// The shape of its final answer.
    pub answer: Option<AnswerFormat>,
    /// Whether users of a server may open chats with it.
    pub public: bool,
    /// Whether it has `ask_user`.
    pub asks_user: bool,
}

/// A system prompt.
#[derive(Clone)]
pub enum Instructions {
    /// The same for every chat.
    Fixed(Text),
    /// Worked out each time that a chat is loaded.
    Computed(Arc<dyn Fn(&ChatInfo) -> String + Send + Sync>),
}

type Check = dyn Fn(&str) -> Result<(), String> + Send + Sync;

/// The JSON that an agent must answer in.
#[derive(Clone)]
pub struct AnswerFormat {
    /// The schema that the model is shown.
    pub schema: serde_json::Value,
    pub(crate) check: Arc<Check>,
}

impl AnswerFormat {
    /// The JSON in `answer`, without any Markdown fence around it, or what is wrong with it.
    pub fn check<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        let answer = answer.trim();
        let fenced = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        let json = fenced.map_or(answer, |inner| inner.trim_start_matches("json").trim());
        (self.check)(json).map(|()| json)
    }
}

impl Agent {
    /// An agent with no instructions, tools or helpers yet.
    pub fn new(name: impl Into<Text>, model: impl Into<SharedModel>) -> Self {
        Self(Arc::new(AgentDefinition {
            name: name.into(),
            description: Text::default(),
            model: model.into(),
            instructions: Instructions::Fixed(Text::default()),
            plan_guidance: None,
            tools: Vec::new(),
            helpers: Vec::new(),
            nested: Vec::new(),
            access: None,
            answer: None,
            public: false,
            asks_user: false,
        }))
    }

    /// Says what it is good for, to the models that can delegate to it.
    pub fn description(mut self, description: impl Into<Text>) -> Self {
        self.edit().description = description.into();
        self
    }

    /// Sets its system prompt.
    pub fn instructions(mut self, instructions: impl Into<Text>) -> Self {
        self.edit().instructions = Instructions::Fixed(instructions.into());
        self
    }

    /// Works its system prompt out for each chat.
    pub fn instructions_with(
        mut self,
        compute: impl Fn(&ChatInfo) -> String + Send + Sync + 'static,
    ) -> Self {
        self.edit().instructions = Instructions::Computed(Arc::new(compute));
        self
    }

    /// Replaces what it is told on entering plan mode.
    pub fn plan_guidance(mut self, guidance: impl Into<Text>) -> Self {
        self.edit().plan_guidance = Some(guidance.into());
        self
    }

    /// Gives it a tool.
    pub fn tool(self, tool: impl Tool) -> Self {
        self.tools([Arc::new(tool) as Arc<dyn Tool>])
    }

    /// Gives it several tools, such as the workspace's or an MCP server's.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Arc<dyn Tool>>) -> Self {
        self.edit().tools.extend(tools);
        self
    }

    /// Gives it `ask_user`, with which it asks its person a question and waits for the answer.
    pub fn asks_user(mut self) -> Self {
        self.edit().asks_user = true;
        self
    }

    /// Adds `helper` to the team and lets this agent delegate to it.
    pub fn helper(mut self, helper: Agent) -> Self {
        self.edit().helpers.push(helper.0.name.clone());
        self.edit().nested.push(helper);
        self
    }

    /// Lets it delegate to an agent that joins the team elsewhere, or to itself.
    pub fn helper_named(mut self, name: impl Into<Text>) -> Self {
        self.edit().helpers.push(name.into());
        self
    }

    /// Sets the most that its chats may do. Without it a chat gets [`Access::Ask`], and a helper
    /// gets what its caller has.
    pub fn access(mut self, ceiling: Access) -> Self {
        self.edit().access = Some(ceiling);
        self
    }

    /// Makes its final answer the JSON of a `T`. A wrong answer is sent back to it.
    pub fn answers<T: JsonSchema + DeserializeOwned>(self) -> Self {
        let check =
            |json: &str| serde_json::from_str::<T>(json).map(drop).map_err(|e| e.to_string());
        self.answers_in(schema_of::<T>(), check)
    }

    /// Like [`Agent::answers`], with a JSON Schema to show the model, and a `check` that says what
    /// is wrong with an answer's JSON.
    pub fn answers_in(
        mut self,
        schema: serde_json::Value,
        check: impl Fn(&str) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.edit().answer = Some(AnswerFormat { schema, check: Arc::new(check) });
        self
    }

    /// Lets users of a server open chats with it. They always can with the main agent.
    pub fn public(mut self) -> Self {
        self.edit().public = true;
        self
    }

    pub(crate) fn edit(&mut self) -> &mut AgentDefinition {
        Arc::make_mut(&mut self.0)
    }

    /// Its name, unique in the team.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The names of the tools that it was given.
    pub fn tool_names(&self) -> impl Iterator<Item = &str> {
        self.0.tools.iter().map(|tool| &*tool.spec().name)
    }

    /// The names of the agents that it can delegate to.
    pub fn helper_names(&self) -> impl Iterator<Item = &str> {
        self.0.helpers.iter().map(|name| &**name)
    }
}

/// What was said of `agent`. Clones of one agent give the same reference.
pub fn definition(agent: &Agent) -> &AgentDefinition {
    &agent.0
}
