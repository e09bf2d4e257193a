//! The team for when there is no team file.

use oda_chat::Access;

use super::ModelSpec;
use super::file::{ASK_USER, AgentEntry, MAIN, Name, TeamFile, unplaced};
use crate::workspace;

const HELPER: &str = "helper";
const HELPER_DESCRIPTION: &str = "Does one self-contained task, such as finding something out or \
    making one change, and reports back.";
const MAIN_INSTRUCTIONS: &str = "You are Oda, an assistant that gets tasks done. Be brief and \
    exact, and say plainly what you did and what you did not. Do small things yourself. Delegate \
    a large, self-contained part of a task, and tell the helper all that it needs to know.";
const HELPER_INSTRUCTIONS: &str = "You help another agent with one task. Do that task and no \
    more. Your last message is your report, and all that the other agent sees: give what you \
    found or changed, and what you could not do.";
const IN_WORKSPACE: &str = " You work in a folder, the workspace, and paths are relative to it. \
    Read a file before you change it, and check a change when you can.";

/// How to set up the [built-in team](super::Team::built_in).
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct BuiltIn {
    workspace_tools: bool,
    access: Access,
}

impl BuiltIn {
    /// Says whether both agents get the workspace tools. By default they do not.
    pub fn workspace_tools(mut self, granted: bool) -> Self {
        self.workspace_tools = granted;
        self
    }

    /// Sets the most that its chats may do. The default is [`Access::Ask`].
    pub fn access(mut self, ceiling: Access) -> Self {
        self.access = ceiling;
        self
    }
}

pub(super) fn file(model: ModelSpec, options: BuiltIn) -> TeamFile {
    let ModelSpec { name: model, entry } = model;
    let tools = if options.workspace_tools { workspace::tools() } else { Vec::new() };
    let tools: Vec<Name> = tools.iter().map(|tool| unplaced(&*tool.spec().name)).collect();
    let place = if options.workspace_tools { IN_WORKSPACE } else { "" };
    let agent = |instructions: &str| AgentEntry {
        model: model.clone(),
        description: String::new(),
        instructions: format!("{instructions}{place}"),
        plan_guidance: None,
        tools: tools.clone(),
        helpers: Vec::new(),
        access: None,
        public: false,
        answer_schema: None,
    };
    let mut main = agent(MAIN_INSTRUCTIONS);
    main.tools.push(unplaced(ASK_USER));
    main.helpers.push(unplaced(HELPER));
    main.access = Some(options.access);
    let mut helper = agent(HELPER_INSTRUCTIONS);
    helper.description = HELPER_DESCRIPTION.to_owned();

    let agents = [(unplaced(MAIN), main), (unplaced(HELPER), helper)].into();
    TeamFile { models: [(model, entry)].into(), agents, ..TeamFile::default() }
}
