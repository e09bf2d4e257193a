//! `delegate`: the model starts a helper.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::{AgentFacts, Builtin, arguments, parameters};
use crate::rules::Rules;
use crate::tree::ChatIndex;
use crate::{Event, Opening, State, Text, ToolCall, ToolSpec};

/// The description of the `background` argument.
pub(super) const BACKGROUND: &str = "Go on now; the report comes later.";

pub(super) struct Delegate;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    task: Text,
    agent: Option<Text>,
    background: Option<bool>,
    with_history: Option<bool>,
}

impl Builtin for Delegate {
    fn name(&self) -> &'static str {
        "delegate"
    }

    fn spec(&self, agent: &AgentFacts<'_>) -> Option<ToolSpec> {
        let mut description =
            "Hand a task to a helper and get its report. Several calls run at once.".to_owned();
        for (name, about) in agent.helpers.iter().filter(|(_, about)| !about.is_empty()) {
            description += &format!("\n- {name}: {about}");
        }
        let names: Vec<_> = agent.helpers.iter().map(|(name, _)| name).collect();
        let properties = json!({
            "task": { "type": "string", "description": "All that the helper needs to know." },
            "agent": { "type": "string", "enum": names },
            "background": { "type": "boolean", "description": BACKGROUND },
            "with_history": { "type": "boolean", "description": "Also show it this conversation." },
        });
        (!names.is_empty())
            .then(|| ToolSpec::new(self.name(), description, parameters("task", properties)))
    }

    fn start(&self, rules: &mut Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<(), String> {
        let Arguments { task, agent, background, with_history } = arguments(call)?;
        let known = &rules.profile(at).map_err(|error| error.to_string())?.helpers;
        let agent = match (agent.filter(|name| !name.is_empty()), known.as_slice()) {
            (_, []) => return Err("You have no helpers; do the work yourself.".into()),
            (Some(name), _) if known.contains(&name) => name,
            (None, [only]) => only.clone(),
            (Some(name), _) => {
                return Err(format!(
                    "There is no helper {name:?}. Set agent to one of: {}.",
                    known.join(", ")
                ));
            }
            (None, _) => return Err(format!("Set agent to one of: {}.", known.join(", "))),
        };
        if task.trim().is_empty() {
            return Err("The task is empty; say what the helper should do.".into());
        }
        rules.check_helper_limits(at)?;

        let caller = rules.state(at);
        let opening = Opening {
            agent,
            access: rules.tree.access(at, rules.env.roster),
            caller: Some(caller.id),
            ..Opening::clone(&caller.opening)
        };
        // The last entry is the reply that makes this call, whose results are not there yet.
        let history = with_history
            .filter(|&wanted| wanted)
            .map(|_| caller.history.entries()[..caller.history.len() - 1].to_vec());
        let state = State::new(caller.id.child(call.id));
        let helper = rules.tree.add_helper(state);
        rules.emit(helper, Event::Opened(Arc::new(opening)));
        if let Some(history) = history {
            rules.emit(helper, Event::HistoryCopied { history: history.into() });
        }
        rules.assign_work(at, helper, call.id, task, background.unwrap_or(false));
        Ok(())
    }
}
