//! The conversation as a model reads it, and the files in it.

mod attachment;
mod encoded;
mod entry;
mod history;
mod receipts;

pub use attachment::{Attachment, File};
pub use encoded::{Encoded, Extension, Written};
pub use entry::{Author, CallOutcome, Entry, Reply, Stop, ToolCall, ToolResult, Usage};
pub use history::History;
pub use receipts::Receipts;
