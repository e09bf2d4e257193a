//! Tools: the trait, and tools made from typed functions.

mod declared;
mod output;
mod typed;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use oda_chat::{Access, CallId, CallRef, ToolSpec, ToolTraits};
use tokio_util::sync::CancellationToken;

use crate::ChatInfo;

pub use declared::with_traits;
pub use output::{IntoToolOutput, Json, ToolError, ToolOutput};
pub use typed::{FnTool, parse_arguments, schema_of, tool, tool_with_context};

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
pub struct Preview {
    /// The change that a write would make, as a unified diff.
    pub diff: Option<String>,
    /// A danger in this call. It makes the call ask even where the access mode would not.
    pub warning: Option<String>,
}

/// Who a call is for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ToolContext {
    /// The chat or helper that calls, with its owner, metadata and workspace.
    pub chat: Arc<ChatInfo>,
    /// The call's id, which is the same after a restart.
    pub call: CallRef,
    /// The caller's access mode.
    pub access: Access,
    /// Fires when the call is cancelled or times out, for work that outlives the future.
    pub cancellation: CancellationToken,
    /// Canonical paths that no tool may read or change, such as the store's.
    pub hidden: Arc<[PathBuf]>,
    /// Canonical paths that no tool may change, such as the team file's.
    pub frozen: Arc<[PathBuf]>,
}

impl ToolContext {
    /// A context with no protected paths, which is enough to test a tool alone.
    pub fn new(chat: Arc<ChatInfo>, call: CallId, access: Access) -> Self {
        let call = CallRef { chat: chat.id, call };
        let cancellation = CancellationToken::new();
        Self { chat, call, access, cancellation, hidden: Arc::default(), frozen: Arc::default() }
    }
}
