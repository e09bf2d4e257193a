//! OpenAI's chat completions, as many servers speak them.

mod read;
mod write;

pub(crate) use read::Reader;
pub(crate) use write::{fields, system_message, write};
