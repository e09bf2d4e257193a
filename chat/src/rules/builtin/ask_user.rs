//! `ask_user`: the model asks the person a question, and waits for the answer.

use serde::Deserialize;
use serde_json::json;

use super::{AgentFacts, Builtin, Timing, arguments, parameters};
use crate::rules::Rules;
use crate::tree::{ChatIndex, ROOT};
use crate::{RequestKind, Text, ToolCall, ToolSpec};

pub(super) struct AskUser;

#[derive(Deserialize)]
struct Arguments {
    question: Text,
    options: Option<Vec<Text>>,
}

impl Builtin for AskUser {
    fn name(&self) -> &'static str {
        "ask_user"
    }

    fn spec(&self, agent: &AgentFacts<'_>) -> Option<ToolSpec> {
        let properties = json!({
            "question": { "type": "string" },
            "options": { "type": "array", "items": { "type": "string" } },
        });
        let description = "Ask the user a question and wait for the answer.";
        agent
            .asks_user
            .then(|| ToolSpec::new(self.name(), description, parameters("question", properties)))
    }

    fn start(&self, rules: &mut Rules<'_>, at: ChatIndex, call: &ToolCall) -> Result<(), String> {
        if at != ROOT {
            return Err("A helper cannot ask the user; report your question to your caller.".into());
        }
        if !rules.profile(at).is_ok_and(|agent| agent.asks_user) {
            return Err(rules.unknown_tool(at, self.name()));
        }
        if rules.state(at).opening.unattended {
            return Err(
                "Nobody can answer in this unattended chat; use your best judgement.".into()
            );
        }
        let Arguments { question, options } = arguments(call)?;
        if question.trim().is_empty() {
            return Err("The question is empty.".into());
        }
        let kind = RequestKind::Question { question, options: options.unwrap_or_default() };
        rules.open_request(at, rules.request(at, call.id, kind), true);
        Ok(())
    }

    fn timing(&self) -> Timing {
        Timing::AtOnce
    }
}
