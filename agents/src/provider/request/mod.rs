//! What a request holds, in terms that all formats share.

mod bisect;
mod blame;
mod files;
pub(super) mod messages;
mod part;
pub(super) mod schema;
mod size;
mod writer;

pub(super) use files::{Files, refused};
pub(super) use messages::{Assistant, Block, Message};
pub(super) use part::{Part, is_text, write_content};
pub(super) use size::Size;
pub(super) use writer::Writer;
