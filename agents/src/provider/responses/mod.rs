//! OpenAI's Responses API, used with no state at the server.

mod read;
mod write;

pub(super) use read::Reader;
pub(super) use write::{fields, write};
