//! Anthropic's Messages API.

mod read;
mod write;

pub(crate) use read::Reader;
pub(crate) use write::{CACHE_MARKER, DEFAULT_MAX_TOKENS, Prefix, fields, write};
