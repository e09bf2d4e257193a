//! What the people and the agents of a load test do.

mod built_in;
mod file;
mod team;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use oda::team::TomlFile;
use oda::{Limits, SharedModel, Text};
use serde::Deserialize;

use crate::Span;
use crate::error::{Error, invalid};
use crate::mock::model::{Behaviour, MockModel};
use crate::mock::script::Script;
use crate::mock::stub::{Stub, StubSettings};
use crate::random::generator;

pub(crate) use team::INSTRUCTIONS;

const MAIN: &str = "main";

/// The words of `message` that go to the model: none for a command that starts no turn.
pub(crate) fn task_of(message: &str) -> Option<&str> {
    let message = message.trim();
    let Some(command) = oda::command_name(message) else { return Some(message) };
    let task = message.split_once(char::is_whitespace)?.1.trim();
    (command == "plan" && !task.eq_ignore_ascii_case("off")).then_some(task)
}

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
    pub(crate) tools: BTreeMap<Text, StubSettings>,
    pub(crate) behaviour: Behaviour,
    pub(crate) seed: u64,
    /// Its file, for errors to point into. A built-in scenario has an empty one.
    pub(crate) file: Arc<TomlFile>,
    /// A stub that the script never calls, and where it is declared.
    pub(crate) unused_stub: Option<(Text, Range<usize>)>,
    /// While it is set, the models made from this scenario inject no fault.
    pub(crate) is_warming_up: Arc<AtomicBool>,
}

/// How people answer requests. The four numbers are the weights of the answers to a review.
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
        (self.answer, self.unused_stub) = (None, None);
        self
    }

    /// Whether it is built in, and so is meant for the team of [`Scenario::agents`].
    #[doc(hidden)]
    pub fn has_own_team(&self) -> bool {
        self.is_built_in
    }

    /// Whether it says what the agents do. If not, it needs a real model.
    #[doc(hidden)]
    pub fn is_scripted(&self) -> bool {
        !self.script.roles.is_empty()
    }

    /// The scripted model's speed and faults, to change before the model is made.
    pub fn behaviour_mut(&mut self) -> &mut Behaviour {
        &mut self.behaviour
    }

    /// The scripted model, which plays every agent.
    pub fn model(&self) -> SharedModel {
        SharedModel::new(self.mock_model())
    }

    pub(crate) fn mock_model(&self) -> MockModel {
        MockModel {
            script: self.script.clone(),
            behaviour: self.behaviour,
            draws: generator(self.seed, u64::MAX).u64(..).into(),
            is_warming_up: self.is_warming_up.clone(),
        }
    }

    /// `limits`, with room for as many steps and tokens as one of its turns takes.
    pub fn limits(&self, mut limits: Limits) -> Limits {
        if let Some(steps) = self.turn_steps {
            limits.turn_steps = limits.turn_steps.max(steps);
            limits.tree_steps = limits.tree_steps.max(steps);
            limits.turn_tokens = u64::MAX;
        }
        limits
    }

    pub(crate) fn root(&self) -> &str {
        self.agent.as_deref().unwrap_or(MAIN)
    }

    pub(crate) fn new_stub(&self, tool: &str) -> Stub {
        Stub::new(tool, self.stub_settings(tool), !self.seed)
    }

    pub(crate) fn stub_settings(&self, tool: &str) -> StubSettings {
        self.tools.get(tool).cloned().unwrap_or_default()
    }

    /// Whether any of its messages is the command `/plan`.
    pub(crate) fn plans(&self) -> bool {
        self.messages.iter().any(|message| oda::command_name(message).as_deref() == Some("plan"))
    }

    pub(crate) fn mistake(&self, place: Option<Range<usize>>, problem: impl Display) -> Error {
        invalid(self.file.error(place, problem))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some((name, place)) = &self.unused_stub {
            return Err(self.mistake(Some(place.clone()), format!("no step calls `{name}`")));
        }
        self.behaviour.check().map_err(|why| invalid(format!("For the scripted model, {why}.")))
    }
}
