//! Saying what somebody else's tool can change.

use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::{ToolSpec, ToolTraits};

use super::{Preview, Tool, ToolContext, ToolError, ToolOutput};

/// `tool` with `traits` in place of its own: read-only, say, or always asking.
pub fn with_traits(tool: Arc<dyn Tool>, traits: ToolTraits) -> Arc<dyn Tool> {
    Arc::new(Declared { tool, traits })
}

struct Declared {
    tool: Arc<dyn Tool>,
    traits: ToolTraits,
}

#[async_trait]
impl Tool for Declared {
    fn spec(&self) -> &ToolSpec {
        self.tool.spec()
    }

    fn traits(&self) -> ToolTraits {
        self.traits
    }

    async fn preview(&self, arguments: &str, context: &ToolContext) -> Result<Preview, ToolError> {
        self.tool.preview(arguments, context).await
    }

    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError> {
        self.tool.call(arguments, context).await
    }
}
