//! The rules of an Oda chat, with no I/O.

mod access;
mod attachment;
mod history;
mod ids;

pub use access::{Access, Asks, ToolKind, ToolSpec, ToolTraits};
pub use attachment::{Attachment, File};
pub use history::{Author, CallOutcome, Entry, History, Reply, Stop, ToolCall, ToolResult, Usage};
pub use ids::{CallId, CallRef, ChatId, Digest, InvalidId, RequestId};

/// Text that events, histories and requests share without copying.
pub type Text = std::sync::Arc<str>;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
