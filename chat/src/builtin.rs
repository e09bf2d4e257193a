//! The tools that the rules carry out themselves.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Text, ToolCall, ToolSpec};

pub(crate) const EXIT_PLAN_MODE: &str = "exit_plan_mode";
pub(crate) const ASK_USER: &str = "ask_user";
pub(crate) const DELEGATE: &str = "delegate";
pub(crate) const MANAGE_HELPERS: &str = "manage_helpers";

/// The tool that pages through an output too long to show at once. The runtime provides it.
pub const READ_OUTPUT: &str = "read_output";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Plan {
    pub(crate) plan: Text,
}

#[derive(Deserialize)]
pub(crate) struct Question {
    pub(crate) question: Text,
    pub(crate) options: Option<Vec<Text>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Delegation {
    pub(crate) task: Text,
    pub(crate) agent: Option<Text>,
    pub(crate) background: Option<bool>,
    pub(crate) with_history: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Management {
    pub(crate) action: HelperAction,
    pub(crate) helper: Option<String>,
    pub(crate) message: Option<Text>,
    pub(crate) background: Option<bool>,
}

#[derive(Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HelperAction {
    List,
    Wait,
    Message,
    Stop,
}

pub(crate) fn arguments<A: DeserializeOwned>(call: &ToolCall) -> Result<A, String> {
    serde_json::from_str(&call.arguments).map_err(|error| {
        format!("The arguments do not fit {}: {error}. Mend them and call again.", call.name)
    })
}

/// Says why a host or a client may not give a tool this name.
pub fn check_tool_name(name: &str) -> Result<(), String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if [EXIT_PLAN_MODE, ASK_USER, DELEGATE, MANAGE_HELPERS, READ_OUTPUT].contains(&name) {
        Err(format!("The tool name {name} is taken by a built-in tool."))
    } else if !(1..=64).contains(&name.len()) || !name.bytes().all(plain) {
        Err(format!("The tool name {name:?} must be 1 to 64 letters, digits, _ or -."))
    } else {
        Ok(())
    }
}

fn spec(name: &str, description: impl Into<Text>, required: &str, properties: Value) -> ToolSpec {
    let parameters = json!({ "type": "object", "properties": properties, "required": [required] });
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// The built-in tools of an agent with these helpers, each a name and a description.
pub fn builtin_tools(helpers: &[(&str, &str)], asks_user: bool) -> Vec<ToolSpec> {
    let mut tools = vec![spec(
        EXIT_PLAN_MODE,
        "In plan mode only: present your finished plan for the user's review.",
        "plan",
        json!({ "plan": { "type": "string", "description": "Markdown that starts with a heading." } }),
    )];
    if asks_user {
        tools.push(spec(
            ASK_USER,
            "Ask the user a question and wait for the answer.",
            "question",
            json!({
                "question": { "type": "string" },
                "options": { "type": "array", "items": { "type": "string" } },
            }),
        ));
    }
    if !helpers.is_empty() {
        tools.extend(helper_tools(helpers));
    }
    tools
}

fn helper_tools(helpers: &[(&str, &str)]) -> [ToolSpec; 2] {
    let names: Vec<_> = helpers.iter().map(|(name, _)| name).collect();
    let described: String = helpers
        .iter()
        .filter(|(_, description)| !description.is_empty())
        .map(|(name, description)| format!("\n- {name}: {description}"))
        .collect();
    let background =
        json!({ "type": "boolean", "description": "Go on now; the report comes later." });
    let delegate = spec(
        DELEGATE,
        format!(
            "Hand a task to a helper and get its report. Several calls run at once.{described}"
        ),
        "task",
        json!({
            "task": { "type": "string", "description": "All that the helper needs to know." },
            "agent": { "type": "string", "enum": names },
            "background": background,
            "with_history": { "type": "boolean", "description": "Also show it this conversation." },
        }),
    );
    let manage = spec(
        MANAGE_HELPERS,
        "List, wait for, message or stop your helpers. A message continues one that has finished.",
        "action",
        json!({
            "action": { "type": "string", "enum": ["list", "wait", "message", "stop"] },
            "helper": { "type": "string", "description": "Its name, such as h3." },
            "message": { "type": "string" },
            "background": background,
        }),
    );
    [delegate, manage]
}
