//! A file's content: decoding it, tracking what the agent has seen of it, and changing it.

mod multibyte;
pub(super) mod seen;
mod similar;
mod target;
mod text;

pub(super) use multibyte::drop_split_characters;
pub(super) use seen::Seen;
pub(super) use similar::{folded, similar_text};
pub(super) use target::{EDITED_BYTES, Target};
pub(super) use text::{ByteRange, Encoding, MAX_PLACES, SNIFFED_BYTES, TextFile};
