//! What the people and the agents of a load test do.

mod built_in;
mod span;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use oda::{Agent, Limits, SharedModel, Text, Tool};
use serde::Deserialize;

use crate::model::{Behaviour, Performer};
use crate::script::{DELEGATE, Script, is_built_in};
use crate::stub::{Canned, Stub};

pub use span::Span;

/// What each simulated person writes and decides, and what the agents do in answer.
#[derive(Debug, Clone)]
#[must_use]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) is_built_in: bool,
    /// The agent that chats open with, if not the main one.
    pub(crate) agent: Option<Text>,
    pub(crate) messages: Vec<Text>,
    /// What a chat's last reply must be.
    pub(crate) answer: Option<Text>,
    /// Whether every chat is taken to its review before any is decided.
    pub(crate) parks: bool,
    /// The steps that a turn needs, if the default limits are too low.
    pub(crate) turn_steps: Option<u64>,
    pub(crate) think: Span,
    pub(crate) reviewers: Reviewers,
    pub(crate) script: Arc<Script>,
    pub(crate) tools: BTreeMap<Text, Canned>,
    pub(crate) behaviour: Behaviour,
    pub(crate) seed: u64,
}

/// How people meet a request. The four numbers weigh what becomes of a review.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reviewers {
    pub(crate) approve: Option<u16>,
    pub(crate) keep_planning: u16,
    pub(crate) close: u16,
    pub(crate) walk_away: u16,
    pub(crate) think: Option<Span>,
    pub(crate) feedback: Text,
    pub(crate) answer: Text,
}

impl Default for Reviewers {
    fn default() -> Self {
        Self {
            approve: None,
            keep_planning: 0,
            close: 0,
            walk_away: 0,
            think: None,
            feedback: "Make it shorter.".into(),
            answer: "Yes.".into(),
        }
    }
}

impl Reviewers {
    /// Approve, keep planning, close, walk away. Approval takes what the others leave of 100.
    pub(crate) fn weights(&self) -> [u32; 4] {
        let [keep, close, leave] = [self.keep_planning, self.close, self.walk_away].map(u32::from);
        let approve = self.approve.map_or(100u32.saturating_sub(keep + close + leave), u32::from);
        [approve, keep, close, leave]
    }
}

impl Scenario {
    /// Sets the seed of every draw: think times, decisions, and the model's latency and faults.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Sets how long a person waits before each further message and each decision.
    pub fn think(mut self, think: impl Into<Span>) -> Self {
        (self.think, self.reviewers.think) = (think.into(), None);
        self
    }

    /// Stops checking the words of a chat's last reply, for a model that follows no script.
    pub fn real_model(mut self) -> Self {
        (self.answer, self.is_built_in) = (None, false);
        self
    }

    /// Whether it says what the agents do. If not, it needs a real model.
    pub fn is_scripted(&self) -> bool {
        !self.script.parts.is_empty()
    }

    /// The scripted model's speed and faults, to change before the model is made.
    pub fn behaviour_mut(&mut self) -> &mut Behaviour {
        &mut self.behaviour
    }

    /// The scripted model, which plays every agent.
    pub fn model(&self) -> SharedModel {
        SharedModel::new(Performer::new(self))
    }

    /// A stand-in for the tool called `name`. It does nothing, and gives the scenario's result.
    pub fn stub(&self, name: &str) -> Arc<dyn Tool> {
        Arc::new(Stub::new(name, self.tools.get(name).cloned().unwrap_or_default()))
    }

    /// The least team that can play it: each scripted agent on `model`, with stubs for its tools.
    pub fn agents(&self, model: impl Into<SharedModel>) -> Vec<Agent> {
        let model = model.into();
        let agent = |name: &str| {
            let mut agent = Agent::new(name, model.clone()).instructions(INSTRUCTIONS).public();
            agent = agent.tools(self.tools_of(name).into_iter().map(|tool| self.stub(tool)));
            agent = self.helpers_of(name).into_iter().fold(agent, Agent::helper_named);
            if self.asks_user(name) { agent.asks_user() } else { agent }
        };
        self.agent_names().into_iter().map(agent).collect()
    }

    /// `limits`, with room for as many steps as one of its turns takes.
    pub fn limits(&self, mut limits: Limits) -> Limits {
        if let Some(steps) = self.turn_steps {
            limits.turn_steps = limits.turn_steps.max(steps);
            limits.tree_steps = limits.tree_steps.max(steps);
        }
        limits
    }

    pub(crate) fn root(&self) -> &str {
        self.agent.as_deref().unwrap_or(MAIN)
    }

    pub(crate) fn agent_names(&self) -> BTreeSet<&str> {
        self.script.parts.iter().map(|part| &*part.agent).chain([self.root()]).collect()
    }

    /// The tools that `agent` calls, but for those that the runtime carries out itself.
    pub(crate) fn tools_of(&self, agent: &str) -> BTreeSet<&str> {
        self.script.calls_of(agent).map(|call| &*call.tool).filter(|t| !is_built_in(t)).collect()
    }

    pub(crate) fn helpers_of(&self, agent: &str) -> BTreeSet<&str> {
        let delegations = self.script.calls_of(agent).filter(|call| &*call.tool == DELEGATE);
        delegations.filter_map(|call| call.helper.as_deref()).collect()
    }

    pub(crate) fn asks_user(&self, agent: &str) -> bool {
        self.script.calls_of(agent).any(|call| &*call.tool == "ask_user")
    }
}

const MAIN: &str = "main";
pub(crate) const INSTRUCTIONS: &str = "You are a careful assistant.";
