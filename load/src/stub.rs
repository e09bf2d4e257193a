//! Tools that do nothing.

use oda::tool::parse_arguments;
use oda::{
    Asks, Text, Tool, ToolContext, ToolError, ToolKind, ToolOutput, ToolSpec, ToolTraits,
    async_trait,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Span;
use crate::model::generator;

/// What a stub is like.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Canned {
    pub(crate) result: Text,
    pub(crate) latency: Span,
    pub(crate) asks: bool,
    pub(crate) read_only: bool,
    pub(crate) description: Text,
    /// The one string argument that it needs. Without one, it takes any.
    #[serde(skip)]
    pub(crate) argument: Option<&'static str>,
}

impl Default for Canned {
    fn default() -> Self {
        Self {
            result: "Done.".into(),
            latency: Span::default(),
            asks: false,
            read_only: false,
            description: "Does what its name says.".into(),
            argument: None,
        }
    }
}

pub(crate) struct Stub {
    spec: ToolSpec,
    canned: Canned,
}

impl Stub {
    pub(crate) fn new(name: &str, canned: Canned) -> Self {
        let parameters = match canned.argument {
            Some(name) => json!({
                "type": "object", "properties": { name: { "type": "string" } }, "required": [name],
            }),
            None => json!({ "type": "object" }),
        };
        let description = canned.description.clone();
        Self { spec: ToolSpec { name: name.into(), description, parameters }, canned }
    }
}

#[async_trait]
impl Tool for Stub {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        ToolTraits {
            kind: if self.canned.read_only { ToolKind::Read } else { ToolKind::Write },
            asks: if self.canned.asks { Asks::Always } else { Asks::Never },
            idempotent: false,
        }
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        let Canned { argument, latency, result, .. } = &self.canned;
        if let Some(name) = argument
            && !parse_arguments::<Value>(arguments)?[name].is_string()
        {
            return Err(ToolError::new(format!("The argument {name} must be a string.")));
        }
        if !latency.is_zero() {
            let mut random = generator(context.call.chat.parts().0 as u64, context.call.call.0);
            tokio::time::sleep(latency.draw(&mut random)).await;
        }
        Ok(ToolOutput::text(result.clone()))
    }
}
