//! Anthropic's Messages API.

mod read;
mod write;

pub(super) use read::Reader;
pub(super) use write::{DEFAULT_MAX_TOKENS, fields, write};

/// 5 MiB, once in base64.
pub(super) const MAX_IMAGE_BYTES: u64 = (5 << 20) / 4 * 3;
