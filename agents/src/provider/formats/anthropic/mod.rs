//! Anthropic's Messages API.

mod read;
mod write;

pub(crate) use read::Reader;
pub(crate) use write::{DEFAULT_MAX_TOKENS, fields, write};
