//! Names for a server's tools that every provider takes.

use oda_chat::Digest;

use crate::text::{MAX_NAME_BYTES, portable_name};

const HASH_DIGITS: usize = 8;

/// `server__tool`. Where that is too long, has other characters than `[A-Za-z0-9_-]`, or could be
/// another server's, it is cut to fit and ends in a hash. It depends on no other tool's name.
pub(super) fn tool_name(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let splits_one_way = plain.find("__") == Some(server.len());
    if splits_one_way && portable_name(&plain, MAX_NAME_BYTES) == plain {
        return plain;
    }
    let kept = portable_name(&plain, MAX_NAME_BYTES - HASH_DIGITS - 1);
    let hash = Digest::of(format!("{server}\0{tool}").as_bytes()).to_string();
    format!("{kept}_{}", &hash[..HASH_DIGITS])
}
