//! Tools that do nothing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oda::tool::parse_arguments;
use oda::{
    Asks, Text, Tool, ToolContext, ToolError, ToolKind, ToolOutput, ToolSpec, ToolTraits,
    async_trait,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::script::unshared;
use crate::random::{Span, generator};

/// A stub's settings, from `[tools.NAME]` in a scenario file.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StubSettings {
    pub(crate) result: Text,
    pub(crate) latency: Span,
    pub(crate) asks: bool,
    pub(crate) read_only: bool,
    pub(crate) description: Text,
    /// The one string argument that it needs. Without one, it takes any.
    #[serde(skip)]
    pub(crate) argument: Option<&'static str>,
}

impl Default for StubSettings {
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
    settings: StubSettings,
    seed: u64,
    draws: AtomicU64,
}

impl Stub {
    pub(crate) fn new(name: &str, settings: StubSettings, seed: u64) -> Self {
        let parameters = match settings.argument {
            Some(name) => json!({
                "type": "object", "properties": { name: { "type": "string" } }, "required": [name],
            }),
            None => json!({ "type": "object" }),
        };
        let spec = ToolSpec::new(name, settings.description.clone(), parameters);
        Self { spec, settings, seed, draws: AtomicU64::new(0) }
    }

    pub(crate) async fn run(&self, arguments: &Value) -> Result<Text, String> {
        let StubSettings { argument, latency, result, .. } = &self.settings;
        if let Some(name) = argument.filter(|name| !arguments[name].is_string()) {
            return Err(format!("The argument {name} must be a string."));
        }
        if !latency.is_zero() {
            let mut random = generator(self.seed, self.draws.fetch_add(1, Relaxed));
            tokio::time::sleep(latency.draw(&mut random)).await;
        }
        Ok(unshared(result))
    }
}

#[async_trait]
impl Tool for Stub {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn traits(&self) -> ToolTraits {
        let kind = if self.settings.read_only { ToolKind::Read } else { ToolKind::Write };
        ToolTraits::new(kind, if self.settings.asks { Asks::Always } else { Asks::Never }, false)
    }

    async fn call(&self, arguments: &str, _: &ToolContext) -> Result<ToolOutput, ToolError> {
        self.run(&parse_arguments(arguments)?).await.map(ToolOutput::text).map_err(ToolError::new)
    }
}
