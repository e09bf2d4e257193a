//! What the rules are told of the team and of the moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Access, Error, ErrorKind, File, Limits, Text, ToolTraits};

/// The team, as far as the rules need to know it.
#[derive(Clone, Default)]
pub struct Roster {
    /// The agents, by name.
    pub agents: BTreeMap<Text, Profile>,
    /// The models that `/model` offers.
    pub models: Vec<ModelFacts>,
    /// The limits.
    pub limits: Limits,
    /// Whether the host wants to see every call before it runs.
    pub prechecks_calls: bool,
    /// Whether the host wants to hear of requests and ended turns.
    pub notifies: bool,
    /// Whether the team plays a load test, whose chats no other team may go on with.
    pub load_test: bool,
}

impl Roster {
    pub(crate) fn agent(&self, name: &str) -> Result<&Profile, Error> {
        self.agents.get(name).ok_or_else(|| {
            let known = self.agents.keys().cloned().collect::<Vec<_>>().join(", ");
            ErrorKind::Invalid.because(format!("The team has no agent {name:?}; it has {known}."))
        })
    }
}

/// One agent.
#[derive(Clone, Default)]
pub struct Profile {
    /// Its own model.
    pub model: ModelFacts,
    /// The most that it may do.
    pub ceiling: Option<Access>,
    /// Replaces the default planning guidance.
    pub plan_guidance: Option<Text>,
    /// Its tools, the built-in ones aside.
    pub tools: BTreeMap<Text, ToolTraits>,
    /// The agents that it can delegate to.
    pub helpers: Vec<Text>,
    /// Whether it has `ask_user`.
    pub asks_user: bool,
}

type CheckFile = dyn Fn(&File) -> Result<(), String> + Send + Sync;

/// One model.
#[derive(Clone, Default)]
pub struct ModelFacts {
    /// Its name.
    pub name: Text,
    /// The tokens that it can read at once, if that is known.
    pub window: Option<u64>,
    /// Says why it cannot take a file. Without this it takes any.
    pub check_file: Option<Arc<CheckFile>>,
}

/// The world at the moment of one action or input.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// The team.
    pub roster: &'a Roster,
    /// The time, in Unix milliseconds.
    pub now_ms: u64,
    /// Whether the runtime is shutting down, so that no new job may start.
    pub draining: bool,
    /// Why a message may not start a turn, if too many chats are running.
    pub at_capacity: Option<&'a str>,
}
