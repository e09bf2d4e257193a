//! What the file tools share: reading their arguments, and running on a blocking thread.

use oda_chat::ToolKind;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::tool::{FnTool, Preview, ToolContext, ToolError, ToolOutput, tool_with_context};
use crate::workspace::boundary::Root;

/// The arguments of a file tool, and the blocking work that they ask for.
pub(crate) trait Operation: JsonSchema + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;
    const KIND: ToolKind = ToolKind::Read;

    fn preview(self, _root: &Root) -> Result<Preview, ToolError> {
        Ok(Preview::default())
    }

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError>;
}

pub(crate) fn file_tool<O: Operation>() -> FnTool {
    let run = |operation: O, context| in_workspace(context, |root| operation.run(root));
    let preview = |operation: O, context| in_workspace(context, |root| operation.preview(root));
    let tool = tool_with_context(O::NAME, O::DESCRIPTION, run).preview_with(preview);
    if O::KIND == ToolKind::Read { tool.read_only().idempotent() } else { tool }
}

/// Opens the caller's workspace and does `work` in it, on a thread that may block.
pub(super) async fn in_workspace<T: Send + 'static>(
    context: ToolContext,
    work: impl FnOnce(&Root) -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let working = tokio::task::spawn_blocking(move || work(&Root::open(context)?));
    working.await.map_err(ToolError::new)?
}
