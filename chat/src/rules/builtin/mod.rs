//! The tools that the rules carry out themselves. Each is a file here, and a line in [`BUILTINS`].

mod ask_user;
mod delegate;
mod exit_plan_mode;
mod manage_helpers;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) use exit_plan_mode::NAME as EXIT_PLAN_MODE;

use super::Rules;
use super::replies::explain_malformed;
use crate::tree::ChatIndex;
use crate::{Profile, Text, ToolCall, ToolSpec};

/// In the order in which a model is told of them.
const BUILTINS: &[&dyn Builtin] = &[
    &exit_plan_mode::ExitPlanMode,
    &ask_user::AskUser,
    &delegate::Delegate,
    &manage_helpers::ManageHelpers,
];

/// The tool that pages through an output too long to show at once. The runtime provides it.
pub const READ_OUTPUT: &str = "read_output";

/// A tool that the rules carry out. An error from it becomes the call's result.
pub(super) trait Builtin {
    fn name(&self) -> &'static str;

    /// What the model of `agent` is told of it, unless that agent is not offered it.
    fn spec(&self, agent: &AgentFacts<'_>) -> Option<ToolSpec>;

    /// Begins a call. It must finish the call, or emit an event that makes it wait. If it does
    /// neither, it is called again whenever the chat is woken.
    fn start(&self, rules: &mut Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<(), String>;

    /// Looks again at a call for which it emitted `CallStarted`, whenever the chat is woken.
    fn resume(&self, _: &mut Rules<'_>, _: ChatIndex, _: &ToolCall) -> Result<(), String> {
        Ok(())
    }

    fn timing(&self) -> Timing {
        Timing::InOrder
    }

    /// Whether the call must wait for the review of a plan that came before it in its reply. One
    /// that starts at once never waits.
    fn may_lead_to_change(&self, _: &ToolCall) -> bool {
        self.timing() == Timing::InOrder
    }
}

/// When a built-in's call starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timing {
    /// As soon as the reply arrives.
    AtOnce,
    /// Like a read: after the changes before it in the reply, and before those after it.
    InOrder,
}

/// What decides which built-ins an agent is offered.
pub(super) struct AgentFacts<'a> {
    /// Each helper's name and description.
    helpers: &'a [(&'a str, &'a str)],
    asks_user: bool,
}

pub(super) fn find(name: &str) -> Option<&'static dyn Builtin> {
    BUILTINS.iter().copied().find(|builtin| builtin.name() == name)
}

/// The built-in tools of an agent with these helpers, each a name and a description.
pub fn builtin_tools(helpers: &[(&str, &str)], asks_user: bool) -> Vec<ToolSpec> {
    let agent = AgentFacts { helpers, asks_user };
    BUILTINS.iter().filter_map(|builtin| builtin.spec(&agent)).collect()
}

pub(super) fn offered_names(agent: Option<&Profile>) -> Vec<Text> {
    let helpers: Vec<_> =
        agent.iter().flat_map(|agent| &agent.helpers).map(|name| (&**name, "")).collect();
    let offered = builtin_tools(&helpers, agent.is_some_and(|agent| agent.asks_user));
    offered.into_iter().map(|spec| spec.name).collect()
}

/// Says why a host or a client may not give a tool this name.
pub fn check_tool_name(name: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if find(name).is_some() || name == READ_OUTPUT {
        Err(format!("The tool name {name} is taken by a built-in tool."))
    } else if !(1..=64).contains(&name.len()) || !name.bytes().all(plain) {
        Err(format!("The tool name {name:?} must be 1 to 64 letters, digits, _ or -."))
    } else {
        Ok(())
    }
}

pub(super) fn arguments<A: DeserializeOwned>(call: &ToolCall) -> Result<A, String> {
    if call.malformed {
        return Err(explain_malformed(call));
    }
    serde_json::from_str(&call.arguments).map_err(|error| {
        format!("The arguments do not fit {}: {error}. Mend them and call again.", call.name)
    })
}

/// The schema of an object with `properties`, of which one is `required`.
fn parameters(required: &str, properties: Value) -> Value {
    json!({ "type": "object", "properties": properties, "required": [required] })
}
