//! What the file tools share: reading their arguments, and running on a blocking thread.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::tool::{FnTool, ToolContext, ToolError, ToolOutput, tool_with_context};
use crate::workspace::boundary::Root;
use crate::workspace::content::Target;

/// The arguments of a file tool, and the blocking work that they ask for.
pub(crate) trait Operation: JsonSchema + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const DESCRIPTION: &str;

    fn run(self, root: &Root) -> Result<ToolOutput, ToolError>;

    /// Whether it does too little to be worth a thread of its own, or to need cancelling.
    fn is_brief(&self) -> bool {
        false
    }
}

/// An operation that changes one file.
pub(crate) trait Change {
    fn path(&self) -> &str;

    /// What a file that holds `old`, or does not exist, would hold afterwards.
    fn apply(&self, root: &Root, old: Option<&[u8]>) -> Result<Vec<u8>, ToolError>;

    /// Fails if the change would lose something in `target` that the agent has not seen.
    fn check_seen(&self, _root: &Root, _target: &Target) -> Result<(), ToolError> {
        Ok(())
    }

    /// Tells the model why a file that holds `old` would stay as it is.
    fn explain_no_change(&self, _old: &[u8]) -> String {
        format!("This would leave {} as it is. Nothing was changed.", self.path())
    }
}

pub(crate) fn read_tool<O: Operation>() -> FnTool {
    let run = |operation: O, context| async move {
        match operation.is_brief() {
            true => operation.run(&Root::open(context)?),
            false => in_workspace(context, |root| operation.run(root)).await,
        }
    };
    tool_with_context(O::NAME, O::DESCRIPTION, run).read_only().idempotent()
}

/// Opens the caller's workspace and does `work` in it, on a thread that may block.
pub(super) async fn in_workspace<T: Send + 'static>(
    context: ToolContext,
    work: impl FnOnce(&Root) -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let working = tokio::task::spawn_blocking(move || work(&Root::open(context)?));
    working.await.map_err(ToolError::new)?
}
