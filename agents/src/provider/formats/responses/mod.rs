//! OpenAI's Responses API, used with no state at the server.

mod read;
mod write;

pub(crate) use read::Reader;
pub(crate) use write::{fields, write};
