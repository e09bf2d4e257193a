//! Names for a server's tools that every provider takes.

use oda_chat::Digest;

const LONGEST: usize = 64;
const HASH_DIGITS: usize = 8;

/// `server__tool`. Where that is too long, has other characters than `[A-Za-z0-9_-]`, or could be
/// another server's, it is cut to fit and ends in a hash. It depends on no other tool's name.
pub(super) fn tool_name(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let splits_one_way = plain.find("__") == Some(server.len());
    if plain.len() <= LONGEST && plain.chars().all(allowed) && splits_one_way {
        return plain;
    }
    let kept = plain.chars().map(|c| if allowed(c) { c } else { '_' });
    let kept: String = kept.take(LONGEST - HASH_DIGITS - 1).collect();
    let hash = Digest::of(format!("{server}\0{tool}").as_bytes()).to_string();
    format!("{kept}_{}", &hash[..HASH_DIGITS])
}
