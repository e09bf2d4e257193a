//! The conversation as a model reads it, and the files in it.

mod attachment;
mod history;
mod receipts;

pub use attachment::{Attachment, File};
pub use history::{Author, CallOutcome, Entry, History, Reply, Stop, ToolCall, ToolResult, Usage};
pub use receipts::Receipts;
