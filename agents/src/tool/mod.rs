//! Tools: the trait, and tools made from typed functions.

mod arguments;
pub(crate) mod context;
mod declared;
pub(crate) mod fit;

mod output;
mod typed;

use async_trait::async_trait;
use oda_chat::{ToolSpec, ToolTraits};

pub use arguments::parse_arguments;
pub(crate) use arguments::read_arguments;
pub use context::ToolContext;
pub use declared::with_traits;
pub use output::{IntoToolOutput, Json, ToolError, ToolOutput};
pub use typed::{FnTool, schema_of, tool, tool_with_context};

/// Something that a model can call.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// What the model is told of it.
    fn spec(&self) -> &ToolSpec;

    /// What it can change. By default it counts as a write, and is not run again after a crash.
    fn traits(&self) -> ToolTraits {
        ToolTraits::default()
    }

    /// Looks a call over, changing nothing, before a person is asked about it and before every
    /// command. An error becomes the call's result, and nobody is asked.
    async fn preview(
        &self,
        _arguments: &str,
        _context: &ToolContext,
    ) -> Result<Preview, ToolError> {
        Ok(Preview::default())
    }

    /// Runs a call. `arguments` is a JSON object. A cancel or time-out drops the future.
    async fn call(&self, arguments: &str, context: &ToolContext) -> Result<ToolOutput, ToolError>;
}

/// What a person should know before approving a call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// The change that a write would make, as a unified diff.
    pub diff: Option<String>,
    /// A danger in this call. It makes the call ask even where the access mode would not.
    pub warning: Option<String>,
}

impl Preview {
    /// Sets the change that the call would make.
    #[must_use]
    pub fn diff(mut self, diff: impl Into<String>) -> Self {
        self.diff = Some(diff.into());
        self
    }

    /// Sets the danger in the call.
    #[must_use]
    pub fn warning(mut self, warning: impl Into<String>) -> Self {
        self.warning = Some(warning.into());
        self
    }
}
