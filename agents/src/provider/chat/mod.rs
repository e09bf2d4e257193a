//! OpenAI's chat completions, as many servers speak them.

mod read;
mod write;

pub(super) use read::Reader;
pub(super) use write::{fields, write};
