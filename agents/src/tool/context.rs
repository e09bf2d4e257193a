//! Who a call is for, and what it must leave alone.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oda_chat::{Access, CallId, CallRef, PartialOutput, Receipts, Text, ToolCall};
use tokio_util::sync::CancellationToken;

use crate::ChatInfo;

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
    /// What the agent had seen when it made the call. Empty for a tool that only reads.
    #[doc(hidden)]
    pub receipts: Receipts,
    /// The changes that come before this one in its reply, and have not been made.
    #[doc(hidden)]
    pub unmade_changes: Vec<ToolCall>,
    /// The diff that a person approved the call with, if any.
    #[doc(hidden)]
    pub approved_diff: Option<Text>,
    /// The longest result that the model will be shown without clipping.
    #[doc(hidden)]
    pub result_bytes: usize,
    /// Where the runtime looks for the call's output so far, if it stops the call.
    #[doc(hidden)]
    pub partial: PartialOutput,
    pub(crate) cancellation: CancellationToken,
    #[cfg_attr(not(feature = "workspace"), expect(dead_code, reason = "for the workspace tools"))]
    pub(crate) protected: Protected,
}

impl ToolContext {
    /// A context with which to test a tool alone. It is never cancelled.
    pub fn new(chat: ChatInfo, call: CallId, access: Access) -> Self {
        tool_context(Arc::new(chat), call, access, Protected::default())
    }

    /// Waits until the call is cancelled or times out, for work that outlives the call's future.
    pub async fn cancelled(&self) {
        self.cancellation.cancelled().await;
    }

    /// Whether the call has been cancelled or has timed out.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }
}

/// The context of one of the runtime's calls.
pub fn tool_context(
    chat: Arc<ChatInfo>,
    call: CallId,
    access: Access,
    protected: Protected,
) -> ToolContext {
    ToolContext {
        call: CallRef { chat: chat.id, call },
        chat,
        access,
        receipts: Receipts::default(),
        unmade_changes: Vec::new(),
        approved_diff: None,
        result_bytes: usize::MAX,
        partial: PartialOutput::default(),
        cancellation: CancellationToken::new(),
        protected,
    }
}

/// What cancels the call.
pub fn cancellation(context: &ToolContext) -> &CancellationToken {
    &context.cancellation
}

/// The paths that the workspace tools keep away from. No link stands above any of them.
#[derive(Debug, Clone, Default)]
pub struct Protected {
    /// Those that no tool may read or change, such as the store's.
    pub hidden: Arc<[PathBuf]>,
    /// Those that no tool may change, such as the team file's. Each may be a link itself.
    pub frozen: Arc<[PathBuf]>,
}

impl Protected {
    /// Protects what these paths lead to. The links on the way are frozen too, as whoever could
    /// turn one would choose what the next start reads.
    pub fn resolve(hidden: &[PathBuf], frozen: &[PathBuf]) -> Result<Self, String> {
        let mut links = Vec::new();
        let mut resolve = |paths: &[PathBuf]| {
            let real = paths.iter().map(|path| {
                let real = path.canonicalize().and_then(|real| {
                    add_links(&std::path::absolute(path)?, &mut links)?;
                    Ok(real)
                });
                real.map_err(|error| format!("{} cannot be protected: {error}.", path.display()))
            });
            real.collect::<Result<Vec<_>, _>>()
        };
        let (hidden, frozen) = (resolve(hidden)?, resolve(frozen)?);
        Ok(Self { hidden: hidden.into(), frozen: [frozen, links].concat().into() })
    }
}

/// Adds each link that the absolute `path` leads through.
fn add_links(path: &Path, links: &mut Vec<PathBuf>) -> io::Result<()> {
    for step in path.ancestors() {
        let (Some(parent), Some(name)) = (step.parent(), step.file_name()) else { continue };
        let parent = parent.canonicalize()?;
        let link = parent.join(name);
        if link.is_symlink() && !links.contains(&link) {
            let target = parent.join(link.read_link()?);
            links.push(link);
            add_links(&target, links)?;
        }
    }
    Ok(())
}
